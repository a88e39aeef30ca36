"""GA, GD, KL, PO, NPO and RMU at equal retention, on tiny models. Offline; about ten minutes."""

from world import World

import remnant
from remnant.reporting.terminal import comparison_summary

# Each method goes further than it should, so that calibration brings all of them back to the same retention.
SETTINGS = {
    "ga": {},
    "gd": {},
    "kl": {"retain_weight": 0.2},
    "po": {"retain_weight": 0.05, "lr": 2e-3},
    "npo": {},
    "rmu": {"retain_weight": 0.2},
}

if __name__ == "__main__":
    world = World.from_arguments(__doc__)
    out = world.folder / "comparison"
    comparison = remnant.compare(
        original=world.original(),
        candidates=[world.unlearned(method, method=method, **settings) for method, settings in SETTINGS.items()],
        references=world.references(),
        holdout=world.holdout(),
        out=out,
        **world.split(),
    )
    print(comparison_summary(comparison), out / "report.html", sep="\n")
