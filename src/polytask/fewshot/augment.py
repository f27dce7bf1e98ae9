"""Changes to a batch of images, which is (images, channels, height, width)."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

N_TURNS = 8
_STRETCH, _SHIFT = 0.18, 0.15  # the largest, as shares of half the image


def jitter(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Shift, rotate, shear and stretch each image a little."""
    change = rng.uniform(-1, 1, (len(images), 2, 3)) * [_STRETCH, _STRETCH, _SHIFT]
    grid = affine_grid(images.new_tensor(np.eye(2, 3) + change), list(images.shape), False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def turn(images: Tensor, which: Tensor) -> Tensor:
    """One of the square's eight symmetries for each image; 0 leaves it as it is."""
    upside_down, mirrored, transposed = ((which & bit > 0).view(-1, 1, 1, 1) for bit in (1, 2, 4))
    images = torch.where(upside_down, images.flip(2), images)
    images = torch.where(mirrored, images.flip(3), images)
    return torch.where(transposed, images.mT, images)
