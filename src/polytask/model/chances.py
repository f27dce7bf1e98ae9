"""Class probabilities from beliefs about scores, which are (targets, 1 or classes, rows)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from scipy import special

from polytask.model.likelihoods.base import Belief
from polytask.model.likelihoods.discrete import Categorical, chance_of_one
from polytask.tables.columns import Floats

_CHUNK_SCORES = 8192  # each is drawn hundreds of times


def chances(belief: Belief) -> Floats:
    """(targets, classes, rows)."""
    classes = belief.mean.shape[1]
    if classes > 1:
        return torch.cat(
            [Categorical(classes).chances(part) for part in _chunks(belief)], -1
        ).numpy()
    second = torch.cat([chance_of_one(part) for part in _chunks(belief)], -1)
    return torch.cat([1 - second, second], 1).numpy()


def chance_of(shares: Floats, labels: Floats) -> Floats:
    """The chance given to each label, and NaN for a gap: (targets, rows)."""
    given = np.take_along_axis(shares, np.nan_to_num(labels).astype(int)[:, None], 1)[:, 0]
    return np.where(np.isnan(labels), np.nan, given)


def likeliest_set(shares: Floats, level: float) -> np.typing.NDArray[np.bool_]:
    """The fewest classes whose chances add up to `level`."""
    falling = -np.sort(-shares, axis=1)
    last = (falling.cumsum(1)[:, :-1] < level).sum(1, keepdims=True)
    return shares >= np.take_along_axis(falling, last, 1)


def chance_limits(belief: Belief, level: float) -> Floats:
    """Central intervals for the probabilities: (targets, classes, 2, rows)."""
    classes, tails = belief.mean.shape[1], np.array([1 - level, 1 + level]) / 2
    if classes > 1:
        draws = (Categorical(classes).draw_log_chances(part).exp() for part in _chunks(belief))
        limits = np.concatenate([np.quantile(d.numpy(), tails, axis=-1) for d in draws], -1)
        return np.moveaxis(limits, 0, 2)
    mean, deviation = belief.mean.numpy(), belief.var.sqrt().numpy()
    second = special.expit(mean + special.ndtri(tails)[:, None] * deviation)
    return np.stack([1 - second[:, ::-1], second], 1)


def _chunks(belief: Belief) -> Iterator[Belief]:
    rows = max(_CHUNK_SCORES // belief.mean[..., 0].numel(), 1)
    return map(Belief, belief.mean.split(rows, -1), belief.var.split(rows, -1))
