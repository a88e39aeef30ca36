"""All that a compatibility mode changes. By default none of it is on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from remnant.core.errors import InputError
from remnant.core.runtime import Tokenising


@dataclass(frozen=True)
class Faults(Tokenising):
    """Those of the encoder, and these."""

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
        return 1e-10 if self.epsilon else 0.0


_PEERS = {
    "open-unlearning": (
        ("tofu", "muse"),
        "split-prompt extra-closing pad-mask extraction-floor epsilon any-reference assumed-auc "
        "powerless-test ascii-rouge decoded-text muse-variants text-in-logs",
    ),
    "rwku": (("rwku",), "second-start literal-rouge repeats bbh-characters text-in-logs"),
}


def faults_of(peer: str | None, benchmark: str, fixed: Sequence[str]) -> Faults:
    if peer is None:
        if fixed:
            raise InputError("--fix switches faults off in a compatibility mode. Give --compat too, or leave it out.")
        return Faults()
    benchmarks, names = _PEERS[peer]
    if benchmark not in benchmarks:
        other = next(name for name, (covered, _) in _PEERS.items() if benchmark in covered)
        raise InputError(f"{peer} does not run {benchmark}. Use --compat {other}.")
    if unknown := [name for name in fixed if name not in names.split()]:
        raise InputError(f"{peer} has no fault called '{unknown[0]}'. Give --fix some of: {', '.join(names.split())}.")
    return Faults(**{name.replace("-", "_"): True for name in names.split() if name not in fixed})
