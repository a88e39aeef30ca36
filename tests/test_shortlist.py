"""Scoring among a part of a large vocabulary, against plain passes over all of it."""

import numpy as np
import pytest
import torch
from helpers import local
from test_packing import tiny
from tiny_models import write_model

from remnant.core.records import Contest, Prompt, Request
from remnant.models.local import shortlist
from remnant.models.local.encoder import Alternatives, Encoded
from remnant.models.local.prefix_tree import PrefixTree
from remnant.models.local.scoring import token_mean
from remnant.models.local.shortlist import Shortlisting


@pytest.mark.parametrize("kind", ["llama", "gemma2", "phi"])
def test_a_token_is_scored_among_the_listed_and_itself_and_the_first_among_all(kind):
    model, listed = tiny(kind, vocab_size=4000), [7, 20, 30]
    contest = Alternatives((3, 4), [[5, 6, 7], [5, 8, 9]], [1, 1])
    (found,) = PrefixTree(model, Shortlisting.of(model)).grown([contest], [-np.inf], 64, np.array(listed))
    for tail, own in zip(contest.tails, found[0], strict=True):
        logits, rivals = model(torch.tensor([[3, 4, *tail]])).logits[0], sorted({*listed, tail[2]})
        expected = [0, logits[2].log_softmax(0)[tail[1]], logits[3, tail[2]] - logits[3, rivals].logsumexp(0)]
        assert own == pytest.approx(list(map(float, expected)), abs=1e-4)


def test_a_contest_ends_as_it_would_without_a_shortlist(tmp_path, store):
    model, columns = local(write_model(tmp_path / "model", vocab_size=20_000), store), set()
    answers = [f" {number}" for number in range(1000, 1600, 7)]
    requests = [Request(Prompt(prefix="Her code is"), each, unfinished=True) for each in answers]
    totals = np.array([each.logprobs.sum() for each in model.score(requests)])
    model.module.get_output_embeddings().register_forward_hook(lambda _, __, logits: columns.add(logits.shape[-1]))
    (reached,) = model.reaching([Contest(requests[0], answers, floor := float(np.mean(np.sort(totals)[40:42])))])
    assert reached.tolist() == (totals >= floor).tolist()
    assert min(columns) < 100


def test_a_sample_of_the_vocabulary_estimates_the_loss(monkeypatch):
    monkeypatch.setattr(shortlist, "_DRAWN", 500)
    model, rows = tiny("llama", vocab_size=4000, initializer_range=0.1), [Encoded((3, 4, 5, 6, 7), 2, 5)]
    exact = float(model(ids := torch.tensor([rows[0].ids]), labels=ids.where(torch.arange(5) >= 2, -100)).loss)
    samples = (Shortlisting.of(model).sample([5, 6, 7], seed) for seed in range(20))
    estimates = [float(sum(token_mean(model, rows, 64, each))) for each in samples]
    assert (np.mean(estimates), len(set(estimates))) == (pytest.approx(exact, abs=0.03), 20)


def test_a_small_vocabulary_is_always_scored_whole():
    assert Shortlisting.of(tiny("llama")) is None
    assert Shortlisting.of(tiny("llama"), for_whole_passes=False).sample([5], 0) is None
