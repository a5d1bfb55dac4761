"""Folders under TMPDIR that hold a lake's rows, and that a later run can find again.

A folder's name tells its lake, and its process locks it. So one without a lock is a killed run's.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
import weakref
from functools import cache
from pathlib import Path

_POLL_SECONDS = 0.1
# A new folder is empty until its process has the lock.
_NEW_SECONDS = 60


class TemporaryFolder:
    """A locked folder for the files of the lake at `url`, or of none."""

    def __init__(self, url: str = "") -> None:
        remove_abandoned_once(url)
        self.name = tempfile.mkdtemp(prefix=_prefix(url))
        lock = os.open(self.name, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.cleanup = weakref.finalize(self, _remove, self.name, lock)


def clear_temporary(url: str, wait_seconds: float) -> list[Path]:
    """Remove a lake's abandoned folders, wait for those in use, and list what still has files."""
    deadline = time.monotonic() + wait_seconds
    left = list(Path(tempfile.gettempdir()).glob(f"{_prefix(url)}*"))
    while (left := list(filter(_outlasts_removal, left))) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return left


@cache
def remove_abandoned_once(url: str) -> None:
    """Remove the folders that killed runs left, the first time that a process asks."""
    clear_temporary(url, 0)


def _prefix(url: str) -> str:
    return f"cdc-assets-{hashlib.sha256(url.encode()).hexdigest()[:12]}-"


def _remove(folder: str, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def _outlasts_removal(folder: Path) -> bool:
    """Remove a folder unless it is in use, and tell whether it may still have files."""
    try:
        if not any(folder.iterdir()) and time.time() < folder.stat().st_mtime + _NEW_SECONDS:
            return False
        lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        except BlockingIOError:
            return any(folder.iterdir())
        finally:
            os.close(lock)
    except FileNotFoundError:
        return False
    except OSError:
        # It is another user's.
        return True
    return False
