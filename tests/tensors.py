"""Move nested records between NumPy and torch, whose autograd gives independent gradients."""

import dataclasses

import numpy as np
import torch


def to_torch(record):
    return _mapped(np.ndarray, lambda leaf: torch.from_numpy(np.ascontiguousarray(leaf)), record)


def to_numpy(record):
    return _mapped(torch.Tensor, lambda leaf: np.array(leaf.numpy(force=True), order="C"), record)


def _mapped(kind, move, node):
    if dataclasses.is_dataclass(node):
        names = (field.name for field in dataclasses.fields(node))
        return type(node)(**{name: _mapped(kind, move, getattr(node, name)) for name in names})
    if isinstance(node, tuple):
        items = (_mapped(kind, move, item) for item in node)
        return type(node)(*items) if hasattr(node, "_fields") else tuple(items)
    return move(node) if isinstance(node, kind) else node
