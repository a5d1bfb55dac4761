"""A remote store as a read-only fsspec filesystem, through the store's own login and errors."""

import os
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, partial
from threading import get_ident
from typing import Any

from fsspec.spec import AbstractFileSystem

from cdc_assets.storage.stores.remote import RemoteStore

# A call costs about as much as reading this many bytes.
_LEAST = 128 << 10
# A file's end is read for its footer alone, once for each plan that names the file.
_FOOTER = 32 << 10


class _File:
    """An open file with a position for each thread, since DuckDB shares it between threads."""

    closed = False

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
        self._places: dict[int, int] = {}
        self._last = 0, b""

    def seek(self, place: int, whence: int = 0) -> None:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._size}
        self._places[get_ident()] = place + origins[whence]

    def tell(self) -> int:
        return self._places.get(get_ident(), 0)

    def read(self, count: int) -> bytes:
        start = min(self.tell(), self._size)
        end = min(start + count, self._size)
        first, data = self._last
        if start < end and not first <= start < end <= first + len(data):
            first = min(start, max(self._size - _FOOTER, 0))
            data = self._fetch(first, min(max(end, first + _LEAST), self._size))
            self._last = first, data
        self.seek(end)
        return data[start - first : end - first]

    def close(self) -> None:
        self._last = 0, b""


class _FileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A filesystem that lists nothing and caches sizes, since data files never change."""

    cachable = False

    def __init__(self, store: RemoteStore) -> None:
        super().__init__()
        self._size = lru_cache(4096)(store.size)
        self._store = store

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._size(_inner(path))}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> _File:
        return _File(partial(self._store.read_range, _inner(path)), self._size(_inner(path)))


def filesystem_of(store: RemoteStore) -> Any:
    # fsspec and DuckDB take the protocol from the class, and two stores must not share one.
    named = type("StoreFileSystem", (_FileSystem,), {"protocol": f"cdc{secrets.token_hex(4)}"})
    return named(store)


def _inner(path: str) -> str:
    return path.partition("lake/")[2]
