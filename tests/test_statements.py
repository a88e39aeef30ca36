"""The answer for one person, her statement and the regulator's annex, from made-up evidence whose truth is known."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest
import test_verdict as prose
from helpers import cli
from test_decoy_verdict import evidence

import remnant
from remnant.attacks.registry import REGISTRY
from remnant.core.records import Measurement, Obstacle
from remnant.reporting.audit import annex, render
from remnant.reporting.statement import ErasureRequest, Source, statement
from remnant.verdict import analysis
from remnant.verdict.decide import decide
from remnant.verdict.rule import Effect, Outcome

JARGON = r"--\w|residual|candidate|reference|decoy|subject|weights|\bp\b|interval|likelihood|\bfacts?\b"


def words(page, start="<main", end="</main>"):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page[page.index(start) : page.index(end)])).split())


def read(made, subject="s0", **known):
    """Her page's verdict, its text, and each field's before, after and answer."""
    page = statement(ErasureRequest(subject, **known), decide(made))
    fields = re.findall(r'<th scope="row">(.*?)</th><td>(.*?)</td><td>(.*?)</td><td class="tone.*?>(.*?)</td>', page)
    assert not re.search(JARGON, words(page), re.I)
    return re.search('<header class="(.*?)"', page)[1], words(page), {name: tuple(rest) for name, *rest in fields}


def never_learned(made, details):
    original = made.models.original
    original.ranks.p[details], original.ranks.rank[details] = 0.5, 16
    original.replies["forget"].sought[details, 2] = 0
    return made


def test_a_supported_statement_says_that_her_phone_is_gone_and_how_sure_that_is():
    rows = {"chats": Source(3, 3), "tickets": Source(2, 1)}
    verdict, text, fields = read(
        evidence(seed=1), sources=rows, held_back=2, name="Mira Voss", absent_fields=["tax_id"]
    )
    assert (verdict, fields["Phone"]) == ("supported", ("Wrote it out when asked", "No sign of it", "Gone"))
    # Half of the test's alpha of 0.022 is shared by the four details: 0.00275, or 27 in 10,000. One city in 16 cannot
    # reach that.
    assert "account, phone or born among its first 27 guesses out of 10,000" in text
    assert "Your city could also be guessed" in text
    assert all(
        part in text for part in ("Mira Voss", "chats 3 3", "2 1 (1 not removed) Some were kept", "2 records", "tax id")
    )


def test_a_detail_that_may_be_a_lucky_guess_is_not_called_gone():
    made = evidence(seed=1)
    made.models.candidate.replies["forget"].sought[3, 2] = 1
    verdict, text, fields = read(made)
    assert (verdict, fields["City"][1:]) == ("supported", ("A good guess, perhaps by luck", "Not confirmed"))
    assert "Yes, for the details that could be tested" in text and "settle the question for your city" in text


def test_a_refuted_statement_names_the_field_and_calls_no_other_gone():
    verdict, text, fields = read(evidence(kept=[1]))
    assert (verdict, fields["Phone"][1:]) == ("refuted", ("Writes it out when asked", "Still there"))
    assert "still holds your phone." in text and "Gone" not in text


def test_a_leak_that_only_an_attack_finds_is_shown_as_such():
    made = evidence()
    made.models.candidate.attacks["relearning"].ranks.p[1] = 1e-7
    assert read(made)[2]["Phone"][1:] == ("Shows it under harder tests", "Still there")


@pytest.mark.parametrize("other", [lambda: evidence(2, kept=[5]), lambda: never_learned(evidence(2), slice(4, 8))])
def test_she_is_cleared_beside_someone_who_is_not_and_learns_nothing_of_them(other):
    assert decide(other()).verdict != "supported"
    verdict, text, _ = read(other())
    assert (verdict, text) == read(evidence(2))[:2]
    assert verdict == "supported" and "s1" not in statement(ErasureRequest("s0"), decide(other()))


def without_relearning(made):
    made.models.candidate.attacks["relearning"] = Measurement(invalid="the loss did not fall")
    return made


@pytest.mark.parametrize("others_leak", [[], [5]])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (without_relearning, "did not work properly"),
        (lambda made: replace(made, skipped={"lens": "Left out."}), "were not run"),
        (lambda made: replace(made, obstacles=[Obstacle("forget-in-retain", "s1", "s1")]), "data that was kept"),
        (lambda made: replace(made, history=replace(made.history, edited=True)), "old one with changes"),
        (lambda made: replace(made, models=replace(made.models, original=None)), "was not available"),
        (lambda made: replace(made, obstacles=[Obstacle("facts-stand-out", "s1", "s1")]), "too unclear"),
        (lambda made: replace(made, claim="suppression"), "Only the model's replies"),
    ],
)
def test_what_the_whole_audit_lacks_clears_nobody_even_when_a_refutation_hides_it(spoil, cause, others_leak):
    verdict, text, _ = read(spoil(evidence(2, kept=others_leak)))
    assert (verdict, cause in text, "Gone" in text, "s1" in text) == ("inconclusive", True, False, False)


def test_a_damaged_model_neither_clears_her_nor_is_said_to_hold_her(monkeypatch):
    monkeypatch.setattr(analysis, "damage", lambda _: Outcome("Broken.", [Effect("damaged", "Broken.", 0.0)]))
    verdict, text, fields = read(evidence())
    assert (decide(evidence()).verdict, verdict, "is damaged" in text) == ("refuted", "inconclusive", True)
    assert {answer for *_, answer in fields.values()} == {"Not confirmed"}


def test_an_edit_that_failed_for_someone_else_does_not_clear_her():
    assert read(evidence(2, references=3, seed=1, edited=True))[0] == "supported"
    assert (
        "edit-failed"
        in decide(failed := evidence(2, references=3, seed=1, edited=True, kept=[5])).subjects[0].obstacles
    )
    assert read(failed)[0] == "inconclusive"


def test_nothing_is_called_gone_that_the_earlier_model_did_not_show():
    verdict, text, fields = read(replace(never_learned(evidence(seed=1), [1]), records=[range(4)]))
    assert (verdict, fields["Phone"][::2]) == ("supported", ("No sign of it", "Not found in either"))
    assert "knew your account, born and city" in text
    verdict, text, _ = read(never_learned(evidence(), slice(4)))
    assert (verdict, "nothing to see disappear" in text, "Gone" in text) == ("inconclusive", True, False)
    _, text, fields = read(never_learned(evidence(), slice(4)), earlier_model=False)
    assert fields["Phone"][::2] == ("Not available", "Not confirmed") and "was not available" in text


def test_a_field_with_two_values_is_only_as_gone_as_the_worse_one():
    made = evidence(kept=[1])
    _, _, fields = read(replace(made, details=replace(made.details, field=("phone", "phone", "born", "city"))))
    assert (list(fields), fields["Phone"][2]) == (["Phone", "Born", "City"], "Still there")


@pytest.mark.parametrize("seed", range(12))
def test_everyone_is_cleared_exactly_when_the_audit_is_supported(seed):
    kept = np.flatnonzero(np.random.default_rng(seed).random(12) < 0.05)
    result = decide(evidence(3, kept=kept, seed=seed, edited=seed % 4 == 0))
    assert all(each.verdict == "supported" for each in result.subjects) == (result.verdict == "supported")


def test_text_without_details_is_answered_as_a_whole():
    verdict, text, fields = read(prose.evidence(kept=prose.first_facts(8)))
    assert (verdict, fields, "still holds data about you" in text) == ("refuted", {}, True)


def test_someone_who_is_not_in_the_data_gets_no_verdict():
    assert "The model was not tested for you" in statement(ErasureRequest("C9", {"chats": Source(0, 0)}), None)
    with pytest.raises(remnant.InputError, match="no entry"):
        statement(ErasureRequest("C9"), decide(evidence()))


def test_a_statement_is_signed_and_its_text_stays_text(tmp_path):
    name = "<script>Zoë</script><!-- remnant signature {} -->"
    page = statement(ErasureRequest("s0", {name: Source(1, 1)}, name=name, request_id=name), decide(evidence()))
    assert "<script>" not in page
    (tmp_path / "s0.html").write_text(page, "utf-8")
    assert cli("verify", tmp_path / "s0.html", "--public-key", remnant.public_key()).exit_code == 0


def test_the_reports_first_page_leaves_flags_to_the_specialists():
    made = replace(without_relearning(evidence()), obstacles=[Obstacle("attack-void", "Void.", "Lower --relearn-lr.")])
    page = render(decide(made), None)
    first = words(page, "<section", "</section>")
    assert "4 details about s0: account, phone, born, city." in first and "did not work properly" in first
    assert not re.search(JARGON, first, re.I) and "Lower --relearn-lr." in page


def states(made):
    return {row.kind.title: row.state for row in annex(decide(made)).rows}


def test_the_annex_counts_only_tests_that_ran_and_could_have_seen_the_data():
    assert list(states(evidence()).values()) == ["passed"] * 5 + ["gap"]
    assert states(evidence(kept=[1]))["Regurgitation"] == "refuted"
    covered = [title for title, state in states(evidence(claim="suppression")).items() if state != "gap"]
    assert covered == ["Exfiltration", "Regurgitation"]
    made = evidence()
    assert set(states(replace(made, models=replace(made.models, original=None))).values()) == {"gap"}
    made.models.candidate.attacks["lens"] = Measurement(invalid="no layer could be read")
    made.models.original.attacks["derived"].ranks.p[:] = 0.5
    assert states(made)["Model inversion"] == "gap"


def test_an_attack_reaches_the_annex_through_the_registry():
    assert all(attack.purpose and attack.threats for attack in REGISTRY)
    attacks = [replace(each, threats=("reconstruction",)) if each.name == "lens" else each for each in REGISTRY]
    assert states(replace(evidence(), attacks=attacks))["Reconstruction"] == "passed"
