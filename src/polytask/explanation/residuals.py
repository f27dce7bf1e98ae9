"""How the targets of some rows differ from their predictions."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from polytask.errors import PolytaskError
from polytask.explanation.subject import Subject
from polytask.tables.ids import read_ids

_ROWS = 20_000


def residuals(subject: Subject, X: Any, y: Any) -> pl.DataFrame:
    """Tabulate each row's task, prediction and quantile residual, which should be normal."""
    fitted, targets = subject.whole, subject.fitted.schema.targets
    if y is None and not fitted.schema.timetable.counts_rows:
        if not subject.has_targets:
            raise PolytaskError("Residuals need the targets. Keep them in X, or pass y.")
        y = targets.names if targets.wide else targets.names[0]
    data = fitted.schema.usable(fitted.read_labelled(X, y)[1])
    rng = np.random.default_rng(0)
    data = data.take(np.sort(rng.permutation(data.table.n_rows)[:_ROWS]))
    predictive, at = fitted.predict(data.table), subject.target
    ids, task = read_ids(data.table, fitted.schema.task)
    columns = {
        "task": pl.Series(list(map(subject.task_name, ids))).gather(task),
        "prediction": subject.of_chances(predictive.chances()[at].T)
        if targets.are_classes
        else predictive.mean()[at],
        "residual": predictive.normal_scores(data.values, rng, targets.read_sides(data.table))[at],
    }
    return pl.DataFrame(columns).drop_nans()
