"""Baxter's own algorithm: a trunk and a small network for each task, trained together."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import nn

from polytask import checks
from polytask.arguments import ColumnRef, RandomState, generator, listed
from polytask.encoding.features.columns import Column, NumberColumn
from polytask.encoding.inputs import read_weights, split_target
from polytask.encoding.labelled import Labelled
from polytask.encoding.schema import Schema
from polytask.encoding.targets import Target, Targets
from polytask.errors import PolytaskError, warn, warn_if_mostly_unseen
from polytask.joint.fitted import JointFit
from polytask.joint.restarts import METHODS, Budget, by_redrawing, by_the_thesis
from polytask.joint.saving import JointCodec, head_roles
from polytask.joint.stacks import ModuleStack, SigmoidStack, Stack
from polytask.model.arrays import Floats
from polytask.model.scale import Scale
from polytask.persistence.estimator import HasFitted, fitted_of, with_fitted
from polytask.persistence.files import Saved, save
from polytask.report.progress import progress_bar
from polytask.tables.ids import id_of, key_of, read_ids
from polytask.tables.numbers import read_numbers
from polytask.tables.table import Table, listing
from polytask.training.scale.devices import cpu_by_default, private_torch_state

Architecture = Sequence[int] | nn.Module

_OWNER = "JointNetwork"
_MAX_WIDTH = 4096


class JointNetwork(HasFitted[JointFit], RegressorMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Train a shared network and a small one for each task together, as Baxter does (4.2.2).

    It minimises the mean over tasks of the squared error. If every target is 0 or 1, a sigmoid
    follows each head. It needs PyTorch.

    Args:
        task: The column that names each row's task.
        trunk: The widths of its sigmoid layers, or a module from (rows, encoded columns) to (rows,
            any width). With no layers, the tasks share nothing.
        head: The widths of each head's hidden sigmoid layers, or a module from the trunk's outputs
            to one score. A mapping gives tasks their own, with the key None for all the others.
        method: "redraw" runs Adam, then keeps the trunk and redraws the heads that still misfit.
            "thesis" is the procedure of 4.2.3: clipped conjugate gradients, from new weights in
            every round.
        n_restarts: How many starts run side by side in each round.
        max_rounds: After which the best weights so far are kept, if none has met the stopping rule.
        head_penalty: Times a head's squared weights, added to its task's sum of squared
            standardised errors. The thesis has none, but noisy targets need one, such as 0.01.
        categorical: Columns whose numbers are codes for categories.
        random_state: The same value gives the same result.
        verbose: Whether to show progress.

    Examples:
        >>> import polytask
        >>> table = polytask.environments.Translations().sample(3, 10, random_state=0).table
        >>> model = polytask.JointNetwork("task", trunk=(3, 2), random_state=0)
        >>> model.fit(table, "y").tasks_
        ['t0', 't1', 't2']
    """

    def __init__(
        self,
        task: ColumnRef | Sequence[ColumnRef] | None = None,
        *,
        trunk: Architecture = (8, 3),
        head: Architecture | Mapping[Any, Architecture] = (2,),
        method: str = "redraw",
        n_restarts: int = 16,
        max_rounds: int = 10,
        head_penalty: float = 0.0,
        categorical: ColumnRef | Sequence[ColumnRef] | None = None,
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.task = task
        self.trunk = trunk
        self.head = head
        self.method = method
        self.n_restarts = n_restarts
        self.max_rounds = max_rounds
        self.head_penalty = head_penalty
        self.categorical = categorical
        self.random_state = random_state
        self.verbose = verbose

    @cpu_by_default()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the trunk and the heads. Each task counts equally.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            y: The targets, or the name of their column in X.
            sample_weight: Weights that share out each task's count among its rows.

        Returns:
            The model itself.

        Examples:
            >>> model.fit(table, "y").solved_
            True
        """
        wanted = [name for name in listed(self.task) if isinstance(name, str)]
        table, column, _, _ = split_target(X, y, wanted, sample_weight)
        task = tuple(map(table.resolve, listed(self.task)))
        schema = Schema(table.names, table.named, task, _target(column), None)
        data = _labelled(schema, table, column, sample_weight)
        schema = schema.fit(data, None, [table.resolve(c) for c in listed(self.categorical)])
        columns = tuple(_keeping_bits(c, data.table) for c in schema.encoder.columns)
        encoder = dataclasses.replace(schema.encoder, columns=columns)
        trunk = _stack(
            self.trunk, "trunk", encoder.encode(table.take(np.arange(1))).inputs.shape[1]
        )
        start = trunk.draw(np.random.default_rng(0))  # only its size matters
        unfitted = JointFit(dataclasses.replace(schema, encoder=encoder), trunk, start)
        self._fitted = self._learn(unfitted, data, frozen=False)
        if isinstance(self.head, Mapping):
            named = {id_of(task) for task in self.head if task is not None}
            if absent := sorted(named.difference(self._fitted.ids)):
                warn(f"head names the task(s) {listing(map(key_of, absent))}, which X lacks.")
        return self

    @cpu_by_default()
    def adapt(self, X: Any, y: Any, sample_weight: Any = None, replace: bool = False) -> Self:
        """Train heads for these tasks, on the frozen trunk.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            y: The targets, or the name of their column in X.
            sample_weight: A weight for each row, or the name of their column.
            replace: Whether known tasks may get new heads.

        Returns:
            A new model. This one is unchanged.

        Examples:
            >>> len(model.adapt(table, "y", replace=True).tasks_)
            3
        """
        check_is_fitted(self)
        schema = self._fitted.schema
        table, column, _, _ = split_target(X, y, schema.needed, sample_weight)
        data = _labelled(schema, schema.conform(table, _OWNER), column, sample_weight)
        known = set(read_ids(data.table, schema.task)[0]).intersection(self._fitted.ids)
        if known and not replace:
            raise PolytaskError(
                "A JointNetwork keeps no rows, so it cannot add to the task(s) "
                f"{listing(map(key_of, sorted(known)))}. Pass all their rows, with replace=True."
            )
        return with_fitted(self, self._learn(self._fitted, data, frozen=True))

    @cpu_by_default()
    def predict(self, X: Any) -> Floats:
        """Predict each row. A task with no head gets the mean of the other heads' outputs.

        Args:
            X: The rows: a dataframe, an array or a file's path.

        Returns:
            An array of (rows,).

        Examples:
            >>> model.predict(table).shape
            (30,)
        """
        table = fitted_of(self).read(X)
        outputs, unseen = self._fitted.predict(table)
        warn_if_mostly_unseen(len(unseen) / len(outputs))
        return outputs

    @cpu_by_default()
    def transform(self, X: Any) -> Floats:
        """Compute the trunk's outputs.

        Args:
            X: The rows. They need no task column.

        Returns:
            An array of (rows, the trunk's last width).

        Examples:
            >>> model.transform(table).shape
            (30, 2)
        """
        table = fitted_of(self).read(X, features_only=True)
        return self._fitted.represent(table).T.contiguous().numpy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R² over the rows that have a target.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            y: The targets, or the name of their column in X.
            sample_weight: A weight for each row, or the name of their column.

        Returns:
            A number of at most 1.

        Examples:
            >>> round(model.score(table, "y"), 1)
            1.0
        """
        check_is_fitted(self)
        table, column, _, _ = split_target(X, y, self._fitted.schema.needed, sample_weight)
        values, weight = (
            read_numbers(column, column.names[0]),
            read_weights(sample_weight, table),
        )
        known = np.flatnonzero(~np.isnan(values))
        own = None if weight is None else weight[known]
        return float(r2_score(values[known], self.predict(table)[known], sample_weight=own))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file.

        Args:
            path: The file to write.

        Examples:
            >>> model.save("joint.safetensors")
        """
        save(path, Saved(_OWNER, self.get_params(deep=False), fitted_of(self)), JointCodec())

    @property
    def tasks_(self) -> list[str | tuple[str, ...]]:
        """The ids of the tasks that have a head, as text."""
        return [key_of(task) for task in self._fitted.ids]

    @property
    def error_(self) -> float:
        """The error (4.3) that the latest fit or adaptation reached, with any penalty."""
        return self._fitted.error

    @property
    def solved_(self) -> bool:
        """Whether it met the stopping rule: an error below 10⁻⁶, or every row within 0.01."""
        return self._fitted.solved

    @property
    def n_rounds_(self) -> int:
        """How many rounds of restarts it took."""
        return self._fitted.n_rounds

    @property
    def n_features_in_(self) -> int:
        """How many columns X had at fit."""
        return len(self._fitted.schema.names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _learn(self, start: JointFit, data: Labelled, *, frozen: bool) -> JointFit:
        is_thesis = checks.one_of("method", self.method, METHODS) == "thesis"
        penalty, rng = (
            checks.non_negative("head_penalty", self.head_penalty),
            generator(self.random_state),
        )
        counts = (
            checks.count("n_restarts", self.n_restarts),
            checks.count("max_rounds", self.max_rounds),
        )
        head_of = self._heads(len(start.represent(data.table.take(np.arange(1)))))
        with progress_bar(self.verbose) as progress, private_torch_state(torch.device("cpu"), rng):
            budget = Budget(*counts, rng, partial(progress, "Rounds of restarts"))
            solve = partial(by_the_thesis if is_thesis else by_redrawing, budget=budget)
            return start.learn(data, head_of, penalty, solve, frozen=frozen)

    def _heads(self, width: int) -> Callable[[str], Stack]:
        roles = head_roles(self.head)
        built: dict[int, Stack] = {}  # tasks that name one module form one batch
        for role, architecture in roles.items():
            if id(architecture) not in built:
                built[id(architecture)] = _stack(architecture, role, width)

        def head_of(task: str) -> Stack:
            if (architecture := roles.get(f"head {task}", roles.get("head"))) is None:
                raise PolytaskError(
                    f"head names no network for the task {key_of(task)!r}. Add it, or the key None."
                )
            return built[id(architecture)]

        return head_of


def _stack(architecture: Architecture, role: str, fan_in: int) -> Stack:
    name, is_head = role.split()[0], role != "trunk"
    if not isinstance(architecture, nn.Module):
        if not isinstance(architecture, list | tuple):
            checks.refuse(name, "a tuple of widths or a torch.nn.Module", architecture)
        widths = [checks.count(f"A width of the {name}", width) for width in architecture]
        checks.at_most(f"A width of the {name}", max(widths, default=0), _MAX_WIDTH)
        return SigmoidStack((fan_in, *widths, *[1] * is_head), is_head)
    stack = ModuleStack(copy.deepcopy(architecture).cpu().float().eval(), role)
    try:
        with torch.no_grad(), torch.random.fork_rng([]):  # this also gives lazy layers their shapes
            torch.default_generator.manual_seed(0)
            outputs = stack.module(torch.zeros(2, fan_in))
    except RuntimeError as error:
        raise PolytaskError(f"The {name} cannot read {fan_in} column(s): {error}") from None
    try:
        stack(stack.own, torch.zeros(fan_in, 2))
    except RuntimeError as error:
        raise PolytaskError(
            f"Restarts run under torch.vmap, which cannot batch this {name}: {error}"
        ) from None
    if is_head and (outputs.numel() != 2 or not len(stack.own)):
        raise PolytaskError("A head must have trainable weights, and give one score for each row.")
    return stack


def _target(column: Table) -> Targets:
    if len(column.names) != 1:
        raise PolytaskError(f"y must be one column, not {len(column.names)}. Use a long table.")
    [name] = column.names
    values = read_numbers(column, name)
    is_binary = np.isin(values[~np.isnan(values)], (0, 1)).all()
    target = Target(name, "bernoulli", (0, 1)) if is_binary else Target(name, "gaussian")
    return Targets((target,), wide=False, named=column.named)


def _labelled(schema: Schema, table: Table, column: Table, sample_weight: Any) -> Labelled:
    weight = read_weights(sample_weight, table)
    return schema.usable(Labelled(table, schema.targets.read(column), weight))


def _keeping_bits(column: Column, table: Table) -> Column:
    """Inputs of 0 and ±1 are not standardised, so that weights mean what they do in the thesis."""
    if isinstance(column, NumberColumn) and np.isin(column.read(table), (-1, 0, 1)).all():
        return dataclasses.replace(column, scale=Scale(0.0, 1.0))
    return column
