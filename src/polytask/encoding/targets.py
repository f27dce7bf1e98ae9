"""The target columns of a model, and their encoding."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polytask import checks
from polytask.encoding.censoring import Status, read_status
from polytask.encoding.features.columns import skew
from polytask.encoding.labels import Label, as_grades, find_classes, need_two, read_labels
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index
from polytask.model.calibration import Balance
from polytask.model.likelihoods import OUTCOMES, Hazards
from polytask.model.likelihoods.base import Choice, Likelihood, Outcome, Quantity
from polytask.model.likelihoods.mixed import Mixed
from polytask.model.scale import Scale
from polytask.model.warp import Warp
from polytask.tables.contents import contents_of
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table, first, fold_name, listing

CATEGORICAL = "categorical"
_SAME_UNITS = 4.0  # columns whose spreads and centres differ by less are taken to share units
_HINT = "; for classes, use MultiTaskClassifier (or --likelihood categorical)"


@dataclass(frozen=True)
class Extent:
    """Roughly where a target's values lie, so that a code can be told from them."""

    median: float
    reaches: tuple[float, float]  # below it and above it, rounded up to powers of two
    is_skewed: bool

    @classmethod
    def of(cls, values: Floats) -> Extent:
        if not len(values):
            return cls(0.0, (0.0, 0.0), False)
        median = float(np.median(values))
        reaches = np.array([median - values.min(), values.max() - median])
        low, high = np.ldexp(1.0 * (reaches > 0), np.frexp(reaches)[1].clip(None, 1023)).tolist()
        return cls(median, (low or high, high or low), abs(skew(values)) > 1)


