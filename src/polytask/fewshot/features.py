"""Tables and images as the tensors that a network reads, by rules that are frozen at fit."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from polytask.encoding.features.clues import Clues
from polytask.encoding.features.encoder import Encoder
from polytask.errors import PolytaskError
from polytask.model.arrays import Index
from polytask.tables.frames import as_table
from polytask.tables.table import Habits, Table

if TYPE_CHECKING:
    from torch import Tensor

_MAX_CHANNELS = 4


def are_images(data: Any) -> bool:
    if isinstance(data, list | tuple) and data:
        return np.ndim(data[0]) >= 2
    return len(getattr(data, "shape", ())) >= 3


@dataclass(frozen=True)
class TableFeatures:
    names: tuple[str, ...]
    named: bool
    encoder: Encoder
    habits: Habits = Habits()  # noqa: RUF009 (it is frozen)

    @classmethod
    def fit(
        cls, table: Table, categorical: Collection[str] = (), labels: Index | None = None
    ) -> TableFeatures:
        rows, task = np.arange(table.n_rows), np.zeros(table.n_rows, np.intp)
        clues = (
            None
            if labels is None
            else Clues(table, task, labels[None].astype(float), are_classes=True)
        )
        encoder = Encoder.fit(table, task, rows, categorical=categorical, clues=clues)
        return cls(table.names, table.named, encoder, encoder.habits(table))

    @property
    def needed(self) -> list[str]:
        return [column.name for column in self.encoder.columns]

    def __call__(self, data: Any, owner: str = "the model") -> Tensor:
        return _tensor(self.inputs(data, owner))

    def inputs(self, data: Any, owner: str) -> NDArray[np.float32]:
        if are_images(data):
            raise PolytaskError(f"X holds images, but {owner} was fitted on a table.")
        table = as_table(data, wanted=self.needed).with_habits(self.habits)
        if not (self.named and table.named):
            if len(table.names) != len(self.names):
                raise PolytaskError(
                    f"X has {len(table.names)} features, but {owner} is expecting "
                    f"{len(self.names)} features as input."
                )
            table = replace(table, names=self.names, named=True)
        return self.encoder.encode(table).inputs.astype(np.float32)


@dataclass(frozen=True)
class ImageFeatures:
    shape: tuple[int, ...]  # channels, height, width
    centre: float
    spread: float

    @classmethod
    def fit(cls, data: Any) -> ImageFeatures:
        images = _channels_first(data)
        return cls(images.shape[1:], float(images.mean()), float(images.std()) or 1.0)

    def __call__(self, data: Any, owner: str = "the model") -> Tensor:
        if not are_images(data):
            raise PolytaskError(f"{owner} takes an array of images; for one image, pass [image].")
        images = _channels_first(data)
        if images.shape[1:] != self.shape:
            raise PolytaskError(
                f"The images' channels, height and width are {images.shape[1:]}, but {owner} was "
                f"fitted on {self.shape}. Resize them."
            )
        ratio = images.std() / self.spread
        if ratio > 50 or (0 < ratio < 1 / 50 and images.max() <= 1 < self.centre):
            raise PolytaskError(
                "The pixels' range is far from that at fit, as if 0–1 and 0–255 were mixed up. "
                "Scale them as the fit's images were."
            )
        return _tensor((images - self.centre) / self.spread)


def _tensor(values: NDArray[np.float32]) -> Tensor:
    import torch  # distances between sampled tasks read tables without it

    return torch.from_numpy(values)


def _channels_first(data: Any) -> NDArray[np.float32]:
    try:
        images = np.asarray(data).astype(np.float32)
    except (TypeError, ValueError):
        raise PolytaskError("Images must be arrays of numbers, all of one size.") from None
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[3] <= _MAX_CHANNELS:
        images = np.moveaxis(images, 3, 1)
    if images.ndim != 4 or not images.size:
        raise PolytaskError(
            "Images must be (images, height, width), with or without an axis for channels, and "
            f"not empty. These have shape {np.shape(data)}."
        )
    if not (finite := np.isfinite(images).all((1, 2, 3))).all():
        raise PolytaskError(f"Image {finite.argmin()} has a pixel that is NaN or infinite.")
    return np.ascontiguousarray(images)
