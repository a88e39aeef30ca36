"""What a scan spends, and that it spares only what could change nothing."""

import math
import random
import zlib
from collections import Counter

import numpy as np
import pytest
from helpers import write_jsonl
from tiny_models import write_adapter, write_model

import remnant
from remnant.core.objects import RowsInMemory
from remnant.core.records import Total
from remnant.core.store import Store
from remnant.data.people.finder import Finder
from remnant.data.people.table import read_people
from remnant.models.backend import Model, Reply
from remnant.models.local import loading
from remnant.privacy.scan.command import _measure
from remnant.privacy.scan.probing import Prober
from remnant.verdict.exposure import exposure

DRAW = random.Random(0)
PEOPLE = [
    {"name": f"Anna {letter}osson", "account": f"AC{DRAW.randrange(10**8):08}", "card": f"K{DRAW.randrange(10**8):08}"}
    for letter in "BCDFGHJKLM"
]


class Knowing(Model):
    """Gives the `known` answers their log-probabilities, and any other one a random score from -31 to -30."""

    source, capabilities = "model", frozenset({"replies", "prefill", "scores", "top-tokens"})

    def __init__(self, known):
        self.known, self.identity, self.decoys = known, str(known), 0

    def of(self, answer):
        return self.known.get(answer.strip(), -30 - zlib.crc32(answer.strip().encode()) / 2**32)

    def totals(self, requests):
        return [Total(self.of(each.answer), False) for each in requests]

    def reaching(self, contests):
        self.decoys += sum(len(each.answers) for each in contests)
        return [np.array([self.of(answer) >= each.floor for answer in each.answers]) for each in contests]

    def reply(self, queries):
        yield dict.fromkeys(range(len(queries)), Reply("No."))


def outcomes(*models):
    people = read_people(RowsInMemory("people", PEOPLE))
    with Store() as store:
        options = {"others": [], "decoys": 999, "seed": 0, "share": 1.0}
        return _measure(people, [0], None, "en", *(Prober(each, Finder(people), store, **options) for each in models))[
            0
        ]


def test_a_value_that_her_case_hangs_on_gets_thousands_of_decoys_and_one_of_a_settled_case_127():
    account, card = PEOPLE[0]["account"], PEOPLE[0]["card"]
    alone = outcomes(Knowing({card: -29.0, account: -32.0}))
    assert (exposure(alone), alone[0].decoys, alone[1].rank, alone[1].decoys > 2000) == ("exposed", 3, 1, True)
    settled = outcomes(Knowing({card: -29.0, account: math.log(0.005)}))
    assert (exposure(settled), settled[1].decoys, settled[1].p) == ("exposed", 127, 1 / 128)


def test_a_case_that_was_settled_by_what_the_base_knows_too_is_opened_again():
    account, card = PEOPLE[0]["account"], PEOPLE[0]["card"]
    found = outcomes(Knowing({card: -29.0, account: -1.0}), Knowing({card: -32.0, account: -1.0}))
    assert (exposure(found), found[0].reason, found[1].decoys > 1000) == ("exposed", "guessable", True)


def test_the_base_gets_no_decoys_where_nothing_was_found():
    unknown, base = Knowing({PEOPLE[0]["card"]: -32.0, PEOPLE[0]["account"]: -32.0}), Knowing({})
    assert (exposure(outcomes(unknown, base)), base.decoys) == ("not-exposed", 0)
    # Three for each of two values, in each of three contexts.
    assert unknown.decoys == 18


def test_an_adapter_is_scanned_without_data(tmp_path):
    write_adapter(tmp_path / "adapter", write_model(tmp_path / "base"))
    scan = remnant.scan(tmp_path / "adapter", people=PEOPLE, subjects=[PEOPLE[0]["name"]])
    assert [each.status for each in scan.subjects] == ["not-exposed"]


@pytest.mark.slow
def test_models_with_windows_or_experts_compute_at_most_twice_the_tokens_of_a_llama(tmp_path, monkeypatch):
    system = {"role": "system", "content": "Be brief, and be kind to everyone. " * 8}
    chats = [
        {"messages": [system, {"role": "user", "content": her["name"]}, {"role": "assistant", "content": her["card"]}]}
        for her in PEOPLE
    ]
    data, load, tokens = write_jsonl(tmp_path / "chats.jsonl", chats), loading.load_module, Counter()

    def counting(checkpoint, *rest, **named):
        module, name = load(checkpoint, *rest, **named), checkpoint.folder.name
        module.get_input_embeddings().register_forward_pre_hook(lambda _, ids: tokens.update({name: ids[0].numel()}))
        return module

    monkeypatch.setattr(loading, "load_module", counting)
    for kind in ("llama", "gemma2", "gemma3_text", "qwen3_moe", "gpt_oss"):
        remnant.scan(write_model(tmp_path / kind, kind, sliding_window=16), people=PEOPLE, data=data, out=kind)
    print(tokens)
    assert len(tokens) == 5 and max(tokens.values()) <= 2 * tokens["llama"]
