"""The file in which a long fit keeps its progress."""

from __future__ import annotations

import time
import zlib
from dataclasses import fields, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from polytask.errors import PolytaskError
from polytask.model.arrays import Array, is_module
from polytask.model.rows import Rows
from polytask.tables.writing import write_whole

if TYPE_CHECKING:
    from polytask.training.options import Options

SECONDS_BETWEEN = 30.0


class Checkpoint:
    """A checkpoint, which serves only a fit with the same options, rows and version."""

    def __init__(self, options: Options, rows: Rows) -> None:
        self._path = Path(options.checkpoint or "").expanduser()
        weights = _weights_of(options.trunk) if is_module(options.trunk) else []
        options = replace(options, verbose=False, checkpoint=None)
        fingerprint = zlib.crc32(repr((version("polytask"), options)).encode())
        for part in chain(weights, (getattr(rows, field.name) for field in fields(rows))):
            fingerprint = zlib.crc32(np.asarray(part).tobytes(), fingerprint)
        self._fingerprint, self._last = np.array(fingerprint), time.monotonic()
        self._state = self._read()
        if self._state is None:  # so that a bad path fails now, and not in the midst of the work
            self.save({})

    def load(self) -> dict[str, Array] | None:
        return self._state or None

    def is_due(self) -> bool:
        return time.monotonic() - self._last >= SECONDS_BETWEEN

    def save(self, state: dict[str, Array]) -> None:
        arrays = {name: np.array(_on_host(value), order="C") for name, value in state.items()}
        write_whole(self._path, safetensors.numpy.save(arrays | {"fit": self._fingerprint}))
        self._last = time.monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self) -> dict[str, Array] | None:
        if not self._path.exists():
            return None
        try:
            state = safetensors.numpy.load(self._path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            state = {}
        if list(state) == ["fit"]:  # it holds no progress to lose
            return None
        if not np.array_equal(state.pop("fit", -1 - self._fingerprint), self._fingerprint):
            raise PolytaskError(
                f"{self._path} is not a checkpoint of this fit, with these rows and options. "
                "Delete it, or name another file."
            )
        return state


def _on_host(value: Array) -> Array:
    """Turn a tensor into an array. NumPy has no bfloat16, and float64 holds it exactly."""
    if isinstance(value, np.ndarray):
        return value
    return (value.double() if value.is_floating_point() else value).numpy(force=True)


def _weights_of(module: Any) -> list[Array]:
    from torch.nn.parameter import is_lazy

    return [_on_host(weight) for weight in module.state_dict().values() if not is_lazy(weight)]
