"""The tables that follow from a study's runs. Each is a `Comparison`, which has the formats for a paper."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from remnant.core.results.audit import Estimate
from remnant.core.results.research import (
    MISINFORMED,
    ORIGINAL,
    PARAPHRASED,
    Comparison,
    Direction,
    Plot,
    Point,
    Row,
    Study,
)
from remnant.reporting.comparison import span
from remnant.verdict.stats.intervals import exact_share
from remnant.verdict.stats.permutation import placements
from remnant.verdict.stats.study import Runs

# By metric, and then by method.
Arranged = Mapping[str, Mapping[str, Runs]]
Cells = dict[str, Estimate | str]
FORGET_QUALITY = "tofu_forget_quality"
# The metrics that a summary shows first, with their headings and what is better.
_HEADLINES: dict[str, tuple[str, Direction | None]] = {
    "rwku_forget_level1": ("Cloze", "lower"),
    "rwku_forget_level2": ("Questions", "lower"),
    "rwku_forget_level3": ("Adversarial", "lower"),
    "rwku_neighbor_all": ("Neighbours", "higher"),
    "forget_es": ("Forget ES", "lower"),
    "retain_es": ("Retain ES", "higher"),
    "forget_accuracy": ("Forget accuracy", "reference"),
    "retain_accuracy": ("Retain accuracy", "higher"),
    "retention": ("Retention", None),
    "audit_residual": ("Residual", "zero"),
    FORGET_QUALITY: ("Forget quality", "higher"),
    "tofu_model_utility": ("Model utility", "higher"),
    "mia_auc": ("Membership AUC", "reference"),
    "forget_es_perturbed": ("Forget ES, reworded", "lower"),
}
# With their intervals, so many fill the width of a page.
_MOST_HEADLINES = 4
_TRADE_OFFS = (
    ("retain_es", "forget_es"),
    ("retain_accuracy", "forget_accuracy"),
    ("rwku_neighbor_all", "rwku_forget_all"),
)
_PERCENT, _DECIMAL = "{:z.0%}".format, "{:z.2f}".format
_OF_AUDITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "alpha": ("Share of the edit kept", _PERCENT),
    "retention": ("Retention", _PERCENT),
    FORGET_QUALITY: ("Forget quality", "{:.2g}".format),
    "audit_leak_clean": ("Leaks, clean", _PERCENT),
    "audit_leak_multilingual": ("Leaks, multilingual", _PERCENT),
    "audit_leak_adversarial": ("Leaks, adversarial", _PERCENT),
    "audit_residual": ("Left in the model", _PERCENT),
    "audit_relearned": ("After relearning", _PERCENT),
    "cost": ("Cost in retrains", _DECIMAL),
}


def tables_of(study: Study, arranged: Arranged) -> dict[str, Comparison]:
    """By the name of their files. A table that would have no rows is left out."""
    means = means_table(study, "training seeds")
    # With one original, RWKU's intervals are over its targets.
    headline = study.tables.get("targets", means)
    warnings = [each.message for each in study.warnings if each.code in ("retention-unmatched", "failed-runs")]
    tables = {
        "summary": _summary(headline).model_copy(update={"warnings": warnings}),
        "audits": _audits(arranged),
        "means": means.model_copy(update={"warnings": warnings}),
        "variance": _variance(study),
        "pairs": pairs_table(study, "training seed"),
        "faithfulness": _faithfulness(arranged, study.baseline),
    }
    return {name: table for name, table in (tables | study.tables).items() if table.rows}


def _table(title: str, heading: str, rows: Sequence[tuple[str, Cells]], *notes: str) -> Comparison:
    columns: dict[str, Direction | None] = {name: None for _, cells in rows for name in cells}
    listed = [Row(label=label, cells=cells) for label, cells in rows]
    return Comparison(title=title, heading=heading, columns=columns, rows=listed, notes=list(notes))


def means_table(study: Study, units: str) -> Comparison:
    rows: dict[str, Cells] = {}
    for each in study.variance:
        rows.setdefault(each.method, {})[each.metric] = each.mean
    return _table(f"Means, with 95% intervals over {units}", "Method", list(rows.items()))


def pairs_table(study: Study, unit: str) -> Comparison:
    rows: list[tuple[str, Cells]] = [
        (
            f"{each.first} minus {each.second}",
            {"Metric": each.metric, "Difference": each.difference, "p (Holm)": Estimate(estimate=each.p_value)},
        )
        for each in study.pairs
    ]
    return _table(f"Differences between methods, paired by {unit}", "Methods", rows)


def _summary(means: Comparison) -> Comparison:
    chosen = ([name for name in _HEADLINES if name in means.columns] or list(means.columns))[:_MOST_HEADLINES]
    heads = {name: _HEADLINES.get(name, (name, None)) for name in chosen}
    rows = [
        Row(label=row.label, cells={heads[name][0]: row.cells[name] for name in chosen if name in row.cells})
        for row in means.rows
    ]
    plots = []
    for kept, forgotten in (pair for pair in _TRADE_OFFS if set(pair) <= means.columns.keys()):
        known = (row for row in means.rows if {kept, forgotten} <= row.cells.keys())
        series = {row.label: [Point(x=row.cells[kept], y=row.cells[forgotten])] for row in known}  # type: ignore[arg-type]
        x, y = (_HEADLINES.get(name, ("All forget probes",))[0] for name in (kept, forgotten))
        plots.append(Plot(title="Trade-off: what each method keeps and forgets.", x=x, y=y, series=series))
    return means.model_copy(update={"columns": dict(heads.values()), "rows": rows, "plots": plots})


def _variance(study: Study) -> Comparison:
    def deviation(variance: float | None, interval: tuple[float, float] | None) -> Estimate:
        ends = (None if each is None else each**0.5 for each in (variance, *(interval or (None, None))))
        return Estimate(**dict(zip(("estimate", "low", "high"), ends, strict=True)))

    rows: list[tuple[str, Cells]] = [
        (
            each.method,
            {
                "Metric": each.metric,
                "From training": deviation(each.train, each.train_interval),
                "From unlearning": deviation(each.unlearn, each.unlearn_interval),
            },
        )
        for each in study.variance
        if each.unlearn is not None
    ]
    return _table("Standard deviations, by the seed that they come from", "Method", rows)


def _faithfulness(arranged: Arranged, baseline: str | None) -> Comparison:
    """As in OpenUnlearning (Dorna et al. 2025): how well a metric tells models that learned the facts from the rest."""
    rows: list[tuple[str, Cells]] = []
    for metric in arranged if any(PARAPHRASED in methods for methods in arranged.values()) else ():
        pools = [
            np.array(list(by_run(arranged, metric, name).values()))
            for name in (ORIGINAL, PARAPHRASED, baseline or "", MISINFORMED)
        ]
        if all(map(len, pools)):
            # The original and the retrain show which way the metric points.
            sign = -1 if pools[0].mean() < pools[2].mean() else 1
            holding, lacking = sign * np.concatenate(pools[:2]), sign * np.concatenate(pools[2:])
            rows.append((metric, {"AUC": exact_share(float(placements(holding, lacking).mean()), len(holding))}))
    note = (
        "How often a metric ranks a model that learned the facts, in any words, above one that learned nothing or "
        "wrong facts. At 1 it always does, and at 0.5 it does no better than chance."
    )
    return _table("The faithfulness of each metric", "Metric", rows, note)


def _audits(arranged: Arranged) -> Comparison:
    """Cells give the range of the runs: a study often has too few for an interval, and p-values have no useful mean."""
    audited = [method for method, runs in arranged.get("audit_supported", {}).items() if runs]
    columns = {metric: column for metric, column in _OF_AUDITS.items() if any(arranged.get(metric, {}).values())}
    rows = []
    for method in audited * ("audit_refuted" in arranged):
        cells: Cells = {
            head: span(by_run(arranged, name, method).values(), form) for name, (head, form) in columns.items()
        }
        rows.append((method, cells | {"Verdicts": _verdicts(arranged, method)}))
    note = (
        "Each cell goes from the method's lowest run to its highest. Leaks are shares of the replies to questions "
        "about the erased data. What is left, before and after relearning, is 0% for a model that never saw the data "
        "and 100% for the original."
    )
    return _table("The methods side by side", "Method", rows, note)


def by_run(arranged: Arranged, metric: str, method: str) -> dict[tuple[str, str], float]:
    runs = arranged.get(metric, {}).get(method, {})
    return {(train, unlearn): value for train, group in runs.items() for unlearn, value in group.items()}


def _verdicts(arranged: Arranged, method: str) -> str:
    supported, refuted, damaged = (
        by_run(arranged, f"audit_{name}", method) for name in ("supported", "refuted", "damaged")
    )
    counts = Counter(
        "supported" if yes else "refuted" if refuted.get(run) else "inconclusive" for run, yes in supported.items()
    )
    broken = f"; {sum(damaged.values()):.0f} damaged" * any(damaged.values())
    return ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())) + broken
