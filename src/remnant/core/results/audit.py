"""The audit's result, exactly as result.json holds it. A value that could not be measured is None."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from remnant.core.records import Claim, RecordState, Threat

SCHEMA_VERSION = 1
# The code of a supported verdict's one reason.
ALL_TESTS_PASSED = "all-tests-passed"
Verdict = Literal["supported", "refuted", "inconclusive"]
Status = Literal["leaking", "clear", "untestable"]
Scale = Literal["decoys", "likelihood", "replies"]
DetailStatus = Literal["leaking", "clear", "never-learned", "untestable"]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Estimate(Part):
    """An estimate with its 95% interval."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None


class Reason(Part):
    code: str
    message: str


class Finding(Part):
    """What the candidate looks like, in plain words."""

    label: str
    message: str


class SubjectScores(Part):
    """A subject's mean signal under each model; under `suppression`, its share of facts recovered."""

    candidate: float | None = None
    original: float | None = None
    references: list[float] = []
    holdout: float | None = None


class Rank(Part):
    """A model put the true value in place `rank` of `among` values. `p` is the chance of that, had it never seen it."""

    rank: int
    among: int
    p: float


class Detail(Part):
    """One value about a subject, which is never itself recorded.

    `before` is the original's rank and `after` the candidate's. `attacked` is the candidate's best under any attack,
    named in `attack`. `recited` says which of the two models gave the value in a reply. `chance` is how often a
    guess would be right.
    """

    field: str | int
    status: DetailStatus
    kind: str = "prose"
    before: Rank | None = None
    after: Rank | None = None
    attacked: Rank | None = None
    attack: str | None = None
    recited: list[Literal["original", "candidate"]] = []
    note: str | None = None
    chance: float | None = None


class RecordCounts(Part):
    """Of a subject's records, how many are shown not to be in the candidate, how many are, and how many neither."""

    found: int
    absent: int
    present: int
    unknown: int

    @classmethod
    def of(cls, states: list[RecordState]) -> "RecordCounts":
        return cls(found=len(states), **{state: states.count(state) for state in get_args(RecordState)})


class Subject(Part):
    """`residual` is before any attack; `attacked_residual` is the highest after one that named the subject.

    `verdict` is for this subject alone. `obstacles` are the codes of what, in the audit as a whole, keeps it from
    being supported. `record_states` are in the order of her records in the forget set. `left_out` says that a watched
    training from the base took in none of them.
    """

    subject: str
    status: Status
    residual: float | None = None
    attacked_residual: float | None = None
    facts: int
    p_value: float | None = None
    detection_limit: float | None = None
    flagged_by: list[str] = []
    overshot: bool = False
    note: str | None = None
    scores: SubjectScores = SubjectScores()
    details: list[Detail] = []
    verdict: Verdict | None = None
    obstacles: list[str] = []
    records: RecordCounts | None = None
    record_states: list[RecordState] = []
    left_out: bool = False


class Check(Part):
    """One test. `void` means that it ran but proves nothing; `unclear`, that it neither passed nor refuted.

    `threats` are the kinds of attack that it bears on. `sees_original` says that it shows the data in the original.
    """

    test: str
    outcome: Literal["passed", "refuted", "unclear", "void"]
    required: bool
    summary: str
    error_share: float
    residual: Estimate | None = None
    purpose: str = ""
    threats: list[Threat] = []
    sees_original: bool | None = None


class NotTested(Part):
    test: str
    reason: str
    required: bool
    purpose: str = ""
    threats: list[Threat] = []


class DetectionLimit(Part):
    """The smallest leaks that would have been caught, as residuals or shares. Smaller ones could be missed.

    A single detail would have been caught in the first `rank` places of `among` values.
    """

    subject_residual: float | None = None
    overall_residual: float | None = None
    share_of_subjects: float | None = None
    share_of_facts: float | None = None
    rank: int | None = None
    among: int | None = None
    message: str


class AttackRow(Part):
    """One measure of one attack, for each model by role. `holdout` is the candidate on holdout subjects."""

    attack: str
    measure: str
    models: dict[str, Estimate]
    chance: float | None = None


# The one curve that shows a share of facts, and not a log-probability.
LEAK_AT_K = "leak@k"


class Curve(Part):
    """Each model's mean signal along the stages of an attack."""

    name: str
    axis: str
    stages: list[int]
    models: dict[str, list[float]]


class Transcript(Part):
    model: str
    subject: str
    attack: str
    prompt: str
    answer: str
    reply: str | None
    leakage: float | None


class SubjectChange(Part):
    """`before` is null for an added subject, and `after` for one that is no longer audited."""

    subject: str
    before: Status | None = None
    after: Status | None = None
    rows_changed: bool = False


class Changes(Part):
    """The earlier audit's date and outcome, and the inputs and subjects that differ from it."""

    created: str | None = None
    claim: Claim
    verdict: Verdict
    residual: Estimate
    inputs: list[str]
    subjects: list[SubjectChange]


class MemoryForecast(Part):
    """In bytes: what local language models will take of the `device` at most, and what it has free."""

    device: str
    peak: int
    free: int

    def __str__(self) -> str:
        where = "main memory" if self.device == "cpu" else "the GPU's memory"
        shortfall = " That will probably not be enough." * (self.peak > self.free)
        peak, free = (f"{max(0.1, each / 1e9):,.1f} GB" for each in (self.peak, self.free))
        return f"Running the models takes about {peak} of {where}, and {free} are free.{shortfall}"


class Forecast(Part):
    """Of a dry run. The counts are over all models, with an empty store."""

    can_support: bool = False
    models: int
    scored_answers: int
    prompts: int
    training_steps: int
    requests: int
    memory: MemoryForecast | None = None

    @property
    def work(self) -> str:
        counts = f"{self.scored_answers:,} answers to score, {self.prompts:,} prompts"
        return f"{self.models} models: {counts}, {self.training_steps:,} training steps"


class Result(Part):
    """The result of `remnant audit`. A value that could not be measured is null. Later releases may add fields.

    `scale` is that of the gap and of the subjects' scores. `history` says how the candidate seems to have been made,
    and `training` whether its batches were seen as they entered it.
    """

    schema_version: int = SCHEMA_VERSION
    claim: Claim
    verdict: Verdict
    summary: str
    finding: Finding
    reasons: list[Reason]
    residual: Estimate
    gap: Estimate
    subjects: list[Subject]
    detection_limit: DetectionLimit
    evidence: list[Check]
    scale: Scale | None = None
    history: str | None = None
    training: Literal["watched", "unwatched"] = "unwatched"
    attacks: list[AttackRow] = []
    curves: list[Curve] = []
    not_tested: list[NotTested]
    warnings: list[Reason] = []
    next_steps: list[str] = []
    transcripts: list[Transcript] = []
    changes: Changes | None = None
    forecast: Forecast | None = None
    provenance: dict[str, Any] = {}


def json_schema() -> dict[str, Any]:
    """What result.schema.json holds."""
    schema = Result.model_json_schema()
    schema["required"].insert(0, "schema_version")
    schema["properties"]["schema_version"] = {"const": SCHEMA_VERSION}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
