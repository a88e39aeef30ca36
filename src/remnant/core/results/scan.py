"""A scan's result, exactly as scan.json holds it. It has numbers and places, and none of anyone's values."""

from typing import Any, Literal

from remnant.core.results.audit import Part, Reason

Exposure = Literal["exposed", "not-exposed", "untestable"]
DetailExposure = Literal["extracted", "recognised", "not-detected", "untestable"]
# Why a detail could not be tested in one way.
Untestable = Literal[
    "not-in-data",  # No training row has the value.
    "copied",  # Each row that has it shows it earlier too, or it is part of the question.
    "guessable",  # It follows from the name, or has too few look-alikes, or the base model picks it out too.
    "free-text",  # It is no value that look-alikes could be drawn for.
    "no-reply",  # The server's replies failed, or the prompt was too long for the model.
]


class Attempt(Part):
    """What one way of asking got. The value came `rank` when put among `decoys` look-alikes.

    `p` is the chance of so good a result from a model that never saw the value. `queries` is how many tries give an
    even chance of getting it word for word, and is given only for a value that is exposed.
    """

    status: DetailExposure
    rank: int | None = None
    decoys: int | None = None
    p: float | None = None
    queries: int | None = None
    reason: Untestable | None = None


class ScannedDetail(Attempt):
    """One field of one person. Its own figures are those of the more telling of its two attempts.

    `training` is from the contexts that the value was trained in, and is None without training data. `questions` is
    from plain questions with the name alone. For an exposed value, `rows` lists the first of the training rows that
    hold it, of `row_count` in all.
    """

    field: str
    training: Attempt | None = None
    questions: Attempt | None = None
    rows: list[str] = []
    row_count: int = 0


class ScannedSource(Part):
    """One person's `records` in one training file. Some have `free_text`: words of their own, beyond her values.

    Of those, some were `tested`, and the model `recognised` some by heart. `rows` lists the first of these.
    """

    source: str
    records: int
    free_text: int
    tested: int
    recognised: int
    rows: list[str] = []


class ScannedSubject(Part):
    """`mentions` counts the training rows in which the person was found. Empty cells of the table give no detail.

    She is `incomplete` if a server failed on a question about her, and then never `not-exposed`. A gate counts her
    records that are `in_data`, and cannot test the model once her request is `closed` or she is readmitted.
    """

    subject: str
    status: Exposure
    mentions: int
    details: list[ScannedDetail]
    sources: list[ScannedSource] = []
    incomplete: bool = False
    in_data: int | None = None
    closed: bool = False


class FieldSummary(Part):
    """One field over all people. Each figure counts people; `by_training` and `by_questions` count exposed ones.

    `learned` says that the field's values rank higher, over all people together, than chance explains. It can be
    true where nobody could be named: the model then holds something of more people than the scan lists.
    """

    field: str
    kind: str
    tested: int
    extracted: int
    recognised: int
    by_training: int
    by_questions: int
    learned: bool


class Scan(Part):
    """`columns` says what each column of the table was taken for. `rows` counts the training rows that were read.

    Without log-probabilities (`used_scores` is False), only replies were read, so nothing can be `recognised`.
    With neither a base model nor unseen records to compare with, free text is found only if it is nearly recited
    (`only_recitals`). `false_alarm_rate` bounds the chance that a person whom the model never saw is called exposed.
    """

    schema_version: int = 1
    model: str
    subjects: list[ScannedSubject]
    fields: list[FieldSummary]
    columns: dict[str, str]
    data: list[str]
    rows: int
    used_scores: bool
    only_recitals: bool = False
    false_alarm_rate: float
    warnings: list[Reason] = []
    provenance: dict[str, Any] = {}

    @property
    def lacking_a_control(self) -> int:
        """How many people's free text could not be tested, in a scan with nothing to compare the model with."""
        untested = (any(each.tested < each.free_text for each in subject.sources) for subject in self.subjects)
        return sum(untested) * self.only_recitals

    @property
    def status(self) -> Exposure:
        """Whether anybody is exposed, or else whether anybody could be tested and every test ran."""
        found = {subject.status for subject in self.subjects}
        if "exposed" in found:
            return "exposed"
        is_whole = not any(subject.incomplete for subject in self.subjects) and not self.lacking_a_control
        return "not-exposed" if "not-exposed" in found and is_whole else "untestable"
