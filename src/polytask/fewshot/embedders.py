"""Built-in networks that embed images and tables. Model files rebuild them from `arguments`."""

from __future__ import annotations

from torch import Tensor, nn


class Embedder(nn.Module):
    arguments: tuple[int, ...]


class ImageEmbedder(Embedder):
    """Convolutions that halve the image down to about 8 pixels a side, then two more."""

    def __init__(self, channels: int, side: int, width: int) -> None:
        super().__init__()
        self.arguments = (channels, side, width)
        blocks: list[nn.Module] = []
        while side > 8:
            following = 64 if blocks else 32
            blocks.append(_block(channels, following, nn.MaxPool2d(2, ceil_mode=True)))
            channels, side = following, -(-side // 2)
        first, second = (96, 128) if blocks else (32, 64)
        blocks += [_block(channels, first), _block(first, second, nn.AdaptiveMaxPool2d(3))]
        self.layers = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(9 * second, width))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


def _block(fan_in: int, fan_out: int, *pooling: nn.Module) -> nn.Module:
    """Pooling comes first, so that the steps bound by memory see a quarter of the pixels."""
    convolution = nn.Conv2d(fan_in, fan_out, 3, padding=1, bias=False)
    return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(fan_out), nn.ReLU(inplace=True))


class TableEmbedder(Embedder):
    """A linear map, and two hidden layers beside it."""

    def __init__(self, columns: int, width: int, hidden: int = 128) -> None:
        super().__init__()
        self.arguments = (columns, width, hidden)
        self.skip = nn.Linear(columns, width)
        self.layers = nn.Sequential(
            *(nn.Linear(columns, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()),
            nn.Linear(hidden, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.layers(x)
