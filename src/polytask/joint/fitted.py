"""What a joint network learns: the weights of a trunk, and of each task's head."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema, in_canonical_order
from polytask.errors import PolytaskError
from polytask.joint.objectives import HeadGroup, HeadsAlone, TrunkAndHeads
from polytask.joint.restarts import Solution
from polytask.joint.stacks import Stack
from polytask.model.arrays import Floats, Index
from polytask.tables.frames import as_table
from polytask.tables.ids import read_ids
from polytask.tables.table import Table

Solve = Callable[[Any], Solution]

_CHUNK_ROWS = 4096
_AVERAGED_HEADS = 200  # for a task that has none


@dataclass(frozen=True)
class Heads:
    """Of one architecture."""

    stack: Stack
    ids: tuple[str, ...]
    weights: Tensor  # (tasks, weights)

    @cached_property
    def position(self) -> dict[str, int]:
        return {task: i for i, task in enumerate(self.ids)}

    def only(self, kept: Sequence[int]) -> Heads:
        return Heads(self.stack, tuple(self.ids[i] for i in kept), self.weights[list(kept)])


@dataclass(frozen=True)
class JointFit:
    schema: Schema
    trunk: Stack
    weights: Tensor
    heads: tuple[Heads, ...] = ()
    # Of the latest fit or adaptation:
    error: float = 0.0
    solved: bool = False
    n_rounds: int = 0

    @property
    def is_binary(self) -> bool:
        return bool(self.schema.targets.columns[0].classes)

    @property
    def ids(self) -> list[str]:
        return sorted(task for heads in self.heads for task in heads.ids)

    def read(self, X: Any, *, features_only: bool = False) -> Table:
        table = as_table(X, wanted=self.schema.needed)
        return self.schema.conform(table, "JointNetwork", features_only=features_only)

    def learn(
        self,
        data: Labelled,
        head_of: Callable[[str], Stack],
        penalty: float,
        solve: Solve,
        *,
        frozen: bool,
    ) -> JointFit:
        """With heads for these tasks, in place of any that they had."""
        encoded = in_canonical_order(self.schema.encode(data.table, data))
        inputs, names = (
            torch.from_numpy(encoded.rows.inputs).float().T.contiguous(),
            np.array(encoded.ids, dtype=object),
        )
        rows = np.column_stack([encoded.rows.task, encoded.rows.input, encoded.rows.y[0]])
        distinct, position = np.unique(rows, axis=0, return_inverse=True)
        (task, input), y = distinct[:, :2].T.astype(np.intp), distinct[:, 2]
        weight = np.bincount(position.ravel(), encoded.rows.weight).astype(np.float64)

        stacks = list(map(head_of, encoded.ids))
        members = {s: torch.tensor([s == other for other in stacks]) for s in dict.fromkeys(stacks)}
        groups = tuple(
            HeadGroup(stack, self.is_binary, penalty, task, input, y, weight).only(mask)
            for stack, mask in members.items()
        )
        if frozen or not len(self.weights):
            features = self.trunk(self.weights, inputs)
            found = [solve(HeadsAlone(group, features)) for group in groups]
            trunk, learnt = self.weights, [solution.weights for solution in found]
        else:
            found = [solve(problem := TrunkAndHeads(self.trunk, groups, inputs))]
            [trunk], *learnt = (part[0] for part in problem.split(found[0].weights[None]))
        error, solved, n_rounds = (torch.cat(part) for part in list(zip(*found, strict=True))[1:])
        if not error.isfinite().all():
            raise PolytaskError("Training diverged: the network's outputs are no longer finite.")
        new = (
            Heads(stack, tuple(names[mask.numpy()]), weights)
            for (stack, mask), weights in zip(members.items(), learnt, strict=True)
        )
        heads = (*self._without(set(encoded.ids)), *new)
        error = error.double().mean() * self._unit**2
        outcome = float(error), bool(solved.all()), int(n_rounds.max())
        return JointFit(self.schema, self.trunk, trunk, heads, *outcome)

    def _without(self, gone: Collection[str]) -> Iterator[Heads]:
        for heads in self.heads:
            if kept := [i for i, task in enumerate(heads.ids) if task not in gone]:
                yield heads.only(kept)

    def represent(self, table: Table) -> Tensor:
        """(width, rows)."""
        inputs = torch.from_numpy(self.schema.encoder.encode(table).inputs).T
        return torch.cat([self.trunk(self.weights, x) for x in inputs.split(_CHUNK_ROWS, 1)], 1)

    def predict(self, table: Table) -> tuple[Floats, Index]:
        """The outputs, and the rows of unseen tasks, which get the mean of the known heads'."""
        (ids, task), features = read_ids(table, self.schema.task), self.represent(table)
        outputs, is_unseen = np.empty(len(task)), np.ones(len(task), dtype=bool)
        for heads in self.heads:
            own = np.array([heads.position.get(name, -1) for name in ids])[task]
            is_unseen &= own < 0
            for rows in _chunks(np.flatnonzero(own >= 0)):
                scores = heads.stack(heads.weights[own[rows]], features.T[rows, :, None])
                outputs[rows] = self._outputs(scores.flatten())
        some = self.thinned(_AVERAGED_HEADS) if is_unseen.any() else self
        for rows in _chunks(unseen := np.flatnonzero(is_unseen)):
            outputs[rows] = some.every_output(features[:, rows]).mean(1)
        return outputs, unseen

    def thinned(self, most: int) -> JointFit:
        """With about `most` heads, evenly chosen."""
        step = -(-sum(len(heads.ids) for heads in self.heads) // most)
        return replace(self, heads=tuple(h.only(range(0, len(h.ids), step)) for h in self.heads))

    def every_output(self, features: Tensor) -> Floats:
        """(rows, heads)."""
        scores = [heads.stack(heads.weights, features)[:, 0] for heads in self.heads]
        return self._outputs(torch.cat(scores).T)

    def _outputs(self, scores: Tensor) -> Floats:
        if self.is_binary:
            return scores.sigmoid().numpy()
        return self.schema.targets.columns[0].scale.centre + self._unit * scores.numpy()

    @property
    def _unit(self) -> float:
        return self.schema.targets.columns[0].scale.spread


def _chunks(rows: Index) -> list[Index]:
    return [rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS)]
