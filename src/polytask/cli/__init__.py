"""The command line. Commands import what they need when they run, so that --help is quick."""

from __future__ import annotations

import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from polytask.cli import (
    assess,
    bound,
    demo,
    explaining,
    fewshot,
    forecasting,
    models,
    operating,
    reproduce,
)
from polytask.cli.output import note
from polytask.errors import MOSTLY_UNSEEN, PolytaskError, PolytaskWarning, needing_torch

_COMMANDS: tuple[Callable[..., int | None], ...] = (
    demo.demo,
    models.fit,
    models.predict,
    forecasting.forecast,
    models.adapt,
    operating.summary,
    operating.serve,
    explaining.explain,
    explaining.suggest,
    explaining.rank,
    assess.monitor,
    assess.evaluate,
    assess.backtest,
    assess.compare,
    assess.certify,
    assess.calibrate,
    assess.plan,
    models.quantize,
    reproduce.reproduce,
)
_GROUPS = {"fewshot": fewshot, "bound": bound}


def _app() -> App:
    app = App(
        name="polytask",
        help="Learn from many small, related prediction problems in one table.",
        help_format="plaintext",
        version=lambda: import_module("importlib.metadata").version("polytask"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for order, command in enumerate(_COMMANDS):
        app.command(command, sort_key=order)
    for name, module in _GROUPS.items():
        group = App(name=name, help=module.HELP, sort_key=len(_COMMANDS))
        for order, command in enumerate(module.COMMANDS):
            group.command(command, sort_key=order)
        app.command(group)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Bad input gives one message and status 2."""
    said: set[str] = set()

    def say_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            note(f"note: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a letter of a task's id
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), needing_torch("This command"):
            warnings.simplefilter("always", PolytaskWarning)
            warnings.filterwarnings("ignore", MOSTLY_UNSEEN)  # commands give the exact count
            warnings.showwarning = say_once
            status = _app()(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except (PolytaskError, CycloptsError) as error:
        note(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        _close_output()
        return 0
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _close_output()
        note(f"error: Cannot write the results: {error.strerror}.")
        return 2
    return status if isinstance(status, int) else 0


def _close_output() -> None:
    """Or Python would try once more, and fail aloud, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
