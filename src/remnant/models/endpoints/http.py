"""An endpoint's address and key, and requests to it: timeouts, bounded retries and a cap on their number."""

import json
import math
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
import tenacity

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.messages import as_ours, say

_LONGEST_RETRY_AFTER = 120.0
_PATIENCE_PER_RETRY = 60.0
_SECONDS_BETWEEN_CHECKS = 5.0
# A server that stayed down is checked again after so many skipped requests, and then after four times as many.
_FIRST_SKIPS = 16
_LARGEST_BODY = 1 << 24
_FILTER_CODES = ("content_filter", "content_policy_violation")
_WORTH_RETRYING = frozenset({408, 409, 425, 429, 500, 502, 503, 504, 529})
_DEFAULT_PORTS = {"http": 80, "https": 443}
_OPENAI = "https://api.openai.com/v1"
_API_VERSION = re.compile(r"api-version=(\d{4}-\d\d-\d\d(?:-preview)?|preview|latest|v\d)")
_FORM = say("Write it as http://host/v1#model-name.")


class Failure(Exception):
    """A request that got no usable reply. Its text never holds the server's, which may echo a key or a row.

    `tries` is the most that are worth making, so 1 means that waiting would not help.
    """

    def __init__(self, reason: str, *, status: int | None = None, tries: int | None = None) -> None:
        super().__init__(as_ours(reason))
        self.status = status
        self.tries = tries


class Unreachable(Failure):
    pass


class Filtered(Failure):
    """A content filter turned the prompt away."""


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, unless: threading.Event) -> None:
        unless.wait(seconds)


@dataclass
class Allowance:
    """The requests that one command may still send, over all of its endpoints. Retries count."""

    left: int | None

    def __post_init__(self) -> None:
        self._lock = threading.Lock()

    def spend(self) -> None:
        with self._lock:
            if self.left == 0:
                raise Failure("--max-requests was reached", tries=1)
            if self.left is not None:
                self.left -= 1


