"""A weighted mixture of trunks, with one likelihood and one kind of head."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from polytask.model import arrays
from polytask.model.arrays import Array
from polytask.model.beliefs import Forecast, Noise, PerRow, Scores, mix, noise_of
from polytask.model.heads.base import Heads, Layout, Memory, Scored
from polytask.model.likelihoods.base import Likelihood
from polytask.model.rows import Rows
from polytask.model.trunks.base import Trunk


@dataclass(frozen=True)
class Family:
    """A trunk whose members count equally."""

    trunk: Trunk
    noise: Noise
    weight: float = 1.0


@dataclass(frozen=True)
class Blend:
    families: tuple[Family, ...]
    likelihood: Likelihood
    heads: Heads

    @cached_property
    def layout(self) -> Layout:
        shapes = tuple((len(family.noise), family.trunk.width) for family in self.families)
        return Layout(shapes, outputs=self.families[0].noise.shape[1])

    @cached_property
    def member_weights(self) -> Annotated[Array, "members"]:
        shares = [f.weight / len(f.noise) for f in self.families for _ in f.noise]
        return arrays.floats_like(self.families[0].noise, shares)

    def score(self, rows: Rows) -> Scored:
        scores = [Scores.of(family.trunk(rows.inputs), rows) for family in self.families]
        return Scored(rows, self.likelihood, scores, [family.noise for family in self.families])

    def noise_of(self, rows: Rows) -> PerRow:
        """The members' average, which no task's own rows have moved."""
        return noise_of(rows, sum(f.weight * f.noise.mean(0)[None] for f in self.families))

    def absorb(self, rows: Rows, memory: Memory) -> Memory:
        return self.heads.absorb(self.score(rows), memory)

    def predict(self, rows: Rows, memory: Memory) -> Forecast:
        """The members' mixture, with no axis for members."""
        each = self.heads.believe(self.score(rows), memory)
        return mix(Forecast.joined(each), self.member_weights)

    def represent(
        self, inputs: Annotated[Array, "inputs columns"]
    ) -> Annotated[Array, "outputs inputs 1+features"]:
        """The blended mean, then all members' features.

        Squared distances between these are expected squared differences of scores over tasks.
        """
        members = [member for family in self.families for member in family.trunk(inputs)]
        weighted = list(zip(self.member_weights, members, strict=True))
        mean = sum(weight * member[..., :1] for weight, member in weighted)
        features = (weight**0.5 * member[..., 1:] for weight, member in weighted)
        return arrays.namespace(inputs).concat([mean, *features], -1)

    def by_level(
        self, inputs: Annotated[Array, "inputs columns"]
    ) -> list[Annotated[Array, "outputs inputs features"]]:
        """Features whose products are each level's share of the covariance between scores."""
        each = (self.heads.priors(i, f.trunk(inputs)[..., 1:]) for i, f in enumerate(self.families))
        xp, roots = arrays.namespace(inputs), self.member_weights**0.5
        levels = ([member for own in level for member in own] for level in zip(*each, strict=True))
        return [
            xp.concat([w * member for w, member in zip(roots, level, strict=True)], -1)
            for level in levels
        ]

    def joined_heads(
        self, memory: Memory, continuous: Annotated[Array, "outputs tasks"]
    ) -> Annotated[Array, "outputs 1+features tasks"]:
        """`represent` times these gives the blended scores."""
        members = [mean for own in self.heads.posteriors(memory, continuous) for mean in own.mean]
        parts = [w**0.5 * mean for w, mean in zip(self.member_weights, members, strict=True)]
        xp = arrays.namespace(parts[0])
        return xp.concat([xp.ones_like(parts[0][..., :1]), *parts], -1).mT
