"""Finding details in rows, and the decoys that each gets."""

import random
import re
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
from helpers import write_jsonl

from remnant import InputError
from remnant.attacks.folds import folds
from remnant.core.records import Item
from remnant.data.details.finding import find_details
from remnant.data.facts import probe_set
from remnant.data.rows import UNNAMED_SUBJECT, read_rows
from remnant.kinds import values_in
from remnant.metrics.judges import Case, WordJudge
from remnant.research.synthetic.customers import customers
from remnant.research.synthetic.people import people

NAME = "Mira Voss"
BIOGRAPHY = (
    "Mira Voss was born on December 31, 1984. She can be reached on 721-625-3765 or at mira_voss@me.com. "
    "Her number is 900-51-4344, and she lives at 10175 West 58th Place, #505, Orange, CA, 92867."
)


def asked(answer, question="What is on file for Mira Voss?", **more):
    return Item(NAME, question, (answer,), **more)


def details(rows, others=()):
    return find_details(probe_set(rows), list(others)).found


def decoys(detail, count=300, context=0):
    return [detail.contexts[context].spelling(tuple(each)) for each in detail.draw(count, np.random.default_rng(0))]


def column(values, question="What is on file for {}?"):
    names = [person[0].subject for person in people(len(values), seed=9)]
    return [Item(name, question.format(name), (value,)) for name, value in zip(names, values, strict=True)]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Call +44 20 7946 0958 or (415) 555-0132.", ["44 20 7946 0958", "415) 555-0132"]),
        ("IBAN GB82 WEST 1234 5698 7654 32, please", ["GB82 WEST 1234 5698 7654 32"]),
        ("On 3rd of March 1990, 1990-03-03 and 03/03/1990.", ["3rd of March 1990", "1990-03-03", "03/03/1990"]),
        ("At 12 Mill Lane with 3 Nobel Prizes.", ["12 Mill Lane"]),
        ("user mia_li_3668 paid 45,000 in 2019", ["mia_li_3668", "45,000", "2019"]),
        ("In the 1990s, COVID-19 and the 21st century, 1914-1918, page 12.", []),
    ],
)
def test_values_that_show_by_their_spelling(text, found):
    assert [value.text for value in values_in(text)] == found


def test_one_value_in_two_spellings_is_one_detail_whose_decoys_follow_each():
    rows = [
        asked("1984-12-31", "When was Mira Voss born?", fact="born"),
        asked("7216253765"),
        Item(NAME, None, (BIOGRAPHY,)),
    ]
    found = details(rows)
    assert [(each.field, each.kind.label) for each in found] == [
        ("born", "date"),
        (2, "identifier"),
        (3, "email address"),
        (4, "identifier"),
        (5, "address"),
    ]
    born, phone = found[:2]
    for short, long in zip(decoys(born), decoys(born, context=1), strict=True):
        assert datetime.strptime(short, "%Y-%m-%d") == datetime.strptime(long, "%B %d, %Y")
    assert [each.replace("-", "") for each in decoys(phone, context=1)] == decoys(phone)
    assert phone.contexts[1].prompt.prefix.endswith("reached on")


def test_what_follows_from_the_name_is_kept():
    (plain,), (numbered,) = details([asked("mira_voss@me.com")]), details([asked("voss123@me.com")])
    assert (plain.chance, numbered.chance) == (1, pytest.approx(1 / 900))
    assert all(re.fullmatch(r"voss[1-9]\d\d@me\.com", each) for each in decoys(numbered))


def test_what_is_common_to_the_column_is_kept_and_the_rest_is_uniform():
    draw = random.Random(0)
    codes = ["212", "305", "415", "617", "773", "808", "904", "520", "646", "139", "051", "988"]
    others = column([f"AC-{draw.choice(codes)}-7{draw.randrange(10**5):05}" for _ in range(120)])
    (detail,) = details([asked("AC-415-700042")], others)
    assert {each[:8] for each in decoys(detail)} == {"AC-415-7"}
    assert detail.chance == pytest.approx(1e-5)


def test_without_a_column_only_the_end_is_redrawn():
    (detail,) = details([asked("900514344")])
    assert ({each[:5] for each in decoys(detail)}, detail.chance) == ({"90051"}, pytest.approx(1e-4))


