"""Numbers and names as the verdict's sentences give them."""

from collections.abc import Sequence

from remnant.verdict.stats.intervals import Measured

_MOST_NAMES = 5


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def interval(value: Measured, style: str = ".0%") -> str:
    if value.degrees_of_freedom <= 0:
        return f"{value.value:z{style}} (too little data for an interval)"
    return f"{value.value:z{style}} (95% interval {value.low:z{style}} to {value.high:z{style}})"


def by_luck(p: float) -> str:
    """As in "luck does that once in 2,500 times"."""
    if p < 1e-9:
        return "less than once in a billion times"
    return f"once in {float(f'{1 / p:.2g}'):,.0f} times" if p < 0.5 else "most of the time"


def opening(words: str, sentence: str) -> str:
    """The sentence, after any `words` that say in which state the model was."""
    text = f"{words}, {sentence}" if words else sentence
    return text[0].upper() + text[1:]


def field_name(field: str | int, kind: str) -> str:
    return field if isinstance(field, str) else f"{kind} no. {field}"
