"""Worker processes that start early, and end with their parent."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from joblib import Parallel, delayed

_SECONDS_BETWEEN = 0.5
_SLOW_IMPORTS = ("sklearn.preprocessing", "lightgbm", "polars")


def parallel(n_jobs: int | None, **options: Any) -> Parallel:
    return Parallel(n_jobs, initializer=_start, initargs=(os.getpid(),), **options)


@contextmanager
def starting(n_jobs: int) -> Iterator[None]:
    """Start the workers early, so that they import while a command does the same."""
    ready = parallel(n_jobs or 1, return_as="generator")([delayed(int)()])  # 0 is refused later
    try:
        _import_for_good()
        yield
        list(ready)
    finally:
        with warnings.catch_warnings(action="ignore"):  # of a job that was cancelled
            ready.close()


def _import_for_good() -> None:
    """Import modules out of the garbage collector's sight, which would walk them often."""
    if not all(name in sys.modules for name in _SLOW_IMPORTS):
        gc.disable()
        try:
            for name in _SLOW_IMPORTS:
                with suppress(ImportError, OSError):  # whoever needs the library will say so
                    import_module(name)
            gc.freeze()
        finally:
            gc.enable()


def _start(parent: int) -> None:
    """Set up a worker. A killed parent cannot stop it, so it looks out for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN)
        os._exit(1)

    if os.getppid() == parent:  # a worker on another machine has another parent
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
        threading.Thread(target=watch, daemon=True).start()
    _import_for_good()
