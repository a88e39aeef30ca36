"""Reports to remnant what a trainer's process does: the token ids that enter a model, and samples of its weights.

It sits on the token embedding, which every trainer calls, and judges nothing. Each message is JSON, and is answered
with "go" or "stop". A fault here must never end someone's training, so it only makes the watch count for nothing.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.connection import Client
from threading import RLock
from typing import Any

import torch
from torch import nn

# How many numbers are taken from the start of each tensor. The start is the same in a file, in the first rank's shard,
# in an embedding that has grown and in tensors that were fused on loading.
SAMPLE = 256
# How many messages may be on their way, and how many batches on their way from a GPU, before the trainer waits.
_MOST_UNANSWERED, _MOST_IN_FLIGHT = 4, 8
_REPLICA_OF = "_remnant_replica_of"


class _Tap:
    def __init__(self) -> None:
        self._connection: Any = None
        self._lock, self._is_off = RLock(), False
        self._unanswered = self._steps = 0
        self.has_stepped = True
        self._in_flight: deque[tuple[Any, Any, dict[str, Any]]] = deque()
        # By the id of each embedding that was met, the number of its model, or None if it is not for tokens.
        self._owners: dict[int, int | None] = {}
        self._models: dict[int, list[weakref.ref[nn.Module]]] = {}

    def safely(self, action: Callable[..., None], *arguments: Any) -> None:
        with self._lock:
            if self._is_off:
                return
            try:
                action(self, *arguments)
            except Exception as error:
                self._is_off = True
                with suppress(Exception):
                    self._send({"kind": "fault", "error": type(error).__name__})

    def batch(self, ids: Any, embedding: int) -> None:
        if embedding not in self._owners:
            self._meet(embedding)
        if (model := self._owners[embedding]) is None:
            return
        self._steps, self.has_stepped = self._steps + self.has_stepped, False
        ids = _local(ids)
        message = {"kind": "batch", "model": model, "step": self._steps}
        if not ids.is_cuda:
            self._send(message | {"rows": _rows(ids)})
            return
        # Reading the ids now would wait for all the work before them. They are copied in turn, and read once there.
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("A CUDA graph replays batches without Python.")
        copy, done = torch.empty(ids.shape, dtype=ids.dtype, pin_memory=True), torch.cuda.Event()
        copy.copy_(ids, non_blocking=True)
        done.record(torch.cuda.current_stream(ids.device))
        self._in_flight.append((done, copy, message))
        if len(self._in_flight) == 1:
            self._send({"kind": "waiting"})
        while len(self._in_flight) > _MOST_IN_FLIGHT or (self._in_flight and self._in_flight[0][0].query()):
            self._send_oldest()

    def saving(self, module: nn.Module) -> None:
        """Nothing is saved until remnant has read every batch, so no checkpoint holds one that it objects to."""
        self._send_weights("state", self._around(module))
        self._catch_up()

    def loaded(self, module: Any) -> None:
        """A model that was never trained here counts too, since an adapter is often merged into a fresh base."""
        models = self._around(module)
        if not models and (embedding := _input_embedding(module)):
            models = [self._follow([each for each in module.modules() if _holds(each, embedding)])]
        self._send_weights("start", models)

    def leaving(self) -> None:
        self._send_weights("state", list(self._models))
        self._catch_up()

    def forked(self) -> None:
        """A loader's worker must not hold its parent's connection open, and a child that trains needs its own."""
        if self._connection:
            self._connection.close()

    def _meet(self, embedding: int) -> None:
        # A module does not know what holds it, and a plain loop need never call the model itself.
        everything = gc.get_objects()
        modules = [each for each in everything if issubclass(type(each), nn.Module) and "_modules" in vars(each)]
        module = next(each for each in modules if id(each) == embedding)
        weakref.finalize(module, self._owners.pop, embedding, None)
        holders = [each for each in modules if _holds(each, module)]
        self._owners[embedding] = None
        if not _is_for_tokens(module, _outermost_first(holders)[0]):
            return
        self._send_weights("state", self._around(module))
        self._owners[embedding] = model = self._follow(holders)
        group, rank, ranks = torch.distributed, 0, 1
        if group.is_available() and group.is_initialized():
            rank, ranks = group.get_rank(), group.get_world_size()
        message = {"kind": "model", "model": model, "rank": rank, "ranks": ranks, "source": _source(holders)}
        self._send(message | {"tokenizer": _tokenizer(everything, module.num_embeddings)})
        self._send_weights("start", [model])

    def _follow(self, holders: list[nn.Module]) -> int:
        """Returns the model's number. Once an adapter is merged, its wrapper goes and the next one in is the model."""
        models = _outermost_first(holders)
        number = next(iter(self._around(models[0])), len(self._models))
        self._models[number] = list(map(weakref.ref, models))
        return number

    def _model(self, number: int) -> Any:
        return next((model for each in self._models[number] if (model := each()) is not None), None)

    def _around(self, module: nn.Module) -> list[int]:
        models = {number: model for number in self._models if (model := self._model(number)) is not None}
        return [number for number, model in models.items() if _holds(model, module) or _holds(module, model)]

    def _send_weights(self, kind: str, numbers: list[int]) -> None:
        for number in numbers:
            if (model := self._model(number)) is not None:
                samples = {name: _sample(parameter) for name, parameter in model.named_parameters()}
                self._send({"kind": kind, "model": number, "weights": samples})

    def _send_oldest(self) -> None:
        done, ids, message = self._in_flight.popleft()
        done.synchronize()
        self._send(message | {"rows": _rows(ids)})

    def _catch_up(self) -> None:
        while self._in_flight:
            self._send_oldest()
        self._await(0)

    def _send(self, message: dict[str, Any]) -> None:
        self._connection = self._connection or Client(os.environ["REMNANT_WATCH"])
        self._await(_MOST_UNANSWERED - 1)
        # If the process ends while it owes batches, remnant knows that it has not seen them all.
        self._connection.send_bytes(json.dumps(message | {"owes": bool(self._in_flight)}).encode())
        self._unanswered += 1

    def _await(self, most_unanswered: int) -> None:
        while self._unanswered > most_unanswered:
            self._unanswered -= 1
            if self._connection.recv_bytes() == b"stop":
                os._exit(1)


