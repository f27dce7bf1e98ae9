"""A table and an estimator, ready to be fitted and scored on any of the table's cells."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np
from joblib import delayed, effective_n_jobs
from sklearn import config_context
from sklearn.base import clone

from polytask import checks, workers
from polytask.assess.scores import Score, score_for
from polytask.encoding.cells import Cells
from polytask.encoding.copies import originals
from polytask.encoding.hints import hint
from polytask.encoding.labelled import Labelled
from polytask.encoding.launches import without_prelaunch
from polytask.encoding.schema import Schema
from polytask.errors import PolytaskError, PolytaskWarning
from polytask.estimators.base import MultiTaskModel, options_of
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.fitted import Fitted
from polytask.report.progress import progress_bar
from polytask.training.fit import fit_rows
from polytask.training.options import Options
from polytask.training.preparing import screened

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    estimator: MultiTaskModel
    options: Options
    schema: Schema  # before any fit
    cells: Cells

    @classmethod
    def read(cls, estimator: Any, X: Any, y: Any, sample_weight: Any, seed: int) -> Problem:
        options = options_of(own := for_refits(estimator, seed))
        schema, data = options.roles.read(X, y, sample_weight)
        data = screened(schema, data)  # so that notes about rows and columns come once, and now
        hint(options.roles, schema, data)
        encoding = options.roles.fit(schema, data)
        data = without_prelaunch(encoding, data)
        original, clock = originals(encoding, data), encoding.clock
        time = clock.read(data.table) if clock else None
        cells = Cells.of(schema, data, time, original)
        if len(cells.ids) < 2:
            raise PolytaskError("There is only one task. Name the column of tasks, with task=.")
        if (cells.sizes >= 2).sum() < 2:
            raise PolytaskError(
                "At least two tasks need two rows or more, so that some can be held out."
            )
        return cls(own, options, schema, cells)

    @property
    def of_labels(self) -> bool:
        return self.schema.targets.are_classes

    @cached_property
    def has_one_unit(self) -> bool:
        targets, data = self.schema.targets, self.cells.data
        exposure = self.schema.read_exposure(data.table)
        return targets.centred(data.values, exposure, pool=self.schema.is_stacked).share_units

    @cached_property
    def score(self) -> Score:
        return score_for(self.schema, self.cells.data, has_one_unit=self.has_one_unit)

    def losses(self, answers: Floats, cells: Mask) -> Floats:
        """For all cells, with NaN outside `cells`. The answers are for `rows(cells)`."""
        return self.cells.spread(self.score.losses(answers, self.rows(cells)), cells)

    def part(self, cells: Mask, schema: Schema | None = None) -> tuple[Schema, Labelled]:
        """These cells alone, without the target columns that are held out whole."""
        schema, data, present = schema or self.schema, self.rows(cells), np.asarray(cells.any(1))
        if not schema.is_stacked:
            return schema, data
        fewer = replace(
            schema.targets, columns=tuple(compress(schema.targets.columns, present.tolist()))
        )
        return replace(schema, targets=fewer), data._replace(values=data.values[present])

    def fit(self, cells: Mask, schema: Schema | None = None, **changes: Any) -> Fitted:
        """A model of these cells, which can still be asked about every target."""
        fitted = fit_rows(*self.part(cells, schema), replace(self.options, **changes))
        targets = self.schema.targets
        learnt = {target.name: target for target in fitted.schema.targets.columns}
        model = fitted.schema.targets.columns[0]
        columns = tuple(
            learnt.get(t.name) or replace(model, name=t.name, classes=t.classes)
            for t in targets.columns
        )
        return replace(
            fitted, schema=replace(fitted.schema, targets=replace(targets, columns=columns))
        )

    def units(self, least: int) -> Index:
        """What is held out with each task: its outermost group, if there are `least` of those."""
        return self.schema.units(self.cells.ids, least)

    def rows(self, cells: Mask) -> Labelled:
        return self.cells.data.only(cells)


def for_refits(estimator: Any, seed: int) -> MultiTaskModel:
    """Copy an estimator, so that its fits are quiet, local and repeatable."""
    if not isinstance(estimator, MultiTaskModel):
        rule = "a MultiTaskRegressor or MultiTaskClassifier"
        checks.refuse("estimator", rule, type(estimator).__name__)
    own: MultiTaskModel = clone(estimator)
    own.set_params(verbose=False, checkpoint=None, distributed=False)
    if not isinstance(own.random_state, int | np.integer):
        own.set_params(random_state=seed)
    return own


@contextmanager
def quietly() -> Iterator[None]:
    """For refits on parts of a table, about which the whole has already said all there is."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PolytaskWarning)
        yield


def run_all(
    jobs: Sequence[Callable[[], T]], stage: str, n_jobs: int | None, verbose: bool
) -> list[T]:
    """Through joblib, so that its backends apply."""
    if n_jobs == 0:
        checks.refuse("The number of jobs", "1 or more, or -1 for every core", n_jobs)
    results = []
    with progress_bar(verbose) as progress:
        progress(stage, 0.0)
        with workers.parallel(n_jobs) as parallel:
            # In lots, since not every backend can hand back results as they come.
            size = 4 * effective_n_jobs(n_jobs) if verbose else len(jobs)
            for start in range(0, len(jobs), size):
                results += parallel(delayed(_quiet)(job) for job in jobs[start : start + size])
                progress(stage, len(results) / len(jobs))
    return results


def _quiet(job: Callable[[], T]) -> T:
    # The baselines hand weights straight to their own estimators, with nothing to route.
    with quietly(), config_context(enable_metadata_routing=False):
        return job()
