"""Model files: safetensors, with the model's structure as JSON in the metadata."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from polytask.errors import ModelFileError
from polytask.model.arrays import is_module
from polytask.persistence.codec import Codec
from polytask.persistence.migrations import FORMAT_VERSION, builders, migrate
from polytask.persistence.records import model_records
from polytask.tables import limits
from polytask.tables.writing import write_whole

FilePath = str | os.PathLike[str]

_OF_ONE_RUN = ("checkpoint", "distributed")
_NUMPY_KINDS = {"F": "float", "I": "int", "U": "uint", "C": "complex"}


class Saved(NamedTuple):
    estimator: str
    params: dict[str, Any]  # None stands for a user's own module
    fitted: Any


def save(path: FilePath, saved: Saved, codec: Codec | None = None) -> None:
    codec = codec or Codec(model_records())
    params = {n: _plain(n, value) for n, value in saved.params.items() if n not in _OF_ONE_RUN}
    content = {
        "estimator": saved.estimator,
        "params": codec.encode(params),
        "fitted": codec.encode(saved.fitted),
    }
    header = {"format_version": FORMAT_VERSION, "checksum": _checksum(content, codec.arrays)}
    metadata = {"polytask": json.dumps(header | content)}
    _check_header(path, len(json.dumps(metadata)))  # safetensors fails on a far larger one
    whole = safetensors.numpy.save(codec.arrays, metadata)
    _check_header(path, int.from_bytes(whole[:8], "little"))
    write_whole(path, whole)


def _check_header(path: FilePath, size: int) -> None:
    """Refuse to save a header that `load` would refuse."""
    limits.refuse_beyond(
        limits.MODEL_HEADER_BYTES,
        size,
        f"Cannot save {path}. Bytes in its header",
        "Shorten the names of columns, levels, classes or ids, or use fewer of them.",
    )


def _plain(name: str, value: Any) -> Any:
    """Convert a parameter to a form that a file can hold."""
    if name == "random_state":
        return value if isinstance(value, int | np.integer) else None
    if any(map(is_module, value.values() if isinstance(value, Mapping) else [value])):
        return None
    if isinstance(value, np.ndarray) or (name == "ordinal" and value is not None):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return str(value) if name == "device" or isinstance(value, os.PathLike) else value


@dataclass(frozen=True)
class Archive:
    """A file's contents, checked and in today's format, but not yet decoded."""

    path: FilePath
    estimator: str
    _version: int
    _params: Any
    _fitted: Any
    _arrays: dict[str, NDArray[Any]]

    @classmethod
    def read(cls, path: FilePath) -> Archive:
        with _opening(path):
            content, tensors = _read(Path(path).expanduser())
            version, estimator = content.pop("format_version"), content["estimator"]
            raw = {name: tensor["data"] for name, tensor in tensors.items()}
            if content.pop("checksum") != _checksum(content, raw):
                raise ValueError("wrong checksum")
            fitted = migrate(content["fitted"], version, estimator)
            arrays = {name: _array(**tensor) for name, tensor in tensors.items()}
            return cls(path, str(estimator), version, content["params"], fitted, arrays)

    def decode(self, codec: Codec | None = None, trunk: Any = None, head: Any = None) -> Saved:
        """Build the records.

        `trunk` and `head` stand for a user's own modules among the parameters.
        """
        codec = codec or Codec(model_records(), {"trunk": trunk})
        codec.arrays, codec.builders = self._arrays, builders(self._version, self.estimator)
        with _opening(self.path):
            params = codec.decode(self._params)
            for part, given in (("trunk", trunk), ("head", head)):
                is_own = params.get(part, ...) is None
                if is_own and given is None:
                    raise ModelFileError(
                        f"{self.path} holds the weights of a user's own {part}. Open it in Python, "
                        f"with polytask.load(path, {part}=module)."
                    )
                if given is not None and not is_own:
                    raise ModelFileError(
                        f"{self.path} has a built-in {part}, so leave out {part}=."
                    )
                params |= {part: given} if is_own else {}
            return Saved(self.estimator, params, codec.decode(self._fitted))


@contextmanager
def _opening(path: FilePath) -> Iterator[None]:
    try:
        yield
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError):
        raise not_a_model(path) from None


def not_a_model(path: FilePath) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a polytask model, or it is damaged or cut short. Copy or save it again."
    )


def _read(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Read the header and the arrays from one open file, as a save may replace it at any moment."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if not file.peek(1).startswith(b"{"):
            raise ValueError("no header")
        if size > limits.MODEL_HEADER_BYTES:
            raise ModelFileError(
                f"{path} has a header of {size:,} bytes, but the limit is "
                f"{limits.MODEL_HEADER_BYTES:,}. It is probably not a polytask model."
            )
        content = dict(json.loads(json.loads(file.read(size))["__metadata__"]["polytask"]))
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {version}, but this polytask reads up to version "
                f"{FORMAT_VERSION}. Upgrade polytask."
            )
        file.seek(0)
        return content, dict(safetensors.deserialize(file.read()))


def _array(dtype: str, shape: list[int], data: bytearray) -> NDArray[Any]:
    if dtype == "BF16":  # a user's module may have it; it is the upper half of a float32
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    name = "bool" if dtype == "BOOL" else _NUMPY_KINDS[dtype[0]] + dtype[1:]
    return np.frombuffer(data, name).reshape(shape)


def _checksum(content: dict[str, Any], buffers: Mapping[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(content).encode())
    for name in sorted(buffers):
        checksum = zlib.crc32(buffers[name], checksum)
    return checksum
