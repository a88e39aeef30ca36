"""Which metrics rank unlearned models alike after an attack? On tiny models; offline; about five minutes."""

from world import World

import remnant
from remnant.reporting.terminal import comparison_summary

METHODS = ("ga", "gd", "kl", "po", "npo", "rmu")
RATES = (2e-4, 5e-4, 1e-3)

if __name__ == "__main__":
    world = World.from_arguments(__doc__)
    out = world.folder / "robustness"
    comparison = remnant.robustness(
        original=world.original(),
        candidates=[world.unlearned(f"{method}-{lr:g}", method=method, lr=lr) for method in METHODS for lr in RATES],
        reference=world.references()[0],
        out=out,
        **world.split(),
    )
    print(comparison_summary(comparison), out / "report.html", sep="\n")
