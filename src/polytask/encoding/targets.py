"""The target columns of a model, and their encoding for the core."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polytask.encoding.labels import Label, find_classes, need_two, read_labels
from polytask.errors import PolytaskError
from polytask.model.likelihoods.base import Likelihood, Mixed
from polytask.model.likelihoods.discrete import Categorical
from polytask.model.likelihoods.outcomes import OUTCOMES, Outcome
from polytask.tables.columns import Floats, Scale
from polytask.tables.encoder import contents_of
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table, first, fold_name, listing

CATEGORICAL = "categorical"
_SAME_UNITS = 4.0  # columns whose spreads and centres differ by less are taken to share units
_HINT = "; for classes, use MultiTaskClassifier (or --likelihood categorical)"


@dataclass(frozen=True)
class Target:
    name: str
    likelihood: str
    classes: tuple[Label, ...] = ()
    scale: Scale = Scale(0.0, 1.0)  # noqa: RUF009 (it is frozen)
    log_shares: tuple[float, ...] = ()  # of the classes, if there are more than two
    clip: float = 0.0  # of the errors that a certificate counts, in the target's units

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.likelihood]

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.likelihood == CATEGORICAL else 1

    def read(self, table: Table, name: str) -> Floats:
        """Numbers, or positions in `classes`, with NaN for gaps."""
        if self.classes:
            return read_labels(table, name, self.classes)
        values = read_numbers(table, name, _HINT)
        if (refused := ~self.outcome.accepts(values) & ~np.isnan(values)).any():
            raise table.error(
                name,
                first(refused),
                f"the {self.likelihood} likelihood takes {self.outcome.description}, not "
                f"{values[first(refused)]:g}. Correct the value, or choose another likelihood.",
            )
        return values

    def centred(self, values: Floats, exposure: Floats) -> Target:
        """With the centre and unit of these values."""
        known = ~np.isnan(values)
        if not known.any():
            raise PolytaskError(f"The target {self.name!r} is empty in every row.")
        if self.likelihood == CATEGORICAL:
            counts = np.bincount(values[known].astype(int), minlength=len(self.classes)) + 0.5
            return replace(self, log_shares=tuple(np.log(counts / counts.sum()).tolist()))
        return replace(self, scale=self.outcome.fit_scale(values[known], exposure[known]))

    def encode(self, values: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        """The core's target and offset: (outputs, rows) twice."""
        if self.likelihood == CATEGORICAL:
            y = (values == np.arange(len(self.classes))[:, None]).astype(float)
            return y, np.outer(self.log_shares, np.ones_like(values))
        y, offset = self.outcome.encode(values, self.scale, exposure)
        return np.where(np.isnan(values), 0.0, y)[None], offset[None]


class Encoded(NamedTuple):
    """Each is (targets, outputs of one target, rows)."""

    y: Floats
    observed: Floats
    offset: Floats
    kind: Floats


