"""The files that a log has replaced, which stay until running queries are done with them."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec import Struct

from cdc_assets.model.days import now
from cdc_assets.storage.log_view import Key, LogView

if TYPE_CHECKING:
    from cdc_assets.storage.commit import Commit

# What is discarded within this part of the grace period shares a key, so that a log has few.
_PERIODS = 256


class _Discard(Struct, frozen=True):
    at: int
    paths: list[str]


_DISCARDS = Key("~discard/", _Discard)
_PINS = Key("~pins", list[list[str]])


class Discards:
    """A log's discarded files and folders, and the pins that hold some of them."""

    def __init__(
        self, log: LogView, grace: timedelta, oldest_reader: Callable[[], int | None]
    ) -> None:
        self._log, self._grace = log, grace
        # When the oldest state that is still on offer was read. Files discarded since then stay.
        self._oldest_reader = oldest_reader

    def paths(self) -> set[str]:
        """List the files and folders that are waiting for their grace period to end."""
        return {path for _, each in self._log.items(_DISCARDS) for path in each.paths}

    def grace_has_ended(self, replaced_at: int) -> bool:
        """Tell whether readers are done with the files that were replaced at this time."""
        before = now() - self._grace // timedelta(microseconds=1)
        return replaced_at <= before and replaced_at <= (self._oldest_reader() or before)

    def any_due(self) -> bool:
        return bool(self._due(purging=False))

    def add(self, commit: "Commit", paths: list[str]) -> None:
        """Begin the grace period of these with a commit."""
        at = now()
        period = max(1, self._grace // timedelta(microseconds=_PERIODS))
        key = _DISCARDS + f"t{at // period}"
        if commit.sets(key):
            key = _DISCARDS + str(commit.number)
        earlier = self._log.get(key)
        commit.set(key, _Discard(at, [*(earlier.paths if earlier else ()), *paths]))

    def remove_due(self, commit: "Commit", *, purging: bool) -> None:
        """Have a commit remove those whose time has come, or with `purging` all."""
        for key, discard, going in self._due(purging=purging):
            left = [path for path in discard.paths if path not in going]
            commit.set(_DISCARDS + key, _Discard(discard.at, left) if left else None)
            commit.delete_now(sorted(going))

    def is_pinned(self, paths: Iterable[str]) -> bool:
        """Tell whether these are the set that was pinned last."""
        return self._pins()[-1:] == [sorted(set(paths))]

    def pin(self, commit: "Commit", paths: Iterable[str]) -> None:
        commit.set(_PINS, [*self._pins()[-1:], sorted(set(paths))])

    def _pins(self) -> list[list[str]]:
        return self._log.get(_PINS) or []

    def _due(self, *, purging: bool) -> list[tuple[str, _Discard, set[str]]]:
        """List the discards with their keys, and those of their paths that may go now."""
        pinned = () if purging else {path for paths in self._pins() for path in paths}
        return [
            (key, each, going)
            for key, each in self._log.items(_DISCARDS)
            if purging or self.grace_has_ended(each.at)
            if (going := set(each.paths).difference(pinned))
        ]
