"""From the name of a judge to the judge."""

from collections.abc import Set

from remnant.core.errors import InputError
from remnant.core.objects import LoadedModel
from remnant.core.runtime import Runtime
from remnant.metrics.judges import Judge, ModelJudge, WordJudge
from remnant.models.backend import complete
from remnant.models.opening import Opener


def open_judge(name: str, opener: Opener, runtime: Runtime, common: Set[str] = frozenset()) -> Judge:
    kind, _, source = ("llm", "", name) if isinstance(name, LoadedModel) else name.partition(":")
    if name == "words":
        return WordJudge(common)
    if kind == "llm" and source:
        model = opener.open_helper(source, "judge", runtime)
        return ModelJudge(model.identity, lambda prompts: complete(model, prompts, "judging", ["10"] * len(prompts)))
    raise InputError("--judge must be words or llm:MODEL.")
