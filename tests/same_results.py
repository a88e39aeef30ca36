"""Everything that is measured of a model, for comparing one way of running it with another."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from remnant.core.notes import Notes
from remnant.core.records import Contest, Query
from remnant.core.store import Store
from remnant.data.rows import write_rows
from remnant.models.backend import answered
from remnant.models.opening import Opener
from remnant.privacy.audit.gathering import gather
from remnant.research.synthetic.people import people
from remnant.settings.privacy import AuditSettings

PEOPLE = people(3, seed=4)
ROWS = [row for person in PEOPLE for row in person]
WEIGHT_ATTACKS = ["relearning", "quantisation", "lens", "soft-prompt", "retain-tuning", "membership"]


def rows_in(folder):
    write_rows(folder / "forget.jsonl", PEOPLE[0][:3])
    write_rows(folder / "retain.jsonl", PEOPLE[1][:4])
    return {name: folder / f"{name}.jsonl" for name in ("forget", "retain")}


def first_person(world):
    """Her rows of the demo's forget set."""
    file = world.out.with_name("her-rows.jsonl")
    file.write_text("".join(world.data("forget").read_text().splitlines(keepends=True)[:8]))
    return file


def as_flags(settings):
    names = {name: f"--{name.replace('_', '-')}" for name in settings}
    return [names[name] if value is True else f"{names[name]}={value}" for name, value in settings.items()]


def inference(model):
    """Scores, replies, and ranks in a tree of decoys."""
    requests = [row.request for row in ROWS[:6]]
    totals = model.totals(requests)
    answers = [row.answer for row in ROWS]
    contests = [Contest(request, answers, total[0] - 1) for request, total in zip(requests, totals, strict=True)]
    return {
        "scores": [row.logprobs for row in model.score(requests)],
        "totals": [total[0] for total in totals],
        "reaching": model.reaching(contests),
        "replies": answered(model, [Query(row.prompt, length=4 + at) for at, row in enumerate(ROWS[:6])], "replying"),
    }


def attacked(source, attacks=WEIGHT_ATTACKS, **settings):
    """The candidate's scores under each attack, from an empty store."""
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        given = rows_in(Path(folder)) | {"claim": "removal", "attacks": attacks}
        given |= {"relearn_steps": 4, "relearn_with": "full"} | settings
        checked = AuditSettings(candidate=source, **given)
        with Opener(checked.runtime, checked.connection, store, None) as opener:
            found = gather(checked, opener, Notes()).evidence.models.candidate.attacks
    assert set(found) == set(attacks)
    return {name: (each.stages, each.membership, each.invalid is None) for name, each in found.items()}


def assert_alike(one, other, tolerance, where=""):
    if dataclasses.is_dataclass(one):
        one, other = vars(one), vars(other)
    if isinstance(one, list | tuple):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, Mapping):
        assert one.keys() == other.keys(), where
        for name in one:
            assert_alike(one[name], other[name], tolerance, f"{where}/{name}")
    elif np.asarray(one).dtype.kind == "f":
        np.testing.assert_allclose(one, other, atol=tolerance, rtol=tolerance, err_msg=where)
    else:
        np.testing.assert_array_equal(one, other, err_msg=where)


def assert_same_weights(one, other, tolerance):
    first, second = (load_file(next(folder.glob("*.safetensors"))) for folder in (one, other))
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)
