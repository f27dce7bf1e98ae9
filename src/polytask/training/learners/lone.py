"""The baseline in which tasks share nothing but their tuning."""

from __future__ import annotations

import sys
from dataclasses import replace

import torch
from torch import Tensor

from polytask.model.arrays import identity_like
from polytask.model.rows import Rows
from polytask.training.learners.base import Job
from polytask.training.learners.kernel_fit import KernelFit


class LoneFit(KernelFit):
    """A line plus a Gaussian process for each task, around one constant.

    All columns have the same prior scales, so no task learns from the others which inputs matter
    or how. The few scales are tuned on all tasks, as one would tune a single ridge penalty.
    """

    def __init__(self, job: Job, rows: Rows, *, smooth: bool) -> None:
        super().__init__(replace(job, groups=torch.zeros_like(job.groups)), rows, smooth=smooth)
        self.shared.start[1:] = -100  # on the log scale, and too low for a gradient to reach
        self.shared.used[:] = False

    @property
    def _widest(self) -> int:
        """Its features are not learnt, so it needs them all."""
        return sys.maxsize

    def _correlation(self) -> Tensor:
        return identity_like(self.coupling)
