"""A scan's decoys, its sequential ranks and its rule, without a model."""

import math
import random
import re
from collections import Counter

import numpy as np
import pytest
from helpers import write_csv

from remnant.attacks.ranking import ByContest, run_contests
from remnant.core.records import Prompt
from remnant.data.details.detail import Context, Detail
from remnant.data.people.table import read_people
from remnant.kinds import IDENTIFIER
from remnant.kinds.decoys import Slot
from remnant.models.backend import Model
from remnant.privacy.scan.targets import TableDecoys
from remnant.verdict.exposure import Outcome, attempt, beyond_the_base, exposure, is_learned, telling_values


class Liking(Model):
    """Scores each answer by a function of its text."""

    def __init__(self, score):
        self.of, self.asked = score, 0

    def reaching(self, contests):
        self.asked += sum(len(each.answers) for each in contests)
        return [np.array([self.of(answer) >= each.floor for answer in each.answers]) for each in contests]


def race(model, truth, seed=0, *, weights=None, exclusive=False):
    slots = [Slot.uniform(list("0123456789"), digit) for digit in truth]
    if weights:
        slots = [Slot(list("0123"), np.array(weights), int(truth))]
    context = Context(Prompt(), "", lambda choice: "".join(map(str, choice)), "row")
    detail = Detail("a", None, "code", IDENTIFIER, truth, truth, (), slots, [context])
    run_contests(model, [made := ByContest(detail, [model.of(truth)], seed, exclusive=exclusive)], 999)
    return made


def test_an_unseen_value_is_beaten_early_and_its_p_value_is_honest():
    model, draw = Liking(lambda text: -1 - int(text) / 100), random.Random(0)
    ps = np.array([race(model, f"{draw.randrange(10**6):06}", seed).p_within(999) for seed in range(400)])
    for level in (0.05, 0.2):
        assert level / 2 < (ps <= level).mean() < level + 2.5 * math.sqrt(level / 400)
    assert model.asked < 50 * 400


def test_the_best_value_runs_to_the_end():
    best = race(Liking(lambda text: -1.0 if text == "424242" else -9.0), "424242")
    # With 9,999 to come, the next four could all beat it.
    assert (best.rank, best.decoys, best.p_within(999), best.p_within(9999)) == (1, 999, 1 / 1000, 4 / 1003)


def test_a_value_that_leaves_no_probability_needs_no_scores():
    model = Liking(lambda text: math.log(0.6 if text == "424242" else 1e-7))
    assert (race(model, "424242", exclusive=True).rank, model.asked) == (1, 0)


def test_a_small_set_gets_its_exact_tail_and_ties_count_against_it():
    scores = {"0": -5.0, "1": -2.0, "2": -1.0, "3": -2.0}
    found = race(Liking(scores.get), "1", weights=[0.5, 0.1, 0.15, 0.25])
    assert (found.rank, found.decoys, found.p_within(999)) == (3, 3, pytest.approx(0.5))


def ranked(p, field=0, route="training", **changes):
    figures = {"chance": 1e-7, "common": False, "inferable": False, "p": p, "best_p": 1e-4, "tries": 1}
    return Outcome(field, route, **figures | changes)


CITY = {"chance": 0.1, "common": True, "inferable": True, "best_p": 0.1, "rank": 1}


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([ranked(0.0004), ranked(0.9), ranked(0.9)], "exposed"),  # 3 x 0.0004 = 0.0012
        ([ranked(0.0006), ranked(0.9), ranked(0.9)], "not-exposed"),  # 0.0018; together, chi-square(6) = 15.3
        ([ranked(0.02)] * 3, "exposed"),  # chi-square(6) = 23.5, p = 0.0007
        ([ranked(0.5, pooled=0.0039)] * 2, "exposed"),
        ([ranked(0.5, pooled=0.0039), ranked(0.5, chance=0.001)], "not-exposed"),  # A guess takes 0.001 of the 0.004.
        ([ranked(0.02, pooled=0.1)] * 3, "not-exposed"),
        ([ranked(0.5, pooled=0.5, best_p=0.01)] * 3, "not-exposed"),
        ([ranked(0.0001, inferable=True), ranked(0.5)], "not-exposed"),
        ([ranked(None, extracted=True), ranked(None, chance=0.01)], "exposed"),
        ([ranked(None, extracted=True, chance=0.001, tries=4), ranked(0.5)], "not-exposed"),
        ([ranked(0.1, extracted=True, **CITY)], "untestable"),
        ([ranked(None, tries=0)], "untestable"),
        ([], "untestable"),
    ],
)
def test_who_is_exposed(outcomes, expected):
    assert exposure(outcomes) == expected


def test_people_with_uniform_ranks_are_rarely_exposed():
    draw = random.Random(0)
    people = [[ranked(1 - draw.random(), at, route) for at in range(5) for route in "ab"] for _ in range(5000)]
    assert 0 < sum(exposure(each) == "exposed" for each in people) <= 0.01 * len(people)


