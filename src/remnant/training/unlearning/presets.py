"""The settings with which benchmarks publish their methods' results."""

from typing import Any

from remnant.core.errors import InputError
from remnant.settings.research import UnlearningOptions

# From RWKU's scripts (revision b8a03b3): the rate, the epochs and the rows in a step, by preset and by whether it is
# LoRA. It has no scripts for batches with LoRA, so those get the settings for one target.
_RWKU_LORA = {"ga": (1e-5, 3, 8), "dpo": (6e-5, 3, 8), "npo": (5e-5, 3, 16), "rt": (3e-5, 3, 8)}
_RWKU = {
    ("rwku", False): {"ga": (6e-8, 3, 8), "dpo": (5e-6, 3, 8), "npo": (2e-6, 3, 16), "rt": (4e-7, 3, 8)},
    ("rwku-batch", False): {"ga": (3e-8, 2, 8), "dpo": (2e-6, 2, 8), "npo": (1e-6, 2, 16), "rt": (1e-7, 1, 8)},
    ("rwku-passages", False): {"ga": (1e-6, 4, 4)},
    ("rwku", True): _RWKU_LORA,
    ("rwku-batch", True): _RWKU_LORA,
    ("rwku-passages", True): {"ga": (2e-5, 6, 4)},
}


def preset_for(preset: str | None, targets: int) -> str | None:
    """RWKU has other settings for several targets at once."""
    return "rwku-batch" if preset == "rwku" and targets > 1 else preset


def published(preset: str | None, name: str, settings: UnlearningOptions) -> dict[str, Any]:
    """What the preset sets for the method `name`."""
    if preset == "open-unlearning":
        usual = {"lr": 1e-4 if name == "undial" else 1e-5, "epochs": 10, "batch_size": 32, "weight_decay": 0.01}
        return usual | {"schedule": "linear", "warmup_epochs": 1.0}
    if preset == "uwc":
        options = {"npo": {"beta": 0.5}, "rmu": {"normalised": 0.0}}.get(name, {})
        term = {"retain_term": "kl"} if name in ("npo", "rmu") and settings.retain else {}
        steps = {"lr": 1e-5, "epochs": 5, "batch_size": 16, "schedule": "linear", "warmup_epochs": 1.0}
        return steps | {"options": options} | term
    if preset == "wmdp":
        steps = {"lr": 5e-5, "batch_size": 16, "stop_after": 80, "schedule": "none", "warmup_steps": 0}
        chooses_weights = name == "rmu" and not (settings.lora or settings.layers)
        return (
            steps
            | {"epochs": 80, "block": 7}
            | ({"weights": r"layers\.[567]\.mlp\.down_proj"} if chooses_weights else {})
        )
    return {} if preset is None else _rwku(preset, name, settings)


def _rwku(preset: str, name: str, settings: UnlearningOptions) -> dict[str, Any]:
    known = _RWKU[preset, settings.lora]
    if name not in known and settings.lr is None:
        raise InputError("{} has published rates for {} only. Give --lr for {}.", preset, ", ".join(known), name)
    return dict(zip(("lr", "epochs", "batch_size"), known.get(name, known["ga"]), strict=True)) | {
        "schedule": "cosine",
        "warmup_steps": 20,
        **({"retain_term": "none"} if name in _RWKU_LORA else {}),
        "lora_modules": ["q_proj", "v_proj"] if settings.lora else [],
        "options": {"npo": {"beta": 0.2}, "dpo": {"scaled": 0.0}}.get(name, {}),
    }
