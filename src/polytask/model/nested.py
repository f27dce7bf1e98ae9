"""Walk the frozen records that a fitted model is made of."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

import torch
from torch import nn

T = TypeVar("T")


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def on_cpu(tree: T) -> T:
    """A copy with every tensor on the CPU and free of gradients."""
    node: Any = tree
    if isinstance(node, torch.Tensor):
        node = node.detach().cpu()
    elif isinstance(node, nn.Module):
        node = node.cpu().eval()
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        node = type(node)(**{name: on_cpu(value) for name, value in fields_of(node).items()})
    elif isinstance(node, tuple):
        items = map(on_cpu, node)
        node = type(node)(*items) if hasattr(node, "_fields") else tuple(items)
    return node