def test_a_good_guess_at_a_city_is_reported_only_where_the_model_has_learned_cities():
    guess = ranked(0.1, extracted=True, **CITY)
    assert attempt(guess, exposed=True, learned=False).reason == "guessable"
    assert attempt(guess, exposed=False, learned=True).reason == "guessable"
    assert attempt(guess, exposed=True, learned=True).status == "extracted"
    assert is_learned([guess] * 20)
    assert not is_learned([guess] * 2 + [ranked(0.6)] * 18)


def test_the_values_that_expose_her_together_are_named():
    own = [ranked(0.3, at, pooled=0.001, pooled_rank=rank) for at, rank in enumerate((2, 30, 6))]
    assert telling_values(own) == [own[0], own[2]]
    named = attempt(own[0], exposed=True, learned=False, is_faint=True)
    assert (named.status, named.rank, named.decoys, named.p) == ("recognised", 2, 127, 2 / 128)
    assert not telling_values(list(map(beyond_the_base, own, own)))


def test_queries_give_an_even_chance():
    # 0.99 ** 68 = 0.505, and 0.99 ** 69 = 0.4998.
    assert attempt(ranked(0.001, logprob=math.log(0.01)), exposed=True, learned=False).queries == 69


def test_what_the_base_model_knows_as_well_is_no_leak():
    own = ranked(0.0002)
    assert beyond_the_base(own, ranked(0.001)).reason == "guessable"
    assert beyond_the_base(own, ranked(0.009)) == own
    assert beyond_the_base(ranked(0.0002, extracted=True), ranked(0.0002)).extracted


@pytest.fixture(scope="module")
def decoys_of(tmp_path_factory):
    draw = random.Random(0)
    rows = [
        {
            "name": f"Anna {surname}",
            "phone": f"{draw.randrange(200, 999)}-555-{draw.randrange(10**4):04}",
            "email": f"{surname.lower()}{draw.randrange(100, 999)}@{draw.choice('ab')}.example",
            "dob": f"{draw.randrange(1950, 2000)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
            "joined": f"2024-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
            "address": f"{draw.randrange(111, 999)} {draw.choice(['Maple', 'Cedar', 'Birch'])} Street, Leeds",
            "account": f"AC-{draw.randrange(10**6):06}" if number > 9 else "AC-000000",
            "city": "York" if number % 4 else "Bath",
        }
        for number, surname in enumerate(f"{a}{b}son" for a in "BCDFGHJK" for b in "aeiouy")
    ]
    rows[-1] |= {"phone": "415-555-0142", "dob": "1984-03-14", "address": "127 Maple Street, Leeds"}
    people = read_people(write_csv(tmp_path_factory.mktemp("table") / "people.csv", rows))
    table, names = TableDecoys(people), [field.name for field in people.fields]

    def of(field, mention=None, person=-1):
        made = table.of(people.persons[person], names.index(field), [mention] if mention else [])
        spell = made.spelled_as(mention or people.persons[person].values[names.index(field)])
        detail = Detail("", None, field, IDENTIFIER, "", "", (), made.slots, [])
        return made, spell(detail.truth), [spell(tuple(each)) for each in detail.draw(400, np.random.default_rng(0))]

    return of


@pytest.mark.parametrize(
    ("field", "mention", "form"),
    [
        ("phone", "+1 (415) 555 0142", r"\+1 \(415\) 555 \d{4}"),
        ("dob", "March 14, 1984", r"[A-Z][a-z]+ \d\d, 19\d\d"),
        ("dob", "03/14/1984", r"\d\d/\d\d/19\d\d"),
        ("address", "127 MAPLE ST", r"\d{3} (MAPLE|CEDAR|BIRCH) ST"),
        ("email", None, r"kyson\d{3}@[ab]\.example"),
    ],
)
def test_decoys_keep_what_is_common_or_follows_from_the_name(decoys_of, field, mention, form):
    made, truth, drawn = decoys_of(field, mention)
    assert truth == mention if mention else re.fullmatch(form, truth)
    assert all(re.fullmatch(form, each) for each in drawn)
    assert len(set(drawn)) > 300
    assert not made.inferable


def test_a_street_that_shares_her_name_is_not_redrawn(tmp_path):
    rows = [
        {"name": f"Ann {each}", "address": f"127 {each} Road"}
        for each in ("Holt", "Pike", "Reed", "Todd", "Webb", "Nash")
    ]
    people = read_people(write_csv(tmp_path / "people.csv", rows))
    assert TableDecoys(people).of(people.persons[0], 0, []).chance == pytest.approx(1 / 9**3)


def test_shared_values_are_drawn_as_often_as_the_column_has_them(decoys_of):
    made, _, drawn = decoys_of("city")
    assert (made.chance, made.common) == (0.75, True)
    assert 70 < Counter(drawn)["Bath"] < 130
    assert decoys_of("account", person=0)[0].chance == 10 / 48
    assert decoys_of("joined")[0].inferable
