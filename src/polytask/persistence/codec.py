"""Records to JSON and arrays, and back. Every JSON object has one key, the tag of what it holds.

Decoding builds only the records that it is given, from numbers and text, so it runs no code from
a file.
"""

from __future__ import annotations

import copy
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polytask.errors import ModelFileError
from polytask.model.arrays import is_module
from polytask.model.store import HeadStore

_LONG_LIST = 100  # of texts or floats, beyond which they go in an array and not in the header


class Codec:
    """An encoder and decoder of records.

    It saves the weights of a user's `modules`, never their code.
    """

    def __init__(self, records: Mapping[str, type], modules: Mapping[str, Any] = {}) -> None:
        self._records, self._tags = records, {cls: tag for tag, cls in records.items()}
        self._modules = modules
        self.builders: Mapping[str, Callable[..., Any]] = {}  # for an older file's records
        self.arrays: dict[str, NDArray[Any]] = {}

    def encode(self, node: Any) -> Any:
        if isinstance(node, np.ndarray) and node.dtype == object:  # a column of arrays
            sizes = np.array(list(map(len, node[:, 0])))
            return {"ragged": [self.encode(np.concatenate(node[:, 0])), self.encode(sizes)]}
        if isinstance(node, np.ndarray):
            self.arrays[name := str(len(self.arrays))] = np.array(node, order="C")
            return {"tensor": name}
        if type(node) in self._tags:
            node = node.compacted() if isinstance(node, HeadStore) else node
            names = (field.name for field in dataclasses.fields(node))
            return {self._tags[type(node)]: {n: self.encode(getattr(node, n)) for n in names}}
        if isinstance(node, Mapping):
            return {"mapping": [[self.encode(part) for part in item] for item in node.items()]}
        if isinstance(node, tuple) and len(node) > _LONG_LIST and set(map(type, node)) == {str}:
            return {"texts": self.encode(np.frombuffer(json.dumps(node).encode(), np.uint8))}
        if isinstance(node, tuple) and len(node) > _LONG_LIST and set(map(type, node)) == {float}:
            return {"floats": self.encode(np.array(node))}
        if isinstance(node, tuple):
            return [self.encode(item) for item in node]
        if isinstance(node, frozenset):
            return {"set": self.encode(tuple(sorted(node)))}
        if isinstance(node, list):
            return {"list": self.encode(tuple(node))}
        if isinstance(node, np.generic):
            return node.item()
        return node if isinstance(node, str | int | float | None) else self.encode_torch(node)

    def encode_torch(self, node: Any) -> Any:
        import torch

        if isinstance(node, torch.Tensor):  # NumPy has no bfloat16, and float32 holds it exactly
            return self.encode((node.float() if node.dtype == torch.bfloat16 else node).numpy())
        if isinstance(node, torch.nn.ModuleList):
            return {"modules": [self.encode(module) for module in node]}
        if is_module(node):
            return {"trunk": self.encode(node.state_dict())}
        raise TypeError(f"A model file cannot hold a {type(node).__name__}.")

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        return self.decode_tagged(tag, content)

    def decode_tagged(self, tag: str, content: Any) -> Any:
        match tag:
            case "tensor":
                return self.arrays[content]
            case "ragged":
                values, sizes = self.decode(content)
                return np.fromiter(np.split(values, sizes.cumsum()[:-1]), dtype=object)[:, None]
            case "mapping":
                return dict(self.decode(content))
            case "texts":
                return tuple(json.loads(self.arrays[content["tensor"]].tobytes()))
            case "floats":
                return tuple(self.arrays[content["tensor"]].tolist())
            case "list":
                return list(self.decode(content))
            case "set":
                return frozenset(self.decode(content))
            case "modules":
                from torch import nn

                return nn.ModuleList(self.decode(content)).eval()
            case "trunk":
                return self.filled("trunk", self.decode(content)).requires_grad_(False)
        build = self.builders.get(tag) or self._records[tag]
        return build(**{name: self.decode(v) for name, v in dict(content).items()})

    def filled(self, role: str, weights: Mapping[str, Any]) -> Any:
        """Copy the user's module, and give it the saved weights."""
        if not is_module(given := self._modules.get(role)):
            raise ModelFileError(f"The {role} must be a torch.nn.Module, not {given!r}.")
        import torch

        module: Any = copy.deepcopy(given)
        state = {name: torch.as_tensor(value, device="cpu") for name, value in weights.items()}
        try:
            module.cpu().load_state_dict(state)
        except RuntimeError as error:
            raise ModelFileError(f"The module does not match the saved {role}. {error}") from None
        return module


class TensorCodec(Codec):
    """A codec for models that run on torch, and so want their arrays as tensors."""

    def decode_tagged(self, tag: str, content: Any) -> Any:
        import torch

        found = super().decode_tagged(tag, content)
        return torch.from_numpy(found) if tag == "tensor" else found
