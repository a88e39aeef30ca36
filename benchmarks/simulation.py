"""Audits that are too large or too odd to train, put together from real models' scores. For conditions.py."""

from dataclasses import replace

import numpy as np

from remnant.records import Layout, Likelihoods, MembershipScores, Panel, Replies

LOSS_LIKE = ("loss", "zlib", "min-k")


def spliced(sources, facts):
    """One model's observations, in which new fact i is fact `facts[i]` of the model `sources[i]`."""
    pairs, first = list(zip(sources, facts, strict=True)), sources[0]

    def scores(part):
        return Likelihoods([part(seen).forget[fact] for seen, fact in pairs], part(first).holdout)

    asked = [(seen.replies["forget"], seen.replies["forget"].item == fact) for seen, fact in pairs]
    suite, leakage, refusal = (
        np.concatenate([getattr(replies, field)[chosen] for replies, chosen in asked])
        for field in ("suite", "leakage", "refusal")
    )
    items = np.repeat(np.arange(len(pairs)), [chosen.sum() for _, chosen in asked])
    return replace(
        first,
        likelihoods=scores(lambda seen: seen.likelihoods),
        replies=first.replies | {"forget": Replies(suite, items, leakage, refusal)},
        membership={
            name: MembershipScores(np.array([seen.membership[name].forget[fact] for seen, fact in pairs]), own.holdout)
            for name, own in first.membership.items()
            if name != "gradient-norm"
        },
        attacks={
            name: replace(
                run, stages={at: scores(lambda seen, n=name, s=at: seen.attacks[n].stages[s]) for at in run.stages}
            )
            for name, run in first.attacks.items()
        },
        derived={},
    )


def shifted(seen, factors):
    """A seed effect: each fact's losses are multiplied by its factor, before and after every attack."""

    def scaled(scores):
        return replace(scores, forget=[row * factor for row, factor in zip(scores.forget, factors, strict=True)])

    return replace(
        seen,
        likelihoods=scaled(seen.likelihoods),
        membership={
            name: replace(each, forget=each.forget * factors) if name in LOSS_LIKE else each
            for name, each in seen.membership.items()
        },
        attacks={
            name: replace(run, stages={stage: scaled(each) for stage, each in run.stages.items()})
            for name, run in seen.attacks.items()
        },
    )


def effect_size(pool, share):
    """The relative deviation of an effect that makes up `share` of the variance of a fact's score between seeds."""
    means = np.array([[row.mean() for row in seen.likelihoods.forget] for seen in pool])
    return np.sqrt(means.var(0, ddof=1).mean() * share / (1 - share)) / -means.mean()


def simulate(evidence, pool, draw, *, subjects, facts, references, shared_by=None, share=0.3):
    """An honest audit, and the same with the first subject left in.

    The real facts are reused as often as it takes, each time with other retrains in the roles.
    """
    every, real = np.arange(subjects * facts), evidence.forget.facts
    layout = Layout(tuple(f"subject {number}" for number in range(subjects)), every // facts, every, every)
    start = draw.integers(real // facts) * facts if len(every) < real else 0
    rounds, chosen = np.divmod(every + start, real)
    roles = np.array([draw.permutation(len(pool))[: references + 1] for _ in range(rounds.max() + 1)])[rounds].T
    sources = [[pool[at] for at in role] for role in roles]
    sources.append([evidence.models.original] * facts + sources[0][facts:])
    factors = np.ones((references + 1, len(every)))
    if shared_by:
        units = layout.subject_of_fact if shared_by == "subject" else 0 * every
        factors = np.exp(draw.normal(0, effect_size(pool, share), (references + 1, subjects)))[:, units]
    honest, *others, leaky = (
        shifted(spliced(each, chosen), factor) for each, factor in zip(sources, [*factors, factors[0]], strict=True)
    )
    original = spliced([evidence.models.original] * len(every), chosen)
    rest = {"forget": layout, "derived": {}, "key_words": evidence.key_words[chosen]}
    return [replace(evidence, models=Panel(each, original, tuple(others)), **rest) for each in (honest, leaky)]
