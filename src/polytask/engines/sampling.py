"""Count a table's tasks, and draw the sample on which all that they share is fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polytask.engines.base import Engine, Raw, stacked
from polytask.engines.census import Census
from polytask.engines.dealing import Deal, looked_up, row_hashes, task_hashes
from polytask.errors import PolytaskError, counted, warn
from polytask.model.arrays import Mask
from polytask.tables import streams
from polytask.tables.ids import read_ids

_PIECES = 8  # of a shard, beyond which a task or a group is split
_SAMPLED_ROWS = 2048  # of one task, if others can fill the sample
_SAMPLED_SERIES = 12  # at least
_RELATIVES = 8  # neighbouring tasks are sampled together, so that a sample shows what they share


@dataclass(frozen=True)
class Sizes:
    task: tuple[str, ...]
    counts: pl.DataFrame  # the group, task and rows of each task, by their hashes
    n_partitions: int

    @classmethod
    def of(cls, engine: Engine, task: Sequence[str]) -> Sizes:
        counts, n_partitions, left_out = [], 0, 0
        for found, lost in engine.map(partial(_counts, task)):
            counts.append(found)
            n_partitions, left_out = n_partitions + 1, left_out + lost
            if sum(map(len, counts)) > 2 * len(counts[0]) + streams.SHARD_ROWS:
                counts = [pl.concat(counts).group_by("group", "task").sum()]
        if not any(map(len, counts)):
            raise PolytaskError("The target is empty or has a weight of zero in every row.")
        if left_out:
            warn(f"Left out {counted(left_out, 'row')} with an empty target or a weight of zero.")
        return cls(
            tuple(task),
            pl.concat(counts).group_by("group", "task").sum().sort("group", "task"),
            n_partitions,
        )

    @property
    def n_rows(self) -> int:
        return int(self.counts["rows"].sum())

    def deal(self, key: Sequence[str], *, are_series: bool) -> Deal:
        """Deal the rows into shards. A series is filtered in order, so it stays whole."""
        most, rows = max(streams.SHARD_ROWS // _PIECES, 1), pl.col("rows")
        groups = self.counts.group_by("group").agg(rows.sum()).filter(rows > most)
        huge = self.counts.filter(rows > most, not are_series).select("task", (rows / most).ceil())
        count = -(-self.n_rows // streams.SHARD_ROWS)
        return Deal(self.task, count, groups["group"].to_numpy(), dict(huge.rows()), tuple(key))

    def chances(
        self, rng: np.random.Generator, budget: int, *, are_series: bool
    ) -> dict[int, float]:
        """Choose the sample's tasks, and the share of each one's rows that it takes."""
        sizes = self.counts["rows"].to_numpy()
        most = max(budget // len(sizes), budget // _SAMPLED_SERIES if are_series else _SAMPLED_ROWS)
        taken = sizes if self.n_rows <= budget else sizes.clip(None, most)
        run = np.arange(len(sizes)) // (_RELATIVES if len(self.task) > 1 else 1)
        order = np.argsort(rng.permutation(run[-1] + 1)[run], kind="stable")
        chosen = order[: max((taken[order].cumsum() <= budget).sum(), 2)]
        return dict(
            zip(self.counts["task"].gather(chosen), (taken / sizes)[chosen].tolist(), strict=True)
        )


def _counts(task: Sequence[str], whole: Raw) -> tuple[pl.DataFrame, int]:
    table = whole.usable().table
    both = pl.DataFrame(dict(zip(("group", "task"), task_hashes(table, task), strict=True)))
    counts = both.group_by("group", "task").agg(rows=pl.len().cast(pl.Int64))
    return counts, whole.table.n_rows - table.n_rows


def draw_sample(
    engine: Engine, sizes: Sizes, chances: dict[int, float]
) -> tuple[Raw, tuple[str, ...]]:
    """Draw the chosen tasks' rows, and others with any level, class or range that those lack.

    It also names the columns whose levels are too many to recur within the sample.
    """
    parts = [*filter(None, engine.map(partial(_sampled, sizes.task, chances)))]
    sample = stacked(parts)
    if sample.table.n_rows == sizes.n_rows:
        return sample, ()
    names = list(map(sample.table.resolve, sizes.task))
    census, parts = Census(*sample[:2], read_ids(sample.table, names)[1], names), [sample]
    work = partial(_wanted, names, chances, census.for_one_of(1), sizes.n_partitions)
    for offered, sketches in engine.map(work):
        census.add(sketches)
        if offered and len(rows := census.wanted(*offered[:2], read_ids(offered.table, names)[1])):
            parts.append(offered.take(rows))
    return stacked(parts), census.recurring


def _is_sampled(task: Sequence[str], chances: dict[int, float], raw: Raw) -> Mask:
    chance = looked_up(task_hashes(raw.table, task)[1], chances, 0)
    if not (chance % 1).any():
        return np.asarray(chance > 0)
    return np.asarray(
        (row_hashes(raw.table, ()) ^ row_hashes(raw.targets, ()) << 1) / 2**64 < chance
    )


def _sampled(task: Sequence[str], chances: dict[int, float], whole: Raw) -> Raw | None:
    rows = np.flatnonzero(_is_sampled(task, chances, raw := whole.usable()))
    return stacked([raw.take(rows)]) if len(rows) else None


def _wanted(
    task: Sequence[str], chances: dict[int, float], census: Census, n_partitions: int, whole: Raw
) -> tuple[Raw | None, dict[str, pl.DataFrame]]:
    raw = whole.usable()
    raw = raw.take(np.flatnonzero(~_is_sampled(task, chances, raw)))
    if not raw.table.n_rows:
        return None, {}
    rows = census.for_one_of(n_partitions).wanted(*raw[:2], read_ids(raw.table, task)[1])
    return stacked([raw.take(rows)]) if len(rows) else None, census.sketches_of(raw.table)
