"""Replace a file in one step, and leave nothing behind even after a kill.

Each temporary file has a lock beside it, so one whose lock is free belongs to nobody.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from polytask.errors import PolytaskError
from polytask.tables.locks import NO_LOCKS, locked

_PREFIX, _DRAFT, _LOCK = ".polytask-", ".tmp", ".lock"


class CannotWriteError(PolytaskError, OSError):
    """Callers may expect either kind of error from a failed save."""


@contextmanager
def writing(what: object) -> Iterator[None]:
    try:
        yield
    except (CannotWriteError, BrokenPipeError):
        raise
    except OSError as error:
        raise CannotWriteError(f"Cannot write {what}: {error.strerror or error}.") from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now as `replacing` would later."""
    with writing(path):
        if not _is_special(path):
            with _draft(_target(path)):
                pass


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A failure or an interruption leaves the old file whole."""
    with writing(path):
        if _is_special(path):
            with Path(path).expanduser().open("wb") as file:
                yield file
            return
        with _draft(target := _target(path)) as file:
            if target.exists():
                shutil.copymode(target, file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()  # Windows cannot move an open file
            Path(file.name).replace(target)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Wait for any other process that is between reading this file and replacing it."""
    check_writable(path)
    with ExitStack() as stack:
        with writing(path):
            if not _is_special(path):
                target = _target(path)
                # Of one length for any name, and the same where letter case does not matter.
                key = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:32]
                _lock_if_possible(stack, target.with_name(_PREFIX + key + _LOCK))
        yield


class Scratch:
    """A temporary folder, for as long as anything refers to this."""

    def __init__(self) -> None:
        stack = ExitStack()
        self.remove = weakref.finalize(self, stack.close)
        self.path = stack.enter_context(_temporary(Path(tempfile.gettempdir())))
        self.path.mkdir(0o700)


def _is_special(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device cannot be replaced."""
    given = Path(path).expanduser()
    return given.exists() and not given.is_file()


def _target(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser().resolve()
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "it is read-only")
    return target


@contextmanager
def _draft(target: Path) -> Iterator[IO[bytes]]:
    with _temporary(target.parent) as draft, draft.open("xb") as file:
        yield file


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    """A new name, under which nothing is left afterwards."""
    path = folder / (_PREFIX + uuid.uuid4().hex + _DRAFT)
    path.touch()  # filelock would create a missing folder, and wait for ever on one like /proc
    path.unlink(missing_ok=True)
    _clear_abandoned(folder)
    with ExitStack() as stack:
        _lock_if_possible(stack, path.with_suffix(_LOCK))  # if not, nobody can clear it away either
        stack.callback(_remove, path)
        yield path


def _lock_if_possible(stack: ExitStack, path: Path) -> None:
    """Some network drives have no locks."""
    try:
        stack.enter_context(locked(path))
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise


def _clear_abandoned(folder: Path) -> None:
    found = (path for path in folder.glob(f"{_PREFIX}*") if path.suffix in (_DRAFT, _LOCK))
    for lock in {path.with_suffix(_LOCK) for path in found}:
        with suppress(OSError), locked(lock, wait=False):  # or it is in use, or somebody else's
            _remove(lock.with_suffix(_DRAFT))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
