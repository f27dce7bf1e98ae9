"""The baseline in which tasks share nothing but their tuning."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from polytask.model.heads.linear import identity_like
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.training.kernel_fit import KernelFit


class LoneFit(KernelFit):
    """A line plus a Gaussian process for each task, around one constant.

    All columns have the same prior scales, so no task learns from the others which inputs matter
    or how. The few scales are tuned on all tasks, as one would tune a single ridge penalty.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Tensor,
        likelihood: Likelihood,
        rng: np.random.Generator,
        *,
        smooth: bool,
    ) -> None:
        super().__init__(rows, torch.zeros_like(groups), likelihood, rng, smooth=smooth)
        self.shared.start[1:] = -100  # on the log scale, and too low for a gradient to reach
        self.shared.used[:] = False

    def _correlation(self) -> Tensor:
        return identity_like(self.coupling)
