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
        """Learn the trunk from all tasks, and a head for each.

        `X` is a dataframe, an array or a file's path. `y` holds the targets, or names their
        column(s) in `X`; rows where it is empty are left out. With `every`, None counts the rows.
        `sample_weight` may name a column too, which `adapt` then reads by itself.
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
        """A new model whose heads have also learnt from these rows. This one is unchanged.

        The tasks may be new or known, and rows that the model has already are skipped.
        `replace=True` first discards what the tasks had. The last two options are only needed
        after a refusal that names them: `repeats` says whether to "skip" or to "learn" rows with
        the same inputs as earlier ones, and `force=True` insists on rows that look like mistakes.
        """
        fitted = fitted_of(self)
        weight = fitted.schema.weight if sample_weight is None else sample_weight
        if engine := on_cluster(X, y, weight):
            options = {"discard": replace, "repeats": repeats, "force": force}
            fitted = adapting.adapt(engine, fitted, weight, **options)
        elif not isinstance(X, Sized) or isinstance(X, str) or count_rows(X):
            fitted = adapt(
                fitted, X, y, sample_weight, discard=replace, repeats=repeats, force=force
            ).fitted
        return with_fitted(self, fitted)

    def predict_frame(
        self, X: Any, level: float = 0.9, quantiles: Sequence[float] | None = None
    ) -> Any:
        """Add the predictions to a pandas, polars, Dask or Spark frame, lazily if that is lazy."""
        levels = [] if quantiles is None else [check_level(q, "Each quantile") for q in quantiles]
        return predict_frame(fitted_of(self), X, Wanted(check_level(level), levels))

    def forget(self, tasks: Any) -> Self:
        """A new model without these tasks' ids and heads, nor the crossed ids that only they had.

        The trunk keeps what they taught it. A key of several columns is given as a tuple.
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
        """A new model whose intervals, or sets of classes, are conformal.

        With scope "new", give tasks that did not train the trunk: the result holds for such
        tasks once they are adapted on exactly `shots` rows. With "known", give held-out rows of
        the model's tasks. Every other row keeps the model's own interval.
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
        """Joint draws of the whole table: (draws, rows), or (draws, rows, targets).

        `of="mean"` leaves out the noise. A classifier draws labels, or probabilities with
        `classes_` on a last axis.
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
        """The positions in X of the `n` rows to measure next, best first.

        "learn" picks those that say most about all of X; "max" and "min" the most promising.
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
        """Each task's `n` best ids of a column, best first, with a prediction and an interval.

        `X` gives any other column that the model reads: for each id, each task, or both. If it
        has the column itself, only those ids are ranked. `exclude` is a table of pairs to leave
        out, such as the training rows. Classes are ranked by the chance of the last one.
        """
        return rank(fitted_of(self), tasks, column, n, X, exclude, check_level(level))

    def embedding(self, column: str) -> pl.DataFrame:
        """The ids of a column, then their coordinates, strongest first.

        The squared distance between two items is the expected squared difference of their scores
        in a new task. That between two tasks is the mean squared difference of their scores.
        """
        return embedding(fitted_of(self), column)

    def future(self, steps: int = 12, until: Any = None) -> pl.DataFrame:
        """The next `steps` times, or all up to `until`, for each series that has not ended.

        It is a polars frame to predict. Add any other column that changes, such as a planned price.
        """
        return future(fitted_of(self), steps, until)

    def _limits(self, X: Any, level: float, of: str, of_target: Callable[..., Floats]) -> Floats:
        is_band, level = checks.one_of("of", of, KINDS_OF_DRAW) == "mean", check_level(level)
        question = partial(Predictive.band if is_band else of_target, level=level)
        warns_of = ["inputs"] if is_band else ["inputs", "tasks"]  # a band is often of a new task
        return answer(fitted_of(self), X, question, needs_spread=True, warns_of=warns_of)

    def transform(self, X: Any) -> Floats:
        """The representation: the shared mean, then the features along which tasks differ.

        The squared distance between two rows of it is the expected squared difference of their
        scores in a new task. `X` needs no task column.
        """
        fitted = fitted_of(self)
        chunks = read_chunks(fitted, X, features_only=True)
        coordinates = np.concatenate([represent(fitted, chunk) for chunk in chunks])
        return coordinates.reshape(len(coordinates), -1)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the columns that `transform` gives."""
        outputs, _, width = fitted_of(self).directions.shape
        names = ["mean", *(f"feature_{i}" for i in range(1, width + 1))]
        if outputs > 1:
            names = [f"output_{output}_{name}" for output in range(outputs) for name in names]
        return np.array(names, dtype=object)

    def task_rows(self, X: Any) -> NDArray[np.int64]:
        """For each row, how many labelled rows its task's head has learnt from; 0 if unseen."""
        counts = answer(fitted_of(self), X, lambda predictive: predictive.task_rows, warns_of=())
        return counts.astype(np.int64)

    def summary(self) -> Summary:
        """How each column was read, what the fit chose, its held-out error, and what came since."""
        return summary(fitted_of(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        if not hasattr(self, "_fitted"):
            return dict(super()._repr_mimebundle_())
        return {"text/plain": f"{self!r}\n\n{self.summary()!r}", "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return self.summary()._repr_html_ if hasattr(self, "_fitted") else super()._repr_html_

    def save(self, path: str | os.PathLike[str], heads: bool = True) -> None:
        """Write the model to one file. `heads=False` leaves out every task's id and sums.

        The sums of a very small task reveal its rows.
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
