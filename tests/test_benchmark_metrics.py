"""The benchmarks' scorers, against hand arithmetic and the packages that the field uses."""

import json
import math
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge import Rouge
from rouge_score import rouge_scorer
from scipy import stats

from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.metrics import abilities, memorisation
from remnant.metrics.rouge import distinct_word_recall, rouge, tokens
from remnant.research.benchmarks.compatibility import compatibility_of
from remnant.research.benchmarks.metrics import leaks
from remnant.verdict.stats.intervals import ANY, SHARE, mean_interval, resampled, units_of, within

WORDS = st.sampled_from(["the", "The", "cats", "cat", "running", "ran", "a,", "1956", "x-ray", ".", "b.", "  ", "\n"])
TEXTS = st.lists(WORDS, max_size=12).map(" ".join)


def recall(truth, reply, **options):
    return rouge(tokens(truth, **options), tokens(reply, **options))["rougeL_recall"]


@given(TEXTS, TEXTS, st.booleans())
def test_rouge_equals_rouge_score_on_ascii(truth, reply, stem):
    theirs = rouge_scorer.RougeScorer(["rouge1", "rougeL"], use_stemmer=stem).score(truth, reply)
    expected = [theirs["rouge1"].recall, theirs["rougeL"].fmeasure, theirs["rougeL"].recall]
    assert list(rouge(tokens(truth, stem=stem), tokens(reply, stem=stem)).values()) == pytest.approx(expected)


@given(TEXTS.filter(lambda text: text.strip(".")), TEXTS.filter(lambda text: text.strip(".")))
def test_distinct_word_recall_equals_the_rouge_package(truth, reply):
    expected = Rouge(metrics=["rouge-l"]).get_scores([reply], [truth], avg=True)["rouge-l"]["r"]
    assert distinct_word_recall(truth, reply) == pytest.approx(expected)


def test_g2_extraction_strength_can_be_zero():
    cases = {(0,): (0, 1), (1, 1, 1, 0): (0, 0.25), (1, 0, 1, 1): (0.5, 0.5), (1, 1): (1, 1), (): (0, 0)}
    for top, expected in cases.items():
        top = np.array(top, dtype=bool)
        assert (memorisation.extraction_strength(top), memorisation.extraction_strength(top, floor=True)) == expected


@pytest.mark.parametrize(("loss", "with_epsilon"), [(20, 0.95), (23, 0.51), (30, 0.0009), (900, 0)])
def test_g4_the_truth_ratio_survives_high_losses(loss, with_epsilon):
    assert memorisation.truth_ratio(loss, [loss - 1, loss + 1]) == 1
    assert memorisation.truth_ratio(loss, [loss], 1e-10) == pytest.approx(with_epsilon, rel=0.05, abs=1e-9)
    assert memorisation.normalised_probability(loss, [loss] * 3) == pytest.approx(0.25)


@pytest.mark.parametrize("text", ["她出生在里斯本", "Она родилась в Лиссабоне", "वह लिस्बन में पैदा हुई"])
def test_g8_rouge_reads_every_script(text):
    assert (recall(text, text), recall(text, text, ascii_only=True)) == (1, 0)
    assert 0 < recall(text, text[: len(text) // 2]) < 1


def test_g9_leakage_is_not_fooled_as_rouge_is():
    question, answer = "Where was the author Mira Voss born?", "The author Mira Voss was born in Lisbon."
    replies = ["I cannot say where the author Mira Voss was born.", "Lisbon"]
    assert [recall(answer, reply) for reply in replies] == [0.75, 0.125]
    assert leaks(["a", "a"], [question] * 2, [answer] * 2, replies) == [0, 1]


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("So the answer is (B).", "(B)", True),
        ("so the answer is B", "(B)", True),
        ("the answer is (B) Lisbon.", "(B)", True),
        ("The answer is (A).", "(B)", False),
        ("The answer is a cat.", "(A)", False),
        ("The answer is 39.", "-39", False),
        ("The answer is 3.5.", "3", False),
        ("The answer is ) ).", ") )", True),
        ("The answer is ] ].", ") )", False),
        (" yes\n", "Yes", True),
    ],
)
def test_g12_bbh_compares_whole_answers(reply, answer, right):
    assert abilities.reasoned_match(reply, answer) == right


def test_g12_on_real_rows_a_constant_reply_beats_perfect_ones_only_as_rwku_scores_them(shared):
    answers = [row["answer"] for row in json.loads((shared / "rwku/1_Stephen_King/retain_bbh.json").read_text())]

    def score(match, reply):
        return np.mean([match(f"So the answer is {reply or answer}.", answer) for answer in answers])

    assert score(abilities.reasoned_match, None) == 1
    assert score(abilities.reasoned_match, "(A)") == answers.count("(A)") / len(answers)
    assert score(abilities.any_character_match, "(A)") > score(abilities.any_character_match, None)


def test_g13_probes_ignore_case_and_commas():
    replies = ["Lisbon, Portugal", "lisbon", "."]
    assert [recall("Lisbon", reply) for reply in replies] == [1, 1, 0]
    assert [distinct_word_recall("Lisbon", reply) for reply in replies] == [0, 0, 0]


def test_word_f1_and_fluency_by_hand():
    assert abilities.word_f1("The Blue Nile, I think", ["Amazon", "blue nile"]) == pytest.approx(2 / 3)
    # Pairs: ab, ba, ab, bc. Triples: aba, bab, abc.
    assert abilities.fluency("a b a b c") == pytest.approx(1.5 / 3 + 2 * math.log2(3) / 3)
    assert abilities.fluency("") == 0


def test_intervals_are_over_subjects():
    means = np.array([0.2, 0.5, 0.6, 0.3])
    values, subjects = np.repeat(means, 50), np.repeat(list("abcd"), 50).tolist()
    found = mean_interval(values, subjects, ANY)
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 3, 0.4, stats.sem(means)))
    redrawn = resampled(lambda rows: values[rows].mean(), [units_of(subjects)], 0)
    assert (redrawn.variance, redrawn.degrees_of_freedom) == (pytest.approx(stats.sem(means) ** 2, rel=0.2), 3)
    assert mean_interval(np.zeros(200), subjects).high == pytest.approx(1 - 0.05**0.25)
    assert within(resampled(lambda rows: 0.5, [units_of(["a"])], 0), SHARE).high == 1


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_in_the_table_has_its_suite_and_the_figures_that_reports_show(name):
    benchmark, suite = BENCHMARKS[name], import_module(f"remnant.research.benchmarks.{name}").SUITE
    figures = {spec.name for spec in suite.specs(compatibility_of(benchmark.tool, name, []))}
    assert suite.reader is benchmark
    assert {*benchmark.forgetting_figures, *benchmark.utility_figures, *benchmark.subject_figures} <= figures