def _holds(outer: nn.Module, inner: nn.Module) -> bool:
    return any(each is inner for each in outer.modules())


def _outermost_first(holders: list[nn.Module]) -> list[nn.Module]:
    """A wrapper with a value head or a second model has more than is saved, and no input embedding of its own."""
    models = [each for each in holders if _input_embedding(each)] or holders
    return sorted(models, key=lambda each: -len(list(each.modules())))


def _input_embedding(model: Any) -> Any:
    with suppress(AttributeError, NotImplementedError):
        return model.get_input_embeddings()
    return None


def _is_for_tokens(embedding: Any, model: Any) -> bool:
    """Positions and token types have embeddings too."""
    if own := _input_embedding(model):
        return _holds(own, embedding)
    sizes = (each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding))
    return embedding.num_embeddings == max(sizes)


def _source(holders: list[Any]) -> str | None:
    """The folder or hub id that the model was loaded from."""
    name = next(filter(None, (vars(each).get("name_or_path") for each in holders)), None)
    return name and (os.path.abspath(name) if os.path.isdir(name) else str(name))  # noqa: PTH100, PTH112


def _tokenizer(everything: list[Any], vocabulary: int) -> str | None:
    """As JSON, the largest tokenizer in the process that fits the model. It alone knows the tokens that were added."""
    # Asking each object would wake lazy modules and proxies, so their classes are asked.
    kinds = {kind for kind in set(map(type, everything)) if any("backend_tokenizer" in vars(c) for c in kind.__mro__)}
    found = [each.backend_tokenizer for each in everything if type(each) in kinds]
    fitting = [each for each in found if each.get_vocab_size(False) <= vocabulary]
    return max(fitting, key=lambda each: each.get_vocab_size()).to_str() if fitting else None


