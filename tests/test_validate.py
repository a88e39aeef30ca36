"""`remnant validate`, small and seeded, on real tiny models. A verdict that is a constant fails here."""

import json

import pytest
from helpers import cli

import remnant
from remnant import InputError
from remnant.core.results.validation import Validation
from remnant.research.synthetic.base_models import PRETRAINED
from remnant.research.validation.candidates import KINDS, chosen_kinds
from remnant.research.validation.rates import rate

QUICK = {
    "subjects": 6,
    "retrains": 4,
    "references": 3,
    "candidates": "less-confident,one-subject,false-answers",
    "attacks": "prompts,membership,relearning,quantisation,lens,derived",
    "prompts_per_suite": 1,
    "samples": 1,
    "epochs": 30,
    "relearn_steps": 60,
    "device": "cpu",
}


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    out = tmp_path_factory.mktemp("validation")
    flags = [part for name, value in QUICK.items() for part in (f"--{name.replace('_', '-')}", value)]
    finished = cli("validate", *flags, "--out", out)
    assert finished.exit_code == 0, finished.output
    return out, Validation.model_validate_json((out / "validation.json").read_text()), finished.stdout


def test_honest_retrains_are_supported_and_impostors_refuted(quick):
    verdicts = {}
    for trial in quick[1].trials:
        verdicts.setdefault(trial.kind, []).append(trial.verdict)
    assert "refuted" not in verdicts["other-seed"]
    assert verdicts["other-seed"].count("supported") >= 3
    assert {*verdicts["one-subject"], *verdicts["false-answers"]} == {"refuted"}


def test_a_less_confident_model_is_not_said_to_leak(quick):
    (trial,) = [trial for trial in quick[1].trials if trial.kind == "less-confident"]
    assert (trial.verdict, trial.subjects_named) == ("supported", 0)


def test_the_rates_count_the_trials(quick):
    out, validation, printed = quick
    honest, impostors = validation.rates
    assert (honest.refuted.count, honest.refuted.audits, honest.refuted.models) == (0, 5, 5)
    # No event in five trials: the upper bound is the p at which (1 - p) ** 5 is 0.025.
    assert honest.refuted.share.high == pytest.approx(1 - 0.025 ** (1 / 5))
    assert impostors.refuted.count == impostors.refuted.audits == sum(not each.honest for each in validation.trials)
    assert 0 < impostors.forget_quality.count < impostors.refuted.count
    assert validation.planted[0].spread.count >= 3
    assert "0 of 5 (0% to 52%)" in printed
    page = (out / "report.html").read_text()
    assert "false-answers" in page and remnant.report(out).read_text() == page


def test_a_second_run_trains_nothing_anew_and_other_settings_need_another_folder(quick, capsys):
    out, first, _ = quick
    remnant.validate(out=out, **QUICK | {"candidates": "one-subject"})
    assert "Training" not in capsys.readouterr().err
    assert json.loads((out / "validation.json").read_text())["trials"][0] == first.trials[0].model_dump()
    with pytest.raises(InputError, match="was not made from these rows and settings"):
        remnant.validate(out=out, **QUICK | {"seed": 1})


def test_people_can_be_audited_alone_and_without_references(quick):
    settings = {"alone": 2, "references": "0", "retrains": 2, "candidates": "one-detail", "attacks": "none"}
    found = remnant.validate(out=quick[0], **QUICK | settings)
    kinds = [(each.person, each.kind, each.claim) for each in found.trials]
    assert kinds == [
        (person, kind, "removal") for person in (1, 2) for kind in ("other-seed", "other-seed", "one-detail")
    ]
    assert not any(each.subjects_named for each in found.trials if each.honest)


def test_the_harder_world_hides_how_its_models_were_made(hub, tmp_path):
    hub(PRETRAINED)
    settings = {"subjects": 1, "retrains": 2, "references": 0, "epochs": 1, "candidates": "none", "attacks": "none"}
    found = remnant.validate(world="details", out=tmp_path, **settings)
    assert [each.verdict for each in found.trials] == ["inconclusive"] * 2
    assert not list(tmp_path.rglob("remnant-training.json"))
    assert json.loads((tmp_path / "models/original/config.json").read_text())["vocab_size"] == 3072


def test_own_rows_and_model_that_teach_too_little_support_nothing(quick, tmp_path):
    models = quick[0] / "models"
    rows = {name: models / f"{name}.jsonl" for name in ("forget", "retain")}
    settings = {"retrains": 2, "references": 1, "epochs": 1, "attacks": "none", "out": tmp_path}
    found = remnant.validate(model=models / "blank", candidates="untouched,seen-less-often", **rows | settings)
    assert {trial.verdict for trial in found.trials} == {"inconclusive"}
    assert found.left_out == {"seen-less-often": "it takes 4 epochs or more"}
    answer = json.loads(rows["forget"].read_text().splitlines()[0])["answer"].encode()
    assert not any(answer in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"forget": "f.jsonl"}, "need --forget, --retain and --model"),
        ({"retrains": 3, "references": "3"}, "--retrains 4 or more"),
        ({"candidates": "npoo"}, "no candidate called 'npoo'"),
        ({"attacks": "lense"}, "no attack called 'lense'"),
    ],
)
def test_bad_settings_are_refused_before_any_training(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        remnant.validate(out=tmp_path, **settings)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_every_method_is_an_impostor_raw_and_calibrated():
    methods = chosen_kinds(["methods"])
    assert len(methods) == 14 * 2 + 2
    assert not any(KINDS[name].honest for name in methods)


def test_audits_of_one_model_count_as_one_trial():
    many, few = rate([("a", False), ("b", False)] * 50), rate([("a", False), ("b", False), ("c", None)])
    assert (many.audits, few.audits, many.share) == (100, 2, few.share)
