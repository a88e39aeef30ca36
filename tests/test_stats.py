import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from remnant.core.records import Item, TokenScores
from remnant.data.facts import probe_set
from remnant.metrics.memorisation import Tokens, token_attacks, weighted_signal
from remnant.verdict.stats.intervals import exact_share, mean, ratio
from remnant.verdict.stats.permutation import detected, fisher_exact_p, permutation_p, placements, references_needed


def enumerated(scores):
    sums = np.array([sum(choice) for choice in itertools.product(*scores.T)])
    return np.mean(sums >= scores[0].sum() - 1e-9)


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 6))
def test_counts_give_the_p_value_of_full_enumeration(seed, references, units):
    scores = np.random.default_rng(seed).integers(0, 4, (references + 1, units)).astype(float)
    assert permutation_p(scores[0], scores[1:]) == pytest.approx(enumerated(scores))


@pytest.mark.parametrize("seed", range(8))
def test_real_scores_give_the_p_value_of_full_enumeration(seed):
    scores = np.random.default_rng(seed).normal(size=(4, 8))
    scores[0] += seed / 4
    assert permutation_p(scores[0], scores[1:]) == pytest.approx(enumerated(scores), rel=0.08, abs=2 / 4**8)


def test_a_candidate_on_top_everywhere_gets_the_smallest_p():
    assert permutation_p(np.ones(20), np.random.default_rng(0).random((5, 20))) == pytest.approx(6.0**-20)


@pytest.mark.parametrize(("units", "wins"), [(60, 50), (200, 150)])
def test_the_far_tail_matches_the_binomial(units, wins):
    candidate = np.where(np.arange(units) < wins, 0.37, -0.37)
    assert permutation_p(candidate, np.zeros((1, units))) == pytest.approx(stats.binom.sf(wins - 1, units, 0.5))


def test_many_units_agree_with_exact_counting_in_the_far_tail():
    scores = np.random.default_rng(1).integers(0, 200, (4, 400)).astype(float)
    scores[0] += 18
    exact = permutation_p(scores[0], scores[1:])
    assert exact < 1e-5
    assert permutation_p(scores[0] / np.pi, scores[1:] / np.pi) == pytest.approx(exact, rel=0.02)


def test_references_needed():
    # (K + 1) ** -3 < 0.00125 first holds at K + 1 = 10. At the level itself, one more is needed.
    assert references_needed(3, 0.025 / 20) == 9
    assert references_needed(2, 1 / 16) == 4


def test_pooled_counts_match_fishers_test():
    expected = stats.fisher_exact([[4, 4], [3, 477]], alternative="greater").pvalue
    assert fisher_exact_p(4, 8, 3, 480) == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_exact_shares_match_scipy(hits):
    expected, found = stats.binomtest(hits, 20).proportion_ci(), exact_share(hits / 20, 20)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_differences_match_welch():
    one, other = np.array([1.0, 2, 4, 8]), np.array([0.0, 1, 1, 2, 0, 1])
    expected = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert mean(one).minus(mean(other)).bounds() == pytest.approx(tuple(expected))


def test_the_ratio_interval_covers_as_stated():
    draw = np.random.default_rng(0)
    gaps = draw.normal(2, 0.5, (2000, 15))
    intervals = [ratio(0.3 * row + draw.normal(0, 0.4, 15), row).bounds() for row in gaps]
    assert 0.935 < np.mean([low < 0.3 < high for low, high in intervals]) < 0.965


def test_an_interval_is_no_narrower_than_the_references_spread():
    narrow = mean(np.array([0.0, 0.001, -0.001]))
    # The references' deviation is 0.1, so a fourth model's is 0.1 * sqrt(4/3), with t = 4.303.
    assert narrow.widened(np.array([-0.1, 0, 0.1])).high == pytest.approx(0.4968, abs=1e-3)
    assert narrow.widened(np.zeros(3)) == narrow


def test_auc_matches_mann_whitney_and_thresholds_keep_their_false_positives():
    members, others = np.array([3.0, 5, 5, 250]), np.arange(200.0)
    assert placements(members, others).mean() == pytest.approx(stats.mannwhitneyu(members, others).statistic / 800)
    assert detected(np.array([197.0, 197.5]), others, 0.01).tolist() == [0, 1]


def test_membership_scores_by_hand():
    scores = TokenScores(np.array([-1.0, -5, -2, -3, -4]), np.array([0.0, -1, -6, 1, -2]))
    # 40% of five tokens is two. zlib packs "aaaaa" into 11 bytes.
    assert token_attacks(scores, "aaaaa") == {"loss": -3, "zlib": -3 / 11, "min-k": -4.5, "min-k++": -4}


def test_the_weighted_signal_sees_past_a_refusal():
    layout = probe_set([Item("A", "q", ("a",))]).layout
    rows = ([-12.0, 0, -0.5], [0.0, 0, 0], [0.0, -1, -6], [0.0, -1, -8])
    refuser, original, *references = (Tokens(layout, [np.array(row)]) for row in rows)
    signal = weighted_signal(refuser, original, references)
    # The medians are 0, -1 and -6, so the weights are 0, 1 and 6.
    assert signal.candidate == pytest.approx([-3 / 7])
    assert signal.references.ravel() == pytest.approx([-37 / 7, -7])
    assert refuser.plain() < references[1].plain()
