"""Tasks whose new rows are far from anything that the model expected."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from polytask.encoding.cells import Cells
from polytask.encoding.schema import Labelled
from polytask.errors import PolytaskError
from polytask.model.arrays import Floats, Index, Mask
from polytask.model.predictive import Predictive
from polytask.serving.fitted import Fitted
from polytask.tables.ids import key_of
from polytask.tables.table import listing

_FEW = 3  # rows, below which only a wild value surprises
_FAR, _WILD = 3.7, 5.0  # normal deviates
_OTHER_UNIT, _ANY_UNIT = 5.0, 50.0  # times too large or too small: for a known task, and for any


class Surprises(NamedTuple):
    tasks: frozenset[str] = frozenset()
    off_scale: frozenset[str] = frozenset()  # those of them that seem to be in another unit
    example: str = ""  # of a value that does

    @classmethod
    def of(cls, fitted: Fitted, data: Labelled, predictive: Predictive) -> Surprises:
        schema = fitted.schema
        if schema.targets.are_classes:
            return cls()
        sides = schema.targets.read_sides(data.table)
        z = np.abs(predictive.normal_scores(data.values, np.random.default_rng(0), sides))
        if not (z > _FAR - 1).any():  # which spares most batches the rest
            return cls()
        cells, is_far, is_wild = Cells.of(schema, data, None), z > _FAR, z > _WILD
        (least, most), (_, most_of_any) = (
            _sizes(own) for own in (predictive, fitted.of_no_task().predict(data.table))
        )
        if schema.clock:  # a launch may be as large as any other series
            most = np.where(least > 0, most, np.maximum(most, most_of_any))
        size = np.abs(np.nan_to_num(data.values))
        factor = np.where(size > 0, size / (size.clip(least, most) + 1e-300), 1)  # 0 has no unit
        is_extreme = (factor > _ANY_UNIT) | (is_far & (factor < 1 / _ANY_UNIT))
        is_other = is_far & (predictive.task_rows > 0) & (abs(np.log(factor)) > np.log(_OTHER_UNIT))
        # Where tasks lie to both sides of 0, a ratio says little unless no task is that large.
        has_one_sign = [
            [not t.outcome.accepts(-np.ones(1))[0] or abs(t.scale.centre) > 2 * t.scale.spread]
            for t in schema.targets.columns
        ]
        is_telling = has_one_sign | (size > most_of_any)
        is_other, is_alone_enough = is_other & is_telling, is_extreme & is_wild & is_telling

        def mostly(holds: Mask, group: Index, least: int = _FEW) -> Annotated[Mask, "groups"]:
            """Whether it holds in most of each group's values of some target."""
            found = np.zeros(len(cells.ids), dtype=bool)
            for own, counts, of in zip(holds, cells.observed, group, strict=True):
                count, n_holding = (np.bincount(of, part, len(found)) for part in (counts, own))
                found |= (count >= least) & (n_holding > count / 2)
            return found

        task = cells.task
        off_scale = mostly(is_extreme, task) | mostly(is_alone_enough, task, 1)
        if not schema.clock:  # one series may take off, or end, in earnest
            off_scale |= mostly(is_other, task)
        if mostly(is_other, 0 * task).any():
            off_scale |= mostly(is_other, task, 1)
        surprising = off_scale | mostly(is_far, task) | mostly(is_wild, task, 1)
        surprising[task[is_alone_enough]] = True
        example = ""
        if off_scale.any():
            target, row = np.argwhere(off_scale[task] & (is_extreme | is_other))[0]
            name, value = schema.targets.names[target], data.values[target, row]
            example = (
                f"{name!r} is {value:g} in row {data.table.row_number(row)}, for an expected "
                f"{predictive.mean()[target, row]:.3g}"
            )
        ids = np.array(cells.ids, dtype=object)
        return cls(frozenset(ids[surprising]), frozenset(ids[off_scale]), example)

    def refuse_other_units(self) -> None:
        if self.off_scale:
            raise PolytaskError(
                f"The new rows of the task(s) {listing(map(key_of, sorted(self.off_scale)))} seem "
                f"to be in another unit: {self.example}. Nothing was learnt. Correct them or, if "
                "they are right, give them with replace=True (--replace), in place of what those "
                "tasks had."
            )


def _sizes(predictive: Predictive) -> tuple[Floats, Floats]:
    """The least and the greatest plausible size of each value."""
    lower, upper = predictive.interval(0.9).swapaxes(0, 1)
    reach = np.abs(predictive.mean()) + predictive.deviation()  # a rare event's interval is 0 to 0
    return np.maximum(np.maximum(lower, -upper), 0), np.maximum(np.maximum(upper, -lower), reach)
