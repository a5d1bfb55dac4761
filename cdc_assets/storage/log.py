"""Writing a commit log. Whoever creates its next record has committed, and the others start again.

A record's files are staged before it and moved into place after it. The head, the saved states and
the pruning of old records follow.
"""

import itertools
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Protocol, TypeVar, cast

from msgspec import Raw

from cdc_assets.errors import CommitUnknown, Conflict, DamagedFile
from cdc_assets.storage import documents
from cdc_assets.storage.background import Background
from cdc_assets.storage.commit import Commit
from cdc_assets.storage.discards import Discards
from cdc_assets.storage.futures import at_once, together
from cdc_assets.storage.log_cache import Head, SavedState
from cdc_assets.storage.log_view import Key, LogRecord, LogView, file_numbers
from cdc_assets.storage.retry import retry
from cdc_assets.storage.stores import Store

__all__ = ["Commit", "Key", "Log", "LogGuard"]

T = TypeVar("T")
STATE_EVERY = 32


class LogGuard(Protocol):
    """What may refuse a commit, by raising."""

    def check(self, *logs: "Log") -> None:
        """Refuse an attempt, which is about to begin."""

    def require_owner(self, log: "Log") -> None:
        """Refuse a commit that has found no other record of its log, or has lost its own."""


class Log(LogView):
    """A log that can be committed to. Only `begin` and commits write or delete."""

    def __init__(
        self,
        store: Store,
        path: str,
        grace: timedelta,
        oldest_reader: Callable[[], int | None] = lambda: None,
        *,
        guard: LogGuard | None = None,
        background: Background | None = None,
    ) -> None:
        super().__init__(store, path)
        self.discards = Discards(self, grace, oldest_reader)
        self._guard = guard
        self._background = background or Background(store)

    def begin(self, *, hold: bool = False) -> Commit:
        """Start the next record. `hold` keeps discarded files even past their grace period."""
        self._background.wait(self.path)
        if self.finish():
            raise self._lost()
        if self._guard:
            self._guard.check(self)
        return Commit(self, hold)

    def finish(self) -> bool:
        """Do what the last record's writer left undone. True if the log only now shows it."""
        record, hidden = self._unfinished, self._hidden
        if record:
            # Once a later record exists, this one is finished and its paths may be in use again.
            following = self._file(self.number + (2 if hidden else 1), "json")
            if not self.store.exists(following):
                self._finish(record)
            self._unfinished, self._hidden = None, False
            if hidden:
                self._apply(self.number + 1, record.changes)
        return hidden

    def attempts(self) -> dict[str, int]:
        """List the attempts that have staged files, each with the number that it aims at."""
        names = (
            (name, name.partition("-")[0]) for name in self.store.names(f"{self.path}/staging")
        )
        return {name: int(number) for name, number in names if number.isdigit()}

    def update(self, change: Callable[[Commit], object], *, hold: bool = False) -> None:
        """Commit a change that is cheap to work out again if another writer comes first."""
        attempts = itertools.count()

        def attempt() -> None:
            if next(attempts):
                self.refresh()
            with self.begin(hold=hold) as commit:
                change(commit)
                commit.commit()

        retry(attempt)

    def set_once(self, key: Key[T], value: T) -> T:
        """Give a key a value unless it has one, and return the one that it has."""
        if self.get(key) is None:
            self.update(lambda commit: commit.set(key, value) if self.get(key) is None else None)
        return cast(T, self.get(key))

    def tidy(self, *, everything: bool = False) -> None:
        """Remove the discarded files that are due, which any commit does too.

        `everything` ignores the grace period, and leaves no trace of earlier states either.
        """
        self.finish()
        if everything and self.number:
            # Twice, since the state before the last one is kept as a spare.
            for _ in range(2):
                self.update(Commit.purge)
        elif self.discards.any_due():
            self.update(lambda commit: None)

    def pin(self, paths: Iterable[str]) -> None:
        """Keep these from being removed, short of a purge, until two other sets are pinned.

        Two, since readers go on with one set until they have been told of the next.
        """
        pinned = list(paths)
        if not self.discards.is_pinned(pinned):
            self.update(lambda commit: self.discards.pin(commit, pinned))

    def is_taken(self, number: int) -> bool:
        """Ask the store whether a record has this number, for an attempt that lost its files."""
        self._require_owner()
        return max(self._numbers("json"), default=0) >= number

    def append(self, number: int, record: LogRecord, *, purging: bool) -> None:
        """Create the record of a `Commit`, and finish it. Raises Conflict if the race is lost."""
        try:
            if not self.store.put_if_absent(self._file(number, "json"), documents.encode(record)):
                raise self._lost()
        except FileNotFoundError:
            raise self._overtaken(number) from None
        # States are pruned before records. While ours is there, the number was not a pruned one.
        has_base = partial(self.store.exists, self._file(self._base.number, "state"))
        saves = purging or not self._base.token or number - self._base.number >= STATE_EVERY
        # Nobody believes a head whose state is gone, so one that waits for no file may go ahead.
        early = not (
            self.store.folder or saves or record.moves or record.removes or record.transient
        )
        ahead = [partial(self._write_head, self._new_head(number, record.changes))]
        based = together(self.store, has_base, *(ahead if early else ()))[0]
        if not based:
            if early:
                self.store.remove_file(f"{self.path}/head")
            self._require_last(number)
        # Files appear only now: after a crash here, the next writer moves them from the record.
        self._finish(record)
        self._apply(number, record.changes)
        if saves or not based:
            self._save_state(record.token)
        self._remember()
        head = None if early and based else self._new_head(number, {})
        if purging or not self._background.is_running:
            self._tidy_up(number, head, purging=purging)
        else:
            self._cache.unwritten_head = head
            self._background.do(self.path, partial(self._tidy_up_behind, number, head))

    def _finish(self, record: LogRecord) -> None:
        split = 0 if record.any_order else -1
        for moves in (record.transient, record.moves[:split], record.moves[split:]):
            self.store.move_all(moves)
        self._each(self.store.remove, record.removes)
        self._each(self.store.remove_file, [path for _, path in record.transient])

    def _each(self, action: Callable[[T], None], items: list[T]) -> None:
        at_once(self.store, action, items, local_threads=8)

    def _tidy_up_behind(self, number: int, head: Head | None) -> None:
        try:
            # The step that follows finds out for itself that its table has been forgotten.
            with suppress(DamagedFile):
                self._tidy_up(number, head, purging=False)
        finally:
            self._cache.unwritten_head = None

    def _tidy_up(self, number: int, head: Head | None, *, purging: bool) -> None:
        """Do what follows a commit that counts already."""
        if head:
            self._write_head(head, durably=purging)
        names = self.store.names(self.path)
        if self._file(number, "json").rpartition("/")[2] not in names:
            # We were paused for so long that our head may hold what a purge has removed since.
            self.store.remove(f"{self.path}/head")
            self._require_owner()
        if "staging" in names:
            self._sweep()
        if purging:
            # These are the drafts of killed writers. A live one loses its commit anyway.
            drafts = [f"{self.path}/{name}" for name in names if name[0] == "."]
            self._each(self.store.remove, drafts)

    def _new_head(self, number: int, changes: dict[str, Raw]) -> Head:
        return Head(number, self._base.number, self._since_base | changes, self._base.token)

    def _write_head(self, head: Head, *, durably: bool = False) -> None:
        write = self.store.replace if durably else self.store.replace_hint
        with suppress(FileNotFoundError):
            write(f"{self.path}/head", documents.encode(head))

    def _require_last(self, number: int) -> None:
        """Make sure that a record follows the log's last, though its state is not there."""
        records = self._numbers("json")
        if records[-1:] != [number]:
            raise self._overtaken(number)
        if records == [number]:
            self._require_owner()
            if number > 1 and not self._numbers("state"):
                self.store.remove(self._file(number, "json"))
                raise Conflict(f"{self.store.url(self.path)} has been removed.")

    def _require_owner(self) -> None:
        if self._guard:
            self._guard.require_owner(self)

    def _overtaken(self, number: int) -> CommitUnknown:
        """Remove our record if it lies among the pruned ones, and return the error to raise."""
        self._require_owner()
        states = self._numbers("state")
        if len(states) > 1 and number <= states[0]:
            self.store.remove(self._file(number, "json"))
        return CommitUnknown(f"Other writers have moved on in {self.store.url(self.path)}.")

    def _sweep(self) -> None:
        """Remove the files of attempts that aimed at a number which is now taken."""
        for attempt, aimed_at in self.attempts().items():
            if aimed_at <= self.number:
                self.store.remove(f"{self.path}/staging/{attempt}")

    def _lost(self) -> Conflict:
        return Conflict(f"Another writer has committed to {self.store.url(self.path)}.")

    def _save_state(self, token: str) -> None:
        path, spare = self._file(self.number, "state"), self._base.number
        try:
            self.store.replace(path, documents.encode(self._state))
        except FileNotFoundError:
            raise self._overtaken(self.number) from None
        if not self.store.exists(self._file(self.number, "json")):
            # We were paused for so long that this state would lead readers into pruned records.
            self.store.remove(path)
            raise self._overtaken(self.number)
        self._base, self._since_base = SavedState(self.number, token, self._state), {}
        names = self.store.names(self.path) if spare else []
        for kind, below in (("state", spare), ("json", spare + 1)):
            old = [
                self._file(number, kind) for number in file_numbers(names, kind) if number < below
            ]
            self._each(self.store.remove_file, old)
