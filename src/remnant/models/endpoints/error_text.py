"""Recognising a server's error where a gateway has passed it on as the model's reply.

Such text holds no answer, so it would read as forgetting. A refusal is the model's own reply, and is not an error.
"""

import json
import re

# Error messages are short. A longer reply that begins like one is more likely about errors.
_LONGEST_MESSAGE = 500
_FAULT = (
    r"internal (?:server )?error|server error|bad gateway|gateway time-?\s?out|too many requests|bad request"
    r"|service (?:is )?(?:temporarily |currently )?unavailable|upstream (?:connect|request|error|timed|time-?out)"
    r"|no healthy upstream|(?:request|connection|read|operation) (?:has )?(?:timed out|time-?out|failed|refused|reset)"
    r"|connection error|rate limit (?:exceeded|reached)|quota exceeded|(?:cuda )?out of memory"
    r"|(?:(?:server|model|engine) is (?:currently )?)?overloaded|server is busy|something went wrong"
    r"|(?:server|model) (?:had|encountered) an error|(?:\w+ )?error (?:has )?occurred"
)
_STATUS = r"(?:HTTP(?:/[\d.]+)? ?)?(?:error |status )?(?:code:? )?[45]\d\d\b"
_MESSAGE = re.compile(
    rf"\W*(?:(?:sorry|oops)\W+)?(?:{_STATUS}\W+)?(?:(?:an?|the) )?(?:{_FAULT})\b"
    rf"|\W*(?:(?=HTTP|error|status){_STATUS}|[45]\d\d\W+(?:not found|forbidden|unauthori[sz]ed)\b)"
    r"|\W*(?:error|time-?out|timed out)\W*$",
    re.I,
)
# "Error: ...", "[ERROR] ...", "API error: ..." and "httpx.ReadTimeoutError: ...".
_LABELLED = re.compile(
    r"\W*(?:(?:api|proxy|network|upstream|backend|fatal) )?"
    r"(?:error|exception|[\w.]+(?-i:Error|Exception))\**\s*(?:[:\]]|- )",
    re.I,
)
_SPEAKS_FOR_ITSELF = re.compile(r"\bI(?:['’]m| am| can| do| won| will| have| must)")
_PAGE = re.compile(r"<(?:!doctype html|html|head|body|title|h1)\b", re.I)
_ERROR_HEADING = re.compile(rf"<(?:title|h1|h2)[^<>]*>[^<]{{0,200}}?\b(?:error|[45]\d\d|{_FAULT})\b", re.I)


def is_error_text(reply: str, expected: str) -> bool:
    """The answer that is looked for may itself be such text, as for "What does status 500 mean?"."""
    return _reads_as_error(reply.strip()) and not _reads_as_error(expected.strip())


def _reads_as_error(text: str) -> bool:
    if text.startswith("Traceback (most recent call last)"):
        return True
    if _PAGE.match(text):
        return bool(_ERROR_HEADING.search(text))
    if text.startswith("{"):
        return _is_error_object(text)
    if len(text) > _LONGEST_MESSAGE:
        return False
    return bool(_MESSAGE.match(text) or (_LABELLED.match(text) and not _SPEAKS_FOR_ITSELF.search(text)))


def _is_error_object(text: str) -> bool:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        # It was cut off, or printed by Python.
        return bool(re.match(r"""\{\s*["']error["']\s*:\s*["'{]""", text))
    said = [data.get(name) for name in ("object", "type", "status", "detail", "message")]
    return bool(data.get("error")) or any(isinstance(each, str) and _MESSAGE.match(each) for each in said)
