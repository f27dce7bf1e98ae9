"""PyTorch's devices, and its global state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from polytask.errors import PolytaskError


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


def random_states(device: torch.device) -> dict[str, torch.Tensor]:
    of_device = {"device rng": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return of_device | {"rng": torch.get_rng_state()}


def restore_random_states(device: torch.device, states: dict[str, torch.Tensor]) -> None:
    torch.set_rng_state(states["rng"])
    if device.type == "cuda":
        torch.cuda.set_rng_state(states["device rng"], device)
