"""Requests to one server: timeouts, bounded retries, a cap on their number, and giving up in good time."""

import json
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

_LONGEST_RETRY_AFTER = 120.0
_LARGEST_BODY = 1 << 24
_FAILURES_BEFORE_GIVING_UP = 16
_WORTH_RETRYING = frozenset({408, 409, 425, 429, 500, 502, 503, 504, 529})


class Failure(Exception):
    """A request that got no usable reply. Its text never holds the server's, which may echo a key or a row."""

    def __init__(self, reason: str, *, status: int | None = None, tries: int | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.tries = tries


class Unreachable(Failure):
    pass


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
    def __init__(self, base: str, key: str | None, *, timeout: float, retries: int, allowance: Allowance) -> None:
        # Redirects are not followed, so neither the key nor a row can be sent on to another host.
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout,
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
        )
        self._timeout, self._retries, self._allowance = timeout, retries, allowance
        self._not_before = 0.0
        self._failures_in_a_row = 0
        self._stopped = threading.Event()
        self._why_stopped = ""

    def post(self, path: str, body: dict[str, Any], *, may_fail: bool = False) -> dict[str, Any]:
        """A request that `may_fail` asks for more than a sound server need give, so it is no reason to give up."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Failure),
            stop=self._out_of_tries,
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=20),
            sleep=self._stopped.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            reply = retrying(self._send, path, body)
        except Failure as failure:
            self._failures_in_a_row += not may_fail
            if self._failures_in_a_row >= _FAILURES_BEFORE_GIVING_UP:
                self.give_up(str(failure))
            raise
        self._failures_in_a_row = 0
        return reply

    def give_up(self, why: str) -> None:
        """Every later request fails at once."""
        self._why_stopped = self._why_stopped or why
        self._stopped.set()

    def close(self) -> None:
        self.give_up("the run ended")
        self._http.close()

    def _out_of_tries(self, state: tenacity.RetryCallState) -> bool:
        failure = state.outcome.exception() if state.outcome else None
        tries = getattr(failure, "tries", None) or self._retries + 1
        return state.attempt_number >= min(tries, self._retries + 1)

    def _send(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        while (pause := self._not_before - time.monotonic()) > 0 and not self._stopped.wait(pause):
            pass
        if self._stopped.is_set():
            raise Failure(self._why_stopped, tries=1)
        self._allowance.spend()
        deadline = time.monotonic() + self._timeout
        try:
            with self._http.stream("POST", path, json=body) as response:
                self._check(response)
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
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise Failure("the reply was not JSON") from error
        if not isinstance(data, dict):
            raise Failure("the reply was not a JSON object")
        return data

    def _check(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == 200:
            return
        if status not in _WORTH_RETRYING:
            raise Failure(f"HTTP {status}", status=status, tries=1)
        pause = retry_after(response.headers.get("Retry-After"))
        if pause > _LONGEST_RETRY_AFTER:
            self.give_up(f"HTTP {status}, asking for a pause of {pause:.0f} s")
            raise Failure(self._why_stopped, status=status, tries=1)
        # The pause holds for every thread: the limit is the server's, not this request's.
        self._not_before = max(self._not_before, time.monotonic() + pause)
        raise Failure(f"HTTP {status}", status=status)


def retry_after(header: str | None) -> float:
    """Seconds to wait, from either form of the header."""
    try:
        return max(0.0, float(header or 0))
    except ValueError:
        pass
    try:
        return max(0.0, (parsedate_to_datetime(header or "") - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return 0.0
