"""Tasks whose new rows are far from anything that the model expected."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np

from polytask.encoding.cells import Cells
from polytask.encoding.schema import Labelled
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.encoded import Encoded
from polytask.model.fitted import Fitted
from polytask.model.predictive import Predictive
from polytask.model.warp import Warp
from polytask.tables.ids import key_of
from polytask.tables.table import Table, cell_text, first, listing

_FEW = 3  # rows, below which only a wild value surprises
_FAR, _WILD = 3.7, 5.0  # normal deviates
_OTHER_UNIT, _ANY_UNIT = 5.0, 50.0  # times too large or too small: for a known task, and for any
_OTHER_RANGE = 20.0  # times a column's range, beyond it


class Surprises(NamedTuple):
    tasks: frozenset[str] = frozenset()
    off_scale: frozenset[str] = frozenset()  # those of them that seem to be in another unit
    example: str = ""  # of a value that does
    wild: Mask | None = None  # the cells of other tasks that do: (targets, rows)

    @classmethod
    def of(
        cls, fitted: Fitted, data: Labelled, predictive: Predictive, n_old: Mapping[str, int] = {}
    ) -> Surprises:
        """`n_old` counts each task's rows that the model has, where it cannot tell which."""
        schema = fitted.schema
        if schema.targets.are_classes:
            return cls()
        sides = schema.targets.read_sides(data.table)
        z = np.abs(predictive.normal_scores(data.values, np.random.default_rng(0), sides))
        if not (z > _FAR - 1).any():  # which spares most batches the rest
            return cls()
        cells, is_far, is_wild = Cells.of(schema, data, None), z > _FAR, z > _WILD
        (least, most), (_, most_of_any) = (
            _sizes(part)
            for part in (predictive, fitted.for_new_tasks().with_conformal(()).predict(data.table))
        )
        if schema.clock:  # a launch may be as large as any other series
            most = np.where(least > 0, most, np.maximum(most, most_of_any))
        size = np.abs(np.nan_to_num(data.values))
        factor = np.where(size > 0, size / (size.clip(least, most) + 1e-300), 1)  # 0 has no unit
        is_extreme = (factor > _ANY_UNIT) | (is_far & (factor < 1 / _ANY_UNIT))
        is_other = is_far & (predictive.task_rows > 0) & (abs(np.log(factor)) > np.log(_OTHER_UNIT))
        # Where tasks lie to both sides of 0, a ratio says little unless no task is that large.
        has_one_sign = [
            [
                not t.outcome.accepts(-np.ones(1))[0]
                or isinstance(t.scale, Warp)
                or abs(t.scale.centre) > 2 * t.scale.spread
            ]
            for t in schema.targets.columns
        ]
        is_telling = has_one_sign | (size > most_of_any)
        is_other, is_alone_enough = is_other & is_telling, is_extreme & is_wild & is_telling

        old = np.array([n_old.get(name, 0) for name in cells.ids])

        def mostly(holds: Mask, group: Index, least: int = _FEW) -> Annotated[Mask, "groups"]:
            """Whether it holds in most of each group's values of some target."""
            found = np.zeros(len(cells.ids), dtype=bool)
            for is_so, counts, of in zip(holds, cells.observed, group, strict=True):
                count, n_holding = (np.bincount(of, part, len(found)) for part in (counts, is_so))
                count = count - (old if of.any() else old.sum())
                found |= (count >= least) & (n_holding > count / 2)
            return found

        task = cells.task
        off_scale = mostly(is_extreme, task) | mostly(is_alone_enough, task, 1)
        if not schema.clock:  # one series may take off, or end, in earnest
            off_scale |= mostly(is_other, task)
        if mostly(is_other, 0 * task).any():
            off_scale |= mostly(is_other, task, 1)
        wild = is_alone_enough & ~off_scale[task]
        surprising = off_scale | mostly(is_far & ~wild, task) | mostly(is_wild & ~wild, task, 1)
        example = ""
        if off_scale.any():
            target, row = np.argwhere(off_scale[task] & (is_extreme | is_other))[0]
            name, value = schema.targets.names[target], data.values[target, row]
            example = (
                f"{name!r} is {value:g} in row {data.table.row_number(row)}, for an expected "
                f"{predictive.mean()[target, row]:.3g}"
            )
        ids = np.array(cells.ids, dtype=object)
        return cls(
            frozenset(ids[surprising]),
            frozenset(ids[off_scale]),
            example,
            wild if wild.any() else None,
        )

    def refuse_other_units(self) -> None:
        if self.off_scale:
            raise PolytaskError(
                f"The new rows of the task(s) {listing(map(key_of, sorted(self.off_scale)))} seem "
                f"to be in another unit: {self.example}. Nothing was learnt. Correct them or, if "
                "they are right, give them with replace=True (--replace), in place of what those "
                "tasks had."
            )


def refuse_inputs_in_other_units(fitted: Fitted, table: Table, encoded: Encoded) -> None:
    """A new task may honestly be far larger than all others, so only known ones count."""
    domain = fitted.domain
    if not (excess := domain.excess(encoded.features)).any():
        return
    is_known = np.array([task in fitted.store for task in encoded.ids])[encoded.rows.task]
    is_off = (abs(excess) > _OTHER_RANGE * domain.span) & ~domain.is_time & (domain.span > 0)
    rows = encoded.row[is_known]
    for column in np.flatnonzero(is_off[rows].sum(0) > len(rows) / 2):
        name, row = fitted.schema.encoder.columns[column].name, first(is_off[:, column])
        problem = (
            f"{cell_text(table[name][row])} seems to be in another unit than at the fit, as do "
            "most of the column's values. Nothing was learnt. Correct them, or fit again."
        )
        raise table.error(name, row, problem)


def _sizes(predictive: Predictive) -> tuple[Floats, Floats]:
    """The least and the greatest plausible size of each value."""
    lower, upper = predictive.interval(0.9).swapaxes(0, 1)
    reach = np.abs(predictive.mean()) + predictive.deviation()  # a rare event's interval is 0 to 0
    return np.maximum(np.maximum(lower, -upper), 0), np.maximum(np.maximum(upper, -lower), reach)
