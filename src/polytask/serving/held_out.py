"""Rows that a model has not learnt from, with the checks on which its guarantees rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polytask import checks
from polytask.encoding.cells import Cells
from polytask.encoding.copies import originals
from polytask.encoding.labelled import Labelled
from polytask.errors import PolytaskError, warn
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.fitted import Fitted
from polytask.model.predictive import Predictive
from polytask.model.terms import Dynamic
from polytask.serving.repeats import Seen
from polytask.tables.ids import outermost
from polytask.tables.table import listing

Measure = Callable[[Predictive, Floats], Floats]

_COMPARED_TASKS = 200


@dataclass(frozen=True)
class HeldOut:
    fitted: Fitted
    cells: Cells
    scope: str

    @classmethod
    def of(cls, fitted: Fitted, data: Labelled, scope: str) -> HeldOut:
        """Check held-out rows.

        `scope` is "known" for the model's tasks; any other is about new tasks.
        """
        schema, data = fitted.schema, fitted.schema.usable(data)
        # In a guarantee, a copy is no further draw.
        data = data.only(
            ~np.isnan(data.values) & (originals(schema, data) == np.arange(data.table.n_rows))
        )
        if schema.clock and scope != "new":
            raise PolytaskError(
                "This model forecasts, so a task's rows are not independent draws. Only whole "
                "held-out tasks give a guarantee: use the scope 'new'."
            )
        cells = Cells.of(schema, data, schema.clock.read(data.table) if schema.clock else None)
        held = cls(fitted.with_conformal(()), cells, scope)
        held._check_known() if scope == "known" else held._check_new()
        return held

    def group_of(self, task: str) -> str:
        """Give a task's id in the first column that the user named."""
        return outermost(self.fitted.schema.stated(task))

    @cached_property
    def of_new_groups(self) -> bool:
        """Whether the tasks are in new groups, which are then the independent draws."""
        trained = set(map(self.group_of, self.fitted.trained))
        is_new = self.scope == "new" and trained.isdisjoint(map(self.group_of, self.cells.ids))
        return self.fitted.schema.is_nested and is_new

    @property
    def unit(self) -> Index:
        """The independent draw to which each task belongs."""
        ids = self.cells.ids
        groups = np.array(list(map(self.group_of, ids)), dtype=object)
        return (
            np.unique(groups, return_inverse=True)[1] if self.of_new_groups else np.arange(len(ids))
        )

    @cached_property
    def fresh(self) -> Fitted:
        """The model with no rows of these units, and in which they cannot teach each other."""
        fitted, name = self.fitted, self.group_of if self.of_new_groups else str
        units = set(map(name, self.cells.ids))
        if fitted.schema.is_nested:
            fitted = fitted.forget({task for task in fitted.store.ids if name(task) in units})
        fitted = fitted.for_new_tasks()
        apart = not self.of_new_groups or fitted.schema.is_swapped
        return fitted.with_term(replace(fitted.grouped, apart=apart))

    @property
    def conditions(self) -> str:
        """What a guarantee takes as given, beyond what it does for flat tasks."""
        schema, said = self.fitted.schema, ""
        if self.of_new_groups:
            said += (
                f" Here the independent draws are the {self.unit.max() + 1:,} groups of "
                f"{schema.stated_task[0]!r}: they count equally, and each learns from its shots."
            )
        if schema.is_nested and (schema.is_swapped or not self.of_new_groups):
            said += f" It is conditional on the groups of {listing(schema.task[:-1])}, as fitted."
        if schema.crossed:
            names = listing(column.name for column in schema.crossed)
            said += f" It is conditional on the ids of {names}, with their effects held as fitted."
        return said

    def _listed(self, ids: list[str]) -> str:
        return listing(map(self.fitted.schema.key_of, ids))

    def _check_new(self) -> None:
        fitted = self.fitted
        if seen := sorted(fitted.trained_tasks.intersection(self.cells.ids)):
            raise PolytaskError(
                f"The task(s) {self._listed(seen)} trained the trunk, so they say nothing "
                "about a new task. Give tasks that the fit never saw, or use the scope 'known'."
            )
        if fitted.crossings and (seen := [task for task in self.cells.ids if task in fitted.store]):
            raise PolytaskError(
                f"The task(s) {self._listed(seen)} have taught the crossed ids' effects. "
                "Use the model from before it was adapted on them."
            )
        if (
            fitted.terms_of(Dynamic)
            and (fitted.recall(self.cells.ids).latest > fitted.horizon).any()
        ):
            raise PolytaskError(
                "Some of these tasks have moved the path that all tasks share. Use the model from "
                "before it was adapted on them."
            )
        if fitted.schema.targets_are_tasks and not fitted.schema.targets.share_units:
            raise PolytaskError(
                "The target columns differ in kind or units, so a new one is not a draw from "
                "among them. Use the scope 'known'."
            )
        if fitted.n_trained > len(fitted.trained):
            warn(
                f"The model no longer has the ids of {fitted.n_trained - len(fitted.trained):,} "
                "task(s) that trained its trunk. Make sure that none of them is among these."
            )

    def _check_known(self) -> None:
        store, cells = self.fitted.store, self.cells
        if unknown := sorted(set(cells.ids).difference(store.ids)):
            raise PolytaskError(
                f"The model has no head for {self._listed(unknown)}. Leave such tasks "
                "out, or use the scope 'new'."
            )
        encoded = self.fitted.schema.encode(cells.data.table, cells.data)
        _, is_known, is_replay, is_suspect = Seen.of(self.fitted, cells.data, encoded)
        if share := np.mean(is_known | is_replay | is_suspect):
            raise PolytaskError(
                f"About {share:.0%} of these are rows that the model learnt from. "
                "Give only held-out ones."
            )
        if self._are_all_its_rows(self.fitted.ledger.recall(cells.ids).mask == 0):
            raise PolytaskError(
                "These are the rows that the model learnt from. Give held-out ones."
            )

    def _are_all_its_rows(self, is_unrecorded: Mask) -> bool:
        """Test whether these rows alone give the same sums again, for tasks with no digest."""
        cells, fitted = self.cells, self.fitted
        if not len(tasks := np.flatnonzero(is_unrecorded)[:_COMPARED_TASKS]):
            return False
        some, rows = (
            [cells.ids[i] for i in tasks],
            cells.data.only(cells.observed & np.isin(cells.task, tasks)),
        )
        again = fitted.adapt(rows, discard=True, alone=True).recall(some).sums[0]
        is_same = np.isclose(again, fitted.recall(some).sums[0], rtol=1e-4, atol=1e-9)
        share = np.all(is_same, axis=(0, 1, 3, 4)).mean()
        # Where an outcome is rare, most tasks' fresh rows honestly equal their old ones.
        return bool(share == 1 or (share > 0.5 and fitted.blend.likelihood.is_continuous))

    def measure(self, shots: int, measure: Measure, rng: np.random.Generator) -> Floats:
        """Measure each cell, or give NaN.

        A new task first learns from `shots` rows, which get NaN.
        """
        cells, fitted = self.cells, self.fitted
        query: Mask = cells.observed
        if self.scope == "new":
            if cells.sizes.max() <= checks.count("shots", shots, least=0):
                raise PolytaskError(f"No task has more than {shots} row(s). Ask for fewer shots.")
            rank = cells.ranks(rng)
            query = cells.after(rank, np.full_like(cells.sizes, shots))
            if not query.any():
                raise PolytaskError(f"No task has a row later than its first {shots}.")
            fitted = self.fresh
            if shots:
                fitted = fitted.adapt(
                    cells.data.only(cells.observed & (rank < shots)), discard=False, alone=True
                )
        rows = cells.data.only(query)
        return cells.spread(measure(fitted.predict(rows.table), rows.values), query)

    def too_small(self, shots: int) -> list[str]:
        """List the tasks that have no row left to test."""
        cells, counts = self.cells, np.full_like(self.cells.sizes, shots * (self.scope == "new"))
        query = cells.after(cells.ranks(np.random.default_rng(0)), counts)
        return [cells.ids[i] for i in np.setdiff1d(np.arange(len(cells.ids)), cells.task[query])]