@dataclass(frozen=True)
class Targets:
    columns: tuple[Target, ...]
    wide: bool  # whether y had a columns axis, which results then have too
    named: bool

    @classmethod
    def of_classes(cls, table: Table, wide: bool, original: Any) -> Targets:
        classes = find_classes(table, original)
        need_two(classes, f"The target {listing(table.names)}")
        likelihood = "bernoulli" if len(classes) == 2 else CATEGORICAL
        return cls(tuple(Target(n, likelihood, classes) for n in table.names), wide, table.named)

    @classmethod
    def of_numbers(
        cls, table: Table, wide: bool, likelihood: str | Mapping[Any, str], default: str
    ) -> Targets:
        if isinstance(likelihood, Mapping):
            chosen = {table.resolve(column): name for column, name in likelihood.items()}
        else:
            chosen = dict.fromkeys(table.names, likelihood)
        columns = []
        for name in table.names:
            kind = default if chosen.get(name, "auto") == "auto" else chosen[name]
            if not isinstance(kind, str) or kind not in OUTCOMES:
                options = listing(["auto", *OUTCOMES], most=10)
                raise PolytaskError(f"likelihood must be one of {options}, not {kind!r}.")
            classes = _two_labels(table, name) if kind == "bernoulli" else ()
            columns.append(Target(name, kind, classes))
        return cls(tuple(columns), wide, table.named)

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.columns]

    @cached_property
    def kinds(self) -> list[str]:
        return sorted({target.likelihood for target in self.columns})

    @property
    def likelihood(self) -> Likelihood:
        if self.kinds == [CATEGORICAL]:
            return Categorical(self.columns[0].n_outputs)
        parts = tuple(OUTCOMES[kind].likelihood for kind in self.kinds)
        return Mixed(parts) if len(parts) > 1 else parts[0]

    @property
    def share_units(self) -> bool:
        """Whether a further column could be read like these, before any of its values is seen."""
        return len(self.alike()) == 1

    def alike(self) -> list[list[int]]:
        """The positions of the columns, in groups of one kind and scale."""
        groups: dict[object, list[int]] = {}
        for i, target in enumerate(self.columns):
            groups.setdefault((target.likelihood, target.scale, target.log_shares), []).append(i)
        return list(groups.values())

    def read(self, table: Table) -> Floats:
        """(targets, rows). Where columns have names, an absent one counts as empty."""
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

    def decide(self, scores: Floats) -> Floats:
        """The likeliest classes, from (rows, outputs, heads) scores that lack their offset."""
        model = self.columns[0]
        own = self.columns[: scores.shape[1] // model.n_outputs]
        if model.likelihood != CATEGORICAL:
            return (scores + np.array([[t.scale.centre] for t in own]) > 0).astype(float)
        by_class = scores.reshape(len(scores), len(own), model.n_outputs, -1)
        return (by_class + np.array([t.log_shares for t in own])[..., None]).argmax(2).astype(float)

    def strangers(self, table: Table) -> list[str]:
        return [name for name in table.names if fold_name(name) not in self._positions]

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: i for i, name in enumerate(self.names)}
        return {fold_name(name): i for name, i in exact.items()} | exact

    def centred(self, values: Floats, exposure: Floats, *, pool: bool) -> Targets:
        """With `pool`, columns of one kind in like units share a scale, as in a long table."""
        columns = [t.centred(v, exposure) for t, v in zip(self.columns, values, strict=True)]
        for kind in self.kinds * pool:
            members = [i for i, target in enumerate(columns) if target.likelihood == kind]
            if _share_units([columns[i] for i in members], values[members]):
                pooled = values[members].ravel(), np.tile(exposure, len(members))
                common = columns[members[0]].centred(*pooled)
                for i in members:
                    columns[i] = replace(common, name=columns[i].name, classes=columns[i].classes)
        return replace(self, columns=tuple(columns))

    def extended(self, table: Table, exposure: Floats) -> Targets:
        """With the table's new columns as further targets, where the old ones show their kind."""
        if not (self.named and table.named) or len(self.kinds) > 1:
            return self
        model, columns = self.columns[0], list(self.columns)
        shared = self.share_units
        for name in self.strangers(table):
            target = replace(model, name=name)
            columns.append(target if shared else target.centred(target.read(table, name), exposure))
        return replace(self, columns=tuple(columns))

    def encode(self, values: Floats, exposure: Floats) -> Encoded:
        pairs = [t.encode(v, exposure) for t, v in zip(self.columns, values, strict=True)]
        y, offset = (np.stack(part) for part in zip(*pairs, strict=True))
        kind = np.array([self.kinds.index(target.likelihood) for target in self.columns])
        ones = np.ones_like(y)
        return Encoded(y, ones * ~np.isnan(values)[:, None], offset, ones * kind[:, None, None])


def _two_labels(table: Table, name: str) -> tuple[Label, ...]:
    """The labels that a yes/no column of a regressor reads as 0 and 1."""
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
    if columns[0].likelihood == CATEGORICAL or not columns[0].outcome.is_continuous:
        return True
    # A column with a few values says little about its units.
    telling = [t for t, v in zip(columns, values, strict=True) if (~np.isnan(v)).sum() >= 8]
    if not telling:
        return True
    centres, spreads = np.array([(t.scale.centre, t.scale.spread) for t in telling]).T
    typical = np.median(spreads)
    unlike = max(spreads.max() / typical, typical / spreads.min(), centres.std() / typical / 4)
    return bool(unlike < _SAME_UNITS)
