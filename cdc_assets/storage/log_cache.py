"""What this process last read of each commit log, so that opening it again is one round trip."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Raw, Struct

from cdc_assets.storage.stores import Store


class Head(Struct):
    """The contents of the file `head`: what has changed since the state `base`."""

    number: int
    base: int
    changes: dict[str, Raw]
    base_token: str = ""


@dataclass(frozen=True)
class SavedState:
    """The contents of an `N.state` file. Nothing may change them."""

    number: int = 0
    # Tells it from the state of the same number in a log that was removed and begun anew.
    token: str = ""
    values: dict[str, Raw] = field(default_factory=dict)

    @property
    def identity(self) -> tuple[int, str]:
        return self.number, self.token


@dataclass
class CachedLog:
    """Only guesses, which each opening checks against the store."""

    base: SavedState = field(default_factory=SavedState)
    # Of the last record. None before the log has been read.
    number: int | None = None
    # Set while it is on its way to the store.
    unwritten_head: Head | None = None
    # The frozen values that have been decoded, each with its JSON.
    decoded: dict[str, tuple[Raw, Any]] = field(default_factory=dict)


_by_store: WeakKeyDictionary[Store, dict[str, CachedLog]] = WeakKeyDictionary()


def cached_log(store: Store, path: str) -> CachedLog:
    return _by_store.setdefault(store, {}).setdefault(path, CachedLog())