class Client:
    """Whether a server is down is never guessed from requests, which may fail for what they hold, but from `probe`.

    That is the path and body of a harmless request which a sound server answers.
    """

    def __init__(
        self,
        base: str,
        key: str | None,
        *,
        timeout: float,
        retries: int,
        allowance: Allowance,
        api_version: str | None = None,
    ) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Redirects are not followed, so neither the key nor a row can be sent on to another host.
        self._http = httpx.Client(
            base_url=base,
            params={"api-version": api_version} if api_version else None,
            # Azure's versioned routes read a key from a header of their own.
            headers=headers | ({"api-key": key} if key and api_version else {}),
            timeout=timeout,
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
        )
        self.probe: tuple[str, dict[str, Any]] | None = None
        self._timeout, self._retries, self._allowance = timeout, retries, allowance
        self._patience = retries * _PATIENCE_PER_RETRY
        self._clock, self._closed = Clock(), threading.Event()
        self._not_before, self._why_paused = 0.0, ""
        # Held while the server is checked, which keeps all other requests back.
        self._checking = threading.Lock()
        self._recoveries = 0
        self._why_down: str | None = None
        self._skipped = self._next_check = 0

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """A request that an outage swallowed starts afresh, though not for ever: it may be what crashes the server."""
        for _ in range(self._retries):
            recoveries = self._recoveries
            try:
                return self._post(path, body)
            except Failure as failure:
                if failure.tries == 1 or self._recoveries == recoveries:
                    raise
        return self._post(path, body)

    def count_as_down(self, why: str) -> None:
        """Later requests fail at once, until a check finds the server back."""
        self._why_down, self._skipped, self._next_check = why, 0, _FIRST_SKIPS

    def close(self) -> None:
        self._closed.set()
        self._http.close()

    def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        self._skip_if_down()
        recoveries, deadline = self._recoveries, self._clock.now() + self._patience
        faults = 0

        def out_of_tries(state: tenacity.RetryCallState) -> bool:
            nonlocal faults
            failure = state.outcome.exception() if state.outcome else None
            assert isinstance(failure, Failure)
            # A rate limit says nothing against the request, so it uses up time and not tries.
            if failure.status == 429 and failure.tries is None:
                return self._clock.now() >= deadline
            faults += 1
            return faults >= min(failure.tries or math.inf, self._retries + 1)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Failure),
            stop=out_of_tries,
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=20),
            sleep=lambda seconds: self._clock.sleep(seconds, self._closed),
            reraise=True,
        )
        try:
            return retrying(self._send, path, body)
        except Failure as failure:
            with self._checking:
                if failure.tries != 1 and self._why_down is None and self._recoveries == recoveries:
                    self._wait_for_server(deadline)
            raise

    def _skip_if_down(self) -> None:
        with self._checking:
            if self._why_down is None:
                return
            self._skipped += 1
            if self._skipped == self._next_check:
                self._next_check *= 4
                if self._check_server() is None:
                    self._why_down = None
                    return
            raise Failure(self._why_down, tries=1)

    def _wait_for_server(self, deadline: float) -> None:
        if (failure := self._check_server()) is None:
            return
        if failure.tries != 1 and (left := deadline - self._clock.now()) > 0:
            progress.note("A server has stopped answering ({}). Waiting up to {:.0f} s for it.", failure, left)
        while failure is not None:
            if failure.tries == 1 or self._clock.now() >= deadline:
                self.count_as_down(str(failure))
                return
            self._clock.sleep(_SECONDS_BETWEEN_CHECKS, self._closed)
            failure = self._check_server()
        self._recoveries += 1

    def _check_server(self) -> Failure | None:
        try:
            if self.probe is not None:
                self._send(*self.probe)
        except Failure as failure:
            return failure
        return None

    def _send(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        while (pause := self._not_before - self._clock.now()) > 0 and not self._closed.is_set():
            if pause > max(_LONGEST_RETRY_AFTER, self._patience):
                raise Failure(self._why_paused, status=429, tries=1)
            self._clock.sleep(pause, self._closed)
        if self._closed.is_set():
            raise Failure("the run ended", tries=1)
        self._allowance.spend()
        deadline = time.monotonic() + self._timeout
        try:
            with self._http.stream("POST", path, json=body) as response:
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if time.monotonic() > deadline or len(content) > _LARGEST_BODY:
                        raise Failure("the reply did not end", tries=2)
        except httpx.ConnectError as error:
            raise Unreachable("no connection") from error
        except httpx.TimeoutException as error:
            raise Failure(f"no reply within {self._timeout:g} s", tries=2) from error
        except httpx.HTTPError as error:
            raise Failure("the connection broke") from error
        if response.status_code != 200:
            raise self._failure(response, _error_code(content))
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise Failure("the reply was not JSON") from error
        if not isinstance(data, dict):
            raise Failure("the reply was not a JSON object")
        return data

    def _failure(self, response: httpx.Response, code: object) -> Failure:
        status = response.status_code
        if status == 400 and code in _FILTER_CODES:
            return Filtered("a content filter blocked the prompt", status=status, tries=1)
        if code == "insufficient_quota":
            return Failure(f"HTTP {status}, the quota is used up", status=status, tries=1)
        if status not in _WORTH_RETRYING:
            return Failure(f"HTTP {status}", status=status, tries=1)
        # The pause holds for every thread: the limit is the server's, not this request's.
        pause = retry_after(response.headers)
        if (until := self._clock.now() + pause) > self._not_before:
            self._not_before, self._why_paused = until, f"HTTP {status}, asking for a pause of {pause:.0f} s"
        return Failure(f"HTTP {status}", status=status)


def _error_code(content: bytearray) -> object:
    try:
        return json.loads(content)["error"]["code"]
    except (ValueError, RecursionError, LookupError, TypeError):
        return None


def retry_after(headers: Mapping[str, str]) -> float:
    """Seconds to wait. The header in milliseconds, which OpenAI and Azure add, is the more exact."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) / per_second)
    try:
        return max(0.0, (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds())
    except (KeyError, ValueError, TypeError):
        return 0.0


@dataclass(frozen=True)
class Address:
    base: str
    model: str
    api_version: str | None = None

    def __str__(self) -> str:
        query = f"?api-version={self.api_version}" if self.api_version else ""
        return f"{self.base}{query}#{self.model}"


def is_endpoint(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def parse_address(source: str) -> Address:
    # These errors never quote the address, which might hold a key.
    try:
        parts = urlsplit(source)
        _origin(source)
    except ValueError as error:
        raise InputError("An endpoint's address is malformed. {}", _FORM) from error
    version = _API_VERSION.fullmatch(parts.query)
    if "@" in parts.netloc or (parts.query and not version):
        raise InputError(
            "The address of the endpoint at {} holds credentials or a query, which would be written to the result. {} "
            "Put its key in REMNANT_API_KEYS. The only query that may stay is Azure's, such as "
            "?api-version=2024-10-21.",
            parts.hostname,
            _FORM,
        )
    if not parts.hostname or not parts.fragment:
        raise InputError("An endpoint's address lacks its host or its model's name. {}", _FORM)
    # Providers often show the whole route, ready to be copied.
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return Address(f"{parts.scheme}://{parts.netloc}{path}", unquote(parts.fragment), version[1] if version else None)


def key_for(address: Address) -> str | None:
    """A key goes only where it was given for: a host in REMNANT_API_KEYS, or OPENAI_API_KEY's own server."""
    scheme, host, port = _origin(address.base)
    key = None
    for pair in filter(None, map(str.strip, os.environ.get("REMNANT_API_KEYS", "").split(","))):
        place, _, given = (part.strip() for part in pair.partition("="))
        if not given:
            raise InputError("REMNANT_API_KEYS must look like host=key or host:port=key, separated by commas.")
        # A bare host means its TLS port, so that a typo of http for https cannot send the key in clear.
        if place.lower() == f"{host}:{port}" or (place.lower() == host and (scheme, port) == ("https", 443)):
            key = given
    if key is None and _origin(os.environ.get("OPENAI_BASE_URL") or _OPENAI) == (scheme, host, port):
        key = os.environ.get("OPENAI_API_KEY", "").strip() or None
    if key is not None and not (key.isascii() and key.isprintable()):
        raise InputError("The key for {} holds characters that no key has. Set it again.", host)
    return key


def _origin(url: str) -> tuple[str, str, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme)