@dataclass(frozen=True)
class Target:
    name: str
    likelihood: str
    classes: tuple[Label, ...] = ()
    scale: Scale = Scale(0.0, 1.0)  # noqa: RUF009 (it is frozen)
    clip: float = 0.0  # of the errors that a certificate counts, in the target's units
    shape: tuple[float, ...] = ()  # of the likelihood
    status: str | None = None  # the column that says which values are censored
    is_event: bool = False  # whether that column says instead that the event was seen
    mark: str | None = None  # the value that says so, if the user named it
    is_auto: bool = (
        False  # whether the fit chooses its likelihood and scale, so any number is taken
    )
    bounds: tuple[float, float] = (-np.inf, np.inf)  # that its values kept to at the fit
    follow_up: float | None = None  # the longest of times that are censored on the right
    extent: Extent | None = None  # for each unit of exposure
    balance: Balance | None = None  # without one, a mean leaves out the tails

    @property
    def description(self) -> str:
        """The likelihood, with any scale that the fit chose."""
        name = self.likelihood.replace("_", " ")
        return f"{name}, on its {self.scale.kind}" if isinstance(self.scale, Warp) else name

    @cached_property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.likelihood].of(len(self.classes), self.shape)

    def read(self, table: Table, name: str) -> Floats:
        """Read a target column as numbers, or as positions in `classes`, with NaN for gaps."""
        if self.classes:
            return read_labels(table, name, self.classes)
        values = read_numbers(table, name, _HINT)
        if self.is_auto:
            return values
        if self.likelihood == Hazards.name:
            table.refuse(name, values < 0, "a time to an event cannot be below 0. Correct it.")
        if (refused := ~self.outcome.accepts(values) & ~np.isnan(values)).any():
            raise table.error(
                name,
                first(refused),
                f"the {self.likelihood} likelihood takes {self.outcome.description}, not "
                f"{values[first(refused)]:g}. Correct the value, or choose another likelihood.",
            )
        return values

    def centred(self, values: Floats, exposure: Floats) -> Target:
        """Fit the target's centre and unit to these values."""
        known = ~np.isnan(values)
        if not known.any():
            raise PolytaskError(f"The target {self.name!r} is empty in every row.")
        scale = self.outcome.fit_scale(self._nearest(values)[known], exposure[known])
        return replace(self, scale=scale, extent=Extent.of((values / exposure)[known]))

    def encode(self, values: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        return self.outcome.encode(self._nearest(values), self.scale, exposure)

    def _nearest(self, values: Floats) -> Floats:
        """Clip values to the likelihood's range: under a logarithm, a refund counts as near 0."""
        if not (self.is_auto and self.outcome.is_exponential):
            return values
        least = np.exp(self.scale.inverse(np.array(-6.0))) * self.outcome.is_continuous
        return np.where(values <= 0, least, values)


class EncodedTargets(NamedTuple):
    y: Annotated[Floats, "targets outputs rows"]
    observed: Annotated[Floats, "targets outputs rows"]
    offset: Annotated[Floats, "targets outputs rows"]
    part: Annotated[Index, "targets outputs rows"]


@dataclass(frozen=True)
class Targets:
    columns: tuple[Target, ...]
    wide: bool  # whether y had a columns axis, which results then have too
    named: bool
    are_classes: bool = False  # whether a classifier has them

    @classmethod
    def of_classes(
        cls,
        table: Table,
        wide: bool,
        original: Any,
        grades: Any = None,
        features: Table | None = None,
    ) -> Targets:
        if grades is None:
            classes = find_classes(table, original, features=features)
        else:
            classes = as_grades(grades)
        need_two(classes, f"The target {listing(table.names)}")
        likelihood = "bernoulli" if len(classes) == 2 else CATEGORICAL
        likelihood = likelihood if grades is None else "ordinal"
        columns = tuple(Target(name, likelihood, classes) for name in table.names)
        return cls(columns, wide, table.named, are_classes=True)

    @classmethod
    def of_numbers(
        cls, table: Table, wide: bool, likelihood: str | Mapping[Any, str], default: str
    ) -> Targets:
        if isinstance(likelihood, Mapping):
            chosen = {table.resolve(column): name for column, name in likelihood.items()}
        else:
            chosen = dict.fromkeys(table.names, likelihood)
        columns = []
        options = [n for n, cls in OUTCOMES.items() if issubclass(cls, Quantity) and cls.is_offered]
        for name in table.names:
            stated = default if chosen.get(name, "auto") == "auto" else chosen[name]
            checks.one_of("likelihood", stated, ["auto", *sorted(options)])
            classes = _two_labels(table, name) if issubclass(OUTCOMES[stated], Choice) else ()
            columns.append(
                Target(name, stated, classes, is_auto=chosen.get(name, "auto") == "auto")
            )
        return cls(tuple(columns), wide, table.named)

    @property
    def classes(self) -> NDArray[Any]:
        """The classes that a classifier's targets share, in the model's order.

        Grades go upwards.
        """
        classes = self.columns[0].classes
        return np.array(classes, dtype=object if isinstance(classes[0], str) else None)

    @cached_property
    def sorting(self) -> Index:
        """The positions that put `classes` in scikit-learn's order."""
        return np.argsort(self.classes, kind="stable")

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.columns]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The distinct likelihoods, sorted by name."""
        distinct = {target.likelihood: target.outcome for target in self.columns}
        return [distinct[name] for name in sorted(distinct)]

    @cached_property
    def parts(self) -> list[int]:
        """Each column's position in `outcomes`."""
        return [self.outcomes.index(target.outcome) for target in self.columns]

    @property
    def likelihood(self) -> Likelihood:
        return Mixed(tuple(self.outcomes)) if len(self.outcomes) > 1 else self.outcomes[0]

    @cached_property
    def encoded_bounds(self) -> Annotated[Floats, "2 targets"]:
        """The continuous targets' limits, on the scores' scale. Other targets never pass theirs."""
        found = np.tile([[-np.inf], [np.inf]], len(self.columns))
        for ends, target in zip(found.T, self.columns, strict=True):
            is_set = np.isfinite(target.bounds) & target.likelihood.endswith("gaussian")
            ends[is_set] = target.scale(np.array(target.bounds)[is_set])
        return found

    @cached_property
    def are_bounded(self) -> bool:
        return bool(np.isfinite(self.encoded_bounds).any())

    @property
    def link_unit(self) -> float:
        """The factor that turns scores into log rates or logits, or 0 if there is no such link."""
        return max(
            t.outcome.log_unit(t.scale) or t.scale.spread * (t.outcome.max_unknown_var < np.inf)
            for t in self.columns
        )

    @property
    def share_units(self) -> bool:
        """Whether a further column could be read like these, before any of its values is seen."""
        return len(self.alike()) == 1

    def alike(self) -> list[list[int]]:
        """Group the columns' positions by likelihood and scale."""
        groups: dict[object, list[int]] = {}
        for i, target in enumerate(self.columns):
            groups.setdefault((target.likelihood, target.scale), []).append(i)
        return list(groups.values())

    def read(self, table: Table) -> Floats:
        """Read all targets: (targets, rows).

        Where columns have names, an absent one counts as empty.
        """
        if not (self.wide and self.named and table.named):
            if len(table.names) != len(self.columns):
                raise PolytaskError(
                    f"y has {len(table.names)} column(s), but the model has {len(self.columns)}."
                )
            return np.stack(
                [t.read(table, n) for t, n in zip(self.columns, table.names, strict=True)]
            )
        if strangers := self.strangers(table):
            raise PolytaskError(
                f"The model has no target {listing(strangers)}; its targets are "
                f"{listing(self.names)}. Fit again to add one."
            )
        values = np.full((len(self.columns), table.n_rows), np.nan)
        for name in table.names:
            at = self._positions.get(name, self._positions[fold_name(name)])
            values[at] = self.columns[at].read(table, name)
        return values

    def decide(self, scores: Annotated[Floats, "rows outputs heads"]) -> Floats:
        """Pick the likeliest classes, from scores that lack their offset."""
        choice = self.columns[0].outcome
        assert isinstance(choice, Choice)
        each = np.split(scores, scores.shape[1] // choice.n_outputs, 1)
        pairs = zip(each, self.columns, strict=False)
        return np.stack([choice.likeliest(each, target.scale) for each, target in pairs], 1)

    def strangers(self, table: Table) -> list[str]:
        return [name for name in table.names if fold_name(name) not in self._positions]

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: i for i, name in enumerate(self.names)}
        return {fold_name(name): i for name, i in exact.items()} | exact

    def centred(self, values: Floats, exposure: Floats, *, pool: bool) -> Targets:
        """Fit each target's scale.

        With `pool`, columns in like units share one, as in a long table.
        """
        columns = tuple(t.centred(v, exposure) for t, v in zip(self.columns, values, strict=True))
        fitted = replace(self, columns=columns)
        for outcome in self.outcomes:
            cells = values[group := self.having(outcome)]
            if pool and _share_units([columns[i] for i in group], cells):
                common = columns[group[0]].centred(cells.ravel(), np.tile(exposure, len(group)))
                fitted = fitted.changed(group, scale=common.scale, extent=common.extent)
            shape = outcome.first_shape(cells[~np.isnan(cells)], len(columns[0].classes))
            fitted = fitted.changed(group, shape=shape)
        return fitted

    def changed(self, group: Collection[int], **changes: Any) -> Targets:
        """Apply these changes to the columns at these positions."""
        columns = list(self.columns)
        for i in group:
            columns[i] = replace(columns[i], **changes)
        return replace(self, columns=tuple(columns))

    def having(self, outcome: Outcome) -> list[int]:
        """List the positions of the columns with this likelihood."""
        return [i for i, target in enumerate(self.columns) if target.likelihood == outcome.name]

    def censored(self, statuses: Mapping[str, Status], *, are_proportional: bool) -> Targets:
        """Mark targets as censored. A lone automatic target with events gets hazards."""
        columns = list(self.columns)
        for i, target in enumerate(columns):
            if not (status := statuses.get(target.name)):
                continue
            if (name := f"censored {target.likelihood}") not in OUTCOMES:
                raise PolytaskError(
                    "Censoring needs the gaussian or the lognormal likelihood, but the target "
                    f"{target.name!r} has {target.likelihood}."
                )
            if target.is_auto and status.is_event and not self.wide:
                name, shape = Hazards.name, (1.0,) if are_proportional else Hazards.shape
                target = replace(target, is_auto=False, shape=shape)
            columns[i] = replace(target, likelihood=name, **status._asdict())
        return replace(self, columns=tuple(columns))

    def with_times(self, values: Floats, table: Table) -> Targets:
        """Give times that are censored on the right their follow-up, and any baseline hazard."""
        columns = list(self.columns)
        for i, (target, y, side) in enumerate(
            zip(columns, values, self.read_sides(table), strict=True)
        ):
            times, side = y[~np.isnan(y)], side[~np.isnan(y)]
            if isinstance(outcome := target.outcome, Hazards):
                target = replace(target, shape=outcome.shape_of(times, side == 0))
            elif not (target.status and times.min() >= 0 and side.min() >= 0 and side.any()):
                continue
            columns[i] = replace(target, follow_up=float(times.max()))
        return replace(self, columns=tuple(columns))

    @property
    def statuses(self) -> list[str]:
        return list(dict.fromkeys(target.status for target in self.columns if target.status))

    def read_sides(self, table: Table) -> Annotated[Floats, "targets rows"]:
        """Read where each true value lies: 1 above the recorded one, −1 below, and 0 at it."""
        sides = np.zeros((len(self.columns), table.n_rows))
        for row, target in zip(sides, self.columns, strict=True):
            if target.status:
                row[:] = read_status(table, Status(target.status, target.is_event, target.mark))
        return sides

    def given(
        self, exposure: Floats, sides: Floats | None
    ) -> Annotated[Floats, "targets rows"] | None:
        """Collect what the likelihoods need to know of each cell, such as its trials."""
        each = [target.outcome.given(target.scale, exposure) for target in self.columns]
        if not self.statuses and all(part is None for part in each):
            return None
        found = np.array([0 * exposure if part is None else part for part in each])
        return found if sides is None else found + sides

    def extended(self, table: Table, exposure: Floats) -> Targets:
        """Add the table's new columns as further targets, which are read like the old ones."""
        if not (self.named and table.named) or len(self.outcomes) > 1:
            return self
        model, columns = self.columns[0], list(self.columns)
        shared = self.share_units
        for name in self.strangers(table):
            target = replace(model, name=name)
            columns.append(target if shared else target.centred(target.read(table, name), exposure))
        return replace(self, columns=tuple(columns))

    def encode(self, values: Annotated[Floats, "targets rows"], exposure: Floats) -> EncodedTargets:
        y, offset = np.empty((2, len(values), self.columns[0].outcome.n_outputs, values.shape[1]))
        for i, target in enumerate(self.columns):
            y[i], offset[i] = target.encode(values[i], exposure)
        observed, part = np.empty_like(y), np.empty(y.shape, dtype=np.intp)
        observed[:], part.T[:] = ~np.isnan(values)[:, None], self.parts
        return EncodedTargets(np.where(observed, y, 0.0), observed, offset, part)


def _two_labels(table: Table, name: str) -> tuple[Label, ...]:
    """Find the labels that a yes/no column of a regressor reads as 0 and 1."""
    if contents_of(table[name]) == "number":
        return (0, 1)
    classes = find_classes(table.select([name]))
    if len(classes) != 2:
        raise PolytaskError(
            f"The target {name!r} needs numbers or two labels, but has {listing(classes)}. "
            "Fit classes on their own, with MultiTaskClassifier."
        )
    return classes


def _share_units(columns: list[Target], values: Floats) -> bool:
    if not columns[0].outcome.is_continuous:
        return True
    # A column with a few values says little about its units.
    telling = [t for t, v in zip(columns, values, strict=True) if (~np.isnan(v)).sum() >= 8]
    if not telling:
        return True
    centres, spreads = np.array([(t.scale.centre, t.scale.spread) for t in telling]).T
    typical = np.median(spreads)
    unlike = max(spreads.max() / typical, typical / spreads.min(), centres.std() / typical / 4)
    return bool(unlike < _SAME_UNITS)
