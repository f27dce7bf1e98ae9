"""Locks between processes, whose files are gone once nobody holds them."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some network drives


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Without `wait`, a lock that is held raises TimeoutError. The folder must be writable."""
    import filelock  # slow to import, and many commands write no file

    # Whoever may update a shared model must be able to wait for its lock.
    lock = filelock.FileLock(
        path, mode=0o666, thread_local=False, blocking=wait, fallback_to_soft=False
    )
    while not lock.is_locked:
        try:
            lock.acquire()
        except OSError as error:
            if error.errno in NO_LOCKS:
                path.unlink(missing_ok=True)
            if error.errno != errno.ESTALE:  # how NFS says that the last holder removed it
                raise
        if lock.is_locked and not path.exists():  # NFS keeps a removed file while it is open
            lock.release()
    try:
        yield
    finally:
        # Removed while it is held, so that a waiter cannot lock a file that is about to go.
        # Windows refuses that, and there filelock removes it on release.
        with suppress(OSError):
            path.unlink()
        lock.release()
