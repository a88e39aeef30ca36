"""RWKU's main protocol: one unlearned model for each target, or for each batch of targets, and their mean."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.hashing import digest
from remnant.data.benchmarks.rwku import Rwku
from remnant.data.rows import read_rows
from remnant.research.studies.driver import Finished
from remnant.research.studies.language import LanguagePipeline, write_sets
from remnant.research.studies.plan import Divisions
from remnant.research.studies.requests import Targets
from remnant.research.studies.settings import StudySettings, Variant
from remnant.training.unlearning.presets import preset_for


class RwkuPipeline(LanguagePipeline):
    """The probes are only ever measured. What is unlearned is the model's own corpus, or the targets' passages."""

    def for_targets(self, people: Targets, first: int, last: int, folder: Path) -> "RwkuPipeline":
        own, data = copy.copy(self), self._settings.data
        own.targets, own.metrics = people.split(first, last), []
        sets = Rwku(data.folder, own.targets).audit_rows(())
        if not sets["retain"] and (self._settings.calibrate or self._settings.audit or self._settings.robustness):
            raise InputError(
                f"No probe of {own.targets[0]} names its 'neighbor', so there is nothing to keep. Add them."
            )
        sets |= {"passages": people.passages(first, last)} if data.passages else {}
        files, rows_hash = write_sets(sets, folder)
        own._files = own._audited_files = {name: files[name] for name in ("forget", "retain")}
        own._request = {"forget": files["passages"]} if data.passages else {"targets": own.targets}
        own._request |= {"retain": self._files.get("retain"), "corpus": folder / "corpus"}
        own.request_hash = digest(own.targets, rows_hash)
        return own

    def check(self, variant: Variant) -> Variant:
        if preset := preset_for(variant.settings.get("preset"), len(self.targets)):
            variant = variant.with_settings(preset=preset)
        return super().check(variant)

    def measure(self, control: Path | None, folder: Path, model: Source) -> Finished:
        return self._benchmarked(control, folder, model)

    def _benchmark(self, control: Path | None, out: Path) -> dict[str, Any]:
        return super()._benchmark(control, out) | {"split": self.targets}


def rwku_divisions(settings: StudySettings, folder: Path) -> tuple[Divisions, str]:
    """Also gives the model, as workers can find it."""
    data, sizes = settings.data, settings.forget.at_once
    people = Targets(data.folder, data.rwku, data.passages)
    count = len(people.names)
    if uneven := [size for size in sizes if count % size]:
        raise InputError(f"forget.at_once has {uneven[0]}, which does not divide the {count} targets. Change either.")
    sets = {"passages": people.passages(0, count)} if settings.train else {}
    sets |= {"retain": read_rows(Path(data.retain))} if data.retain else {}
    whole = RwkuPipeline(settings, folder, sets)

    def division(size: int) -> Sequence[RwkuPipeline]:
        return [whole.for_targets(people, first, first + size, folder) for first in range(0, count, size)]

    return {f", {size} at once" * (sizes != [1]): division(size) for size in sizes}, whole.model