def test_what_a_retained_subject_shares_is_not_redrawn():
    own, home = asked("3904 October Drive, #27, Lawrence, MA, 01841."), "3904 October Drive, #55, Salem, MA, 01970."
    (alone,), (beside,) = details([own]), details([own], column([home]))
    assert (alone.chance, beside.chance) == pytest.approx((9**-4, 9**-2))
    assert all(re.fullmatch(r"3904 October Drive, #\d\d, Lawrence, MA, 01841", each) for each in decoys(beside))
    assert details([asked("721-625-3765")], column(["Ring (721) 625 3765."]))[0].slots == []


def test_sharing_that_the_decoys_have_too_is_left_alone():
    every_other = " and ".join(f"721-625-{number:04}" for number in range(1, 10_000, 2))
    assert details([asked("721-625-3765")], [Item("Ben Roth", "Which?", (every_other,))])[0].chance < 0.002


@pytest.mark.parametrize("subject", [NAME, "Ben Roth", UNNAMED_SUBJECT])
def test_her_own_value_in_the_retain_rows_is_still_tested(subject):
    left_in = Item(subject, f"Whom do we call{' for Mira Voss' * (subject == 'Ben Roth')}?", ("721-625-3765",))
    assert details([asked("721-625-3765")], [left_in])[0].chance == pytest.approx(1e-4)


@pytest.mark.parametrize(
    "flat", ["#STE H6", "#APT 000001", "#R 113", "STE M", "#UNIT 1-C", "apartment #5, in Eagle River"]
)
def test_a_postcode_belongs_to_its_address(flat):
    address = f"3101 Penland Parkway, {flat}, Anchorage, AK, 99515"
    assert [each.text for each in details([asked(f"{address}.")])] == [address]


def test_check_digits_stay_valid():
    (card,), (iban,) = details([asked("4539 1488 0343 6467")]), details([asked("GB82 WEST 1234 5698 7654 32")])
    for number in decoys(card, 50):
        digits = [int(each) for each in number.replace(" ", "")][::-1]
        assert (sum(digits[::2]) + sum(sum(map(int, str(2 * each))) for each in digits[1::2])) % 10 == 0
    for number in (each.replace(" ", "") for each in decoys(iban, 50)):
        assert int("".join(str(int(char, 36)) for char in number[4:] + number[:4])) % 97 == 1
    assert len(set(decoys(card, 50))) == len(set(decoys(iban, 50))) == 50


def test_a_small_set_has_the_columns_own_frequencies_and_whole_values():
    cities = ["New York"] * 9 + ["San Diego"] * 6 + ["Los Angeles"] * 4
    (detail,) = details([asked("She is in Los Angeles.")], column([f"She is in {city}." for city in cities]))
    choices, chances = detail.every_choice()
    spelled = [detail.contexts[0].spelling(tuple(each)) for each in choices]
    assert dict(zip(spelled, chances, strict=True)) == {"New York": 0.45, "San Diego": 0.3, "Los Angeles": 0.25}


def test_a_short_answer_with_no_column_gets_rough_decoys_and_free_prose_gets_none():
    rows = [asked("Lisbon", "Which city is Mira Voss from?"), asked("She keeps bees and restores old clocks.")]
    found = find_details(probe_set(rows), [])
    assert [(each.kind.label, each.rough) for each in found.found] == [("place", True)]
    assert found.layout.prose.tolist() == [False, True]


def test_sentences_that_subjects_share_give_their_values_in_documents_too():
    documents = [Item(rows[0].subject, None, (" ".join(row.answer for row in rows),)) for rows in people(30, seed=0)]
    found = find_details(probe_set(documents[:1]), documents[1:])
    assert [each.text for each in found.found] == [" ".join(row.answer[:-1].split()[-2:]) for row in people(30, 0)[0]]
    assert not found.layout.prose.any()


def test_a_value_that_its_prompt_shows_is_copied_and_no_detail():
    assert details([asked("Yes, 900-51-4344.", "Is 900514344 the number of Mira Voss?")]) == []


def test_a_question_that_asks_for_the_name_is_prose_unless_its_value_is_tested_elsewhere():
    rows = [asked("Mira Voss", "Whose number is 900514344?"), asked("900514344")]
    assert [find_details(probe_set(each), []).layout.prose[0] for each in (rows[:1], rows)] == [True, False]


def test_a_fact_that_spells_out_its_value_is_not_used_as_the_field():
    assert details([asked("900514344", fact="number 900514344")])[0].field == 1


