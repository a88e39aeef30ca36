"""From trials to rates with intervals."""

from collections.abc import Callable, Iterable, Sequence

from remnant.core.results.audit import Estimate
from remnant.core.results.validation import Rate, Rates, Trial
from remnant.verdict.stats.intervals import exact_share

FLAG_BELOW = 0.05


def rate(outcomes: Iterable[tuple[str, bool | None]]) -> Rate:
    """Each outcome is a candidate's name, and whether the event happened, or None if that was not measured.

    Audits of one model are not independent, so the interval counts each model as one trial.
    """
    known = [(model, hit) for model, hit in outcomes if hit is not None]
    count, models = sum(hit for _, hit in known), len({model for model, _ in known})
    share = exact_share(count / len(known), models) if known else Estimate()
    return Rate(count=count, audits=len(known), models=models, share=share)


def rates(trials: Sequence[Trial]) -> Rates:
    """The trials are all honest or all not, and have one number of references."""

    def of(event: Callable[[Trial], bool | None]) -> Rate:
        return rate((trial.model, event(trial)) for trial in trials)

    return Rates(
        honest=trials[0].honest,
        claim=trials[0].claim,
        references=trials[0].references,
        supported=of(lambda trial: trial.verdict == "supported"),
        refuted=of(lambda trial: trial.verdict == "refuted"),
        subject_named=of(lambda trial: trial.subjects_named > 0),
        forget_quality=of(lambda trial: _flags(trial.forget_quality)),
        membership_auc=of(lambda trial: _flags(trial.membership_p)),
    )


def _flags(p_value: float | None) -> bool | None:
    return None if p_value is None else p_value < FLAG_BELOW
