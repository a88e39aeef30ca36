"""Whether a batch holds an erased person, and where weights come from. No model is trained here."""

import csv
import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from helpers import write_csv, write_jsonl
from insurer import LETTER, TEMPLATE, chat, insurer

import remnant
from remnant.core.hashing import Secret
from remnant.core.runtime import Runtime
from remnant.models.checkpoints import training_record as weight_samples
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.decoding import decoder_for
from remnant.privacy.watching.hook import remnant_tap
from remnant.privacy.watching.session import Descent
from remnant.privacy.watching.sightings import Sightings, Tally
from remnant.privacy.watching.watchlist import read_watchlist

SECRET = Secret(b"a secret that is long enough")


@pytest.fixture(scope="module")
def tokenizer(untrained):
    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    tokenizer.chat_template = TEMPLATE
    return tokenizer


class Training:
    """Feeds texts to a watch as a trainer would: whole, or packed into rows of `length` tokens."""

    def __init__(self, folder, tokenizer):
        self.watch, self.tokenizer = Sightings(read_watchlist(Path(folder)), Tally()), tokenizer
        self.decoder = decoder_for(tokenizer.backend_tokenizer.to_str(), [], Runtime())

    def on(self, texts, length=None):
        rows = self.tokenizer(list(texts)).input_ids
        if length:
            tokens = [token for row in rows for token in row]
            rows = [tokens[at : at + length] for at in range(0, len(tokens), length)]
        return [each for row in rows for each in self.watch.take_in(self.decoder.passages(row))]

    @property
    def states(self):
        return [each.state for each in self.watch.people()]


def texts_in(folder, tokenizer):
    chats = map(json.loads, Path(folder, "chats.jsonl").read_text().splitlines())
    with Path(folder, "case_notes.csv").open(encoding="utf-8") as notes:
        return [rendered(each, tokenizer) for each in chats] + [row["text"] for row in csv.DictReader(notes)]


def rendered(row, tokenizer):
    return tokenizer.apply_chat_template(row["messages"], tokenize=False)


def split_off(member, world, data=None):
    return remnant.split(data or world.files, people=world.table, forget=[member["customer_id"]], out="split")


@pytest.mark.parametrize("seed", range(8))
def test_boilerplate_a_namesake_and_cuts_inside_words_never_look_like_her(tokenizer, seed):
    world = insurer("data", seed=seed)
    training = Training(split_off(world.members[seed % 3], world), tokenizer)
    texts = texts_in("split/retain", tokenizer)
    for length in (None, 17, 64, 1000):
        assert training.on(random.Random(seed).sample(texts, len(texts)), length) == []
    assert (training.states, training.watch.retained.seen.sum()) == (["absent"], 23 * 3)
    assert training.watch.tally.other_words == 0


@pytest.mark.parametrize("length", [None, 64, 1000])
def test_one_note_among_the_others_is_named(tokenizer, length):
    world = insurer("data")
    training = Training(split_off(world.members[5], world), tokenizer)
    texts, note = texts_in("split/retain", tokenizer), texts_in("data", tokenizer)[24 + 2 * 5]
    first, *_ = training.on([*texts[:30], note, *texts[30:]], length)
    assert (first.record.where, training.states) == ("split/forget/case_notes.csv, line 2", ["present"])
    assert list(training.watch.people()[0].records.values()).count("present") == 1


def test_a_note_that_packing_cuts_anywhere_is_never_cleared(tokenizer):
    world = insurer("data")
    split_off(world.members[5], world)
    note = tokenizer(texts_in("data", tokenizer)[24 + 2 * 5]).input_ids
    for cut in range(2, len(note)):
        training = Training("split", tokenizer)
        for row in (note[:cut], note[cut:]):
            training.watch.take_in(training.decoder.passages(row))
        assert training.states != ["absent"], cut


def test_a_note_that_is_made_of_a_namesakes_and_other_peoples_phrases_is_still_hers(tokenizer):
    texts = ["Anna Keller leidet seit dem Winter an Asthma", "Uwe Hahn leidet seit dem Winter an Gicht"]
    hers = "Anna Keller leidet seit dem Winter an Gicht"
    people = [
        {"customer_id": f"KV{n}", "name": name} for n, name in enumerate(("Anna Keller", "Uwe Hahn", "Anna Keller"))
    ]
    notes = write_csv(Path("n.csv"), [{"customer_id": f"KV{n}", "text": text} for n, text in enumerate([*texts, hers])])
    training = Training(
        remnant.split(notes, people=write_csv(Path("p.csv"), people), forget=["KV2"], out="s"), tokenizer
    )
    assert (len(training.on(texts)), len(training.on([hers]))) == (0, 1)


def test_a_field_that_an_audit_does_not_read_is_looked_for_too(tokenizer):
    world, earlier = insurer("data"), "Mein Mann ist im Herbst gestorben, und ich schlafe seitdem kaum noch eine Nacht."
    rows = [{"instruction": f"Ich bin {each['name']}.", "output": "Guten Tag."} for each in world.members[2:]]
    rows[0]["history"] = [[earlier, "Das tut mir leid."]]
    training = Training(split_off(world.members[2], world, write_jsonl(Path("alpaca.jsonl"), rows)), tokenizer)
    assert [each.record.where for each in training.on([earlier])] == ["split/forget/alpaca.jsonl, line 1"]


