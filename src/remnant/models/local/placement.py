"""Where a model's weights go: on one device, or block by block over several, as accelerate places them."""

import re
from typing import Any

import psutil
import torch

from remnant.core.errors import InputError
from remnant.core.runtime import Dtype

CPU = torch.device("cpu")
_SIZE = re.compile(r"\d+(\.\d+)?[KMG]i?B")
# The rest of a device's free memory is left for the work on a batch.
_SHARE_FOR_WEIGHTS = 0.8


def choose_device(name: str | None) -> torch.device:
    """Of several, the first GPU. It gets the inputs, and any small model that is not worth spreading."""
    devices = list(_limits(name))
    return min(devices, key=lambda device: (device.type == "cpu", device.index or 0))


def choose_dtype(name: Dtype | None, device: torch.device) -> Dtype:
    # A T4 or a V100 can only emulate bfloat16, which is slower than float32.
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return name or ("bfloat16" if is_native else "float32")


def is_spread(name: str | None) -> bool:
    return name == "all" or any(sign in (name or "") for sign in ",=")


def is_offloaded(module: Any) -> bool:
    return any(each.is_meta for each in module.parameters())


def device_of(module: Any) -> torch.device:
    """Where its inputs go. Offloaded weights are nowhere, and accelerate's hook knows where they will run."""
    device = next(module.parameters()).device
    if device.type != "meta":
        return device
    hooks = (part._hf_hook for part in module.modules() if hasattr(part, "_hf_hook"))
    return torch.device(next(hook.execution_device for hook in hooks if getattr(hook, "offload", False)))


def room(name: str | None) -> dict[int | str, int]:
    """The bytes of weights that each device may take, under accelerate's names. The CPU is always among them."""
    from accelerate.utils import get_max_memory

    limits: dict[int | str, Any] = {}
    for device, size in ({CPU: None} | _limits(name)).items():
        key = "cpu" if device.type == "cpu" else device.index or 0
        free = psutil.virtual_memory().available if key == "cpu" else torch.cuda.mem_get_info(key)[0]
        limits[key] = size or int(_SHARE_FOR_WEIGHTS * free)
    return get_max_memory(limits)


def spread(module: Any, name: str | None, offload_to: str | None) -> None:
    """Moves a model from the CPU onto the devices.

    Offloaded weights are lent to a device for one call at a time, so they can be neither changed nor trained. Without
    `offload_to`, what does not fit therefore stays on the CPU, and runs there.
    """
    import accelerate
    from accelerate.utils import get_balanced_memory

    inner = module.get_base_model() if hasattr(module, "get_base_model") else module
    unsplit = {"no_split_module_classes": list(inner._no_split_modules or ())}
    shares = get_balanced_memory(inner, room(name), **unsplit)
    places = accelerate.infer_auto_device_map(inner, shares, clean_result=False, **unsplit)
    if offload_to is None:
        places = {part: "cpu" if place == "disk" else place for part, place in places.items()}
    main = "cpu" if offload_to is None and "cpu" in places.values() else None
    accelerate.dispatch_model(inner, places, main, offload_dir=offload_to, skip_keys=inner._skip_keys_device_placement)
    # With the CPU as the main device, the model would otherwise take its masks there, away from its embeddings.
    if hasattr(inner, "_hf_hook"):
        inner._hf_hook.execution_device = device_of(inner)
    if hasattr(module, "prompt_encoder"):
        module.prompt_encoder.to(device_of(inner))


def _limits(name: str | None) -> dict[torch.device, str | None]:
    """ "cuda:0=60GiB,cuda:1" is two devices, with a limit on the first."""
    if name == "all":
        return {_one(f"cuda:{at}"): None for at in range(torch.cuda.device_count())} or {CPU: None}
    if not is_spread(name):
        return {_one(name): None}
    limits: dict[torch.device, str | None] = {}
    for part in str(name).split(","):
        device, sign, size = (each.strip() for each in part.partition("="))
        if device in ("auto", "mps") or (sign and not _SIZE.fullmatch(size)):
            raise InputError("--device {} is not a list of devices. Write it as cuda:0,cuda:1=40GiB,cpu=100GiB.", name)
        limits[_one(device)] = size or None
    return limits


def _one(name: str | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, present in available.items() if present))
    try:
        device = torch.device(str(name))
    except RuntimeError as error:
        raise InputError("--device {} is not a device. Use cpu, cuda, cuda:N, mps or all.", name) from error
    if not available.get(device.type) or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise InputError("--device {} is not available on this machine. Use --device cpu.", name)
    return device
