"""The errors and warnings that polytask raises on purpose."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

MOSTLY_UNSEEN = "Most rows belong to tasks that the model has no rows of"
_NOTES: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_PACKAGE = str(Path(__file__).parent)


class PolytaskError(ValueError):
    """Bad input. The message names the cause and the way out."""


class ModelFileError(PolytaskError):
    """A file that is not a model this version can open."""


class PolytaskWarning(UserWarning):
    """Input that was accepted, with a consequence worth knowing."""


class _NoTorchError(PolytaskError, ImportError):
    """Raised where PyTorch is missing. Callers may catch it as bad input or as a failed import."""


@contextmanager
def needing_torch(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise _NoTorchError(
            f"{what} needs PyTorch, which is not installed. Run `pip install torch`, or install "
            "polytask with its extra `torch`."
        ) from None


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Collect the warnings of this thread alone, which `warnings.catch_warnings` cannot do."""
    notes: list[str] = []
    token = _NOTES.set(notes)
    try:
        yield notes
    finally:
        _NOTES.reset(token)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn(message: str) -> None:
    """Warn, pointing at the caller's own line rather than at ours."""
    if (notes := _NOTES.get()) is not None:
        notes.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PolytaskWarning, stacklevel=level)


def warn_if_mostly_unseen(share: float) -> None:
    if share > 0.5:
        warn(
            f"{MOSTLY_UNSEEN}, so they get the prediction for an average task. If that is a "
            "surprise, check the ids, and that no pipeline step or split has changed them."
        )
