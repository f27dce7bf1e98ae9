"""A weighted mixture of trunks, with one likelihood and one kind of head."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from polytask.model.arrays import Array
from polytask.model.beliefs import Noise, PerRow, Scores, TrunkOutputs, noise_of
from polytask.model.heads.independent import IndependentHeads, Solved
from polytask.model.heads.memory import Layout, Memory, Scored
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.trunks.base import Trunk


@dataclass(frozen=True)
class Family:
    """A trunk whose members count equally."""

    trunk: Trunk
    noise: Noise
    weight: float = 1.0
    # Heads weigh its features less this, where the features of ids bring the intercept.
    centre: Annotated[Array, "members outputs 1 width"] = 0.0


@dataclass(frozen=True)
class Blend:
    families: tuple[Family, ...]
    likelihood: Likelihood
    heads: IndependentHeads
    # Heads also weigh the features of crossed ids. These are the average id's.
    id_mean: Annotated[Array, "outputs 1 id_width"] = None

    @property
    def id_width(self) -> int:
        return 0 if self.id_mean is None else int(self.id_mean.shape[-1])

    @cached_property
    def layout(self) -> Layout:
        shapes = tuple(
            (len(family.noise), family.trunk.width + self.id_width) for family in self.families
        )
        return Layout(shapes, outputs=self.families[0].noise.shape[1])

    @cached_property
    def member_weights(self) -> Annotated[Array, "members"]:
        shares = [f.weight / len(f.noise) for f in self.families for _ in f.noise]
        return np.array(shares, self.families[0].noise.dtype)

    def run(self, inputs: Annotated[Array, "inputs columns"]) -> list[TrunkOutputs]:
        return [family.trunk(inputs) for family in self.families]

    def memoised(self) -> Blend:
        """Cache the trunks' outputs, for a search that asks about the same rows in every round."""
        return _Memoised(self.families, self.likelihood, self.heads, self.id_mean)

    def score(
        self,
        rows: Rows,
        outputs: Sequence[TrunkOutputs] = (),
        of_ids: Annotated[Array, "outputs rows id_width"] = None,
    ) -> Scored:
        outputs = outputs or self.run(rows.inputs)
        if self.id_width:
            outputs = [
                np.concatenate([each[..., :1], self.as_heads_see(family, each[..., 1:])], -1)
                for family, each in zip(self.families, outputs, strict=True)
            ]
        scores = [Scores.of(each, rows) for each in outputs]
        for _, features in scores if of_ids is not None else ():
            features[..., -self.id_width :] = np.moveaxis(
                rows.blocks.pad(np.moveaxis(of_ids, -1, 0))[..., 0], 0, -1
            )
        return Scored(rows, self.likelihood, scores, [family.noise for family in self.families])

    def as_heads_see(
        self, family: Family, features: Annotated[Array, "members outputs inputs width"]
    ) -> Array:
        """Centre a trunk's features, and append those of the average crossed id."""
        if not self.id_width:
            return features
        of_ids = np.broadcast_to(self.id_mean, (*features.shape[:-1], self.id_width))
        return np.concatenate([features - family.centre, of_ids], -1)

    def tastes(self, solved: Sequence[Solved]) -> Annotated[Array, "outputs tasks id_width"]:
        """Compute the heads' blended weights on the ids' features."""
        each = np.concatenate([heads.mean[..., -self.id_width :] for heads, _ in solved])
        return np.tensordot(self.member_weights, each, 1)

    @property
    def noise(self) -> Noise:
        """The members' average noise, before any task's own rows have moved it."""
        return sum(f.weight * f.noise.mean(0)[None] for f in self.families)

    def noise_of(self, rows: Rows) -> PerRow:
        return noise_of(rows, self.noise)

    def represent(
        self, inputs: Annotated[Array, "inputs columns"], outputs: Sequence[TrunkOutputs] = ()
    ) -> Annotated[Array, "outputs inputs 1+features"]:
        """Compute the representation: the blended mean, and then all members' features.

        Squared distances between these are expected squared differences of scores over tasks.
        """
        members = [member for family in outputs or self.run(inputs) for member in family]
        weighted = list(zip(self.member_weights, members, strict=True))
        mean = sum(weight * member[..., :1] for weight, member in weighted)
        features = (weight**0.5 * member[..., 1:] for weight, member in weighted)
        return np.concatenate([mean, *features], -1)

    def by_level(
        self, inputs: Annotated[Array, "inputs columns"]
    ) -> list[Annotated[Array, "outputs inputs features"]]:
        """Give features whose products are each level's share of the covariance between scores."""
        each = (
            self.heads.priors(i, self.as_heads_see(f, f.trunk(inputs)[..., 1:]))
            for i, f in enumerate(self.families)
        )
        roots = self.member_weights**0.5
        levels = (
            [member for family in level for member in family] for level in zip(*each, strict=True)
        )
        return [
            np.concatenate([w * member for w, member in zip(roots, level, strict=True)], -1)
            for level in levels
        ]

    def joined_heads(
        self, memory: Memory, continuous: Annotated[Array, "outputs tasks"]
    ) -> Annotated[Array, "outputs 1+features tasks"]:
        """Join each task's heads into one vector, which times `represent` gives its scores."""
        solved, end = self.heads.solve(memory, continuous), -self.id_width or None
        members = [mean[..., :end] for heads, _ in solved for mean in heads.mean]
        parts = [w**0.5 * mean for w, mean in zip(self.member_weights, members, strict=True)]
        return np.concatenate([np.ones_like(parts[0][..., :1]), *parts], -1).mT


@dataclass(frozen=True)
class _Memoised(Blend):
    known: dict[bytes, list[TrunkOutputs]] = field(default_factory=dict)

    def run(self, inputs: Array) -> list[TrunkOutputs]:
        key = inputs.tobytes()
        return self.known.get(key) or self.known.setdefault(key, super().run(inputs))
