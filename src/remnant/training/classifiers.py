"""Training a classifier through the one loop, and the unlearning methods for classifiers."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, Ints
from remnant.models.classifiers.classifier import logits_of, predict, scaled
from remnant.models.local.loading import seeded
from remnant.training.loop import Loop, Schedule, Shuffled
from remnant.training.workspace import Workspace

_NOISE_IMAGES, _NOISE_STEPS, _NOISE_COPIES = 32, 25, 8


@dataclass(frozen=True, eq=False)
class Examples:
    pixels: NDArray[np.uint8]
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Bools | Ints | list[int]) -> "Examples":
        return Examples(self.pixels[chosen], self.labels[chosen])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(np.concatenate([self.pixels, other.pixels]), np.concatenate([self.labels, other.labels]))


def adam(lr: float) -> Schedule:
    """Plain Adam at a constant rate, as the unlearning methods have it. `fit` sets the steps."""
    return Schedule(0, lr, warmup=0, fall="none", clip=None)


def fit(
    module: nn.Module,
    loss: Callable[[list[int]], Tensor],
    count: int,
    schedule: Schedule,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
    precision: str = "float32",
    workspace: Workspace | None = None,
) -> None:
    """`loss` is given the positions of a batch among `count` examples. With a `workspace` the run resumes."""
    order = Shuffled(range(count), batch_size, derive_seed(seed, "order"))

    def losses(step: int) -> Iterator[Tensor]:
        yield loss(order[step])

    steps, buffers = epochs * order.per_epoch, list(module.train().buffers())
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    loop = Loop(parameters, losses, replace(schedule, steps=steps), seed, precision, memory={"buffers": buffers})
    if workspace is not None:
        workspace.resume(loop)
        for buffer, saved in zip(buffers, loop.memory["buffers"], strict=True):
            buffer.copy_(saved)
        loop.memory["buffers"] = buffers
    with progress.task("training", steps - loop.step) as advance:
        for _ in loop:
            advance(1)
            if workspace is not None:
                workspace.save_if_due(loop)
    module.eval()


def cross_entropy(module: nn.Module, examples: Examples, *, augment: bool = False) -> Callable[[list[int]], Tensor]:
    def loss(chosen: list[int]) -> Tensor:
        pixels = scaled(examples.pixels[chosen], module)
        labels = torch.tensor(examples.labels[chosen], device=pixels.device)
        return functional.cross_entropy(logits_of(module, _shifted_and_mirrored(pixels) if augment else pixels), labels)

    return loss


def _shifted_and_mirrored(pixels: Tensor) -> Tensor:
    """Each image moves by up to an eighth of its side, and half of them are mirrored."""
    count, _, side, _ = pixels.shape
    margin, device = side // 8, pixels.device
    rows, columns = torch.randint(2 * margin + 1, (2, count, 1), device=device) + torch.arange(side, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = functional.pad(pixels, (margin,) * 4, value=0.5)
    moved = padded[torch.arange(count, device=device)[:, None, None], :, rows[:, :, None], columns[:, None, :]]
    # Left with channels last, narrow convolutions corrupt memory in torch's backward pass on some CPUs.
    return moved.permute(0, 3, 1, 2).contiguous()


@dataclass(frozen=True)
class Task:
    """`untrained` makes a network of the same shape that has learned nothing."""

    forget: Examples
    retain: Examples
    classes: int
    seed: int
    untrained: Callable[[int], nn.Module]

    def stream(self, name: str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, name))


def finetune(module: nn.Module, task: Task, lr: float = 1e-3, epochs: int = 5, batch_size: int = 128) -> None:
    """More training, on the retain images alone."""
    _train(module, task.retain, lr, epochs, batch_size, task.seed)


def random_labels(module: nn.Module, task: Task, lr: float = 1e-4, epochs: int = 3, batch_size: int = 128) -> None:
    """Each forget image gets one wrong label (Graves et al. 2021)."""
    wrong = (task.forget.labels + task.stream("labels").integers(1, task.classes, len(task.forget))) % task.classes
    _train(module, Examples(task.forget.pixels, wrong) + task.retain, lr, epochs, batch_size, task.seed)


def bad_teacher(
    module: nn.Module,
    task: Task,
    lr: float = 1e-4,
    epochs: int = 1,
    batch_size: int = 256,
    temperature: float = 1.0,
    retain_share: float = 0.3,
) -> None:
    """Imitates an untrained network on the forget images, and the original on some others (Chundawat et al. 2023)."""
    order = task.stream("retain").permutation(len(task.retain))
    kept = task.retain[order[: max(1, int(retain_share * len(order)))]]
    device = next(module.parameters()).device
    ignorant = task.untrained(derive_seed(task.seed, "teacher")).to(device)
    teachers = torch.from_numpy(np.concatenate([predict(ignorant, task.forget.pixels), predict(module, kept.pixels)]))
    pixels = (task.forget + kept).pixels

    def loss(chosen: list[int]) -> Tensor:
        own, wanted = logits_of(module, scaled(pixels[chosen], module)), teachers[chosen].to(device)
        return functional.kl_div(
            (own / temperature).log_softmax(-1), (wanted / temperature).softmax(-1), reduction="batchmean"
        )

    fit(module, loss, len(pixels), adam(lr), epochs=epochs, batch_size=batch_size, seed=task.seed)


def unsir(module: nn.Module, task: Task, lr: float = 1e-4, per_class: int = 500) -> None:
    """Impairs with noise that the model finds least like the forget labels, then repairs (Tarun et al. 2023)."""
    order = task.stream("retain").permutation(len(task.retain))
    by_class = [order[task.retain.labels[order] == label][:per_class] for label in range(task.classes)]
    kept = task.retain[np.concatenate(by_class)]
    labels = np.unique(task.forget.labels)
    noise = torch.cat([_error_maximising_noise(module, task, int(label)) for label in labels])
    copies = max(1, _NOISE_COPIES // len(labels))
    targets = torch.tensor([*kept.labels, *np.tile(np.repeat(labels, _NOISE_IMAGES), copies)], device=noise.device)

    def impairing(chosen: list[int]) -> Tensor:
        real, made = [at for at in chosen if at < len(kept)], [at for at in chosen if at >= len(kept)]
        inputs = torch.cat([scaled(kept.pixels[real], module), noise[[(at - len(kept)) % len(noise) for at in made]]])
        return functional.cross_entropy(logits_of(module, inputs), targets[real + made])

    fit(module, impairing, len(targets), adam(lr), epochs=1, batch_size=32, seed=derive_seed(task.seed, "impair"))
    _train(module, kept, lr, 1, 128, derive_seed(task.seed, "repair"))


def ssd(module: nn.Module, task: Task, alpha: float = 10.0, dampening: float = 1.0, batch_size: int = 64) -> None:
    """Selective synaptic dampening (Foster et al. 2024), by squared gradients of the loss. It is deterministic."""
    _dampen(module, task, alpha, dampening, batch_size, functional.cross_entropy, torch.square)


def lfssd(module: nn.Module, task: Task, alpha: float = 10.0, dampening: float = 1.0, batch_size: int = 64) -> None:
    """The same without labels, by absolute gradients of the logits' squared length."""
    _dampen(module, task, alpha, dampening, batch_size, lambda logits, _: logits.square().sum(-1).mean(), torch.abs)


