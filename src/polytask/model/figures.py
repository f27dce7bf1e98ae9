"""How well a fit did on rows that it held out."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Figures:
    """The first target's held-out error. It is a little hopeful, as those rows tuned the fit."""

    metric: str
    n_rows: int
    error: float
    naive_error: float
    baseline: str
    coverage: float | None  # of the 90% interval
    date_share: float  # of the errors' variance, that the rows of one date have in common
