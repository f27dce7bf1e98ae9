"""What is being explained: one target of a model, over the rows of one table."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from polytask.encoding.targets import Target
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats
from polytask.model.beliefs import Forecast
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods.base import Choice, Quantity
from polytask.model.predictive import Predictive
from polytask.model.terms.dynamic.term import with_motion
from polytask.model.terms.shared import MeanPosterior, SharedMean
from polytask.tables.table import Table, cell_text, fold_name, listing


@dataclass(frozen=True)
class Subject:
    fitted: Fitted
    shared: MeanPosterior
    table: Table
    target: int
    label: int  # of a classifier: the class whose probability is explained

    @classmethod
    def of(cls, fitted: Fitted, table: Table, target: object) -> Subject:
        targets, fitted = fitted.schema.targets, with_motion(fitted, None)
        shared = fitted.terms_of(SharedMean)[0].posterior
        if shared is None or fitted.schema.is_stacked:
            raise PolytaskError(
                "The model lacks what an explanation needs. Refit it on a long table with a column "
                "of tasks, and at most 12 targets or classes."
            )
        classes = targets.columns[0].classes if targets.are_classes else ()
        names = [cell_text(part) or "" for part in (*targets.names, *classes)]
        wanted = names[0] if target is None else cell_text(target) or ""
        if wanted not in names:
            names, wanted = list(map(fold_name, names)), fold_name(wanted)
        if wanted not in names:
            raise PolytaskError(
                f"target must be one of {listing([*targets.names, *classes])}, not {target!r}."
            )
        if (at := names.index(wanted)) < len(targets.names):
            return cls(fitted, shared, table, at, len(classes) - 1)
        return cls(fitted, shared, table, 0, at - len(targets.names))

    @cached_property
    def encoded(self) -> Encoded:
        return self.fitted.encode(self.table)

    @property
    def _column(self) -> Target:
        return self.fitted.schema.targets.columns[self.target]

    @property
    def outputs(self) -> slice:
        count = self._column.outcome.n_outputs
        return slice(self.target * count, (self.target + 1) * count)

    @property
    def output(self) -> int:
        """The score in whose terms variances and effects are given."""
        return self.outputs.start + (self.label if self._column.outcome.n_outputs > 1 else 0)

    @property
    def unit(self) -> float:
        return self._column.scale.spread

    @property
    def answer_name(self) -> str:
        column = self._column
        if not self.fitted.schema.targets.are_classes:
            return column.name
        if column.likelihood == "ordinal":
            return f"{column.name}, in grades from 1"
        return f"the chance that {column.name} is {column.classes[self.label]}"

    @property
    def score_name(self) -> str:
        outcome, name = self._column.outcome, self._column.name
        if outcome.is_exponential:
            return f"log {name}"
        if outcome.is_continuous:
            return name
        return (
            f"the latent score of {name}"
            if outcome.name == "ordinal"
            else f"the log odds of {name}"
        )

    def of_chances(self, chances: Annotated[Floats, "... classes"]) -> Floats:
        is_ordered = self._column.likelihood == "ordinal"
        return (
            chances @ np.arange(1, chances.shape[-1] + 1)
            if is_ordered
            else chances[..., self.label]
        )

    def expected(
        self, predictive: Predictive, mean: Floats, var: Floats
    ) -> Annotated[Floats, "rows"]:
        """The answer at these scores, of the target's own outputs."""
        marginal = predictive.marginals[self.target]
        outcome, scale, noise = marginal.outcome, marginal.scale, marginal.moments.noise
        if self.fitted.schema.targets.are_classes:
            assert isinstance(outcome, Choice)
            return self.of_chances(
                outcome.chances(Forecast(mean[None], var[None], noise[None]))[0].T
            )
        assert isinstance(outcome, Quantity)
        return outcome.expect(Forecast(mean[0], var[0], noise[0]), scale)

    def feature(self, name: str) -> int:
        """A column's position among the encoder's."""
        columns = [column.name for column in self.fitted.schema.encoder.columns]
        names = [fold_name(column) for column in columns]
        if fold_name(str(name)) not in names or name in self.fitted.schema.ids:
            raise PolytaskError(
                f"{name!r} is none of the model's features, {listing(columns, most=20)}. For a "
                "column of ids, ask for its effects."
            )
        at = columns.index(name) if name in columns else names.index(fold_name(str(name)))
        if not self.shared.n_units[at]:
            raise PolytaskError(
                f"The fit measured no error for {name!r}, as others mattered more. Fit fewer "
                "columns."
            )
        return at

    def some(self, count: int) -> Table:
        """The same sample of the rows, every time."""
        rows = np.random.default_rng(0).permutation(self.table.n_rows)[:count]
        return self.table.take(np.sort(rows))
