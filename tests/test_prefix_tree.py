"""Ranking in a tree of shared prefixes gives what full scores of every answer give."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import local
from test_packing import VOCABULARY, tiny

from remnant.core.chat import Chat, Message
from remnant.core.records import Contest, Prompt, Request
from remnant.models.backend import Model
from remnant.models.local import prefix_tree, tree_passes
from remnant.models.local.encoder import Alternatives, Encoded
from remnant.models.local.packing import PACKABLE
from remnant.models.local.prefix_tree import PrefixTree


def plain(model, ids, start):
    logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    total = sum(float(logprobs[at - 1, ids[at]]) for at in range(start, len(ids)))
    return total, all(int(logprobs[at - 1].argmax()) == ids[at] for at in range(start, len(ids)))


def gathered(batches):
    found = {at: result for batch in batches for at, result in batch.items()}
    return [found[at] for at in sorted(found)]


@pytest.mark.parametrize("kind", sorted(PACKABLE))
def test_the_tree_equals_plain_passes(kind, monkeypatch):
    monkeypatch.setattr(tree_passes, "_FEWEST_BRANCHES", 2)
    # So that the kept prompts are dropped now and then.
    monkeypatch.setattr(prefix_tree, "_FEWEST_BYTES", 0)
    model, draw = tiny(kind), np.random.default_rng(0)
    tree = PrefixTree(model)
    trunks = [(), (3, 4, 5), (3, 4, 5, 6, 7), (3, 9), tuple(draw.integers(3, VOCABULARY, 40).tolist())]
    contests = [
        Alternatives(trunk, [[8, *draw.integers(3, 6, draw.integers(2, 5)).tolist()] for _ in range(8)], [1, 2] * 4)
        for trunk in trunks
    ]
    expected = [
        np.array(
            [
                plain(model, [*each.trunk, *tail], len(each.trunk) + at)[0]
                for tail, at in zip(each.tails, each.starts, strict=True)
            ]
        )
        for each in contests
    ]
    floors = [float(np.median(each)) + 0.01 for each in expected]
    for found, totals, floor in zip(gathered(tree.grown(contests, floors, 16)), expected, floors, strict=True):
        assert (found.sum(1) >= floor).tolist() == (totals >= floor).tolist()

    likeliest = int(model(torch.tensor([[3, 4]])).logits[0, -1].argmax())
    rows = [Encoded((*trunk, 8, 9, 10), len(trunk) + 1, len(trunk) + 3) for trunk in trunks]
    rows.append(Encoded((3, 4, likeliest), 2, 3))
    for row, total in zip(rows, totals := gathered(tree.totals(rows, 16)), strict=True):
        logprob, greedy = plain(model, list(row.ids), row.start)
        assert (total.logprob, total.greedy) == (pytest.approx(logprob, abs=1e-4), greedy)
    assert totals[-1].greedy


def test_a_gpu_would_meet_few_shapes_and_get_the_same_scores(monkeypatch):
    model, draw, shapes = tiny("gemma3_text"), np.random.default_rng(0), []
    contests = [
        Alternatives(
            tuple(draw.integers(3, 9, length).tolist()), draw.integers(3, 9, (length, 4)).tolist(), [1] * length
        )
        for length in range(1, 50)
    ]
    fused, padded = torch.nn.functional.scaled_dot_product_attention, tree_passes._padded

    def noted(query, key, *rest, **options):
        shapes.append((query.shape, key.shape))
        return fused(query, key, *rest, **options)

    expected = gathered(PrefixTree(model).grown(contests, [-np.inf] * len(contests), 256))
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    monkeypatch.setattr(tree_passes, "_padded", lambda size, _: padded(size, torch.device("cuda")))
    for found, own in zip(
        gathered(PrefixTree(model).grown(contests, [-np.inf] * len(contests), 256)), expected, strict=True
    ):
        np.testing.assert_allclose(found, own, atol=1e-4)
    assert len({(query[1:], key[1:]) for query, key in shapes}) <= 9


def test_a_branch_below_the_floor_is_not_computed():
    model, tokens = tiny("llama"), []
    model.register_forward_pre_hook(lambda *call: tokens.append(call[2]["input_ids"].shape[1]), with_kwargs=True)
    contest = Alternatives((3, 4), [[5, first, 7, 8, 9] for first in range(10, 30)], [1] * 20)
    (found,) = gathered(PrefixTree(model).grown([contest], [-1e-9], 64))
    assert (found[:, 2:].any(), tokens) == (False, [2, 1])
    assert not (found.sum(1) >= -1e-9).any()


CHAT = Chat((Message("system", "Be brief."), Message("user", "Who?"), Message("assistant", "Anna")))
PROMPTS = [
    Prompt(),
    Prompt(prefix='The file that we keep about our oldest customer says {"code": "'),
    Prompt(prefix="A long story. " * 400 + "Her code is"),
    Prompt(("What is her code?",)),
    Prompt(("What is her code?",), "Her code is"),
    Prompt(("Who?",), "Call (", chat=CHAT),
]
ANSWERS = ["4821", " 4821", " 12 Oak Street", "(555) 010", "-77", "anna@example.com", "s", "</s>", " 北京"]


@pytest.mark.parametrize("name", ["blank", "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_tokenising_only_the_prompts_end_gives_the_whole_rows_tokens(name, untrained, hub, store):
    encoder = local(untrained() if name == "blank" else hub(name), store).encoder
    for prompt in PROMPTS:
        requests = [Request(prompt, answer, unfinished=True) for answer in ANSWERS]
        rows = encoder.encode(requests)
        for request, own in zip(requests[:4], rows, strict=False):
            made = encoder.alternatives(request, own, ANSWERS)
            for row, tail, start in zip(rows, made.tails, made.starts, strict=True):
                ids, scored = (*made.trunk, *tail), tuple(tail[start:])
                # A row that spells a control token is tokenised piece by piece, which may cut its prompt otherwise.
                if len(row.ids) < encoder.context and "</s>" not in encoder.decode(scored):
                    assert (ids, scored) == (row.ids, row.answer)
                else:
                    assert len(ids) <= encoder.context
                    assert scored == row.answer[: len(scored)]


def test_a_checkpoints_contests_equal_those_from_full_scores(untrained, store):
    model = local(untrained(), store)
    requests = [Request(prompt, " 4821", unfinished=True) for prompt in PROMPTS if len(prompt.prefix) < 100]
    totals, full = model.totals(requests), Model.totals(model, requests)
    np.testing.assert_allclose([each.logprob for each in totals], [each.logprob for each in full], atol=1e-4)
    answers = [f" {number}" for number in range(1000, 9000, 173)]
    contests = [Contest(request, answers, total.logprob) for request, total in zip(requests, totals, strict=True)]
    found = model.reaching(contests)
    assert np.array_equal(found, Model.reaching(model, contests))
    assert 0 < np.mean(found) < 1
    assert not np.any(model.reaching([replace(each, floor=0.0) for each in contests]))
    (scored,) = model.token_by_token([Contest(requests[1], answers, -np.inf)])
    asked = [replace(requests[1], answer=each) for each in answers]
    for (tokens, logprobs), row, expected in zip(scored, model.encode(asked), model.score(asked), strict=True):
        assert (tuple(tokens), logprobs) == (row.answer, pytest.approx(expected.logprobs, abs=1e-4))
