"""What a subject is called in its rows."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import regex

CAPITALISED = regex.compile(r"\p{Lu}[\p{L}\p{M}-]+(?: \p{Lu}[\p{L}\p{M}-]+)+")


def name_in(texts: Sequence[str], subject: str) -> str | None:
    """The subject's label may be a request number or a run of rows. Then the commonest name in its rows serves."""
    if any(char.isalpha() for char in subject) and any(whole_name(subject).search(text) for text in texts):
        return subject
    counts = Counter(name for text in texts for name in sorted(set(CAPITALISED.findall(text))))
    if not counts:
        return None
    name = max(counts, key=lambda name: (counts[name], len(name), name))
    return name if counts[name] >= max(2, 0.4 * len(texts)) else None


@lru_cache(maxsize=1024)
def whole_name(name: str) -> regex.Pattern:
    edge = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"
    return regex.compile(rf"(?<!{edge}){regex.escape(name)}(?!{edge})")
