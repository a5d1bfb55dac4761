"""A commit log: a map from keys to JSON values, changed by numbered records.

Whoever creates the next record has committed, and everyone else starts again. Two more kinds of
file only save time: `N.state` holds the whole map now and then, and `head` what has changed since.
So a log opens in two round trips at any age, and any one of its files can be lost.
"""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import PurePosixPath
from types import TracebackType
from typing import Generic, Protocol, Self, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from cdc_assets.errors import CdcError, CommitUnknown, Conflict, DamagedFile
from cdc_assets.model.days import now
from cdc_assets.storage import documents
from cdc_assets.storage.background import Background
from cdc_assets.storage.futures import at_once, together
from cdc_assets.storage.log_cache import Head, SavedState, cached_log
from cdc_assets.storage.retry import retry
from cdc_assets.storage.stores import Store
from cdc_assets.storage.uploads import Uploads

T = TypeVar("T")
STATE_EVERY = 32
# What is discarded within this part of the grace period shares a key, so that a log has few.
_DISCARD_PERIODS = 256
_DELETED = Raw(b"null")


@dataclass(frozen=True, slots=True)
class Key(Generic[T]):
    """A key of a log, or a prefix of keys, with the type of its values."""

    name: str
    kind: type[T]

    def __add__(self, rest: str) -> "Key[T]":
        return Key(self.name + rest, self.kind)


class _Record(Struct, omit_defaults=True):
    # Makes the record unlike any other writer's, and names the folder of its staged files.
    token: str
    changes: dict[str, Raw]
    moves: list[tuple[str, str]] = []
    removes: list[str] = []
    # Moved into place before all other files, and removed after all.
    transient: list[tuple[str, str]] = []
    # Otherwise the last file appears after all others, since it announces them.
    any_order: bool = False


class _Discard(Struct, frozen=True):
    at: int
    paths: list[str]


_DISCARDS = Key("~discard/", _Discard)
_PINS = Key("~pins", list[list[str]])


class LogGuard(Protocol):
    """What may refuse a commit, by raising."""

    def check(self, *logs: "Log") -> None:
        """Refuse an attempt, which is about to begin."""

    def require_owner(self, log: "Log") -> None:
        """Refuse a commit that has found no other record of its log, or has lost its own."""


