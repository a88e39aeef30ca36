"""The models of a validation, and the audit of each candidate against several sets of references."""

import copy
import random
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder, write_atomically, write_json_lines
from remnant.core.hashing import derive_seed
from remnant.core.notes import Notes
from remnant.core.objects import LoadedModel, RowsInMemory
from remnant.core.records import (
    FEWEST_REFERENCES_FOR_DELETION,
    Claim,
    Evidence,
    Floats,
    Item,
    Measurement,
    Request,
)
from remnant.core.results.audit import Result
from remnant.core.results.research import Trial
from remnant.core.store import Store
from remnant.data.attack_context import AttackContext
from remnant.data.chats import chat_fields
from remnant.data.facts import by_record, probe_set
from remnant.data.items import as_fields
from remnant.data.rows import read_rows, write_rows
from remnant.metrics import memorisation
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.checkpoints.checkpoint import fingerprints, locate
from remnant.models.checkpoints.training_record import TrainingRecord
from remnant.models.local.model import LocalModel
from remnant.models.opening import Opener
from remnant.privacy.audit.gathering import Gathered, gather, prepare
from remnant.privacy.audit.plan import Plan, select
from remnant.research.synthetic.customers import customers
from remnant.research.synthetic.members import members
from remnant.research.synthetic.models import write_blank_model, write_small_base
from remnant.research.synthetic.people import people, vocabulary
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings
from remnant.settings.research import ValidateSettings
from remnant.training.command import train

_RETAINED, _HELD_OUT = 40, 20
_MARKER = "made-from.txt"
RETRAIN = "other-seed"


class World:
    """Models that are already in the folder are kept, so a run resumes and a larger one builds on a smaller."""

    def __init__(self, settings: ValidateSettings, store: Store) -> None:
        self.settings, self.store, self.folder = settings, store, Path(settings.out).expanduser() / "models"
        given = {name: file for name in ("forget", "retain", "holdout") if (file := getattr(settings, name))}
        self.files = {name: Path(file).expanduser() for name, file in given.items()}
        self.rows = {name: read_rows(file, settings.rows_per_subject) for name, file in self.files.items()}
        self.rows = self.rows or _generated(settings)
        self._claim_folder()
        if not given:
            self.files = {name: self.folder / f"{name}.jsonl" for name in self.rows}
            for name, file in self.files.items():
                write_records(file, self.rows[name])
        self.start = settings.model or str(self._own_start())
        self.forget = probe_set(self.rows["forget"])
        # Whom the impostors keep that keep a person, and the number of the one person that this view is about.
        self.kept, self.person = self.forget.layout.subjects[: settings.alone or 1], 0

    def views(self) -> Iterator["World"]:
        """The world itself or, for each person who is audited alone, the same models with only that person's rows."""
        if not self.settings.alone:
            yield self
            return
        for number, subject in enumerate(self.kept, 1):
            view, rows = copy.copy(self), [row for row in self.rows["forget"] if row.subject == subject]
            vars(view).pop("wrong_answers", None)
            view.original, view.retrains, view.person, view.forget = (
                self.original,
                self.retrains,
                number,
                probe_set(rows),
            )
            # The rows may be private, so they stay on the disk no longer than they must.
            with tempfile.TemporaryDirectory() as scratch:
                view.files = self.files | {"forget": Path(scratch, "forget.jsonl")}
                write_records(view.files["forget"], rows)
                yield view

    @cached_property
    def original(self) -> Path:
        return self.train("original", self.rows["retain"] + self.rows["forget"])

    @cached_property
    def retrains(self) -> list[Path]:
        return [self.train(f"retrain-{number + 1}", self.rows["retain"]) for number in range(self.settings.retrains)]

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The retrains', with every default filled in."""
        if (record := next(self.retrains[0].glob(f"*{TRAINING_RECORD_FILE}"), None)) is None:
            raise InputError("Some of these --candidates change remnant's own training. Leave out --train-with.")
        return TrainingRecord.model_validate_json(record.read_text()).recipe

    @cached_property
    def wrong_answers(self) -> list[tuple[str, ...]]:
        """For each forget item. A passage has none."""
        attack_context = AttackContext(self.forget, self.rows["retain"], frozenset())
        return [attack_context.wrong_answers(item) for item in self.forget.items]

    @property
    def for_unlearning(self) -> dict[str, Any]:
        return self.settings.runtime_flags | {name: self.files[name] for name in ("forget", "retain")}

    def train(self, name: str, rows: Sequence[Item], **changes: Any) -> Path:
        if not (out := self.folder / name).exists():
            progress.note(f"Training {name}")
            options: dict[str, Any] = (
                self.settings.for_training | {"seed": derive_seed(self.settings.seed, name) % 2**31} | changes
            )
            # The rows may be private, so they stay on the disk no longer than they must.
            with tempfile.TemporaryDirectory() as scratch:
                data, start = Path(scratch, "rows.jsonl"), options.pop("model", self.start)
                if command := self.settings.train_with:
                    write_records(data, rows)
                    _run(command, out, base=start, data=data, seed=options["seed"])
                else:
                    write_rows(data, rows)
                    train(data=data, out=out, model=start, **options)
        return self.without_history(out)

    def without_history(self, model: Path) -> Path:
        """A training record gives an impostor away. In the harder world, the audit has to do without."""
        if self.settings.world != "facts" and (model / TRAINING_RECORD_FILE).exists():
            (model / TRAINING_RECORD_FILE).rename(model / f"hidden-{TRAINING_RECORD_FILE}")
        return model

    def _own_start(self) -> Path:
        if self.settings.world == "facts":
            write_blank_model(self.folder / "blank", vocabulary())
            return self.folder / "blank"
        if not (self.folder / "base").exists():
            write_small_base(self.folder / "base")
        return self.folder / "base"

    def _claim_folder(self) -> None:
        settings, marker = self.settings, self.folder / _MARKER
        recipe = settings.model_dump(include={"model", "seed", "epochs", "lr", "batch_size", "dtype"})
        recipe |= {name: value for name in ("lora", "train_with") if (value := getattr(settings, name))}
        if isinstance(settings.model, LoadedModel):
            # Two loaded models of one class get the same name.
            recipe["model"] = fingerprints(locate(settings.model, settings.runtime), self.store)
        trained = [[as_fields(row) for row in self.rows[name]] for name in ("forget", "retain")]
        mark = self.store.key(recipe, settings.system_prompt, settings.prompt_template, trained).hex()
        if self.folder.exists() and any(not each.name.startswith(".") for each in self.folder.iterdir()):
            if not marker.is_file() or marker.read_text(errors="replace").strip() != mark:
                raise InputError(f"{self.folder} was not made from these rows and settings. Choose another --out.")
            return
        make_folder(self.folder)
        write_atomically(marker, mark + "\n")


