"""What is being explained: one target of a model, over the rows of one table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from polytask import checks
from polytask.encoding.targets import Target
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.beliefs import Forecast
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.likelihoods import Hazards
from polytask.model.likelihoods.base import Choice
from polytask.model.members import Member
from polytask.model.predictive import Predictive
from polytask.model.terms.dynamic.term import with_motion
from polytask.model.terms.shared import MeanPosterior, SharedMean
from polytask.model.warp import EventScale
from polytask.report.text import task_name
from polytask.tables import limits
from polytask.tables.contents import contents_of
from polytask.tables.ids import read_ids
from polytask.tables.numbers import read_numbers
from polytask.tables.reading import matching
from polytask.tables.table import Table, cell_text, fold_name, listing

_TIMES, _FEW_NUMBERS, _MOST_GROUPS = 40, 12, 100


@dataclass(frozen=True)
class Subject:
    fitted: Fitted
    table: Table
    target: int
    label: int  # of a classifier: the class whose probability is explained
    whole: Fitted  # with its moving heads
    horizon: float | None  # to which times are restricted

    @classmethod
    def of(
        cls, fitted: Fitted, table: Table, target: object, horizon: float | None = None
    ) -> Subject:
        targets, whole, fitted = fitted.schema.targets, fitted, with_motion(fitted, None)
        fitted = replace(fitted, terms=tuple(t for t in fitted.terms if not isinstance(t, Member)))
        classes = targets.columns[0].classes if targets.are_classes else ()
        names = [cell_text(part) or "" for part in (*targets.names, *classes)]
        wanted = names[0] if target is None else cell_text(target) or ""
        if wanted not in names:
            names, wanted = list(map(fold_name, names)), fold_name(wanted)
        if wanted not in names:
            raise PolytaskError(
                f"target must be one of {listing([*targets.names, *classes])}, not {target!r}."
            )
        at, label = names.index(wanted), max(len(classes) - 1, 0)
        at, label = (at, label) if at < len(targets.names) else (0, at - len(targets.names))
        if horizon is not None and not targets.columns[at].status:
            raise PolytaskError("A horizon is for times that were fitted with event= or censored=.")
        horizon = (
            targets.columns[at].follow_up
            if horizon is None
            else checks.positive("horizon", horizon)
        )
        return cls(fitted, table, at, label, whole, horizon)

    @property
    def has_posterior(self) -> bool:
        return self.fitted.terms_of(SharedMean)[0].posterior is not None

    @property
    def has_targets(self) -> bool:
        schema = self.fitted.schema
        names = [*schema.targets.names, *schema.measures]
        return all(matching(name, self.table.names) for name in names)

    @property
    def shared(self) -> MeanPosterior:
        self.refuse_stacked()
        if (posterior := self.fitted.terms_of(SharedMean)[0].posterior) is None:
            raise PolytaskError(
                "This model's effects are measured on X, so X needs its target column."
            )
        return posterior

    def refuse_stacked(self) -> None:
        if self.fitted.schema.is_stacked:
            raise PolytaskError(
                "A model whose target columns are its tasks or its items has only contributions. "
                "For the rest, refit it on a long table with a column of tasks."
            )

    @cached_property
    def encoded(self) -> Encoded:
        return self.fitted.encode(self.table)

    @cached_property
    def unshrunk(self) -> Fitted:
        """The model for effects. A constraint would hide the error of a task's own slope."""
        return replace(self.fitted, monotone=None).with_term(
            SharedMean(self.shared, is_unshrunk=True)
        )

    @property
    def worded(self) -> list[str]:
        """The columns that are read as free text."""
        return [column.name for column in self.fitted.schema.texts if column.length]

    @property
    def column(self) -> Target:
        return self.fitted.schema.targets.columns[self.target]

    @property
    def outputs(self) -> slice:
        self.refuse_stacked()
        count = self.column.outcome.n_outputs
        return slice(self.target * count, (self.target + 1) * count)

    @property
    def output(self) -> int:
        """The score in whose terms variances and effects are given."""
        return self.outputs.start + (self.label if self.column.outcome.n_outputs > 1 else 0)

    @property
    def unit(self) -> float:
        return self.column.scale.spread

    @property
    def sign(self) -> int:
        """-1 for the first of two classes, since their one score is the log odds of the second."""
        is_binary = self.fitted.schema.targets.are_classes and self.column.likelihood == "bernoulli"
        return -1 if is_binary and self.label == 0 else 1

    @property
    def answer_name(self) -> str:
        column = self.column
        if not self.fitted.schema.targets.are_classes:
            return column.name + (f" (up to {self.horizon:g})" if self.horizon else "")
        if column.likelihood == "ordinal":
            return f"{column.name}, in grades from 1"
        return f"the chance that {column.name} is {column.classes[self.label]}"

    @property
    def predicted_name(self) -> str:
        """What `predict` gives, which no horizon restricts."""
        return replace(self, horizon=None).answer_name

    @property
    def ratio_name(self) -> str | None:
        """What the exponential of a coefficient is, if the link makes it a ratio."""
        if self.column.outcome.is_exponential:
            return "rate ratio" if self.column.outcome.is_count else "ratio"
        if self.column.likelihood in ("bernoulli", "binomial", "beta", "categorical"):
            return "odds ratio"
        return "hazard ratio" if self.column.likelihood == Hazards.name else None

    @property
    def score_name(self) -> str:
        outcome, name = self.column.outcome, self.column.name
        if outcome.is_exponential:
            return f"log {name}"
        if isinstance(outcome, Hazards):
            return f"minus the log hazard of {name}"
        if isinstance(self.column.scale, EventScale):
            return f"the normal score of {name}"
        if outcome.is_continuous:
            return name
        if outcome.name == "ordinal":
            return f"the latent score of {name}"
        if self.fitted.schema.targets.are_classes:
            return f"the log odds that {name} is {self.column.classes[self.label]}"
        return f"the log odds of {name}"

    def of_chances(self, chances: Annotated[Floats, "... classes"]) -> Floats:
        is_ordered = self.column.likelihood == "ordinal"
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
        outcome, noise = marginal.outcome, marginal.moments.noise
        if self.fitted.schema.targets.are_classes:
            assert isinstance(outcome, Choice)
            return self.of_chances(
                outcome.chances(Forecast(mean[None], var[None], noise[None]))[0].T
            )
        if isinstance(outcome, Hazards):
            return outcome.curves(mean, var).mean(self.horizon or np.inf).reshape(mean.shape[1:])
        if self.horizon:  # the restricted mean is the area under the survival curve
            times = self.horizon * (np.arange(_TIMES) + 0.5) / _TIMES
            return np.asarray(
                self.horizon * sum(self.surviving(times, predictive, mean, var)) / _TIMES
            )
        return marginal.mean_given(mean[0], var[0])

    @property
    def is_of_times(self) -> bool:
        return bool(self.horizon)

    def surviving(
        self, times: Floats, predictive: Predictive, mean: Floats, var: Floats
    ) -> Iterator[Floats]:
        """Yield the chance of outlasting each time, at these scores."""
        if isinstance(outcome := self.column.outcome, Hazards):
            curves = outcome.curves(mean, var)
            yield from (curves.beyond(time).reshape(mean.shape[1:]) for time in times)
            return
        deviation = np.sqrt(var[0] + predictive.marginals[self.target].moments.noise[0])
        for time in times:
            score = self.column.encode(np.array([time]), np.ones(1))[0] if time > 0 else -np.inf
            yield special.ndtr((mean[0] - score) / deviation)

    def shape_error(self, chance: float) -> float:
        """Of a survival curve, since its shape was learnt from so many events."""
        column = self.column
        count = min(getattr(each, "n_events", np.inf) for each in (column.scale, column.outcome))
        return float(np.sqrt(chance * (1 - chance) / (3 * max(count, 1))))

    def drawn(self, predictive: Predictive, count: int) -> Annotated[Floats, "draws rows"]:
        rng = np.random.default_rng(0)
        if self.horizon:
            scores = predictive.marginals[self.target].scores(
                predictive.normals(count, rng)[self.target]
            )
            return self.expected(predictive, scores.swapaxes(0, 1), np.zeros(1))
        draws = predictive.sample(count, "mean", rng)[:, :, self.target]
        return self.of_chances(draws) if draws.ndim > 2 else draws

    def groups(self, by: str) -> tuple[str, dict[str, Index]]:
        """A column's name in X, and the rows at each of its values. Many numbers go by thirds."""
        name = self.table.resolve(by)
        labels, code = (
            read_ids(self.table, [name], may_be_empty=True)
            if contents_of(self.table[name]) != "number"
            else _by_number(read_numbers(self.table, name))
        )
        limits.refuse_beyond(
            _MOST_GROUPS, len(labels), f"Subgroups of {name!r}", "For each task's, see by_task."
        )
        return name, {label or "empty": np.flatnonzero(code == i) for i, label in enumerate(labels)}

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

    def id_column(self, name: object) -> str | None:
        """Find a column of ids by its name, in any letter case."""
        schema = self.fitted.schema
        names = [*schema.named_ids, *[schema.innermost] * bool(schema.task)]
        return next((each for each in names if fold_name(each) == fold_name(str(name))), None)

    def task_name(self, task_id: str) -> str:
        return task_name(self.fitted.schema.key_of(task_id))

    def some(self, count: int) -> Table:
        """The same sample of the rows, every time."""
        rows = np.random.default_rng(0).permutation(self.table.n_rows)[:count]
        return self.table.take(np.sort(rows))


def _by_number(values: Floats) -> tuple[list[str], Index]:
    distinct, code = np.unique(values, return_inverse=True)
    if len(distinct) <= _FEW_NUMBERS:
        return ["" if np.isnan(value) else f"{value:g}" for value in distinct], code
    third = np.searchsorted(np.nanquantile(values, [1 / 3, 2 / 3]), values) + np.isnan(values)
    parts = [values[third == i] for i in np.unique(third)]
    labels = ["" if np.isnan(part[0]) else f"{part.min():g} to {part.max():g}" for part in parts]
    return labels, np.unique(third, return_inverse=True)[1]
