"""Sources of related tasks with a known truth (Baxter 3.1), and those of the thesis.

To add one, subclass `Environment`. A task is any function from (rows, columns) to (rows,).
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polytask import checks
from polytask.arguments import generator
from polytask.checks import Floats
from polytask.errors import PolytaskError

__all__ = [
    "BinaryNetworks",
    "Environment",
    "Powers",
    "Sample",
    "Sinusoids",
    "Symmetric",
    "Translations",
]

_Task = Callable[[Floats], Floats]
_Seed = int | np.random.Generator | None
_MAX_PIXELS, _MAX_OBJECTS, _MAX_INPUTS = 1000, 16, 1_000_000


class Environment(ABC):
    """A distribution of tasks. A subclass defines `draw_task`, and `support` or `draw_inputs`."""

    @abstractmethod
    def draw_task(self, rng: np.random.Generator) -> _Task:
        """Draw one function from the distribution of tasks."""

    def support(self) -> tuple[Floats, Floats]:
        """List every input, as (inputs, columns), and the probability of each."""
        raise PolytaskError(
            f"{type(self).__name__} has no finite list of inputs, so it gives no exact error. "
            "Estimate it on fresh rows: environment.sample(sample.tasks, n_rows)."
        )

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Draw inputs: (rows, columns)."""
        inputs, chances = self.support()
        return rng.choice(inputs, n_rows, p=chances)

    def sample(
        self,
        tasks: int | Mapping[str, _Task],
        n_rows: int,
        *,
        prefix: str = "t",
        random_state: _Seed = None,
    ) -> Sample:
        """Draw an (n, m) sample of new tasks, whose ids start with `prefix`, or of these."""
        rng, n_rows = generator(random_state), checks.count("n_rows", n_rows)
        if not isinstance(tasks, Mapping):
            tasks = {
                f"{prefix}{i}": self.draw_task(rng) for i in range(checks.count("tasks", tasks))
            }
        inputs = self.draw_inputs(checks.count("The number of tasks", len(tasks)) * n_rows, rng)
        return Sample(_table(tasks, np.split(inputs, len(tasks))), dict(tasks), self)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows drawn from an environment, with the tasks that gave them."""

    table: pl.DataFrame  # with the columns task, x0, x1 and so on, and y
    tasks: dict[str, _Task]
    environment: Environment

    def whole(self) -> pl.DataFrame:
        """List every task at every input, with the input's `probability` as a further column."""
        inputs, chances = self.environment.support()
        table = _table(self.tasks, [inputs] * len(self.tasks))
        return table.with_columns(probability=np.tile(chances, len(self.tasks)))

    def true_error(self, model: Any) -> float:
        """Compute the exact mean squared error of `model.predict` over these tasks."""
        whole = self.whole()
        miss = model.predict(whole.drop("y", "probability")) - whole["y"].to_numpy()
        return float(np.average(miss**2, weights=whole["probability"]))


def _table(tasks: Mapping[str, _Task], inputs: Sequence[Floats]) -> pl.DataFrame:
    x = checks.array("The inputs", np.concatenate(inputs), axes=2)
    y = np.hstack([np.ravel(task(each)) for task, each in zip(tasks.values(), inputs, strict=True)])
    checks.same_length(inputs=x, outputs=y)
    columns = {f"x{i}": column for i, column in enumerate(x.T)}
    return pl.DataFrame({"task": np.repeat(list(tasks), len(inputs[0])), **columns, "y": 1.0 * y})


@dataclass(frozen=True)
class _ByCount:
    """A Boolean function of the number of lit pixels, whose truth table is the bits of `code`."""

    code: int

    def __call__(self, x: Floats) -> Floats:
        return (self.code >> (x.sum(1).astype(int) - 1) & 1).astype(float)


@dataclass(frozen=True)
class _Retina(Environment):
    n_pixels: int = 10
    n_objects: int = 4

    def __post_init__(self) -> None:
        checks.at_most("n_pixels", checks.count("n_pixels", self.n_pixels), _MAX_PIXELS)
        most = min(self.n_pixels, _MAX_OBJECTS)
        checks.at_most("n_objects", checks.count("n_objects", self.n_objects, least=2), most)

    def all_tasks(self) -> dict[str, _Task]:
        """List every Boolean function of the objects but the two constant ones."""
        return {f"f{code}": _ByCount(code) for code in range(1, 2**self.n_objects - 1)}

    def draw_task(self, rng: np.random.Generator) -> _Task:
        return _ByCount(int(rng.integers(1, 2**self.n_objects - 1)))


class Translations(_Retina):
    """4.2.3: an object is a run of 1 to `n_objects` lit pixels, anywhere on a circular retina."""

    def support(self) -> tuple[Floats, Floats]:
        pixels = np.arange(self.n_pixels)
        along = (pixels - pixels[:, None]) % self.n_pixels
        inputs = np.vstack([along <= last for last in range(self.n_objects)]).astype(float)
        return inputs, np.full(len(inputs), 1 / len(inputs))


class Symmetric(_Retina):
    """4.2.4: from 1 to `n_objects` pixels are lit, each number as often, and only it matters."""

    def support(self) -> tuple[Floats, Floats]:
        sizes = [math.comb(self.n_pixels, lit + 1) for lit in range(self.n_objects)]
        checks.at_most("The number of inputs", sum(sizes), _MAX_INPUTS)
        inputs = [
            np.eye(self.n_pixels)[list(lit)].sum(0)
            for count in range(1, self.n_objects + 1)
            for lit in itertools.combinations(range(self.n_pixels), count)
        ]
        return np.array(inputs), np.repeat(1 / np.array(sizes) / len(sizes), sizes)


class BinaryNetworks(Environment):
    """4.1: any ±1 function of three sign nodes, whose ±1 `weights` on five inputs are fixed."""

    def __init__(self, random_state: _Seed = 0) -> None:
        self.weights = generator(random_state).choice([-1.0, 1.0], (3, 5))

    def support(self) -> tuple[Floats, Floats]:
        return np.array(list(itertools.product([-1.0, 1.0], repeat=5))), np.full(32, 1 / 32)

    def draw_task(self, rng: np.random.Generator) -> _Task:
        outputs = rng.choice([-1.0, 1.0], 8)
        return lambda x: outputs[(x @ self.weights.T > 0) @ [4, 2, 1]]


@dataclass(frozen=True)
class Powers(Environment):
    """5.2: a · x^power, with a and x uniform from `low` to 1."""

    power: int = 2
    low: float = -1.0

    def draw_task(self, rng: np.random.Generator) -> _Task:
        slope = rng.uniform(self.low, 1)
        return lambda x: slope * x[:, 0] ** self.power

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(self.low, 1, (n_rows, 1))


class Sinusoids(Environment):
    """a · sin(x + b), with a uniform from 0.1 to 5, b from 0 to π, and x from −5 to 5."""

    def draw_task(self, rng: np.random.Generator) -> _Task:
        amplitude, phase = rng.uniform(0.1, 5), rng.uniform(0, math.pi)
        return lambda x: amplitude * np.sin(x[:, 0] + phase)

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-5, 5, (n_rows, 1))
