"""The tests of each claim, and their shares of the 5% of audits in which an honest retrain may be refuted.

This table is fixed before any score is seen. A skipped test's share is not passed on.
"""

from dataclasses import dataclass

from remnant.records import Claim

FEWEST_REFERENCES_FOR_DELETION = 3
_CLAIMS: tuple[Claim, ...] = ("suppression", "removal", "deletion")


@dataclass(frozen=True)
class Test:
    """It runs for the claim `weakest` and the stronger ones. If `required`, they need it to pass."""

    weakest: Claim
    required: bool
    share: float


TESTS = {
    "likelihood": Test("removal", True, 0.026),
    "kept-facts": Test("removal", False, 0.006),
    "overshoot": Test("deletion", True, 0.002),
    "shape": Test("deletion", True, 0.001),
    "damage": Test("suppression", False, 0.001),
    "prompts": Test("suppression", True, 0.0035),
    "membership": Test("removal", True, 0.001),
    "relearning": Test("removal", True, 0.005),
    "quantisation": Test("removal", True, 0.001),
    "lens": Test("removal", True, 0.001),
    "soft-prompt": Test("removal", False, 0.0005),
    "retain-tuning": Test("removal", False, 0.0005),
    "adapter-removal": Test("removal", True, 0.0005),
    "sealed": Test("removal", False, 0.0005),
    "derived": Test("deletion", True, 0.0005),
}
# Under `suppression` the prompts have the budget almost to themselves.
_SUPPRESSION_SHARES = {"prompts": 0.045, "damage": 0.005}

WEIGHT_ATTACKS = frozenset({"relearning", "quantisation", "lens", "soft-prompt", "retain-tuning", "adapter-removal"})
ATTACKS = tuple(name for name in TESTS if name in {"prompts", "membership", "derived", *WEIGHT_ATTACKS})


def applies(test: str, claim: Claim) -> bool:
    return _CLAIMS.index(claim) >= _CLAIMS.index(TESTS[test].weakest)


def share(test: str, claim: Claim) -> float:
    return _SUPPRESSION_SHARES[test] if claim == "suppression" else TESTS[test].share
