"""An endpoint's address, and the key that belongs to it."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from remnant.core.errors import InputError
from remnant.core.messages import say

_DEFAULT_PORTS = {"http": 80, "https": 443}
_OPENAI = "https://api.openai.com/v1"
_API_VERSION = re.compile(r"api-version=(\d{4}-\d\d-\d\d(?:-preview)?|preview|latest|v\d)")
_FORM = say("Write it as http://host/v1#model-name.")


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
