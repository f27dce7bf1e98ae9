"""The errors and warnings that polytask raises on purpose."""

import inspect
import warnings
from pathlib import Path

MOSTLY_UNSEEN = "Most rows belong to tasks that the model has no rows of"
_PACKAGE = str(Path(__file__).parent)


class PolytaskError(ValueError):
    """Bad input. The message names the cause and the way out."""


class ModelFileError(PolytaskError):
    """A file that is not a model this version can open."""


class PolytaskWarning(UserWarning):
    """Input that was accepted, with a consequence worth knowing."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's own line rather than at ours."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PolytaskWarning, stacklevel=level)
