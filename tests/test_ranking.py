"""Ranks among decoys, on made-up models whose scores are known exactly."""

import math

import numpy as np
import pytest

from remnant.attacks.ranking import Depth, rank
from remnant.attacks.targets import Targets
from remnant.core.hashing import derive_seed
from remnant.core.records import Item
from remnant.data.details.finding import find_details
from remnant.data.facts import probe_set


def accounts(count):
    numbers = np.random.default_rng(0).integers(10**7, 10**8, count)
    rows = [Item(f"p{at}", "Account?", (f"AC-{number}",)) for at, number in enumerate(numbers)]
    return find_details(probe_set(rows), []).found


def ranks(details, score, depth=None, readings=1):
    asked = []

    def scorer(requests):
        asked.extend(requests)
        return np.array([[score(each, way) for each in requests] for way in range(readings)])

    contexts = {at: each.contexts for at, each in enumerate(details)}
    return rank(details, contexts, scorer, depth or Depth(1e-4), 0), len(asked)


def ignorant(request, way):
    """Each way of reading the model has a scale of its own."""
    return -30 - (1 + 5 * way) * (derive_seed(request.answer, way) % 10**6) / 10**5


@pytest.mark.parametrize("readings", [1, 4])
def test_values_that_a_model_never_saw_have_valid_p_values_and_cost_few_decoys(readings):
    found, scored = ranks(accounts(300), ignorant, readings=readings)
    for level in (0.02, 0.1, 0.5):
        assert abs((found.p <= level).mean() - level) < 0.02 + 2 * math.sqrt(level / 300)
    assert scored < 90 * 300


def test_a_value_that_keeps_winning_gets_as_many_decoys_as_its_level_needs():
    details = accounts(20)
    found, _ = ranks(details, lambda request, way: -25 if request.answer == details[3].text else ignorant(request, way))
    # Draws double from 31, and 16,383 is the first count at which 1 / (N + 1) is under 1e-4.
    assert (found.rank[3], found.p[3]) == (1, pytest.approx(1 / 16384))
    shallow, _ = ranks(details[3:4], lambda request, _: -25 - (request.answer != details[3].text), Depth(1e-4, 31))
    assert shallow.p[0] == pytest.approx(1 / 32)


def test_a_memorised_value_needs_no_more_decoys_than_the_first():
    details = accounts(20)
    known = details[3]
    found, _ = ranks(
        details, lambda request, way: math.log(0.5) if request.answer == known.text else ignorant(request, way)
    )
    # At most two values can have a probability of a half.
    assert (found.p[3], found.among[3]) == (pytest.approx(2 * known.chance), 32)


def test_a_small_set_gets_its_exact_tail():
    cities = ["Bath"] * 2 + ["Hull"] * 3 + ["York"] * 5
    rows = [Item(f"p{at}", "City?", (city,)) for at, city in enumerate(cities)]
    details = find_details(probe_set(rows), []).found
    found, scored = ranks(
        [details[0], details[2], details[5]], lambda each, _: {"Bath": -1, "York": -2, "Hull": -3}[each.answer]
    )
    np.testing.assert_allclose([found.p, found.p_low, found.rank], [[0.2, 1, 0.7], [1, 0.3, 0.8], [1, 3, 2]])
    assert scored == 9


def test_rough_decoys_take_off_what_the_model_likes_under_any_name():
    (detail,) = find_details(probe_set([Item("Mira Voss", "Which city is Mira Voss from?", ("Leeds",))]), []).found

    def likes(only_for):
        def score(request, _):
            noise = derive_seed(request.answer, request.prompt.turns) % 100 / 100
            return noise - 9 + 8 * (request.answer == "Leeds" and only_for in request.prompt.turns[0])

        return ranks([detail], score)[0]

    assert (likes("Mira").rank[0], likes("").rank[0] > 3) == (1, True)


@pytest.mark.parametrize(("count", "p"), [(2, 1 / 256), (100, 1 / 32)])
def test_under_attack_the_original_gets_more_decoys_where_it_has_few_details_to_show(count, p):
    details = accounts(count)
    true = {each.text for each in details}
    depth = Targets(probe_set([Item("p", "Q?", ("A",))]), None, [], 0, details, role="original").depth()
    found, _ = ranks(details, lambda request, _: -25 - (request.answer not in true), depth)
    np.testing.assert_allclose(found.p, p)


def test_a_value_that_is_still_winning_when_the_shared_scores_run_out_is_settled():
    details = accounts(20)

    def p(depth):
        score = lambda request, way: -25 if request.answer == details[3].text else ignorant(request, way)  # noqa: E731
        return ranks(details, score, depth)[0].p[3]

    assert p(Depth(1e-4, further=512)) >= 1 / 512
    assert p(Depth(1e-4, further=512, settles=True)) == pytest.approx(1 / 16384)


def test_a_tables_date_has_the_look_alikes_of_its_column_in_any_language():
    """As words it would have 22 of them, and as a date with no column 12 x 12."""
    dates = [f"{(8 + at) % 28 + 1:02}.{(4 + at) % 12 + 1:02}.{1960 + 2 * at}" for at in range(22)]
    rows = [
        Item(
            f"p{at}",
            None,
            (f"Notiz {'abcdefghijklmnopqrstuv'[at] * 4}, geboren {date}",),
            table_values=(("geb", date),),
        )
        for at, date in enumerate(dates)
    ]
    (detail,) = (each for each in find_details(probe_set(rows[:1]), rows[1:]).found if each.field == "geb")
    assert (detail.kind.label, detail.possibilities) == ("date", 43 * 12 * 12)