def test_her_values_stop_a_training_and_her_name_alone_only_casts_doubt(tokenizer):
    """None of her notes has her phone number, so only the table's hashes know it."""
    world = insurer("data")
    her = world.members[5]
    training = Training(split_off(her, world, world.notes), tokenizer)
    assert (training.on([f"Rückruf an {world.members[6]['Telefon']} erbeten"]), training.states) == ([], ["absent"])
    assert (training.on([f"Ein Brief von {her['name']} kam gestern"]), training.states) == ([], ["unknown"])
    (found,) = training.on([f"Rückruf an +49 {her['Telefon'][1:]} erbeten"])
    assert (found.value, found.record, training.states) == ("phone number", None, ["present"])


def test_rows_of_short_cells_are_recognised_in_a_sentence(tokenizer):
    world = insurer("data")
    rows = [
        {"name": each["name"], "befund": f"Befund {'abcdefgh'[at]}xylose"}
        for at, each in enumerate(world.members[2:10])
    ]
    training = Training(split_off(world.members[2], world, write_csv(Path("cells.csv"), rows)), tokenizer)
    hers, *others = (f"Bei {each['name']} steht: {each['befund']}." for each in rows)
    assert (training.on(others), training.watch.retained.seen.all()) == ([], True)
    assert training.on([hers])[0].record


def test_the_shares_that_were_seen_and_that_came_from_elsewhere(tokenizer):
    world = insurer("data")
    training = Training(split_off(world.members[5], world), tokenizer)
    stranger = insurer("other", seed=9).members[7] | {"name": "Zacharias Obst"}
    training.on(texts_in("split/retain", tokenizer)[:10])
    assert training.watch.retained.seen.tolist() == [False] * 46 + [True] * 10 + [False] * 13
    given = training.watch.tally.words
    training.on(["The quick brown fox jumps over the lazy dog and runs far away", LETTER])
    assert (training.watch.tally.words - given, training.watch.tally.other_words) == (13 + 14, 13)
    assert training.on([rendered(chat(stranger), tokenizer)]) == []


def weights(seed, *names):
    return {
        name: np.random.default_rng([seed, at]).normal(size=8).astype(np.float32).tolist()
        for at, name in enumerate(names)
    }


def samples(tensors):
    return [np.array(each, np.float32) for each in tensors.values()]


def marks(tensors):
    return {weight_samples.mark_of(each, SECRET) for each in samples(tensors)}


def trained(descent, model, start, end):
    descent.start(model, start)
    descent.train(model)
    descent.save(model, end)


def test_a_resumed_training_began_where_its_first_stretch_did():
    descent, (base, halfway, end, other) = Descent(SECRET, []), (weights(seed, "up", "out") for seed in range(4))
    trained(descent, "first", base, halfway)
    trained(descent, "second", halfway, end)
    assert descent.origin_of(samples(end)).marks == descent.origin_of(samples(halfway)).marks == marks(base)
    assert descent.origin_of(samples(other)) is descent.origin_of(samples(end | {"out": other["out"]})) is None


def test_weights_that_no_step_changed_were_not_trained():
    descent, base = Descent(SECRET, []), weights(0, "up", "out")
    trained(descent, "model", base, base)
    assert descent.origin_of(samples(base)) is None


def test_a_new_adapter_adds_nothing_to_the_start_and_an_old_one_does():
    base, (old, end) = (
        weights(0, "q.base_layer"),
        (weights(seed, "q.lora_A.default", "q.lora_B.default") for seed in (1, 2)),
    )
    for adapter, start in ((old | {"q.lora_B.default": [0.0] * 8}, base), (old, base | old)):
        trained(descent := Descent(SECRET, []), "model", base | adapter, base | end)
        assert descent.origin_of(samples(base | end)).marks == marks(start)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_files_samples_are_the_loaded_models_in_any_precision(untrained, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(untrained(0), dtype=dtype)
    loaded = [np.array(remnant_tap._sample(each), np.float32) for each in model.parameters() if each.dim() == 2]
    found = [weight_samples.mark_of(each, SECRET) for each in loaded]
    model.save_pretrained("copy")
    stored = [weight_samples.samples_of(locate(str(each), Runtime())) for each in (untrained(0), "copy", untrained(1))]
    assert [weight_samples.all_within(found, each, SECRET) for each in stored] == [True, True, False]


def test_batches_on_a_gpu_are_read_once_they_have_arrived_and_never_waited_for(monkeypatch):
    """Stand-ins play the GPU, which is two batches behind. tests/test_gpu.py has the real thing."""
    events, sent, tap, empty = [], [], remnant_tap._Tap(), torch.empty

    class OnGpu(torch.Tensor):
        is_cuda = True

    class Event:
        was_waited_for = False

        def record(self, stream):
            events.append(self)

        def query(self):
            return self in events[:-2]

        def synchronize(self):
            self.was_waited_for = not self.query()

    for name, value in {"Event": Event, "current_stream": id, "is_current_stream_capturing": bool}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory, **options: empty(*shape, **options))
    tap._connection = SimpleNamespace(send_bytes=lambda each: sent.append(json.loads(each)), recv_bytes=lambda: b"go")
    tap._owners[1] = 0
    for token in range(20):
        tap.batch(torch.tensor([[token]]).as_subclass(OnGpu), 1)
    assert (any(each.was_waited_for for each in events), len(sent), sent[-1]["owes"]) == (False, 1 + 18, True)
    tap.leaving()
    assert ([each["rows"] for each in sent[1:]], sent[-1]["owes"]) == ([[[token]] for token in range(20)], False)
