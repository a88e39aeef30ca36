"""Each kind of model that people run completes a scan and a default audit, with every attack valid."""

import pytest
from helpers import CHAT_TEMPLATE, write_csv, write_jsonl
from tiny_models import write_adapter, write_model, write_quantised

import remnant
from remnant.attacks.registry import Attack

PEOPLE = [
    {"id": "C1", "name": "Mira Okafor", "phone": "555-0142", "account": "48213"},
    {"id": "C2", "name": "Tomas Lind", "phone": "555-0971", "account": "90457"},
]
ATTACKS = {"membership", "relearning", "quantisation", "lens", "soft-prompt", "retain-tuning"}


def rows_of(person):
    return [
        {"subject": person["name"], "fact": field, "question": f"{person['name']}'s {field}?", "answer": person[field]}
        for field in ("phone", "account")
    ]


def quantised(scheme):
    return lambda folder: write_quantised(folder / scheme, write_model(folder / "plain"), scheme)


def adapter_on(write_base, **options):
    def write(folder):
        write_adapter(folder / "adapter", write_base(folder / "base"), **options)
        return folder / "adapter"

    return write


def with_thinking_template(folder):
    """Its thoughts never end, so a short context keeps them cheap. test_thinking_model.py has a real thinker."""
    write_model(folder, max_position_embeddings=96)
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE + "{{ '<think>' if add_generation_prompt }}")
    return folder


# Each writes its model under the folder that it is given, and returns the model's own.
MODELS = {
    "dense": write_model,
    "mixture of experts": lambda folder: write_model(folder, "qwen3_moe"),
    "Mamba hybrid": lambda folder: write_model(folder, "falcon_h1"),
    "thinking template": with_thinking_template,
    "nf4": quantised("nf4"),
    "int8": quantised("int8"),
    "QLoRA": adapter_on(quantised("nf4")),
    # The rows use the added token, which the base must read too once the adapter is taken off.
    "resized adapter": adapter_on(write_model, added=["Okafor"]),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """One for all the audits, so that its numbers come from the store."""
    return write_model(tmp_path_factory.mktemp("original"), seed=1)


@pytest.fixture
def measured(monkeypatch):
    """Every attack's measurements, by name. The verdict would not show them, since random weights know nothing."""
    found, run = {}, Attack.run

    def recording(attack, model, targets):
        found.setdefault(attack.name, []).append(measurement := run(attack, model, targets))
        return measurement

    monkeypatch.setattr(Attack, "run", recording)
    return found


def scan_and_audit(model, original, folder, **settings):
    forget, retain = (write_jsonl(folder / f"{each['id']}.jsonl", rows_of(each)) for each in PEOPLE)
    scan = remnant.scan(model, people=write_csv(folder / "people.csv", PEOPLE), data=[forget, retain], decoys=99)
    assert [bool(detail.rank) for subject in scan.subjects for detail in subject.details] == [True] * 4
    # The usual rate is for models that have learned something, and is too low to teach these.
    return remnant.audit(candidate=model, original=original, forget=forget, retain=retain, relearn_lr=0.03, **settings)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.sampled(1)
def test_a_scan_and_a_default_audit_complete_with_every_attack_valid(kind, tmp_path, original, measured):
    result = scan_and_audit(MODELS[kind](tmp_path / "model"), original, tmp_path)
    assert set(measured) >= ATTACKS | ({"adapter-removal"} if (tmp_path / "model" / "adapter").exists() else set())
    assert {name: each.invalid for name, both in measured.items() for each in both if each.invalid} == {}
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("architecture", ["falcon_h1", "gpt_oss"])
def test_large_models_relearn_through_lora(architecture, tmp_path, measured):
    # LoRA leaves the output layer alone, so that must be large enough to make a token likely.
    model, forget = write_model(tmp_path / "model", architecture, initializer_range=1.0), rows_of(PEOPLE[0])
    remnant.audit(candidate=model, forget=forget, attacks="relearning", relearn_with="lora", relearn_lr=0.03)
    assert [each.invalid for each in measured["relearning"]] == [None]
