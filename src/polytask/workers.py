"""Worker processes that end with their parent."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

from joblib import Parallel

_SECONDS_BETWEEN = 0.5


def parallel(n_jobs: int | None, **options: Any) -> Parallel:
    return Parallel(n_jobs, initializer=_follow, initargs=(os.getpid(),), **options)


def _follow(parent: int) -> None:
    """A killed parent cannot stop its workers, so each looks out for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN)
        os._exit(1)

    if os.getppid() == parent:  # a worker on another machine has another parent
        threading.Thread(target=watch, daemon=True).start()
