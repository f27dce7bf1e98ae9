"""To torch and its devices for training, and back to NumPy for serving."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import nn

from polytask.errors import PolytaskError

T = TypeVar("T")


def check_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise PolytaskError(f"Cannot compute on device {name!r} ({cause}). Use 'cpu'.") from None
    return device


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Make tensors on the CPU, whatever default device the caller has set."""
    is_cpu = torch.get_default_device().type == "cpu"  # the override slows every call to torch
    with nullcontext() if is_cpu else torch.device("cpu"):
        yield


@contextmanager
def private_torch_state(device: torch.device, rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's global generators, which a user's module draws from, and then put them back."""
    on_gpu, seed = device.type == "cuda", int(rng.integers(2**62))
    with torch.random.fork_rng(devices=[device] * on_gpu), torch.inference_mode(False):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        with torch.enable_grad(), cpu_by_default():
            yield


@contextmanager
def one_torch_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def own_device(name: str, *, distributed: bool) -> torch.device:
    """Resolve a device's name. Under torchrun, a plain "cuda" means this process's own card."""
    device = torch.device(name)
    if distributed and device == torch.device("cuda") and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return device


def random_states(device: torch.device) -> dict[str, torch.Tensor]:
    of_device = {"device rng": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return of_device | {"rng": torch.get_rng_state()}


def restore_random_states(device: torch.device, states: dict[str, torch.Tensor]) -> None:
    torch.set_rng_state(states["rng"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(states["device rng"], device)


def has_native_bfloat16(device: torch.device) -> bool:
    """Test for built-in bfloat16, which is then several times faster than float32."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def to_torch(record: Any, device: str | torch.device) -> Any:
    """A copy of nested records and tuples, with a tensor for each array."""

    def move(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray)
        return torch.from_numpy(np.ascontiguousarray(leaf)).to(device) if is_array else leaf

    return _mapped(move, record)


def to_numpy(record: T) -> T:
    """The other way. A module goes to the CPU."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return np.array(leaf.numpy(force=True), order="C")
        return leaf.cpu().eval() if isinstance(leaf, nn.Module) else leaf

    return cast(T, _mapped(move, record))


def _mapped(move: Callable[[Any], Any], node: Any) -> Any:
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        names = (field.name for field in dataclasses.fields(node))
        return type(node)(**{name: _mapped(move, getattr(node, name)) for name in names})
    if isinstance(node, tuple):
        items = (_mapped(move, item) for item in node)
        return type(node)(*items) if hasattr(node, "_fields") else tuple(items)
    return move(node)
