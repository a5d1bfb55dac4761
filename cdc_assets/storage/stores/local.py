"""A folder on a local or mounted disk."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cdc_assets.errors import CdcError, Denied
from cdc_assets.storage.stores.base import Store


class LocalStore(Store):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder, self._root = folder, str(folder)

    def url(self, path: str = "") -> str:
        return f"file://{self._at(path)}"

    def read(self, path: str) -> bytes:
        with self._explained(), open(self._at(path), "rb", buffering=0) as file:
            return file.read()

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._creating(path) as target:
            _write(target, data)

    def replace(self, path: str, data: bytes | memoryview) -> None:
        with self._creating(path) as target, _draft(target, data) as draft:
            os.replace(draft, target)

    def replace_hint(self, path: str, data: bytes) -> None:
        with self._explained(), _draft(self._at(path), data, durable=False) as draft:
            os.replace(draft, self._at(path))

    def put_if_absent(self, path: str, data: bytes) -> bool:
        with self._creating(path) as target, _draft(target, data) as draft:
            try:
                # Unlike a rename, a link never replaces.
                os.link(draft, target)
            except FileExistsError:
                return self.read(path) == data
        return True

    def move(self, source: str, target: str) -> None:
        # Again, if the target's folder was removed in between.
        while self.exists(source):
            with suppress(FileNotFoundError), self._creating(target) as path:
                os.rename(self._at(source), path)

    def copy(self, source: str, target: str) -> None:
        with self._creating(target) as path:
            os.link(self._at(source), path)

    def remove(self, path: str) -> None:
        target = self._at(path)
        with self._explained():
            if os.path.isdir(target):
                shutil.rmtree(target, onerror=_unless_racing)
            else:
                _unlink(target)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(self._at(folder))

    def names(self, path: str) -> list[str]:
        with suppress(FileNotFoundError), self._explained():
            return os.listdir(self._at(path))
        return []

    def size(self, path: str) -> int:
        with self._explained():
            return os.stat(self._at(path)).st_size

    def _at(self, path: str) -> str:
        return os.path.join(self._root, path.rstrip("/")) if path else self._root

    @contextmanager
    def _creating(self, path: str) -> Iterator[str]:
        target = self._at(path)
        with self._explained():
            _make_folder(folder := os.path.dirname(target))
            yield target
            _sync_folder(folder)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            found = f"{error.filename or self.folder}: {error.strerror}."
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise Denied(f"{found} Let this user read and write {self.folder}.") from error
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                fix = "The lake's disk is full. Free some space and run again: nothing is lost."
            else:
                fix = f"Check that {self.folder} is a folder on a working disk, and run again."
            raise CdcError(f"{found} {fix}") from error


def _unless_racing(_function: object, _path: str, raised: tuple[Any, BaseException, Any]) -> None:
    # Another writer may be removing or filling the folder. What is left goes next time.
    if getattr(raised[1], "errno", None) not in (errno.ENOENT, errno.ENOTEMPTY):
        raise raised[1]


def _write(path: str, data: bytes | memoryview, *, durable: bool = True) -> None:
    with open(path, "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


@contextmanager
def _draft(target: str, data: bytes | memoryview, *, durable: bool = True) -> Iterator[str]:
    draft = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}")
    try:
        _write(draft, data, durable=durable)
        yield draft
    finally:
        _unlink(draft)


def _make_folder(folder: str) -> None:
    if folder and not os.path.isdir(folder):
        _make_folder(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder or ".", os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
