"""Two devices on a machine that has only a CPU: "cpu:0" and "cpu:1".

torch drops a CPU's index. Here a tensor keeps it, and mixing the two fails, as it does with two GPUs.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_Target = torch.Tensor | torch.device | str
# These take tensors from anywhere. torch itself sorts those of the last two by device, out of this mode's sight.
_NO_ARITHMETIC = ("__set__", "_has_compatible_shallow_copy_type", "copy_", "backward", "_foreach", "_fused")


class TwoDevices(TorchFunctionMode):
    """`used` collects the devices of the linear layers that have run."""

    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        found = function(*args, **kwargs)
        if function == torch.Tensor.device.__get__:
            return _place(args[0]) or found
        if name.startswith(_NO_ARITHMETIC):
            return found
        if name in ("to", "cpu"):
            targets = [each for each in (*args[1:], kwargs.get("device")) if isinstance(each, _Target)]
            place = None if name == "cpu" else _place(targets[0] if targets else args[0])
            if place == _place(args[0]) and (found.dtype, found.is_meta) == (args[0].dtype, args[0].is_meta):
                return args[0]
            found = found.clone() if found is args[0] else found
            found.untyped_storage().place = place
            return found
        # A single number may join a tensor anywhere.
        tensors = [each for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor) and each.dim()]
        places = set(filter(None, map(_place, tensors)))
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name == "linear":
            self.used.add(_place(args[1]))
        if place := _place(kwargs["device"]) if kwargs.get("device") else next(iter(places), None):
            for each in tree_leaves(found):
                if isinstance(each, torch.Tensor):
                    each.untyped_storage().place = place
        return found


def _place(target):
    """A tensor's is noted on its storage, which its views and its parameter share."""
    if isinstance(target, torch.Tensor):
        return getattr(target.untyped_storage(), "place", None)
    return None if torch.device(target).index is None else torch.device(target)


def two_halves(module, *_, **__):
    """In place of accelerate's `infer_auto_device_map`, for a Llama of two blocks."""
    first, second = ("model.embed_tokens", "model.layers.0"), ("model.layers.1", "model.norm", "model.rotary_emb")
    return dict.fromkeys(first, "cpu:0") | dict.fromkeys((*second, "lm_head"), "cpu:1")
