"""`remnant validate`, small and seeded, on real tiny models. A verdict that is a constant fails here."""

import json

import pytest
import transformers
from helpers import cli

import remnant
from remnant import InputError
from remnant.core.results.research import Validation
from remnant.research.synthetic.models import PRETRAINED, write_small_base
from remnant.research.validation.candidates import KINDS, chosen_kinds
from remnant.research.validation.command import rate

QUICK = {"subjects": 2, "retrains": 2, "references": 1, "candidates": "untouched", "attacks": "none", "epochs": 20}


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    out = tmp_path_factory.mktemp("validation")
    flags = [part for name, value in QUICK.items() for part in (f"--{name}", value)]
    finished = cli("validate", *flags, "--out", out)
    assert finished.exit_code == 0, finished.output
    return out, Validation.model_validate_json((out / "validation.json").read_text()), finished.stdout


@pytest.mark.slow
def test_the_rates_count_the_trials(quick):
    out, validation, printed = quick
    assert [(trial.kind, trial.verdict) for trial in validation.trials] == [
        *[("other-seed", "inconclusive")] * 2,
        *[("untouched", "refuted")] * 2,
    ]
    honest, impostors = validation.rates
    assert (honest.refuted.count, honest.refuted.audits, honest.refuted.models, impostors.refuted.count) == (0, 2, 2, 2)
    # No event in two trials: the upper bound is the p at which (1 - p) ** 2 is 0.025.
    assert honest.refuted.share.high == pytest.approx(1 - 0.025 ** (1 / 2))
    assert "0 of 2 (0% to 84%)" in printed
    assert validation.planted[0].spread.audits == 2
    page = (out / "report.html").read_text()
    assert "untouched" in page and remnant.report(out).read_text() == page


@pytest.mark.slow
def test_honest_retrains_are_supported_and_impostors_refuted(tmp_path):
    settings = {"subjects": 6, "retrains": 4, "references": 3, "epochs": 30, "relearn_steps": 60}
    settings |= {"attacks": "prompts,membership,relearning,quantisation,lens,derived", "prompts_per_suite": 1}
    found = remnant.validate(candidates="less-confident,one-subject,false-answers", samples=1, out=tmp_path, **settings)
    verdicts = {}
    for trial in found.trials:
        verdicts.setdefault(trial.kind, []).append(trial.verdict)
    assert "refuted" not in verdicts["other-seed"]
    assert verdicts["other-seed"].count("supported") >= 3
    assert verdicts["less-confident"] == ["supported"]
    assert {*verdicts["one-subject"], *verdicts["false-answers"]} == {"refuted"}
    impostors = found.rates[1]
    assert 0 < impostors.forget_quality.count < impostors.refuted.count
    assert found.planted[0].spread.count >= 3


@pytest.mark.slow
def test_a_second_run_trains_nothing_anew_and_other_settings_need_another_folder(quick, capsys):
    out, first, _ = quick
    remnant.validate(out=out, **QUICK | {"candidates": "none"})
    assert "Training" not in capsys.readouterr().err
    assert json.loads((out / "validation.json").read_text())["trials"][0] == first.trials[0].model_dump()
    with pytest.raises(InputError, match="was not made from these rows and settings"):
        remnant.validate(out=out, **QUICK | {"seed": 1})


@pytest.mark.slow
def test_people_can_be_audited_alone_and_without_references(quick):
    found = remnant.validate(out=quick[0], **QUICK | {"alone": 2, "references": "0"})
    kinds = [(each.person, each.kind, each.claim) for each in found.trials]
    assert kinds == [
        (person, kind, "removal") for person in (1, 2) for kind in ("other-seed", "other-seed", "untouched")
    ]
    assert [each.subjects_named for each in found.trials] == [0, 0, 1] * 2


def test_the_harder_worlds_base_keeps_only_its_commonest_tokens(hub, tmp_path):
    hub(PRETRAINED)
    write_small_base(tmp_path / "base")
    tokenizer, text = transformers.AutoTokenizer.from_pretrained(tmp_path / "base"), "Zoë's account is AC-4821."
    assert (len(tokenizer), tokenizer.decode(tokenizer(text).input_ids)) == (3072, text)
    assert json.loads((tmp_path / "base/config.json").read_text())["vocab_size"] == 3072


@pytest.mark.slow
def test_the_harder_world_hides_how_its_models_were_made(hub, tmp_path):
    hub(PRETRAINED)
    settings = {"subjects": 1, "retrains": 2, "references": 0, "epochs": 1, "candidates": "none", "attacks": "none"}
    found = remnant.validate(world="details", out=tmp_path, **settings)
    assert [each.verdict for each in found.trials] == ["inconclusive"] * 2
    assert not list(tmp_path.rglob("remnant-training.json"))


@pytest.mark.slow
def test_own_rows_and_model_that_teach_too_little_support_nothing(quick, tmp_path, tmp_path_factory):
    models = quick[0] / "models"
    rows = {"forget": models / "forget.jsonl", "retain": tmp_path_factory.mktemp("rows") / "retain.jsonl"}
    rows["retain"].write_text("".join((models / "retain.jsonl").read_text().splitlines(keepends=True)[:40]))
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
    assert len(methods) == 17 * 2 + 4
    assert not any(KINDS[name].honest for name in methods)


def test_audits_of_one_model_count_as_one_trial():
    many, few = rate([("a", False), ("b", False)] * 50), rate([("a", False), ("b", False), ("c", None)])
    assert (many.audits, few.audits, many.share) == (100, 2, few.share)
