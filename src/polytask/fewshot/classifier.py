"""The classifier that learns a new class from one example."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from polytask import checks
from polytask.arguments import ColumnRef, RandomState, generator, listed
from polytask.encoding.inputs import split_target
from polytask.encoding.labels import Label, find_classes, merge_classes, need_two, read_labels
from polytask.errors import PolytaskError
from polytask.fewshot.embedders import ImageEmbedder, TableEmbedder
from polytask.fewshot.embedding import Centroids, Embedding, learn_embedding, starting_embedding
from polytask.fewshot.episodes import EpisodeScore, score_episodes
from polytask.fewshot.features import ImageFeatures, TableFeatures, are_images
from polytask.fewshot.metric import JUNK, LOSSES
from polytask.fewshot.saving import FewShotCodec
from polytask.fewshot.training import BATCH_ROWS, Recipe, embed
from polytask.model.arrays import Floats, Index
from polytask.persistence.estimator import HasFitted, fitted_of, with_fitted
from polytask.persistence.files import Saved, save
from polytask.report.progress import progress_bar
from polytask.tables import limits
from polytask.tables.frames import as_target_table
from polytask.tables.table import Table, first
from polytask.training.scale.devices import check_device, cpu_by_default, private_torch_state

_OWNER = "FewShotClassifier"


class FewShotClassifier(HasFitted[Centroids], ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learn an embedding from class labels, and classify by the nearest centroid (Baxter 6.3).

    It needs PyTorch.

    Args:
        loss: "softmax"; "exponential", Baxter's (6.2); or his (6.1) with the "linear" or "angular"
            distance, which put the classes on the corners of a simplex.
        temperature: Of the first two losses. None learns it.
        junk: A label that means "none of these". Rows may carry it, and `predict` may answer it.
        trunk: "auto", or a module from standardised inputs to (rows, any width), of which a copy is
            trained. Images reach it as (images, channels, height, width).
        width: Of the built-in trunk's output.
        augment: For images: "jitter" moves and distorts them a little; "turns" also makes new
            classes from their rotations and mirror images, which suits characters; or "none".
        n_steps: Of training. None grows with the number of rows.
        categorical: Columns whose numbers are codes for categories.
        device: Where to train, such as "cuda".
        random_state: The same value gives the same result.
        verbose: Whether to show progress.

    Examples:
        >>> import polytask
        >>> from sklearn.datasets import load_digits
        >>> X, y = load_digits(return_X_y=True)
        >>> model = polytask.FewShotClassifier(n_steps=50, random_state=0)
        >>> model.fit(X[y < 5], y[y < 5]).classes_
        array([0, 1, 2, 3, 4])
    """

    def __init__(
        self,
        *,
        loss: str = "softmax",
        temperature: float | None = None,
        junk: Label | None = None,
        trunk: str | nn.Module = "auto",
        width: int = 128,
        augment: str = "jitter",
        n_steps: int | None = None,
        categorical: ColumnRef | Sequence[ColumnRef] | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.temperature = temperature
        self.junk = junk
        self.trunk = trunk
        self.width = width
        self.augment = augment
        self.n_steps = n_steps
        self.categorical = categorical
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @cpu_by_default()
    def fit(self, X: Any, y: Any) -> Self:
        """Train the embedding, and find each class's centroid.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.
            y: The labels.

        Returns:
            The model itself.

        Examples:
            >>> model.fit(X[y < 5], y[y < 5]).n_features_in_
            64
        """
        recipe, device = self._recipe(), check_device(self.device)
        X, column, found = _split(X, y, [])
        labels = self._numbered(column, found)
        features: TableFeatures | ImageFeatures
        if isinstance(X, Table):
            features = TableFeatures.fit(
                X, [X.resolve(c) for c in listed(self.categorical)], labels
            )
        else:
            features = ImageFeatures.fit(X)
        inputs, rng = features(X), generator(self.random_state)
        need_two(np.unique(labels[labels != JUNK]).tolist(), "y")
        if recipe.augment == "turns" and (inputs.dim() < 4 or inputs.shape[2] != inputs.shape[3]):
            raise PolytaskError('augment="turns" needs square images.')
        with progress_bar(self.verbose) as progress, private_torch_state(device, rng):
            embedding = learn_embedding(
                starting_embedding(features, self._network(inputs).to(device), self.loss),
                inputs.to(device),
                labels,
                recipe,
                self._steps(inputs),
                rng,
                lambda done: progress("Learning the embedding", done),
            )
        self._fitted = self._centroids(embedding, inputs, column, found, None)
        return self

    @cpu_by_default()
    def adapt(self, X: Any, y: Any, replace: bool = False) -> Self:
        """Add classes, with no training.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.
            y: The labels.
            replace: Whether to keep only these classes.

        Returns:
            A new model. This one is unchanged.

        Examples:
            >>> model.adapt(X[5:7], y[5:7], replace=True).classes_
            array([5, 6])
        """
        embedding = self._embedding()
        earlier, needed = (
            None if replace else self._fitted,
            getattr(embedding.features, "needed", []),
        )
        X, column, found = _split(X, y, needed, earlier.classes if earlier else ())
        inputs = embedding.features(X, _OWNER)
        return with_fitted(self, self._centroids(embedding, inputs, column, found, earlier))

    @cpu_by_default()
    def transform(self, X: Any) -> Floats:
        """Compute the embedding, in which rows of one class are close.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.

        Returns:
            An array with a row for each input.

        Examples:
            >>> len(model.transform(X[:3]))
            3
        """
        embedding = self._embedding()
        return embedding(embedding.features(X, _OWNER))

    def predict_proba(self, X: Any) -> Floats:
        """Predict each class's probability, with a sharpness tuned on held-out rows.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.

        Returns:
            An array of (rows, classes), in the order of `classes_`.

        Examples:
            >>> model.predict_proba(X[:3]).shape
            (3, 5)
        """
        points = self.transform(X)
        return self._fitted.chances(points)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the likeliest class of each row or image.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.

        Returns:
            An array of labels.

        Examples:
            >>> model.predict(X[:2])
            array([0, 1])
        """
        points = self.transform(X)
        chunks = np.array_split(points, -(-len(points) * len(self.classes_) // 4_000_000))
        return self.classes_[np.concatenate([self._fitted.chances(c).argmax(1) for c in chunks])]

    def score_episodes(
        self,
        X: Any,
        y: Any,
        *,
        ways: int = 5,
        shots: int = 1,
        episodes: int = 1000,
        random_state: RandomState = 0,
    ) -> EpisodeScore:
        """Measure the accuracy among a few random classes, each known from a few rows.

        Args:
            X: A table, such as a pretrained model's embeddings, or an array of images.
            y: The labels.
            ways: The number of classes in an episode.
            shots: The number of known rows of each.
            episodes: The number of episodes.
            random_state: The same value gives the same result.

        Returns:
            The accuracy, with its interval.

        Examples:
            >>> score = model.score_episodes(X[y > 4], y[y > 4], ways=5, shots=1)
        """
        X, column, found = _split(X, y, getattr(self._embedding().features, "needed", []))
        labels, rng = self._numbered(column, found), generator(random_state)
        return score_episodes(self.transform(X), labels, ways, shots, episodes, rng)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file. The centroid of a class with one row reveals that row.

        Args:
            path: The file to write.

        Examples:
            >>> model.save("digits.safetensors")
        """
        save(path, Saved(_OWNER, self.get_params(deep=False), fitted_of(self)), FewShotCodec())

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels that it can predict."""
        check_is_fitted(self)
        classes = self._fitted.classes
        return np.array(classes, dtype=object if any(isinstance(c, str) for c in classes) else None)

    @property
    def n_features_in_(self) -> int:
        """How many columns X had at fit."""
        features = self._embedding().features
        return len(features.names) if isinstance(features, TableFeatures) else features.shape[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.three_d_array = True
        return tags

    def _embedding(self) -> Embedding:
        check_is_fitted(self)
        return self._fitted.embedding

    def _recipe(self) -> Recipe:
        if self.temperature is not None:
            checks.positive("temperature", self.temperature)
        augment = checks.one_of("augment", self.augment, ("none", "jitter", "turns"))
        return Recipe(checks.one_of("loss", self.loss, LOSSES), self.temperature, augment)

    def _network(self, inputs: Tensor) -> nn.Module:
        if isinstance(self.trunk, nn.Module):
            network = copy.deepcopy(self.trunk).cpu()
            try:
                embed(network, inputs[:2], on_sphere=False)  # this also shapes lazy layers
            except RuntimeError as error:
                shape = tuple(inputs.shape[1:])
                raise PolytaskError(
                    f"The trunk cannot read inputs of shape {shape}: {error}"
                ) from None
            return network
        checks.one_of("trunk, unless it is a torch.nn.Module,", self.trunk, ["auto"])
        width = checks.count("width", self.width)
        if inputs.dim() == 2:
            return TableEmbedder(inputs.shape[1], width)
        return ImageEmbedder(inputs.shape[1], max(inputs.shape[2:]), width)

    def _steps(self, inputs: Tensor) -> int:
        if self.n_steps is not None:
            return checks.count("n_steps", self.n_steps)
        passes = 50 if inputs.dim() == 4 else 30
        return int(np.clip(passes * len(inputs) // BATCH_ROWS, 200, 6000))

    def _with_junk(self, classes: Sequence[Label]) -> tuple[tuple[Label, ...], int | None]:
        if self.junk is None:
            return tuple(classes), None
        merged, positions = merge_classes([self.junk], classes)
        return merged, int(positions[0])

    def _numbered(self, column: Table, found: Sequence[Label]) -> Index:
        """Classes from 0, and JUNK."""
        classes, junk = self._with_junk(found)
        labels = _positions(column, classes)
        return labels if junk is None else np.where(labels == junk, JUNK, labels - (labels > junk))

    def _centroids(
        self,
        embedding: Embedding,
        inputs: Tensor,
        column: Table,
        found: Sequence[Label],
        earlier: Centroids | None,
    ) -> Centroids:
        old = earlier.classes if earlier else self._with_junk(())[0]
        classes, moved = merge_classes(old, found)
        labels, points = _positions(column, classes), torch.from_numpy(embedding(inputs))
        sums = points.new_zeros(len(classes), points.shape[1])
        sums.index_add_(0, torch.from_numpy(labels), points)
        counts = points.new_tensor(np.bincount(labels, minlength=len(classes)))
        if earlier:
            sums[moved] += earlier.sums
            counts[moved] += earlier.counts
        if (junk := self._with_junk(classes)[1]) is not None:
            sums[junk], counts[junk] = 0, 0
        if not counts.any():
            raise PolytaskError(f"Every row is labelled {self.junk!r}, so there is no class.")
        return Centroids(
            embedding, classes, sums, counts, (earlier and earlier.label_column) or column.names[0]
        )


def _split(
    X: Any, y: Any, wanted: Sequence[str], known: Sequence[Label] = ()
) -> tuple[Any, Table, tuple[Label, ...]]:
    """The inputs, the column of labels, and the classes in it."""
    if not are_images(X):
        X, column, _, y = split_target(X, y, wanted)
    elif (column := as_target_table(y)[0]).n_rows != len(X):
        raise PolytaskError(f"X has {len(X):,} images, but y has {column.n_rows:,} labels.")
    if len(column.names) != 1:
        raise PolytaskError(f"y must be one column of labels, not {len(column.names)}.")
    features = X if isinstance(X, Table) else None
    return (
        X,
        column,
        find_classes(column, y, limits.FEW_SHOT_CLASSES, features=features, known=known),
    )


def _positions(column: Table, classes: Sequence[Label]) -> Index:
    positions = read_labels(column, column.names[0], classes)
    if (empty := np.isnan(positions)).any():
        problem = "the label is empty. Fill it in or remove the row."
        raise column.error(column.names[0], first(empty), problem)
    return positions.astype(np.intp)
