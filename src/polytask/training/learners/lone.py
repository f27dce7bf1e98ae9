"""The baseline in which tasks share nothing but their tuning."""

from __future__ import annotations

import sys
from dataclasses import replace

from polytask.training.learners.base import Job
from polytask.training.learners.kernel_fit import KernelFit


class LoneFit(KernelFit):
    """A line plus a Gaussian process for each task, around one constant.

    All columns have the same prior scales, so no task learns from the others which inputs matter
    or how. The few scales are tuned on all tasks, as one would tune a single ridge penalty.
    """

    def __init__(self, job: Job, *, smooth: bool) -> None:
        super().__init__(replace(job, groups=0 * job.groups), smooth=smooth)
        self.scales.shared.start[1:] = -100  # on the log scale, and too low for a step to reach
        self.scales.shared.used[:] = self.scales.may_couple[:] = False

    @property
    def _width_cap(self) -> int:
        """No cap: its features are not learnt, so it needs them all."""
        return sys.maxsize