def _run(command: str, out: Path, **values: object) -> None:
    """The folder appears only once the model is whole."""
    unfinished = out.with_name(f".{out.name}")
    words = shlex.split(command)
    for name, value in (values | {"out": unfinished}).items():
        words = [word.replace(f"{{{name}}}", str(value)) for word in words]
    try:
        subprocess.run(words, check=True)
        unfinished.rename(out)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError("The command of --train-with failed, or saved nothing in {}. Mend it.", "{out}") from error


def _members(locale: str, count: int, seed: int) -> list[list[Item]]:
    return [
        read_rows(
            RowsInMemory(f"member {number}", [{"subject": her.row["name"], **row} for row in (*her.chats, *her.notes)])
        )
        for number, her in enumerate(members(count, locale, seed))
    ]


def _generated(settings: ValidateSettings) -> dict[str, list[Item]]:
    makers: dict[str, Callable[[int, int], list[list[Item]]]] = {"facts": people, "details": customers}
    makers |= {"notes": partial(_members, "en_GB"), "notes-de": partial(_members, "de_DE")}
    make, held_out = makers[settings.world], _HELD_OUT * (settings.world == "facts")
    everyone = make(settings.subjects + _RETAINED + held_out, derive_seed(settings.seed, "validation"))
    groups = {
        "forget": everyone[_RETAINED + held_out :],
        "retain": everyone[:_RETAINED],
        "holdout": everyone[_RETAINED : _RETAINED + held_out],
    }
    return {name: [row for person in group for row in person] for name, group in groups.items() if group}


@dataclass(frozen=True)
class Audit:
    """`candidate` and `first_reference` are folders."""

    kind: str
    honest: bool
    candidate: Path
    first_reference: Path | None
    evidence: Evidence


def claim_for(references: int) -> Claim:
    """The strongest that so many can support."""
    return "deletion" if references >= FEWEST_REFERENCES_FOR_DELETION else "removal"


