"""What the regressor and the classifier share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier

from polytask import checks
from polytask.arguments import RandomState, check_level, generator
from polytask.engines import adapting
from polytask.engines.frames import predict_frame
from polytask.engines.opening import on_cluster
from polytask.errors import PolytaskError, needing_torch
from polytask.model.arrays import Floats, Index
from polytask.model.fitted import Fitted
from polytask.model.predictive import KINDS_OF_DRAW, Of, Predictive
from polytask.persistence import files
from polytask.persistence.estimator import HasFitted, fitted_of, with_fitted
from polytask.serving.adapting import adapt
from polytask.serving.answers import announced, answer, read_chunks, represent
from polytask.serving.columns import Wanted
from polytask.serving.embedding import embedding
from polytask.serving.future import future
from polytask.serving.ranking import rank
from polytask.serving.repeats import Repeats
from polytask.serving.suggesting import suggest
from polytask.serving.summary import Summary, summary
from polytask.tables.frames import count_rows
from polytask.tables.ids import key_of
from polytask.tables.table import listing

if TYPE_CHECKING:
    import polars as pl

    from polytask.training.options import Options


def options_of(estimator: MultiTaskModel) -> Options:
    from polytask.training.options import Options

    return Options.of(estimator.get_params(deep=False), are_classes=is_classifier(estimator))


class MultiTaskModel(HasFitted[Fitted], TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn what the tasks share, and a head for each.

        Args:
            X: A pandas, polars, Arrow, Dask or Spark table, an array, or a file's path.
            y: The targets, or the names of their columns in X. Rows with no target are left out.
                With `every`, None counts the rows.
            sample_weight: A weight for each row, or the name of their column, which `adapt` then
                reads too.

        Returns:
            The model itself.

        Examples:
            >>> model.fit(table, "Reaction").n_features_in_
            2
        """
        with needing_torch("A fit on another device, or under torchrun,"):
            from polytask.engines.fitting import fit

            self._fitted = fit(X, y, sample_weight, options_of(self))
        return self

    def adapt(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        replace: bool = False,
        *,
        repeats: Repeats | None = None,
        force: bool = False,
    ) -> Self:
        """Learn more rows, of new tasks or known ones, with no refit.

        Rows that the model has already are skipped.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            y: The targets, or the name of their column in X.
            sample_weight: A weight for each row, or the name of their column.
            replace: Whether first to discard what these tasks had.
            repeats: Whether to "skip" or to "learn" rows with the same inputs as earlier ones. It
                is only needed after a refusal that names it.
            force: Whether to insist on rows that look like mistakes.

        Returns:
            A new model. This one is unchanged.

        Examples:
            >>> rows = {"Subject": ["Ann"], "Days": [0], "Reaction": [220]}
            >>> model.adapt(rows, "Reaction").task_rows(rows)
            array([1])
        """
        fitted = fitted_of(self)
        weight = fitted.schema.weight if sample_weight is None else sample_weight
        if engine := on_cluster(X, y, weight):
            fitted = adapting.adapt(
                engine, fitted, weight, discard=replace, repeats=repeats, force=force
            )
        elif not isinstance(X, Sized) or isinstance(X, str) or count_rows(X):
            fitted = adapt(
                fitted, X, y, sample_weight, discard=replace, repeats=repeats, force=force
            ).fitted
        return with_fitted(self, fitted)

    def predict_frame(
        self, X: Any, level: float = 0.9, quantiles: Sequence[float] | None = None
    ) -> Any:
        """Add the predictions to a table, as new columns.

        Args:
            X: A pandas, polars, Arrow, Dask or Spark frame.
            level: The level of the intervals.
            quantiles: Levels at which to add quantiles.

        Returns:
            The same kind of frame, which is lazy if X is. It has `prediction`, and `lower` and
            `upper` or each class's probability.

        Examples:
            >>> list(model.predict_frame(table))
            ['Subject', 'Days', 'Reaction', 'prediction', 'lower', 'upper']
        """
        levels = [] if quantiles is None else [check_level(q, "Each quantile") for q in quantiles]
        return predict_frame(fitted_of(self), X, Wanted(check_level(level), levels))

    def forget(self, tasks: Any) -> Self:
        """Remove tasks' ids and heads, and the crossed ids that only they had.

        The trunk keeps what they taught it.

        Args:
            tasks: The tasks' ids. An id of several columns is a tuple.

        Returns:
            A new model.

        Examples:
            >>> len(model.forget([308]).tasks_)
            17
        """
        fitted = fitted_of(self)
        ids = set(fitted.task_ids(tasks, len(fitted.schema.task)))
        if unknown := ids - fitted.known_tasks:
            names = listing(map(fitted.schema.key_of, sorted(unknown)))
            raise PolytaskError(f"The model has no task {names}. `tasks_` lists those it has.")
        return with_fitted(self, fitted.forget(ids))

    def calibrate(
        self,
        X: Any,
        y: Any,
        shots: int = 3,
        *,
        scope: Literal["new", "known"] = "new",
        random_state: RandomState = 0,
    ) -> Self:
        """Make intervals, or sets of classes, conformal.

        Rows outside the scope keep the model's own interval.

        Args:
            X: Rows that took no part in the fit.
            y: The targets, or the name of their column in X.
            shots: With the scope "new", how many rows such a task will be adapted on.
            scope: "new" if X has tasks that the fit never saw, or "known" if it has held-out rows
                of the model's tasks.
            random_state: The same value gives the same result.

        Returns:
            A new model.

        Examples:
            >>> half = polytask.MultiTaskRegressor("Subject", trunk="linear", random_state=0)
            >>> half = half.fit(table[::2], "Reaction")
            >>> half = half.calibrate(table[1::2], "Reaction", scope="known")
            >>> half.predict_interval(table[:1]).round()
            array([[210., 290.]])
        """
        from polytask.serving.calibrate import (  # the bounds are slow to import
            calibrate,
            calibrated,
        )

        fitted, data = fitted_of(self).read_labelled(X, y)
        scope_name = checks.one_of("scope", scope, ("new", "known"))
        found = calibrate(fitted, data, scope_name, shots, generator(random_state))
        return with_fitted(self, calibrated(self._fitted, found))

    def sample(
        self, X: Any, n_draws: int = 1000, of: Of = "target", random_state: RandomState = 0
    ) -> NDArray[Any]:
        """Draw the whole table's targets jointly, so that totals have the right spread.

        Args:
            X: The rows: a dataframe, an array or a file's path.
            n_draws: The number of draws.
            of: "target", or "mean" to leave out the noise.
            random_state: The same value gives the same result.

        Returns:
            An array of (draws, rows), or (draws, rows, targets).

        Examples:
            >>> model.sample(table, n_draws=100).shape
            (100, 180)
        """
        fitted, count = fitted_of(self), checks.count("n_draws", n_draws)
        checks.one_of("of", of, KINDS_OF_DRAW)
        draws = announced(fitted, X).sample(count, of, generator(random_state))
        draws, targets = (
            draws if fitted.schema.targets.wide else draws[:, :, 0],
            fitted.schema.targets,
        )
        return (
            targets.classes[draws.astype(int)] if targets.are_classes and of == "target" else draws
        )

    def suggest(
        self,
        X: Any,
        n: int = 1,
        goal: Literal["learn", "max", "min"] = "learn",
        random_state: RandomState = 0,
    ) -> Index:
        """Choose the rows to measure next.

        Args:
            X: The candidate rows.
            n: How many to choose.
            goal: "learn" picks those that say most about all of X. "max" and "min" pick the most
                promising.
            random_state: The same value gives the same result.

        Returns:
            Their positions in X, best first.

        Examples:
            >>> model.suggest({"Subject": ["Ann"] * 3, "Days": [4, 5, 9]})
            array([2])
        """
        fitted = fitted_of(self)
        return suggest(fitted, fitted.read(X), n, goal, generator(random_state))

    def rank(
        self,
        tasks: Any,
        column: str,
        n: int = 10,
        X: Any = None,
        exclude: Any = None,
        level: float = 0.9,
    ) -> pl.DataFrame:
        """List each task's best ids of a column.

        Classes are ranked by the chance of the last one.

        Args:
            tasks: The tasks' ids, or a table that has them.
            column: A column of ids, such as items.
            n: How many ids for each task.
            X: Any other column that the model reads, for each id, each task or both. If it has
                `column` itself, only those ids are ranked.
            exclude: A table of pairs to leave out, such as the training rows.
            level: The level of the intervals.

        Returns:
            A polars frame, best first, with a prediction and an interval.

        Examples:
            >>> ratings = data("lme4", "Penicillin")[["plate", "sample", "diameter"]]
            >>> pairs = polytask.MultiTaskRegressor("plate", crossed="sample", trunk="linear")
            >>> pairs.fit(ratings, "diameter").rank(["a"], "sample", n=2)["sample"].to_list()
            ['A', 'C']
        """
        return rank(fitted_of(self), tasks, column, n, X, exclude, check_level(level))

    def embedding(self, column: str) -> pl.DataFrame:
        """Place the ids of a column in a space where like ones are close.

        The squared distance between two items is the expected squared difference of their scores in
        a new task. That between two tasks is the mean squared difference of their scores.

        Args:
            column: The column of tasks, or a crossed id.

        Returns:
            A polars frame of the ids and their coordinates, strongest first.

        Examples:
            >>> model.embedding("Subject").columns[:2]
            ['Subject', 'coordinate_1']
        """
        return embedding(fitted_of(self), column)

    def future(self, steps: int = 12, until: Any = None) -> pl.DataFrame:
        """List the next times of each series that has not ended.

        Args:
            steps: How many steps ahead.
            until: The last time, in place of `steps`.

        Returns:
            A polars frame to predict. Add any other column that changes, such as a planned price.

        Examples:
            >>> series = polytask.MultiTaskRegressor("Subject", order_by="Days", trunk="linear")
            >>> series.fit(table, "Reaction").future(2)["Days"].to_list()[:2]
            [10, 11]
        """
        return future(fitted_of(self), steps, until)

    def _limits(self, X: Any, level: float, of: str, of_target: Callable[..., Floats]) -> Floats:
        is_band, level = checks.one_of("of", of, KINDS_OF_DRAW) == "mean", check_level(level)
        question = partial(Predictive.band if is_band else of_target, level=level)
        warns_of = ["inputs"] if is_band else ["inputs", "tasks"]  # a band is often of a new task
        return answer(fitted_of(self), X, question, needs_spread=True, warns_of=warns_of)

    def transform(self, X: Any) -> Floats:
        """Compute the shared representation of each row.

        The squared distance between two rows of it is the expected squared difference of their
        scores in a new task.

        Args:
            X: The rows. They need no task column.

        Returns:
            An array with the shared mean, and then the features along which tasks differ.

        Examples:
            >>> len(model.transform({"Days": [0, 9]}))
            2
        """
        fitted = fitted_of(self)
        chunks = read_chunks(fitted, X, features_only=True)
        coordinates = np.concatenate([represent(fitted, chunk) for chunk in chunks])
        return coordinates.reshape(len(coordinates), -1)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name the columns that `transform` gives.

        Args:
            input_features: Ignored.

        Returns:
            An array of names.

        Examples:
            >>> model.get_feature_names_out()[:2]
            array(['mean', 'feature_1'], dtype=object)
        """
        outputs, _, width = fitted_of(self).directions.shape
        names = ["mean", *(f"feature_{i}" for i in range(1, width + 1))]
        if outputs > 1:
            names = [f"output_{output}_{name}" for output in range(outputs) for name in names]
        return np.array(names, dtype=object)

    def task_rows(self, X: Any) -> NDArray[np.int64]:
        """Count the labelled rows that each row's task has learnt from.

        Args:
            X: The rows: a dataframe, an array or a file's path.

        Returns:
            One count for each row. It is 0 for an unseen task.

        Examples:
            >>> model.task_rows({"Subject": ["Ann"], "Days": [0]})
            array([0])
        """
        counts = answer(fitted_of(self), X, lambda predictive: predictive.task_rows, warns_of=())
        return counts.astype(np.int64)

    def summary(self) -> Summary:
        """Say how each column was read, what the fit chose, and its held-out error.

        Returns:
            A record that prints as text. It has `size`, `columns`, `chosen`, `held_out` and
            `to_dict()`.

        Examples:
            >>> model.summary().columns["Days"]
            'number'
        """
        return summary(fitted_of(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        if not hasattr(self, "_fitted"):
            return dict(super()._repr_mimebundle_())
        return {"text/plain": f"{self!r}\n\n{self.summary()!r}", "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return self.summary()._repr_html_ if hasattr(self, "_fitted") else super()._repr_html_

    def save(self, path: str | os.PathLike[str], heads: bool = True) -> None:
        """Write the model to one file, which `polytask.load` opens.

        Args:
            path: The file to write.
            heads: False leaves out every task's id and sums. The sums of a very small task reveal
                its rows.

        Examples:
            >>> model.save("sleep.safetensors")
        """
        fitted = fitted_of(self)
        fitted = fitted if heads else fitted.anonymous()
        files.save(path, files.Saved(fitted.schema.estimator, self.get_params(deep=False), fitted))

    @property
    def tasks_(self) -> list[str | tuple[str, ...]]:
        """The ids of the tasks that have a head, as text."""
        fitted = fitted_of(self)
        return list(map(key_of, sorted(map(fitted.schema.stated, fitted.store.ids))))

    @property
    def n_features_in_(self) -> int:
        """How many columns X had at fit."""
        return len(fitted_of(self).schema.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of X's columns at fit."""
        schema = fitted_of(self).schema
        if not schema.named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(schema.names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
