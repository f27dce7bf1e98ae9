"""Networks as functions of a flat vector of weights, so that many copies run as one batch."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

_WEIGHT_LIMIT, _THRESHOLD_LIMIT = 20.0, 80.0  # Baxter 4.2.3
_NARROW = 12  # inputs, beyond which weights within ±1 would saturate a node
_TINY = 6  # weights in a layer, up to which plain products beat a batched matrix product


@dataclass(frozen=True)
class SigmoidStack:
    """Layers of sigmoid nodes. The last layer of a head is left as a score."""

    widths: tuple[int, ...]  # the inputs first
    is_head: bool

    @property
    def limits(self) -> Tensor:
        """(weights,) the sizes at which the thesis clips them."""
        layers = [[_WEIGHT_LIMIT] * (i * o) + [_THRESHOLD_LIMIT] * o for i, o in self._layers]
        return torch.tensor([limit for layer in layers for limit in layer])

    @property
    def _layers(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    def draw(self, rng: np.random.Generator, *shape: int) -> Tensor:
        reach = [min(_NARROW / i, 1) ** 0.5 for i, o in self._layers for _ in range((i + 1) * o)]
        return torch.from_numpy(rng.uniform(-1, 1, (*shape, len(reach))) * reach).float()

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        """(…, weights) and (…, inputs, rows) → (…, outputs, rows)."""
        parts = weights.to(x.dtype).split([n for i, o in self._layers for n in (i * o, o)], -1)
        for depth, (fan_in, fan_out) in enumerate(self._layers):
            matrix = parts[2 * depth].unflatten(-1, (fan_out, fan_in))
            total = parts[2 * depth + 1][..., None]
            if fan_in * fan_out > _TINY:
                total = total + matrix @ x
            else:
                for column, row in zip(matrix.split(1, -1), x.split(1, -2), strict=True):
                    total = torch.addcmul(total, column, row)
            x = total if self.is_head and depth == len(self._layers) - 1 else total.sigmoid()
        return x


@dataclass(frozen=True)
class ModuleStack:
    """A user's module, in evaluation mode. Only its trainable parameters are weights."""

    module: nn.Module
    role: str  # by which a model file asks for the module again

    @property
    def _free(self) -> dict[str, Tensor]:
        return {name: p for name, p in self.module.named_parameters() if p.requires_grad}

    @property
    def own(self) -> Tensor:
        return _flat([p.detach() for p in self._free.values()])

    @property
    def limits(self) -> Tensor:
        return _flat(
            [
                torch.full_like(p, _THRESHOLD_LIMIT if name.endswith("bias") else _WEIGHT_LIMIT)
                for name, p in self._free.items()
            ]
        )

    def draw(self, rng: np.random.Generator, *shape: int) -> Tensor:
        """With the mean and spread of each of the module's own parameters."""
        own = [p.detach() for p in self._free.values()]
        mean = _flat([p.mean().expand_as(p) for p in own])
        spread = _flat([p.std(correction=0).expand_as(p) for p in own])
        return mean + spread * mean.new_tensor(rng.normal(size=(*shape, len(mean))))

    def __call__(self, weights: Tensor, x: Tensor) -> Tensor:
        free, batch = self._free, torch.broadcast_shapes(weights.shape[:-1], x.shape[:-2])

        def run(flat: Tensor, rows: Tensor) -> Tensor:
            parts = zip(free.items(), flat.split([p.numel() for p in free.values()]), strict=True)
            named = {name: part.view_as(p) for (name, p), part in parts}
            return torch.func.functional_call(self.module, named, rows.T).reshape(len(rows.T), -1).T

        copies = weights.expand(*batch, -1).reshape(batch.numel(), weights.shape[-1])
        inputs = x.float().expand(*batch, -1, -1).reshape(batch.numel(), *x.shape[-2:])
        outputs: Tensor = torch.vmap(run)(copies, inputs)
        return outputs.reshape(*batch, -1, x.shape[-1]).to(x.dtype)


def _flat(parts: list[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(part.flatten().float() for part in parts)])


Stack = SigmoidStack | ModuleStack
