"""A loaded model in place of a folder."""

import copy
import json
import tempfile
from pathlib import Path

import peft
import pytest
import torch
import transformers
from helpers import audit_settings, cli, local, tofu_folder, write_study

import remnant
from remnant import InputError
from remnant.data.items import as_fields
from remnant.research.synthetic.people import people
from remnant.settings.base import run_command
from remnant.settings.privacy import ScanSettings

ITEMS = [row for person in people(4, seed=1) for row in person[:2]]
FORGET, RETAIN = [as_fields(row) for row in ITEMS[:4]], [as_fields(row) for row in ITEMS[4:]]
QUICK = {"forget": FORGET, "claim": "suppression", "attacks": "none", "out": "audit"}


def loaded(folder, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def lora(**options):
    torch.manual_seed(0)
    return peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **options)


def state(model, tokenizer):
    """All that a caller could see change."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    return {
        "tensors": {
            name: (id(each), each.tolist(), each.dtype, each.device, each.requires_grad, each.grad is None)
            for name, each in tensors.items()
        },
        "modules": [(name, id(each), each.training, sorted(vars(each))) for name, each in model.named_modules()],
        "settings": copy.deepcopy([vars(model.config), vars(model.generation_config), vars(model).get("peft_config")]),
        "adapters": copy.deepcopy(getattr(model, "peft_config", None)),
        "tokenizer": (repr(tokenizer), repr(tokenizer.init_kwargs), tokenizer.backend_tokenizer.to_str()),
    }


@pytest.fixture(autouse=True)
def no_copy_is_left(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.glob("remnant-*"))


def as_it_is(model, tokenizer):
    return model, tokenizer


def edited(model, tokenizer):
    model.model.layers[0].mlp.down_proj.weight.data.mul_(3)
    return model, tokenizer


def with_an_adapter_on_an_edited_base(model, tokenizer):
    return peft.get_peft_model(edited(model, tokenizer)[0], lora(modules_to_save=["norm"])), tokenizer


def with_a_second_adapter(model, tokenizer):
    model = peft.get_peft_model(model, lora())
    model.add_adapter("other", lora(lora_alpha=40))
    model.set_adapter("other")
    return model, tokenizer


def with_an_adapter_added_by_transformers(model, tokenizer):
    model.add_adapter(lora())
    return model, tokenizer


def as_a_trainer_leaves_it(model, tokenizer):
    model.model.gradient_checkpointing = True
    model.config.use_cache, model.generation_config.temperature = False, 0.5
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    tokenizer(["one"], truncation=True, padding="max_length", max_length=3)
    return model, tokenizer


def compiled(model, tokenizer):
    return torch.compile(model, backend="eager"), tokenizer


def in_a_pipeline(model, tokenizer):
    return transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)


@pytest.mark.parametrize(
    "prepare",
    [
        as_it_is,
        edited,
        with_an_adapter_on_an_edited_base,
        with_a_second_adapter,
        with_an_adapter_added_by_transformers,
        as_a_trainer_leaves_it,
        compiled,
        in_a_pipeline,
    ],
)
def test_scores_are_those_of_the_callers_own_forward_pass(untrained, store, prepare):
    given = prepare(*loaded(untrained()))
    model, tokenizer = given if isinstance(given, tuple) else (given.model, given.tokenizer)
    before, request = state(model.eval(), tokenizer), ITEMS[0].request
    (row,) = local(untrained(), store).encode([request])

    (found,) = run_command(
        ScanSettings, {"model": given}, "scan", lambda each: local(each.model, store).score([request])
    )

    assert state(model, tokenizer) == before
    with torch.no_grad():
        logits = getattr(model, "_orig_mod", model)(torch.tensor([row.ids])).logits[0].log_softmax(-1)
    expected = [logits[at - 1, row.ids[at]].item() for at in range(row.start, len(row.ids))]
    assert found.logprobs == pytest.approx(expected[: len(found.logprobs)], abs=1e-4) and len(found.logprobs)


def failing(tokens):
    raise ZeroDivisionError


@pytest.mark.parametrize("has_adapter", [False, True])
def test_the_model_comes_back_unchanged_from_attacks_training_unlearning_and_errors(untrained, has_adapter):
    model, tokenizer = as_a_trainer_leaves_it(*loaded(untrained(), dtype=torch.bfloat16))
    model.model.layers[0].requires_grad_(False)
    pair = (peft.get_peft_model(model, lora()) if has_adapter else model).train(), tokenizer
    before = state(*pair)

    attacks = {"attacks": ["relearning", "quantisation"], "relearn_steps": 4, "claim": "removal"}
    result = remnant.audit(candidate=pair, references=[untrained(1)], retain=RETAIN, **QUICK | attacks)
    assert {"relearning", "quantisation"}.isdisjoint(each.test for each in result.not_tested)
    assert {"relearning", "quantisation"} <= {check.test for check in result.evidence}
    remnant.train(model=pair, data=[FORGET, RETAIN], epochs=1, out="trained")
    remnant.unlearn(model=pair, method="ga", forget=FORGET, epochs=1, out="unlearned")
    with pytest.raises(ZeroDivisionError):
        remnant.unlearn(model=pair, method=failing, forget=FORGET, epochs=1, lr=1e-3, out="failed")

    assert state(*pair) == before
    for folder in ("trained", "unlearned"):
        assert not torch.equal(loaded(folder)[0].model.norm.weight.float(), model.model.norm.weight.float())


def test_an_audit_names_its_objects_and_verify_wants_them_again(untrained):
    pair = loaded(untrained())
    result = remnant.audit(candidate=pair, original=untrained(1), **QUICK)
    on_disk = remnant.audit(candidate=untrained(), original=untrained(1), **QUICK | {"out": "on disk"})
    assert (result.evidence, result.subjects) == (on_disk.evidence, on_disk.subjects)
    assert result.provenance["models"][0]["source"] == "<LlamaForCausalLM candidate>"
    assert result.provenance["data"]["forget"]["file"] == "<list forget>"
    written = "".join(file.read_text() for file in Path("audit").iterdir())
    assert "remnant-model-" not in written and not any(row["answer"] in written for row in FORGET)

    def statuses(**given):
        return {each.name: each.status for each in remnant.verify("audit", **given).inputs}

    assert statuses() == {"result": "same", "candidate": "unchecked", "original": "same", "forget": "unchecked"}
    finished = cli("verify", "audit")
    assert finished.exit_code == 3 and "an object in Python" in finished.output
    assert set(statuses(candidate=loaded(untrained()), forget=FORGET).values()) == {"same"}
    assert statuses(candidate=untrained())["candidate"] != "changed"
    found = statuses(candidate=edited(*pair), forget=FORGET[1:])
    assert (found["candidate"], found["forget"]) == ("changed", "changed")


def test_a_model_that_changes_between_calls_is_trained_anew(untrained):
    pair, arguments = loaded(untrained()), {"data": FORGET, "epochs": 1, "out": "trained"}
    remnant.train(model=pair, **arguments)
    remnant.train(model=pair, **arguments)
    with pytest.raises(InputError, match="--overwrite"):
        remnant.train(model=edited(*pair), **arguments)


def test_research_commands_take_loaded_models(untrained):
    first, second = loaded(untrained()), loaded(untrained(1))
    common = {"data": tofu_folder(Path("tofu")), "split": "forget01", "metrics": ["forget_Q_A_Prob"]}
    own, saved = (
        remnant.eval("tofu", model=each, **common).figures["forget_Q_A_Prob"] for each in (first, untrained())
    )
    # Some of the saved model's scores may be in the store from other batches, which round differently.
    assert own.items == pytest.approx(saved.items, rel=1e-5)
    table = remnant.compare(
        original=first, candidates=[second], forget=FORGET, retain=RETAIN, claim="suppression", attacks="none", out="c"
    )
    assert [row.label for row in table.rows] == ["<LlamaForCausalLM candidates 1>", "(original)"]


@pytest.mark.slow
def test_a_study_keeps_a_copy_for_its_workers(untrained, without_workers):
    pair = edited(*loaded(untrained()))
    small = {"data": {"people": 3}, "forget": {"subjects": 1}, "train": {"epochs": 1}, "train_seeds": 1}
    file = write_study(Path("study.yaml"), **small, methods=["ga"], workers=1)
    assert remnant.study(file, model=pair, out="study").failures == []
    kept = loaded("study/models/start/model")[0]
    assert torch.equal(kept.model.layers[0].mlp.down_proj.weight, pair[0].model.layers[0].mlp.down_proj.weight)


def test_references_may_be_one_pair_or_several_and_a_judge_may_be_loaded(untrained):
    pair, other = loaded(untrained()), loaded(untrained(1))

    def names(**given):
        return audit_settings(None, given | {"candidate": "c"}).model_dump(include=set(given))

    assert names(references=pair) == {"references": ["<LlamaForCausalLM references>"]}
    assert names(references=(pair, "folder"), judge=other) == {
        "references": ["<LlamaForCausalLM references 1>", "folder"],
        "judge": "<LlamaForCausalLM judge>",
    }


def merged(model, tokenizer):
    model = peft.get_peft_model(model, lora())
    model.merge_adapter()
    return model, tokenizer


def under_an_adapter(model, tokenizer):
    peft.get_peft_model(model, lora())
    return model, tokenizer


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model, tokenizer: model, "'candidate' is a language model without its tokenizer"),
        (lambda model, tokenizer: (tokenizer, model), r"of type \(\w+, LlamaForCausalLM\).*as \(model, tokenizer\)"),
        (lambda model, tokenizer: (model, None), r"of type \(LlamaForCausalLM, NoneType\)"),
        (lambda model, tokenizer: (model.model, tokenizer), r"of type \(LlamaModel, .*causal language model"),
        (lambda model, tokenizer: model.model, "bare torch module"),
        (lambda model, tokenizer: model.state_dict(), "of type OrderedDict, and is not a model"),
        (lambda model, tokenizer: FORGET, "of type list, and is not a model"),
        (lambda model, tokenizer: "<LlamaForCausalLM candidate>", "does not exist"),
        (merged, "neither merged nor disabled"),
        (under_an_adapter, "Give the PeftModel"),
    ],
)
def test_what_is_no_model_is_refused_with_the_remedy(untrained, spoil, message):
    with pytest.raises(InputError, match=message):
        remnant.audit(candidate=spoil(*loaded(untrained())), **QUICK)


@pytest.mark.parametrize("settings", [{"method": "ga", "lora": True}, {"method": "icu"}])
def test_no_result_is_left_pointing_at_a_copy_that_is_gone(untrained, settings):
    with pytest.raises(InputError, match="Save that model and give its folder"):
        remnant.unlearn(model=loaded(untrained()), forget=FORGET, out="unlearned", **settings)
    assert not Path("unlearned").exists()


def test_a_training_record_counts_only_while_the_weights_are_unchanged(untrained):
    remnant.train(model=untrained(), data=FORGET, epochs=1, out="saw forget")
    pair = loaded("saw forget")

    def rows_known(out):
        remnant.train(model=pair, data=RETAIN, epochs=1, out=out)
        return len(json.loads(Path(out, "remnant-training.json").read_text())["rows"])

    assert rows_known("one") == 8
    edited(*pair)
    assert rows_known("two") == 4