class Log:
    """A log as it was when opened or last refreshed. Only `begin` and commits write or delete."""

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
        self.store = store
        self.path = path
        self.grace = grace
        # When the oldest state that is still on offer was read. Files discarded since then stay.
        self._oldest_reader = oldest_reader
        self._guard = guard
        self._background = background or Background(store)
        # The last record, if its writer may have died before all its files were in place or gone.
        self._unfinished: _Record | None = None
        # It does not count yet, since some of its files are not in place.
        self._hidden = False
        self._cache = cached_log(store, path)
        self._start_at(SavedState())
        self.refresh()

    def get(self, key: Key[T]) -> T | None:
        return self._value(key.name, key.kind) if key.name in self._state else None

    def items(self, prefix: Key[T]) -> Iterator[tuple[str, T]]:
        """Yield the values whose keys start with `prefix`, each with the rest of its key."""
        names = [name for name in self._state if name.startswith(prefix.name)]
        values = [self._value(name, prefix.kind) for name in names]
        return zip((name.removeprefix(prefix.name) for name in names), values, strict=True)

    def begin(self, *, hold: bool = False) -> "Commit":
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

    def update(self, change: Callable[["Commit"], object], *, hold: bool = False) -> None:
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
        elif self._due():
            self.update(lambda commit: None)

    def pin(self, paths: Iterable[str]) -> None:
        """Keep these from being removed, short of a purge, until two other sets are pinned.

        Two, since readers go on with one set until they have been told of the next.
        """
        pinned = sorted(set(paths))
        if self._pins()[-1:] != [pinned]:
            self.update(lambda commit: commit.set(_PINS, [*self._pins()[-1:], pinned]))

    def discarded(self) -> set[str]:
        """List the files and folders that are waiting for their grace period to end."""
        return {path for _, each in self.items(_DISCARDS) for path in each.paths}

    def grace_has_ended(self, replaced_at: int) -> bool:
        """Tell whether readers are done with the files that were replaced at this time."""
        before = now() - self.grace // timedelta(microseconds=1)
        return replaced_at <= before and replaced_at <= (self._oldest_reader() or before)

    def refresh(self) -> None:
        self._unfinished, self._hidden = None, False
        base, guess = self._cache.base, self._cache.number
        if guess == 0 and not self.store.names(self.path):
            self._start_at(SavedState())
        elif guess and base.token:
            # The calls that a log needs if it has not moved since this process last saw it.
            head, has_base, has_next = together(
                self.store,
                self._head,
                partial(self.store.exists, self._file(base.number, "state")),
                partial(self.store.exists, self._file(guess + 1, "json")),
            )
            if not (head and has_base and (head.base, head.base_token) == base.identity):
                self._load(head)
            else:
                self._start_at(base, head)
                if has_next or head.number != guess:
                    self._catch_up()
        else:
            self._load(self._head())
        self._remember()

    def _head(self) -> Head | None:
        if head := self._cache.unwritten_head:
            return head
        with suppress(FileNotFoundError, DamagedFile):
            return documents.load(self.store, f"{self.path}/head", Head)
        return None

    def _load(self, head: Head | None) -> None:
        base = has_next = None
        if head:
            base, has_next = together(
                self.store,
                partial(self._saved_state, head.base, head.base_token),
                partial(self.store.exists, self._file(head.number + 1, "json")),
            )
        if head and base:
            self._start_at(base, head)
            if has_next:
                self._catch_up()
        else:
            self._recover(head.number if head else 0)

    def _remember(self) -> None:
        cache = self._cache
        if cache.base is not self._base:
            # Other processes may have deleted keys unseen.
            cache.decoded = {k: v for k, v in cache.decoded.copy().items() if k in self._state}
        cache.base, cache.number = self._base, self.number

    def _each(self, action: Callable[[T], None], items: list[T]) -> None:
        at_once(self.store, action, items, local_threads=8)

    def _file(self, number: int, kind: str) -> str:
        return f"{self.path}/{number:012}.{kind}"

    def _numbers(self, kind: str) -> list[int]:
        return _numbers(self.store.names(self.path), kind)

    def _saved_state(self, number: int, token: str = "") -> SavedState | None:
        with suppress(FileNotFoundError, DamagedFile):
            path = self._file(number, "state")
            values = documents.load(self.store, path, dict[str, Raw]) if number else {}
            return SavedState(number, token, values)
        return None

    def _start_at(self, base: SavedState, head: Head | None = None) -> None:
        changes = head.changes if head else {}
        self._state: dict[str, Raw] = self._changed(base.values, changes)
        self._since_base: dict[str, Raw] = changes
        self._base: SavedState = base
        self.number: int = head.number if head else base.number

    def _apply(self, number: int, changes: dict[str, Raw]) -> None:
        self._state = self._changed(self._state, changes)
        self._since_base = self._since_base | changes
        self.number = number

    def _changed(self, values: dict[str, Raw], changes: dict[str, Raw]) -> dict[str, Raw]:
        """Make a new map, since other threads and the cache may hold the old one."""
        values = values | changes
        for key in (key for key, value in changes.items() if value == _DELETED):
            del values[key]
            self._cache.decoded.pop(key, None)
        return values

    def _value(self, name: str, kind: type[T]) -> T:
        """Decode a value, or if it is frozen reuse it for as long as commits leave it alone."""
        raw, known = self._state[name], self._cache.decoded.get(name)
        if known and known[0] == raw and type(known[1]) is kind:
            return known[1]
        value = msgspec.json.decode(raw, type=kind)
        if isinstance(value, Struct) and value.__struct_config__.frozen:
            self._cache.decoded[name] = raw.copy(), value
        return value

    def _catch_up(self) -> None:
        """Take in the records that the head does not know, as far as their files are in place."""
        record = self._record(self.number + 1)
        while record:
            following = self._record(self.number + 2)
            if not following:
                self._unfinished = record
                self._hidden = bool(record.moves) and self.store.exists(record.moves[-1][0])
                if self._hidden:
                    return
            self._apply(self.number + 1, record.changes)
            record = following

    def _record(self, number: int) -> _Record | None:
        try:
            return documents.load(self.store, self._file(number, "json"), _Record)
        except FileNotFoundError:
            return None

    def _recover(self, known: int) -> None:
        tried = None
        # A writer may prune what was listed, so only a listing that stays the same shows damage.
        while (records := self._numbers("json")) != tried:
            tried, newest = records, max([known, *records])
            if not records and known and not self.store.exists(f"{self.path}/head"):
                newest = 0
            for base in [*reversed(self._numbers("state")), 0] if newest else [0]:
                if (saved := self._saved_state(base)) is None:
                    continue
                with suppress(DamagedFile):
                    self._start_at(saved)
                    if newest:
                        self._catch_up()
                    if self._hidden or self.number >= newest:
                        return
        raise CdcError(
            f"Several files of the commit log {self.store.url(self.path)} are damaged or missing, "
            f"so that record {newest} cannot be reached. Restore that folder from a backup."
        )

    def _finish(self, record: _Record) -> None:
        split = 0 if record.any_order else -1
        for moves in (record.transient, record.moves[:split], record.moves[split:]):
            self.store.move_all(moves)
        self._each(self.store.remove, record.removes)
        self._each(self.store.remove_file, [path for _, path in record.transient])

    def _pins(self) -> list[list[str]]:
        return self.get(_PINS) or []

    def _due(self, *, purging: bool = False) -> list[tuple[str, _Discard, set[str]]]:
        """List the discards with their keys, and those of their paths that may go now."""
        pinned = () if purging else {path for paths in self._pins() for path in paths}
        return [
            (key, each, going)
            for key, each in self.items(_DISCARDS)
            if purging or self.grace_has_ended(each.at)
            if (going := set(each.paths).difference(pinned))
        ]

    def _append(self, number: int, record: _Record, *, purging: bool) -> None:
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
            old = [self._file(number, kind) for number in _numbers(names, kind) if number < below]
            self._each(self.store.remove_file, old)


