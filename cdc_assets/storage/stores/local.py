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
        self.folder = folder

    def url(self, path: str = "") -> str:
        return f"file://{self.folder / path}"

    def read(self, path: str) -> bytes:
        with self._explained():
            return (self.folder / path).read_bytes()

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._creating(path) as target:
            _write(target, data)

    def replace(self, path: str, data: bytes | memoryview) -> None:
        with self._creating(path) as target, _draft(target, data) as draft:
            draft.replace(target)

    def put_if_absent(self, path: str, data: bytes) -> bool:
        with self._creating(path) as target, _draft(target, data) as draft:
            try:
                # Unlike a rename, a link never replaces.
                target.hardlink_to(draft)
            except FileExistsError:
                return target.read_bytes() == data
        return True

    def move(self, source: str, target: str) -> None:
        # Again, if the target's folder was removed in between.
        while self.exists(source):
            with suppress(FileNotFoundError), self._creating(target) as path:
                (self.folder / source).rename(path)

    def copy(self, source: str, target: str) -> None:
        with self._creating(target) as path:
            path.hardlink_to(self.folder / source)

    def remove(self, path: str) -> None:
        target = self.folder / path
        with self._explained():
            if target.is_dir():
                shutil.rmtree(target, onerror=_unless_racing)
            else:
                target.unlink(missing_ok=True)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            (self.folder / folder).rmdir()

    def names(self, path: str) -> list[str]:
        with suppress(FileNotFoundError), self._explained():
            return [entry.name for entry in (self.folder / path).iterdir()]
        return []

    def size(self, path: str) -> int:
        with self._explained():
            return (self.folder / path).stat().st_size

    @contextmanager
    def _creating(self, path: str) -> Iterator[Path]:
        target = self.folder / path
        with self._explained():
            _make_folder(target.parent)
            yield target
            _sync_folder(target.parent)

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


def _write(path: Path, data: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _draft(target: Path, data: bytes | memoryview) -> Iterator[Path]:
    draft = target.with_name(f".{secrets.token_hex(8)}")
    try:
        _write(draft, data)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
