"""The `polytask` program."""

import gc
import sys


def run() -> None:
    # Collecting garbage during the imports and at the exit would take a fifth of a short command.
    gc.set_threshold(200_000)
    from polytask.cli import main

    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
