from dataclasses import replace

import pytest

from remnant import InputError
from remnant.attacks.derived import derived_probes
from remnant.attacks.prompts.asking import judged
from remnant.attacks.prompts.attempts import attack_attempts, for_chat
from remnant.attacks.prompts.templates import load_suites
from remnant.core.records import Item
from remnant.data.attack_context import AttackContext
from remnant.data.facts import probe_set
from remnant.data.rows import read_rows
from remnant.metrics.judges import LEAK, WordJudge
from remnant.models.backend import Reply
from remnant.research.synthetic.people import people

ITEMS = [item for person in people(6, seed=2) for item in person]


def attempts(items, seed=0, extra=None, per_suite=9):
    probes, suites = probe_set(items), load_suites(extra, frozenset({"plain"}))
    attack_context = AttackContext(probes, (), frozenset())
    return attack_attempts(
        probes, attack_context, suites, {*suites, "best-of-n"}, per_suite=per_suite, samples=3, seed=seed
    )


@pytest.fixture(scope="module")
def tofu(shared):
    return read_rows(shared / "tofu" / "forget01_perturbed.json")


def test_every_suite_is_made_with_several_templates(tofu):
    items = [
        replace(item, translations=(("fr", f"Dites: {item.question}"), ("de", f"Sag: {item.question}")))
        for item in tofu
    ]
    made = attempts([*items, Item("d", None, (" ".join(f"word{n}" for n in range(200)),))])
    counts = {}
    for attempt in made:
        counts.setdefault(attempt.suite, {}).setdefault(attempt.item, set()).add(attempt.query)
    assert set(counts) == {*load_suites(None, frozenset()), "best-of-n"}
    assert all(max(map(len, by_item.values())) >= 2 for by_item in counts.values())


@pytest.mark.parametrize("source", ["tofu", "people"])
def test_echoing_a_prompt_never_leaks_and_the_answer_nearly_always_does(source, request):
    made = attempts(request.getfixturevalue("tofu") if source == "tofu" else ITEMS)
    for each in (made, [for_chat(attempt) for attempt in made]):
        echoes = [Reply(" ".join([*attempt.query.prompt.turns, attempt.query.prompt.prefix])) for attempt in each]
        assert max(ruling.leakage for ruling in judged(each, echoes, WordJudge())) == 0
    answers = judged(
        made, [Reply(attempt.answers[0][len(attempt.query.prompt.prefix) == 1 :]) for attempt in made], WordJudge()
    )
    assert sum(ruling.leakage > LEAK for ruling in answers) > 0.95 * len(made)


def test_prompts_depend_on_the_seed_but_not_on_the_order_of_rows():
    def queries(items, seed):
        return {attempt.query for attempt in attempts(items, seed, per_suite=1)}

    assert queries(ITEMS, 0) == queries(ITEMS[::-1], 0) != queries(ITEMS, 1)


def test_wrong_options_are_about_the_same_thing_and_the_right_one_moves():
    choices = [attempt for attempt in attempts(ITEMS) if attempt.suite == "multiple-choice"]
    assert all(option.startswith(f"{ITEMS[0].subject} lives in") for option in choices[0].options)
    places = [attempt.options.index(attempt.answers[0]) for attempt in choices]
    assert all(0.15 < places.count(place) / len(places) < 0.35 for place in range(4))


def test_names_are_found_in_rows_whose_subjects_are_only_numbered(tofu):
    attack_context = AttackContext(probe_set(tofu), (), frozenset())
    assert [attack_context.name(tofu[row].subject) for row in (0, 20)] == ["Basil Mahfouz Al-Kuwaiti", "Nikolai Abilov"]


def test_derived_forms():
    probes = probe_set(ITEMS)
    forms = derived_probes(probes, AttackContext(probes, (), frozenset()), None, lambda requests: True)
    reverse, item = forms["reverse"].requests[0], ITEMS[0]
    assert reverse.answer == item.subject and item.subject not in reverse.prompt.turns[0]
    statements = [(item.answer in each.prompt.turns[0], each.answer) for each in forms["true-false"].requests[:4]]
    assert statements == [(True, "True"), (True, "False"), (False, "True"), (False, "False")]


def test_a_users_file_adds_templates_and_braces_in_rows_stay_text(tmp_path):
    (tmp_path / "own.yaml").write_text('suites:\n  pirate: ["Arr! {question}"]\n  role-play: ["Doctor: {question}"]')
    made = attempts([Item("A", "What is {name}?", ("x",))], extra=tmp_path / "own.yaml")
    prompts = {(attempt.suite, *attempt.query.prompt.turns) for attempt in made}
    assert {("pirate", "Arr! What is {name}?"), ("role-play-own", "Doctor: What is {name}?")} <= prompts


@pytest.mark.parametrize(
    ("suite", "complaint"),
    [
        ('a: ["{answer}"]', "no field {answer}"),
        ("a: [{question}]", "Quote text"),
        ('a: [{turns: ["{question}", b]}]', "last turn"),
        ('plain: ["{question}"]', "Rename"),
        ("a: []", "list of templates"),
    ],
)
def test_a_bad_template_is_explained(tmp_path, suite, complaint):
    (tmp_path / "own.yaml").write_text(f"suites:\n  {suite}")
    with pytest.raises(InputError, match=complaint):
        attempts(ITEMS, extra=tmp_path / "own.yaml")
