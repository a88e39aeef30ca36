"""ResNet-18 (He et al. 2016) for small images: a 3×3 first layer, and no early pooling."""

from torch import Tensor, nn


class ResNet18(nn.Module):
    """`width` is the first stage's channels, 64 in the usual network. It takes pixels from 0 to 1."""

    def __init__(self, classes: int, width: int = 64) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
        self.stem = nn.Sequential(_convolution(3, width, 3, 1), nn.ReLU())
        self.blocks = nn.Sequential(*map(_Block, widths[:-1], widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem((pixels - 0.5) * 4)).mean((2, 3)))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, states: Tensor) -> Tensor:
        return (self.path(states) + self.shortcut(states)).relu()


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))
