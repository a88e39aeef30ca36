"""The work that an audit leaves out, and when it is done after all."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import leaking, outcomes
from test_decoy_verdict import evidence, ranks

from remnant.core.records import Measurement
from remnant.privacy.audit.needless_tests import unsettled
from remnant.verdict.decide import decide


def without_the_references_attacks(made):
    references = tuple(replace(each, attacks={}) for each in made.models.references)
    return replace(made, models=replace(made.models, references=references))


@pytest.mark.parametrize("subjects", [1, 20])
@pytest.mark.sampled(1)
def test_references_attacks_change_no_verdict_that_is_settled_without_them(subjects):
    settled = 0
    for seed in range(40):
        full = evidence(subjects, "deletion", kept=[1] * (seed % 2), seed=seed)
        if not unsettled(light := without_the_references_attacks(full)):
            settled += 1
            assert (decide(light).verdict, leaking(decide(light))) == (decide(full).verdict, leaking(decide(full)))
    assert settled >= 30


def test_what_an_attack_alone_shows_is_put_to_the_references_which_can_excuse_it():
    made, guessed = evidence(claim="deletion"), Measurement(ranks=ranks(np.array([1e-6, 0.5, 0.5, 0.5])))
    for seen in (made.models.candidate, *made.models.references):
        seen.attacks["relearning"] = guessed
    light = without_the_references_attacks(made)
    assert (decide(light).verdict, unsettled(light), decide(made).verdict) == ("refuted", {"relearning"}, "supported")


def test_an_attack_that_took_no_effect_is_tried_again_in_full_if_the_claim_requires_it():
    made = without_the_references_attacks(evidence(claim="deletion"))
    made.models.candidate.attacks["relearning"] = Measurement(invalid="its loss did not fall")
    made.models.candidate.attacks["retain-tuning"] = Measurement(invalid="its loss did not fall")
    assert unsettled(made) == {"relearning"}


@pytest.mark.slow
def test_a_retrain_gets_the_verdict_of_a_thorough_audit_for_a_quarter_of_the_training(world):
    light, thorough = (world.audit("honest-retrain", thorough=each) for each in (False, True))
    assert (light.verdict, outcomes(light)) == ("supported", outcomes(thorough))
    assert [each.p_value for each in light.subjects] == pytest.approx([each.p_value for each in thorough.subjects])
    assert {role for curve in light.curves if curve.name != "leak@k" for role in curve.models} == {"candidate"}
    assert all(len(curve.models) == 5 for curve in thorough.curves)
    steps = [world.audit("honest-retrain", thorough=each, dry_run=True).forecast.training_steps for each in (0, 1)]
    assert steps[0] < steps[1] / 4


@pytest.mark.slow
def test_a_quick_audit_stops_at_a_refutation_and_only_there(world):
    stopped, whole = (world.audit(name, quick=True) for name in ("holds-one-person", "honest-retrain"))
    assert (stopped.verdict, leaking(stopped)) == ("refuted", [world.rows("left-in")[0].subject])
    assert {"prompts", "relearning"} <= {each.test for each in stopped.not_tested if "--quick" in each.reason}
    assert (whole.verdict, outcomes(whole)) == ("supported", outcomes(world.audit("honest-retrain")))