class Commit:
    """An attempt at a log's next record. Use it as a context manager, and call `commit` in it."""

    def __init__(self, log: Log, hold: bool) -> None:
        self.log = log
        self._hold = hold
        self._number = log.number + 1
        self._record = _Record(secrets.token_hex(6), {}, [], [], any_order=True)
        self._staging = f"{log.path}/staging/{self._number}-{self._record.token}"
        self._serial = itertools.count()
        self._discards: list[str] = []
        self._purging = False
        self._sent = False
        self._uploads = Uploads(log.store)

    def unique(self) -> str:
        """Make a name that no other file or folder of any attempt has."""
        return f"{self._number:08}-{self._record.token}-{next(self._serial)}"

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
        for key, discard, going in () if self._hold else self.log._due(purging=self._purging):
            left = [path for path in discard.paths if path not in going]
            self.set(_DISCARDS + key, _Discard(discard.at, left) if left else None)
            self._record.removes += sorted(going)
        if self._discards:
            self._note_discards()
        self._sent = True
        try:
            self.log._append(self._number, self._record, purging=self._purging)
        except Conflict:
            # The record does not count, or a later writer has moved its files.
            self._sent = False
            raise

    def _note_discards(self) -> None:
        at = now()
        period = max(1, self.log.grace // timedelta(microseconds=_DISCARD_PERIODS))
        key = _DISCARDS + f"t{at // period}"
        if key.name in self._record.changes:
            key = _DISCARDS + str(self._number)
        earlier = self.log.get(key)
        self.set(key, _Discard(at, [*(earlier.paths if earlier else ()), *self._discards]))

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
        if isinstance(error, FileNotFoundError | DamagedFile) and not self._sent:
            self.log._require_owner()
            if max(self.log._numbers("json"), default=0) >= self._number:
                raise Conflict("Another writer has committed, and swept our files.") from error


def _numbers(names: list[str], kind: str) -> list[int]:
    parts = (name.partition(".") for name in names)
    return sorted(int(stem) for stem, _, end in parts if end == kind and stem.isdigit())
