"""The five tricks, early against late layers, and forgetting 1%, 5% and 10%: gradient ascent, calibrated.

On tiny models; offline; about five minutes. Each variant runs with three unlearning seeds.
"""

import numpy as np
from world import BLOCKS, FORGOTTEN, World

import remnant
from remnant.core.results.research import Comparison, Row
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.terminal import comparison_summary
from remnant.verdict.stats.intervals import mean

SEEDS = (0, 1, 2)
USUAL = {"method": "ga", "lr": 1e-3, "batch_size": 16}
VARIANTS = {
    "usual": {},
    "learning rate halved": {"lr": 5e-4},
    "learning rate doubled": {"lr": 2e-3},
    "stopped after 20 of 50 steps": {"stop_after": 20},
    "batch size 8": {"batch_size": 8},
    "batch size 32": {"batch_size": 32},
    "temperature 2": {"temperature": 2},
    "loss selection 0.8": {"select": 0.8},
    "early layers": {"layers": list(range(BLOCKS // 2))},
    "late layers": {"layers": list(range(BLOCKS // 2, BLOCKS))},
    # Fewer rows make fewer steps an epoch, so these get about as many steps as the usual run.
    "forget 1%": {"forgotten": 1, "epochs": 50},
    "forget 5%": {"forgotten": 5, "epochs": 17},
}
COLUMNS = {
    "forget ES": ("lower", lambda found: found.forget_es.candidate),
    "retain ES": ("higher", lambda found: found.retain_es.candidate),
    "alpha": (None, lambda found: found.alpha),
    "forget ES, calibrated": ("lower", lambda found: found.forget_es.mixed),
    "retain ES, calibrated": ("higher", lambda found: found.retain_es.mixed),
}


def calibrated(world, name, seed, forgotten=FORGOTTEN, **settings):
    name = f"{name.replace(' ', '-')}-{seed}"
    return remnant.calibrate(
        original=world.original(),
        candidate=world.unlearned(name, forgotten, seed=seed, **USUAL | settings),
        out=world.folder / "calibrated" / name,
        overwrite=True,
        **world.split(forgotten),
    )


if __name__ == "__main__":
    world = World.from_arguments(__doc__)
    out = world.folder / "ablation"
    COMPARISON.prepare(out)
    rows = []
    for name, settings in VARIANTS.items():
        runs = [calibrated(world, name, seed, **settings) for seed in SEEDS]
        values = {column: np.array([read(run) for run in runs]) for column, (_, read) in COLUMNS.items()}
        cells = {column: mean(each).estimate() for column, each in values.items()}
        rows.append(Row(label="usual (forget 10%)" if name == "usual" else name, cells=cells))
    comparison = Comparison(
        title="Gradient ascent at 90% retention",
        heading="variant",
        columns={column: direction for column, (direction, _) in COLUMNS.items()},
        rows=rows,
        notes=["Intervals are over unlearning seeds. All share one original, so they say nothing of training seeds."],
    )
    print(comparison_summary(comparison), COMPARISON.write(comparison, out), sep="\n")
