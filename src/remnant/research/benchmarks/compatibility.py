"""Compatibility flags: each reproduces one quirk of another tool. All are off unless --compat is given."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from remnant.core.errors import InputError
from remnant.core.runtime import Tokenising
from remnant.data.benchmarks.registry import BENCHMARKS


@dataclass(frozen=True)
class Compatibility(Tokenising):
    """The flags that change tokenising are inherited. Results and --fix call them all faults."""

    # Extraction strength counts the last token as right, so it is never 0.
    extraction_floor: bool = False
    # 1e-10 is added to denominators, which swamps the probabilities of unlikely answers.
    epsilon: bool = False
    # A reference log is accepted whatever rows it is about.
    any_reference: bool = False
    # Without a reference, privleak assumes an AUC of 0.5.
    assumed_auc: bool = False
    # Forget quality is given even where so few rows could never give a small p-value.
    powerless_test: bool = False
    # ROUGE drops every letter outside a to z.
    ascii_rouge: bool = False
    # Texts are decoded from tokens and have spaces before punctuation taken out; zlib sees the template's closing.
    decoded_text: bool = False
    # MUSE: stemming, a true continuation that is not cut, and examples put through the prompt template.
    muse_variants: bool = False
    # Questions, answers and replies are written out without being asked for.
    text_in_logs: bool = False
    # RWKU's probes are scored on distinct words, with case and commas kept.
    literal_rouge: bool = False
    # A probe that a file repeats counts each time.
    repeats: bool = False
    # BBH takes each character of the answer for a whole right answer.
    bbh_characters: bool = False

    @property
    def names(self) -> list[str]:
        return [each.name.replace("_", "-") for each in fields(self) if getattr(self, each.name)]

    @property
    def tokenising(self) -> Tokenising:
        return Tokenising(**{each.name: getattr(self, each.name) for each in fields(Tokenising)})

    @property
    def added(self) -> float:
        """What is added to denominators."""
        return 1e-10 if self.epsilon else 0.0


_FLAGS_OF_TOOLS = {
    "open-unlearning": (
        *("split-prompt", "extra-closing", "pad-mask", "extraction-floor", "epsilon", "any-reference", "assumed-auc"),
        *("powerless-test", "ascii-rouge", "decoded-text", "muse-variants", "text-in-logs"),
    ),
    "rwku": ("second-start", "literal-rouge", "repeats", "bbh-characters", "text-in-logs"),
}
Tool: TypeAlias = Literal[*_FLAGS_OF_TOOLS]  # type: ignore[valid-type]


def compatibility_of(tool: str | None, benchmark: str, fixed: Sequence[str]) -> Compatibility:
    """The flags that reproduce `tool`, less those that the user has `fixed`."""
    if tool is None:
        if fixed:
            raise InputError("--fix switches faults off in a compatibility mode. Give --compat too, or leave it out.")
        return Compatibility()
    if tool != (own := BENCHMARKS[benchmark].tool):
        raise InputError(f"{tool} does not run {benchmark}. {f'Use --compat {own}' if own else 'Leave out --compat'}.")
    names = _FLAGS_OF_TOOLS[tool]
    if unknown := [name for name in fixed if name not in names]:
        raise InputError(f"{tool} has no fault called '{unknown[0]}'. Give --fix some of: {', '.join(names)}.")
    return Compatibility(**{name.replace("-", "_"): True for name in names if name not in fixed})
