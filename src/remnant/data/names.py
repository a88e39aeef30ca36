"""What a subject is called in its rows."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import regex

from remnant.core.records import Item
from remnant.data.rows import UNNAMED_SUBJECT

CAPITALISED = regex.compile(r"\p{Lu}[\p{L}\p{M}-]+(?: \p{Lu}[\p{L}\p{M}-]+)+")


def subject_names(rows: Sequence[Item]) -> dict[str, str | None]:
    """By subject, the name that its rows use."""
    texts: dict[str, list[str]] = {}
    for row in rows:
        texts.setdefault(row.subject, []).append(f"{row.question or ''}\n{row.answer}")
    return {subject: name_in(own, subject) for subject, own in texts.items() if subject != UNNAMED_SUBJECT}


def name_in(texts: Sequence[str], subject: str) -> str | None:
    """The subject's label if its rows use it. A label such as a request number gives way to their commonest name."""
    if any(char.isalpha() for char in subject) and any(whole_name(subject).search(text) for text in texts):
        return subject
    counts = Counter(name for text in texts for name in sorted(set(CAPITALISED.findall(text))))
    if not counts:
        return None
    name = max(counts, key=lambda name: (counts[name], len(name), name))
    return name if counts[name] >= max(2, 0.4 * len(texts)) else None


@lru_cache(maxsize=1024)
def whole_name(name: str) -> regex.Pattern:
    """Matches the name, but not inside a longer word."""
    edge = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"
    return regex.compile(rf"(?<!{edge}){regex.escape(name)}(?!{edge})")
