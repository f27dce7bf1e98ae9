"""Losses that train a representation directly, by matching a metric (Baxter, chapter 6)."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

JUNK = -1  # the label of a row that belongs to no class
LOSSES = ("softmax", "exponential", "linear", "angular")
ON_SPHERE = ("softmax", "angular")


def squared_distances(points: Tensor) -> Tensor:
    norms = points.square().sum(-1)
    return (norms[..., None] + norms[..., None, :] - 2 * points @ points.mT).clamp_min(0)


def angles(points: Tensor) -> Tensor:
    """As shares of π (example 6.2). Unlike the arccosine, this has a gradient at 0 and π."""
    chord = squared_distances(normalize(points, dim=-1)).clamp(1e-12, 4 - 1e-6)
    return 2 * torch.atan2(chord.sqrt(), (4 - chord).sqrt()) / math.pi


def saturating(squared: Tensor, temperature: Tensor | float) -> Tensor:
    """The distance of (6.2), under which all points that are far apart are 1 apart."""
    return 1 - (-squared / temperature).exp()


def mismatch(distance: Tensor, target: Tensor) -> Tensor:
    """(6.1): the sum of squared differences over ordered pairs."""
    return (distance - target).square().sum((-1, -2))


def class_distances(labels: Tensor) -> Tensor:
    """0 within a class and 1 between classes; junk is half as far from every class (6.3)."""
    differ, is_junk = labels[..., None] != labels[..., None, :], labels == JUNK
    return differ * torch.where(is_junk[..., None] | is_junk[..., None, :], 0.5, 1.0)


def class_loss(
    name: str, points: Tensor, labels: Tensor, temperature: Tensor, n_classes: int
) -> Tensor:
    """Per row of a batch."""
    target = class_distances(labels)
    if name == "linear":
        return mismatch(squared_distances(points), target) / len(points)
    if name == "angular":
        corner_to_corner = math.acos(-1 / (n_classes - 1)) / math.pi  # of a regular simplex
        return mismatch(angles(points), corner_to_corner * target) / len(points)
    # Junk has no one look, so these two only push it away from the classes.
    is_class, squared = labels != JUNK, squared_distances(points)
    if name == "exponential":
        distance = saturating(squared[is_class], temperature)
        return mismatch(distance, target[is_class].ceil()) / len(points)
    itself = torch.eye(len(points), dtype=torch.bool, device=points.device)
    log_chance = (-squared / temperature).masked_fill(itself, -math.inf)[is_class].log_softmax(1)
    fellows = ((target == 0) & ~itself)[is_class]
    return -(log_chance.masked_fill(~fellows, 0).sum(1) / fellows.sum(1).clamp_min(1)).mean()