METHODS: dict[str, Callable[..., None]] = {
    "finetune": finetune,
    "random-labels": random_labels,
    "bad-teacher": bad_teacher,
    "unsir": unsir,
    "ssd": ssd,
    "lfssd": lfssd,
}


def _train(module: nn.Module, examples: Examples, lr: float, epochs: int, batch_size: int, seed: int) -> None:
    loss = cross_entropy(module, examples)
    fit(module, loss, len(examples), adam(lr), epochs=epochs, batch_size=batch_size, seed=seed)


def _error_maximising_noise(module: nn.Module, task: Task, label: int) -> Tensor:
    """The noise is learned in standard deviations of a pixel, and may lie outside 0 to 1."""
    frozen, device = copy.deepcopy(module).requires_grad_(False).eval(), next(module.parameters()).device
    with seeded(derive_seed(task.seed, "noise", label), torch.device("cpu")):
        noise = torch.randn(_NOISE_IMAGES, *task.forget.pixels.shape[1:]).to(device).requires_grad_(True)
    labels = torch.full((_NOISE_IMAGES,), label, device=device)

    def losses(_: int) -> Iterator[Tensor]:
        error = functional.cross_entropy(logits_of(frozen, 0.5 + noise / 4), labels)
        yield 0.1 * noise.square().sum((1, 2, 3)).mean() - error

    for _ in Loop([noise], losses, Schedule(_NOISE_STEPS, 0.1, warmup=0, fall="none", clip=None), task.seed):
        pass
    return 0.5 + noise.detach() / 4


def _dampen(
    module: nn.Module,
    task: Task,
    alpha: float,
    dampening: float,
    batch_size: int,
    loss: Callable[[Tensor, Tensor], Tensor],
    size: Callable[[Tensor], Tensor],
) -> None:
    parameters = [parameter for parameter in module.eval().parameters() if parameter.requires_grad]

    def importance(examples: Examples) -> list[Tensor]:
        # Importance depends on what shares a batch. One fixed shuffle mixes the classes, as a data set's order does.
        order = np.random.default_rng(0).permutation(len(examples))
        totals, starts = [torch.zeros_like(parameter) for parameter in parameters], range(0, len(order), batch_size)
        for batch in (examples[order[start : start + batch_size]] for start in starts):
            logits = logits_of(module, scaled(batch.pixels, module))
            value = loss(logits, torch.tensor(batch.labels, device=logits.device))
            gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
            for total, gradient in zip(totals, gradients, strict=True):
                total += size(gradient) / len(starts)
        return totals

    to_forget, to_all = importance(task.forget), importance(task.retain + task.forget)
    for parameter, forget, whole in zip(parameters, to_forget, to_all, strict=True):
        parameter.data *= torch.where(forget > alpha * whole, (dampening * whole / forget).clamp(max=1), 1)
