"""Reading a commit log: a map from keys to JSON values, changed by numbered records.

Two more kinds of file only save time: `N.state` holds the whole map now and then, and `head` what
has changed since. So a log opens in two round trips at any age, and any one of its files can be
lost.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.storage import documents
from cdc_assets.storage.futures import together
from cdc_assets.storage.log_cache import Head, SavedState, cached_log
from cdc_assets.storage.stores import Store

T = TypeVar("T")
_DELETED = Raw(b"null")


@dataclass(frozen=True, slots=True)
class Key(Generic[T]):
    """A key of a log, or a prefix of keys, with the type of its values."""

    name: str
    kind: type[T]

    def __add__(self, rest: str) -> "Key[T]":
        return Key(self.name + rest, self.kind)


class LogRecord(Struct, omit_defaults=True):
    # Makes the record unlike any other writer's, and names the folder of its staged files.
    token: str
    changes: dict[str, Raw]
    moves: list[tuple[str, str]] = []
    removes: list[str] = []
    # Moved into place before all other files, and removed after all.
    transient: list[tuple[str, str]] = []
    # Otherwise the last file appears after all others, since it announces them.
    any_order: bool = False


class LogView:
    """A log as it was when opened or last refreshed. It never writes or deletes."""

    def __init__(self, store: Store, path: str) -> None:
        self.store = store
        self.path = path
        # The last record, if its writer may have died before all its files were in place or gone.
        self._unfinished: LogRecord | None = None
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

    def _file(self, number: int, kind: str) -> str:
        return f"{self.path}/{number:012}.{kind}"

    def _numbers(self, kind: str) -> list[int]:
        return file_numbers(self.store.names(self.path), kind)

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

    def _record(self, number: int) -> LogRecord | None:
        try:
            return documents.load(self.store, self._file(number, "json"), LogRecord)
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


def file_numbers(names: list[str], kind: str) -> list[int]:
    parts = (name.partition(".") for name in names)
    return sorted(int(stem) for stem, _, end in parts if end == kind and stem.isdigit())
