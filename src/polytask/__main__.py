"""The `polytask` program."""

import gc
import sys


def run() -> int:
    # Collecting garbage during the imports and at the exit would take a fifth of a short command.
    gc.set_threshold(200_000)
    from polytask.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(run())
