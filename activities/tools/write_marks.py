"""Shows other workers on this machine that a write which can be reconciled has yet to return.

A mark has no say in whether work is lost; the lease decides that. It only makes headway ignore `reconcile`'s "it did
not happen" while the write's code is provably still there, as in a frozen process. Other machines cannot see a mark.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from headway._types.records import Holder


class WriteMarks:
    """One lock file for the worker, held while any such write runs. The kernel frees a dead process's locks."""

    def __init__(self, lease: str) -> None:
        self._path = _path_of(lease)
        self._lock = FileLock(self._path, thread_local=False)  # The lock counts how often it is acquired.

    def add(self) -> None:
        with suppress(OSError):  # With no temporary folder, this worker is like one on another machine.
            self._lock.acquire()

    def remove(self) -> None:
        if self._lock.lock_counter == 1:
            self._path.unlink(missing_ok=True)
        self._lock.release()


def may_still_write(holder: Holder | None) -> bool:
    """Says whether the holder is a live process on this machine that still has a write running."""
    if holder is None:
        return False
    path = _path_of(holder.lease)
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            path.unlink(missing_ok=True)
    except (Timeout, PermissionError):
        return True
    return False


def _path_of(lease: str) -> Path:
    return Path(tempfile.gettempdir(), f"headway-worker-{lease}.lock")
