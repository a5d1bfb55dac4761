"""One attempt at a log's next record, with the files that it stages."""

import itertools
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from cdc_assets.errors import CdcError, Conflict, DamagedFile
from cdc_assets.storage import documents
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.log_view import Key, LogRecord
from cdc_assets.storage.uploads import Uploads

if TYPE_CHECKING:
    from cdc_assets.storage.log import Log

T = TypeVar("T")


class Commit:
    """An attempt at a log's next record. Use it as a context manager, and call `commit` in it."""

    def __init__(self, log: "Log", hold: bool) -> None:
        self.log = log
        self._hold = hold
        self.number = log.number + 1
        self._record = LogRecord(secrets.token_hex(6), {}, [], [], any_order=True)
        self._staging = f"{log.path}/staging/{self.number}-{self._record.token}"
        self._serial = itertools.count()
        self._discards: list[str] = []
        self._purging = False
        self._sent = False
        self._uploads = Uploads(log.store)

    def unique(self) -> str:
        """Make a name that no other file or folder of any attempt has."""
        return f"{self.number:08}-{self._record.token}-{next(self._serial)}"

    def stage(self, path: str) -> str:
        """Return where to write the file that is to appear at `path` with the commit."""
        staged = self.scratch() + PurePosixPath(path).suffix
        self.add_file(staged, path)
        return staged

    def stage_last(self, path: str) -> str:
        """Stage the final file, which appears only after all the others."""
        self._record.any_order = False
        return self.stage(path)

    def stage_transient(self, path: str) -> str:
        """Return where to write a file that lies at `path` only while the others come and go."""
        staged = self.scratch()
        self._record.transient.append((staged, path))
        return staged

    def staged(self) -> dict[str, str]:
        """Wait for the uploads, and map each path that is to appear to where its file lies now."""
        self._uploads.wait()
        return {path: staged for staged, path in self._record.moves}

    def upload(self, staged: str, data: bytes | memoryview) -> None:
        """Write a file that is not read before the commit, while the caller goes on."""
        self._uploads.add(staged, data)

    def scratch(self) -> str:
        """Return a hidden path, for a file or a folder, that is swept once the attempt is over."""
        return f"{self._staging}/{next(self._serial)}"

    def add_file(self, staged: str, path: str) -> None:
        self._record.moves.append((staged, path))

    def keep_staged(self, wanted: Callable[[str], bool]) -> None:
        """Remove the staged files whose paths are not wanted. Of two for one path, one stays."""
        kept = {staged for path, staged in self.staged().items() if wanted(path)}
        moves = self._record.moves
        others = [staged for staged, _ in moves if staged not in kept]
        moves[:] = [move for move in moves if move[0] in kept]
        at_once(self.log.store, self.log.store.remove_file, others)

    def set(self, key: Key[T], value: T | None) -> None:
        """Give a key a value, or with None delete it."""
        self._record.changes[key.name] = documents.raw(value)

    def sets(self, key: Key[Any]) -> bool:
        """Tell whether this attempt has set or deleted a key so far."""
        return key.name in self._record.changes

    def delete_after_grace(self, paths: Iterable[str]) -> None:
        """Have files or folders removed once running queries are done with them."""
        self._discards += paths

    def delete_now(self, paths: Iterable[str]) -> None:
        """Have files or folders removed with the commit, whoever may be reading them."""
        self._record.removes += paths

    def purge(self) -> None:
        self._purging = True

    def commit(self) -> None:
        """Send the record. After a Conflict, refresh the log."""
        self._uploads.wait()
        if not self._hold:
            self.log.discards.remove_due(self, purging=self._purging)
        if self._discards:
            self.log.discards.add(self, self._discards)
        self._sent = True
        try:
            self.log.append(self.number, self._record, purging=self._purging)
        except Conflict:
            # The record does not count, or a later writer has moved its files.
            self._sent = False
            raise

    def abandon(self) -> None:
        self._uploads.close()
        # Once the record was sent it may have landed, whatever the answer was.
        if not self._sent:
            with suppress(CdcError):
                self.log.store.remove(self._staging)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.abandon()
        lost_files = isinstance(error, FileNotFoundError | DamagedFile) and not self._sent
        if lost_files and self.log.is_taken(self.number):
            raise Conflict("Another writer has committed, and swept our files.") from error