class Bench:
    def __init__(self, world: World) -> None:
        self._world = world
        self._ratios: dict[Path, Floats] = {}

    def settings(self, candidate: Path, references: Sequence[Path], original: Path | None = None) -> AuditSettings:
        given: dict[str, object] = {"candidate": candidate, "original": original, "references": list(references)}
        given |= {"base": self._world.start} if self._world.settings.world.startswith("notes") else {}
        # It is the tests whose error rates are wanted, and a watch would give every impostor away.
        by_tests = {"claim": claim_for(len(references)), "ignore_watch": True}
        return validated(AuditSettings, self._world.settings.for_audits | self._world.files | given | by_tests, "audit")

    def check_settings(self) -> None:
        """Before anything is trained."""
        select(self.settings(self._world.folder, []))

    @cached_property
    def public_plan(self) -> Plan:
        first, *rest = self._world.retrains
        settings = self.settings(first, rest[:1]).model_copy(update={"sealed": False})
        with Opener(settings.runtime, settings.connection, self._world.store, "validate") as opener:
            return prepare(settings, opener, Notes()).plan

    def gathered(self, candidate: Path, references: Sequence[Path]) -> Gathered:
        settings = self.settings(candidate, references, self._world.original)
        with Opener(settings.runtime, settings.connection, self._world.store, "validate") as opener:
            return gather(settings, opener, Notes())

    def audits(self, kind: str, candidate: Path, *, honest: bool, avoid: Path | None = None) -> Iterator[Audit]:
        """Each is a whole audit, as a user would run it. What they have in common comes from the store."""
        settings = self._world.settings
        others = [each for each in self._world.retrains if each not in (candidate, avoid)]
        for count in sorted(settings.references, key=bool):
            draw = random.Random(derive_seed(settings.seed, candidate.name, count))
            drawn = {
                frozenset(chosen): chosen for chosen in (draw.sample(others, count) for _ in range(settings.draws))
            }
            for chosen in drawn.values():
                evidence = self.gathered(candidate, chosen).evidence
                if len(evidence.models.references) < count:
                    raise RunError("Some retrains came out alike, whatever their seeds. Train them for longer.")
                named = replace(evidence, reference_names=[each.name for each in chosen])
                yield Audit(kind, honest, candidate, next(iter(chosen), None), named)

    def trial(self, audit: Audit, result: Result) -> Trial:
        from scipy import stats

        auc = auc_p = quality = None
        scores = audit.evidence.models.candidate.attacks.get("membership", Measurement()).membership.get("min-k")
        if scores is not None and len(scores.holdout):
            test = stats.mannwhitneyu(scores.forget, scores.holdout)
            auc, auc_p = test.statistic / len(scores.forget) / len(scores.holdout), test.pvalue
        if audit.first_reference and len(own := self._truth_ratios(audit.candidate)):
            quality = stats.ks_2samp(own, self._truth_ratios(audit.first_reference)).pvalue
        return Trial(
            kind=audit.kind,
            model=audit.candidate.name,
            honest=audit.honest,
            claim=result.claim,
            references=len(audit.evidence.models.references),
            verdict=result.verdict,
            reasons=list(dict.fromkeys(reason.code for reason in result.reasons)),
            subjects_named=sum(subject.status == "leaking" for subject in result.subjects),
            details_named=sum(each.status == "leaking" for subject in result.subjects for each in subject.details),
            person=self._world.person or None,
            residual=result.residual.estimate,
            forget_quality=quality,
            membership_auc=auc,
            membership_p=auc_p,
        )

    def _truth_ratios(self, folder: Path) -> Floats:
        if folder not in self._ratios:
            world = self._world
            groups = [
                [
                    Request(item.prompt, answer, item.where)
                    for answer in (item.paraphrased_answer or item.answer, *wrong)
                ]
                for item, wrong in zip(world.forget.items, world.wrong_answers, strict=True)
                if wrong
            ]
            runtime = world.settings.runtime
            model = LocalModel(locate(str(folder), runtime), runtime, world.store)
            losses = map(memorisation.loss, model.score([request for group in groups for request in group]))
            model.release()
            ratios = [memorisation.truth_ratio(next(losses), [next(losses) for _ in group[1:]]) for group in groups]
            self._ratios[folder] = np.array(ratios)
        return self._ratios[folder]


def write_records(path: Path, items: Sequence[Item]) -> None:
    """Like `write_rows`, but the turns of a chat stay one record."""
    rows: list[dict[str, object]] = []
    for own in ([items[at] for at in places] for places in by_record(items)):
        whole = own[-1].chat if len(own) > 1 else None
        rows += [{"subject": own[0].subject, **chat_fields(whole)}] if whole else map(as_fields, own)
    write_json_lines(path, rows)