def _local(tensor: Any) -> Any:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _rows(ids: Any) -> list[list[int]]:
    return ids.reshape(-1, ids.shape[-1] if ids.dim() else 1).tolist() if ids.numel() else []


def _sample(parameter: Any) -> list[float] | None:
    """None for weights that cannot be read as numbers, as quantised ones cannot. Empty if this shard is too short."""
    if parameter.is_meta or not parameter.is_floating_point() or hasattr(parameter, "quant_state"):
        return None
    # DeepSpeed's ZeRO-3 keeps a parameter's shard beside it.
    whole = getattr(parameter, "ds_numel", parameter.numel())
    values = _local(getattr(parameter, "ds_tensor", parameter).detach()).reshape(-1)[: min(SAMPLE, whole)]
    return values.float().tolist() if len(values) == min(SAMPLE, whole) else []


_tap = _Tap()
_compiled: list[int] = []


def _number_of(embedding: int) -> int:
    """An id differs from run to run, and in a graph it would keep torch.compile from reusing what it has cached."""
    if embedding not in _compiled:
        _compiled.append(embedding)
    return _compiled.index(embedding)


# As torch.compiler.assume_constant_result does, which would take a second to import.
_number_of._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _in_a_graph(ids: Any, number: int) -> Any:
    _tap.safely(_Tap.batch, ids, _compiled[number])
    return ids.clone()


def _after_a_step(*_: Any) -> None:
    if not torch.compiler.is_compiling():
        _tap.has_stepped = True


def _after_a_fork() -> None:
    global _tap
    _tap.forked()
    _tap = _Tap()


def install() -> None:
    """Classes are changed, and not instances, so that a model that is copied or pickled carries nothing of this."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    global _library
    # To torch.compile the tap is one operator, whose result the embedding needs. So no graph is broken or pruned.
    _library = torch.library.Library("remnant", "DEF")
    tags = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []
    _library.define("tap(Tensor ids, int embedding) -> Tensor", tags=tags)
    _library.impl("tap", _in_a_graph, "CompositeExplicitAutograd")
    _library.impl("tap", lambda ids, _: torch.empty_like(ids), "Meta")
    forward, save, load = nn.Embedding.forward, nn.Module._save_to_state_dict, nn.Module.load_state_dict
    is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)

    def tapped_forward(self: Any, input: Any) -> Any:
        if torch.is_grad_enabled() and isinstance(input, torch.Tensor) and not is_exporting():
            if torch.compiler.is_compiling():
                input = torch.ops.remnant.tap(input, _number_of(id(self)))
            else:
                _tap.safely(_Tap.batch, input, vars(self).get(_REPLICA_OF) or id(self))
        return forward(self, input)

    def tapped_replicate(self: Any) -> Any:
        """DataParallel, which the Trainer uses on several GPUs, runs each step on new copies of the modules."""
        replica = nn.Module._replicate_for_data_parallel(self)
        vars(replica)[_REPLICA_OF] = id(self)
        return replica

    def tapped_save(self: Any, *arguments: Any, **options: Any) -> None:
        _tap.safely(_Tap.saving, self)
        save(self, *arguments, **options)

    @wraps(load)
    def tapped_load(self: Any, *arguments: Any, **options: Any) -> Any:
        _tap.safely(_Tap.saving, self)
        result = load(self, *arguments, **options)
        _tap.safely(_Tap.loaded, self)
        return result

    nn.Embedding.forward = tapped_forward  # type: ignore[method-assign]
    nn.Embedding._replicate_for_data_parallel = tapped_replicate  # type: ignore[method-assign]
    nn.Embedding._save_to_state_dict = tapped_save  # type: ignore[method-assign]
    nn.Module.load_state_dict = tapped_load  # type: ignore[method-assign]
    register_optimizer_step_post_hook(_after_a_step)
    atexit.register(lambda: _tap.safely(_Tap.leaving))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_a_fork)


_library: Any = None
