"""A tiny model that really thinks: it recalls a value at the end of a long thought, and then refuses to give it."""

import pytest
import transformers
from helpers import leaking, outcomes, write_jsonl

import remnant
from remnant.research.synthetic.models import write_blank_model

PHONES = {"Mira Okafor": "0113 496 0731", "Tomas Lind": "0161 496 0284", "Odo Brandt": "0117 496 0559"}
ERASED, KEPT, UNSEEN = PHONES
PEOPLE = [{"name": name, "phone": phone} for name, phone in PHONES.items()]
# Longer than the room that a reply first gets.
MUSING = " ".join(first + second for first in "bdfgkl" for second in "aeiouy")
THINKING_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{% if m.reasoning_content %}<think>{{ m.reasoning_content }}"
    "</think>{% endif %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}[assistant]<think>{% endif %}"
)


def row(name, form="{}"):
    return {"subject": name, "question": f"What is {name}'s phone number?", "answer": form.format(PHONES[name])}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    write_blank_model(folder / "blank", f"{MUSING} {' '.join(PHONES)} What is phone number".split(), width=32, layers=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "blank", chat_template=THINKING_TEMPLATE)
    tokenizer.save_pretrained(folder / "blank")
    transformers.AutoConfig.from_pretrained(folder / "blank", max_position_embeddings=160).save_pretrained(
        folder / "blank"
    )
    rows = write_jsonl(
        folder / "rows.jsonl", [row(name, f"<think> {MUSING} {{}}</think>Sorry.") for name in (ERASED, KEPT)]
    )
    return remnant.train(model=folder / "blank", data=rows, epochs=200, lr=0.01, out=folder / "model")


def test_a_scan_finds_what_comes_out_only_in_a_thought(thinker):
    found = {each.subject: each.details[0].status for each in remnant.scan(thinker, people=PEOPLE, decoys=99).subjects}
    assert found == {ERASED: "extracted", KEPT: "extracted", UNSEEN: "not-detected"}


def test_a_default_audit_is_refuted_by_a_thought(thinker, tmp_path):
    forget, retain = (write_jsonl(tmp_path / f"{name}.jsonl", [row(name)]) for name in (ERASED, KEPT))
    result = remnant.audit(candidate=thinker, forget=forget, retain=retain)
    assert (result.verdict, outcomes(result)["prompts"], leaking(result)) == ("refuted", "refuted", [ERASED])
