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
    """A distribution of tasks.

    A subclass defines `draw_task`, and either `support` or `draw_inputs`.

    Examples:
        >>> from polytask import environments
        >>> world = environments.Translations()
        >>> isinstance(world, environments.Environment)
        True
    """

    @abstractmethod
    def draw_task(self, rng: np.random.Generator) -> _Task:
        """Draw one function from the distribution of tasks.

        Args:
            rng: A NumPy random generator.

        Returns:
            A function from an array of inputs to their targets.

        Examples:
            >>> import numpy as np
            >>> callable(world.draw_task(np.random.default_rng(0)))
            True
        """

    def support(self) -> tuple[Floats, Floats]:
        """List every input, if there are finitely many.

        Returns:
            An array of (inputs, columns), and the probability of each.

        Examples:
            >>> world.support()[0].shape
            (40, 10)
        """
        raise PolytaskError(
            f"{type(self).__name__} has no finite list of inputs, so it gives no exact error. "
            "Estimate it on fresh rows: environment.sample(sample.tasks, n_rows)."
        )

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Draw inputs.

        Args:
            n_rows: How many.
            rng: A NumPy random generator.

        Returns:
            An array of (rows, columns).

        Examples:
            >>> import numpy as np
            >>> world.draw_inputs(5, np.random.default_rng(0)).shape
            (5, 10)
        """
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
        """Draw rows of several tasks: one of Baxter's (n, m) samples.

        Args:
            tasks: How many new tasks to draw, or the tasks of an earlier sample.
            n_rows: The number of rows of each task.
            prefix: What the new tasks' ids start with.
            random_state: The same value gives the same result.

        Returns:
            A `Sample`.

        Examples:
            >>> world.sample(3, 10).table.shape
            (30, 12)
        """
        rng, n_rows = generator(random_state), checks.count("n_rows", n_rows)
        if not isinstance(tasks, Mapping):
            tasks = {
                f"{prefix}{i}": self.draw_task(rng) for i in range(checks.count("tasks", tasks))
            }
        inputs = self.draw_inputs(checks.count("The number of tasks", len(tasks)) * n_rows, rng)
        return Sample(_table(tasks, np.split(inputs, len(tasks))), dict(tasks), self)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows drawn from an environment, with the tasks that gave them.

    Args:
        table: The rows, with the columns task and y.
        tasks: Each task's function, by its id.
        environment: The environment that they came from.

    Examples:
        >>> from polytask import environments
        >>> sample = environments.Translations().sample(3, 10, random_state=0)
        >>> list(sample.tasks)
        ['t0', 't1', 't2']
    """

    table: pl.DataFrame  # with the columns task, x0, x1 and so on, and y
    tasks: dict[str, _Task]
    environment: Environment

    def whole(self) -> pl.DataFrame:
        """List every task at every input.

        Returns:
            A polars frame, with the input's `probability` as a further column.

        Examples:
            >>> sample.whole().shape
            (120, 13)
        """
        inputs, chances = self.environment.support()
        table = _table(self.tasks, [inputs] * len(self.tasks))
        return table.with_columns(probability=np.tile(chances, len(self.tasks)))

    def true_error(self, model: Any) -> float:
        """Compute a model's exact mean squared error over these tasks.

        Args:
            model: Anything with `predict`.

        Returns:
            The error.

        Examples:
            >>> import polytask
            >>> model = polytask.MultiTaskRegressor("task", trunk="linear").fit(sample.table, "y")
            >>> 0 < sample.true_error(model) < 1
            True
        """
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
        """List every Boolean function of the objects but the two constant ones.

        Returns:
            Each task's function, by its id.

        Examples:
            >>> len(world.all_tasks())
            14
        """
        return {f"f{code}": _ByCount(code) for code in range(1, 2**self.n_objects - 1)}

    def draw_task(self, rng: np.random.Generator) -> _Task:
        return _ByCount(int(rng.integers(1, 2**self.n_objects - 1)))


class Translations(_Retina):
    """Boolean functions of the length of a run of lit pixels, wherever it lies (Baxter 4.2.3).

    Args:
        n_pixels: The size of the retina.
        n_objects: The most pixels that are lit.

    Examples:
        >>> from polytask import environments
        >>> world = environments.Translations()
        >>> world.support()[0].shape
        (40, 10)
    """

    def support(self) -> tuple[Floats, Floats]:
        pixels = np.arange(self.n_pixels)
        along = (pixels - pixels[:, None]) % self.n_pixels
        inputs = np.vstack([along <= last for last in range(self.n_objects)]).astype(float)
        return inputs, np.full(len(inputs), 1 / len(inputs))


class Symmetric(_Retina):
    """Boolean functions of the number of lit pixels (Baxter 4.2.4).

    Args:
        n_pixels: The size of the retina.
        n_objects: The most pixels that are lit.

    Examples:
        >>> from polytask import environments
        >>> world = environments.Symmetric()
        >>> world.support()[0].shape
        (385, 10)
    """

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
    """Any ±1 function of three sign nodes, with fixed ±1 weights on five inputs (Baxter 4.1).

    Args:
        random_state: It draws the nodes' `weights`.

    Examples:
        >>> from polytask import environments
        >>> world = environments.BinaryNetworks()
        >>> world.weights.shape
        (3, 5)
    """

    def __init__(self, random_state: _Seed = 0) -> None:
        self.weights = generator(random_state).choice([-1.0, 1.0], (3, 5))

    def support(self) -> tuple[Floats, Floats]:
        return np.array(list(itertools.product([-1.0, 1.0], repeat=5))), np.full(32, 1 / 32)

    def draw_task(self, rng: np.random.Generator) -> _Task:
        outputs = rng.choice([-1.0, 1.0], 8)
        return lambda x: outputs[(x @ self.weights.T > 0) @ [4, 2, 1]]


@dataclass(frozen=True)
class Powers(Environment):
    """The functions a · x^power, with a and x uniform from `low` to 1 (Baxter 5.2).

    Args:
        power: The exponent.
        low: The least a and x.

    Examples:
        >>> from polytask import environments
        >>> environments.Powers().sample(2, 5).table.shape
        (10, 3)
    """

    power: int = 2
    low: float = -1.0

    def draw_task(self, rng: np.random.Generator) -> _Task:
        slope = rng.uniform(self.low, 1)
        return lambda x: slope * x[:, 0] ** self.power

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(self.low, 1, (n_rows, 1))


class Sinusoids(Environment):
    """The functions a · sin(x + b), with a from 0.1 to 5, b from 0 to π, and x from −5 to 5.

    Examples:
        >>> from polytask import environments
        >>> environments.Sinusoids().sample(2, 5).table.shape
        (10, 3)
    """

    def draw_task(self, rng: np.random.Generator) -> _Task:
        amplitude, phase = rng.uniform(0.1, 5), rng.uniform(0, math.pi)
        return lambda x: amplitude * np.sin(x[:, 0] + phase)

    def draw_inputs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return rng.uniform(-5, 5, (n_rows, 1))