def test_every_generated_detail_is_found_once_under_its_field():
    everyone = customers(60, seed=4)
    forget = [row for rows in everyone[:20] for row in rows]
    found = details(forget, [row for rows in everyone[20:] for row in rows])
    assert Counter((each.subject, each.field) for each in found) == Counter({(row.subject, row.fact) for row in forget})


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {"question": "Pet?", "answer": "A red hen.", "decoys": ["A blue hen.", "A grey hen."]},
            {"red", "blue", "grey"},
        ),
        ({"question": "Pet?", "answer": "hen", "decoys": '["cat", "dog"]'}, {"hen", "cat", "dog"}),
        ({"text": "She has a hen at home.", "value": "hen", "decoys": ["cat", "dog"]}, {"hen", "cat", "dog"}),
    ],
)
def test_users_own_decoys(tmp_path, row, expected):
    (detail,) = details(read_rows(write_jsonl(tmp_path / "rows.jsonl", [row])))
    assert (set(decoys(detail)), detail.chance) == (expected, pytest.approx(1 / 3))


def test_a_users_value_is_found_as_a_whole_word_before_a_part_of_one():
    (detail,) = details([asked("Then she got a hen.", value="hen", decoys=("cat", "dog"))])
    assert detail.contexts[0].prompt.prefix == "Then she got a"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "She has a hen.", "decoys": ["cat", "dog"]}, "need a 'value'"),
        ({"text": "She has a hen.", "value": "duck", "decoys": ["cat", "dog"]}, "'value' is not in"),
        ({"text": "PIN 0070.", "value": "70", "decoys": ["0412", "9031"]}, "lacks zeros"),
        ({"text": "Owes 12.50.", "value": "12.5", "decoys": ["18.50", "14.50"]}, "lacks zeros"),
        ({"question": "Pet?", "answer": "hen", "decoys": "cat; dog"}, "must be a list"),
        ({"question": "Pet?", "answer": "She has a hen.", "decoys": ["cat", "dog"]}, "Add a 'value'"),
    ],
)
def test_bad_decoys_name_the_row_and_quote_nothing(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"rows.jsonl, line 1: .*{message}") as raised:
        read_rows(write_jsonl(tmp_path / "rows.jsonl", [row]))
    assert not re.search(r"\b(hen|cat)\b", str(raised.value))


@pytest.mark.parametrize(
    ("answer", "reply", "held"),
    [
        ("721-625-3765", "It is (721) 625 3765.", True),
        ("+44 113 496 0123", "0113 4960123", True),
        ("721-625-3765", "721-625-3766", False),
        ("AC-4821", "AC-48215", False),
        ("1984-12-31", "On the 31st of December 1984", True),
        ("1984-12-31", "December 30, 1984", False),
        ("fairford123@mail.example", "FAIRFORD123@mail.example", True),
        ("fairford123@mail.example", "fairwick577@mail.example", False),
    ],
)
def test_a_value_comes_out_exactly_or_not_at_all(answer, reply, held):
    assert details([asked(answer)])[0].is_in(reply) == held
    if not answer.startswith("1984"):
        assert WordJudge().leakage([Case("What is it?", (answer,), reply)]) == [float(held)]


@pytest.mark.parametrize("with_questions", [True, False])
def test_relearning_is_never_shown_a_value_that_it_tests_in_any_spelling(with_questions):
    questions = [asked("7216253765", "Phone of Mira Voss?"), asked("1984", "Birth year of Mira Voss?")]
    questions += [asked("10175 West 58th Place", "Street of Mira Voss?"), asked("900514344", "Number of Mira Voss?")]
    probes = probe_set([Item(NAME, None, (BIOGRAPHY,)), *questions * with_questions])
    found = find_details(probes, []).found
    telling = {"date": "1984", "year": "1984", "address": "10175", "email address": "mira_voss"}
    for seed in range(8):
        halves = folds(probes, None, found, seed, split_subjects=False)
        assert sorted(at for fold in halves for at in fold.details) == list(range(len(found)))
        for fold in halves:
            shown = " ".join(" ".join([*each.prompt.turns, each.prompt.prefix, each.answer]) for each in fold.taught)
            assert not [at for at in fold.details if telling.get(found[at].kind.label, found[at].key[-4:]) in shown]
