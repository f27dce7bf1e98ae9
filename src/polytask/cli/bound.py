"""`polytask bound`: the common questions to the theory, from the shell."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from polytask.cli.options import Json, whole_numbers
from polytask.cli.output import show
from polytask.errors import PolytaskError
from polytask.report.text import aligned

if TYPE_CHECKING:
    from polytask.bounds import Bound

Delta = Annotated[float, Parameter(help="The chance that the statement fails.")]
Alpha = Annotated[float, Parameter(help="The largest d_nu between empirical and true risk.")]
Nu = Annotated[float, Parameter(help="Risks below this count absolutely, above it relatively.")]
Transfer = Annotated[bool, Parameter(help="For new tasks, rather than the training tasks.")]


@Parameter(name="*", group="The networks")
@dataclass(frozen=True, kw_only=True)
class Networks:
    trunk: str
    """The trunk's widths, inputs first, such as 10-3-2."""
    head: str
    """Each head's widths, starting with the trunk's last, such as 2-2-1."""
    weight_limit: float = 20.0
    """No weight is larger than this."""
    activation: Literal["logistic", "tanh", "relu", "identity"] = "logistic"
    node_range: float | None = None
    """The length of the interval to which relu or identity nodes are clipped."""

    def arguments(self) -> dict[str, Any]:
        """For a squared loss, with targets in the range of the output node."""
        from polytask.bounds import LayeredNetwork
        from polytask.bounds.activations import ACTIVATIONS
        from polytask.checks import positive

        bounded = ACTIVATIONS[self.activation].range
        if self.node_range is None and bounded == float("inf"):
            raise PolytaskError(f"{self.activation} nodes are unbounded, so give --node-range.")
        span = positive("--node-range", bounded if self.node_range is None else self.node_range)
        network = LayeredNetwork(
            whole_numbers("--trunk", self.trunk.replace("-", ",")),
            whole_numbers("--head", self.head.replace("-", ",")),
            weight_limit=self.weight_limit,
            loss_lipschitz=2 * span,
            activation=self.activation,
            node_range=span,
        )
        return {
            "log_capacity_heads": network.log_capacity_heads,
            "log_capacity_trunk": network.log_capacity_trunk,
            "max_loss": span * span * network.head[-1],
        }


def rows(
    *,
    networks: Networks,
    tasks: str = "1,10,100,1000",
    alpha: Alpha = 0.1,
    nu: Nu = 0.1,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Rows per task that suffice, against the number of tasks (Baxter 3.10).

    Args:
        tasks: The numbers of tasks, with commas between.
    """
    from polytask.bounds import rows_per_task

    arguments: dict[str, Any] = networks.arguments() | {"alpha": alpha, "nu": nu, "delta": delta}
    found = {n: rows_per_task(n_tasks=n, **arguments) for n in whole_numbers("--tasks", tasks)}
    if as_json:
        print(json.dumps([{"n_tasks": n, **b.to_dict()} for n, b in found.items()], indent=2))
        return
    lines = [(f"{n:,}", f"{bound.value:,}") for n, bound in found.items()]
    print(aligned([("tasks", "rows per task"), *lines]))
    print("Assumes:", *next(iter(found.values())).assumptions)
    print("These are worst cases: real problems need far fewer. `polytask plan` measures yours.")


def transfer(
    *,
    networks: Networks,
    alpha: Alpha = 0.1,
    nu: Nu = 0.1,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Tasks and rows per task that suffice for a trunk to suit new tasks (Theorem 3.8)."""
    from polytask.bounds import rows_per_task, tasks_for_transfer

    arguments = networks.arguments() | {"alpha": alpha, "nu": nu, "delta": delta}
    heads = arguments.pop("log_capacity_heads")
    tasks = tasks_for_transfer(**arguments)
    n_tasks: Any = tasks.value
    each = rows_per_task(n_tasks=n_tasks, log_capacity_heads=heads, transfer=True, **arguments)
    both: dict[str, Bound] = {"tasks": tasks, "rows_per_task": each}
    as_dicts = {name: bound.to_dict() for name, bound in both.items()}
    print(json.dumps(as_dicts, indent=2) if as_json else f"{tasks}\n{each}")


def accuracy(
    *,
    networks: Networks,
    tasks: int,
    rows: int,
    nu: Nu = 0.1,
    delta: Delta = 0.05,
    transfer: Transfer = False,
    as_json: Json = False,
) -> None:
    """The accuracy that so many tasks of so many rows guarantee."""
    from polytask.bounds import guaranteed_accuracy

    sizes: dict[str, Any] = {"n_tasks": tasks, "n_rows": rows, "transfer": transfer}
    show(guaranteed_accuracy(nu=nu, delta=delta, **sizes, **networks.arguments()), as_json=as_json)


def held_out(*, mean: float, n: int, delta: Delta = 0.05, as_json: Json = False) -> None:
    """The true loss that a mean held-out loss allows (kl inversion).

    Args:
        mean: The observed mean of losses between 0 and 1, such as an error rate.
        n: How many independent losses there were. For new tasks, count tasks and not rows.
    """
    from polytask.bounds import kl_upper

    show(kl_upper(mean=mean, n=n, delta=delta), as_json=as_json)


def distance(
    *,
    inputs: int,
    accuracy: float,
    max_discrepancy: float = 1.0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Sampled tasks that make the distance between every two inputs accurate."""
    from polytask.bounds import tasks_for_distance

    bound = tasks_for_distance(
        n_inputs=inputs, accuracy=accuracy, delta=delta, max_discrepancy=max_discrepancy
    )
    show(bound, as_json=as_json)


HELP = "Ask the theory how many rows or tasks suffice."
COMMANDS = (rows, transfer, accuracy, held_out, distance)
