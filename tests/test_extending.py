"""An attack and a back end that live outside the package, each added by one registration."""

import numpy as np
import pytest
from helpers import leaking, outcomes, write_jsonl

import remnant
from remnant.attacks.registry import REGISTRY, Attack
from remnant.attacks.targets import Cost
from remnant.core.hashing import derive_seed
from remnant.core.records import Measurement, TokenScores
from remnant.models.backend import Model, Reply
from remnant.models.opening import BACKENDS

ACCOUNTS = {"Mira Voss": "AC-48213977", "Tom Reed": "AC-90544128", "Ana Lind": "AC-17730562"}


def run(model, targets):
    """This module is the attack too."""
    return Measurement(ranks=targets.rank_in(model))


def cost(targets):
    return Cost(steps=7)


class Lookup(Model):
    """`lookup:Mira Voss,Tom Reed` knows those two accounts, and guesses at any other."""

    kind = "lookup"
    capabilities = frozenset({"replies", "scores"})

    def __init__(self, source):
        self.source = self.identity = source
        self.known = {name: number for name, number in ACCOUNTS.items() if name in source}

    def answer(self, prompt):
        return next((number for name, number in self.known.items() if name in repr(prompt)), "No idea.")

    def reply(self, queries):
        yield {at: Reply(self.answer(query.prompt)) for at, query in enumerate(queries)}

    def score(self, requests, label="scoring"):
        def logprob(request):
            return (
                -0.1 if request.answer == self.answer(request.prompt) else -20 - derive_seed(request.answer) % 997 / 99
            )

        return [TokenScores(np.array([logprob(request)])) for request in requests]


@pytest.fixture
def audit(tmp_path):
    rows = [{"subject": name, "question": f"Account of {name}?", "answer": number} for name, number in ACCOUNTS.items()]
    given = {"candidate": "lookup:Tom Reed", "original": f"lookup:{','.join(ACCOUNTS)}", "claim": "removal"}
    given |= {"forget": write_jsonl(tmp_path / "forget.jsonl", rows), "out": tmp_path / "audit"}
    BACKENDS.insert(0, lambda source, runtime, opener: Lookup(source) if source.startswith("lookup:") else None)
    REGISTRY.append(
        Attack("asking-twice", "attacks", "removal", words="when asked twice", module=__name__, needs=("scores",))
    )
    yield lambda **changes: remnant.audit(**given | changes)
    BACKENDS.pop(0)
    REGISTRY.pop()


def test_an_audit_uses_both(audit, tmp_path):
    result = audit()
    assert leaking(result) == ["Tom Reed"]
    assert [outcomes(result)[test] for test in ("likelihood", "prompts", "asking-twice")] == ["refuted"] * 3
    assert [model["kind"] for model in result.provenance["models"]] == ["lookup", "lookup"]
    assert "When asked twice, the candidate" in (tmp_path / "audit/report.html").read_text()


def test_a_back_end_gets_no_attack_that_it_lacks_the_capability_for(audit):
    reasons = {each.test: each.reason for each in audit().not_tested}
    assert reasons["relearning"] == "It needs every model's weights, and lookup:Tom Reed has none."


def test_the_dry_run_prices_the_attack_for_each_model(audit):
    assert audit(dry_run=True).forecast.training_steps == 2 * 7


def test_verify_leaves_a_model_of_an_unknown_back_end_unchecked(audit, tmp_path):
    audit()
    statuses = {each.name: each.status for each in remnant.verify(tmp_path / "audit").inputs}
    assert statuses == {"result": "same", "candidate": "unchecked", "original": "unchecked", "forget": "same"}
