"""Replace a file in one step, and leave nothing behind even after a kill.

A process holds a lock on each of its temporary files, so one that can be locked belongs to nobody.
Locks are POSIX's; elsewhere, nothing is locked or cleared.
"""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from polytask.errors import PolytaskError

if HAS_LOCKS := sys.platform != "win32":
    import fcntl

_PATTERN = ".polytask-*.tmp"
_NEWBORN_SECONDS = 60  # for which an empty one may not have been locked yet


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
            if not HAS_LOCKS:  # there, an open file cannot be moved
                file.close()
            Path(file.name).replace(target)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Wait for any other process that is between reading this file and replacing it."""
    while HAS_LOCKS and path.is_file():
        with writing(path), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or it has been replaced
                descriptor = os.dup(file.fileno())
                break
    else:
        yield
        return
    try:
        yield
    finally:
        os.close(descriptor)


class Scratch:
    """A temporary folder, for as long as anything refers to this."""

    def __init__(self) -> None:
        self.path = _new_name(Path(tempfile.gettempdir()))
        self.path.mkdir(0o700)
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        if HAS_LOCKS:
            fcntl.flock(descriptor := os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX)
            weakref.finalize(self, os.close, descriptor)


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
    draft = _new_name(target.parent)
    try:
        with draft.open("xb") as file:
            if HAS_LOCKS:
                with suppress(OSError):  # some network drives have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            yield file
    finally:
        draft.unlink(missing_ok=True)


def _new_name(folder: Path) -> Path:
    for orphan in folder.glob(_PATTERN) if HAS_LOCKS else ():
        with suppress(OSError):  # it is in use, or somebody else's
            _remove_if_abandoned(orphan)
    return folder / _PATTERN.replace("*", uuid.uuid4().hex)


def _remove_if_abandoned(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        is_empty = not (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
        if not is_empty or time.time() - path.stat().st_mtime > _NEWBORN_SECONDS:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    finally:
        os.close(descriptor)
