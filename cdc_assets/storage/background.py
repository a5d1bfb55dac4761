"""Calls to a remote store that a step need not wait for before it goes on."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from cdc_assets.storage.futures import REMOTE_THREADS
from cdc_assets.storage.stores import Store


class Background:
    """Outside `running`, and on a local store, each call is simply made at once."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._last: dict[str, Future[Any]] = {}

    @property
    def is_running(self) -> bool:
        return self._pool is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let calls run beside the block. Its end waits for them, and raises their faults."""
        if self._store.folder or self._pool:
            yield
            return
        with ThreadPoolExecutor(REMOTE_THREADS) as self._pool:
            try:
                yield
                while unfinished := [each for each in self._started() if not each.done()]:
                    unfinished[0].exception()
                for each in self._started():
                    each.result()
            finally:
                with self._lock:
                    self._pool, self._last = None, {}

    def do(self, key: str, call: Callable[[], object]) -> None:
        """Make a call after the earlier ones with this key, unless one of those has failed."""

        def after(earlier: Future[Any] | None) -> None:
            if earlier:
                earlier.result()
            call()

        with self._lock:
            if self._pool:
                self._last[key] = self._pool.submit(after, self._last.get(key))
                return
        call()

    def wait(self, key: str) -> None:
        if last := self._last.get(key):
            last.result()

    def _started(self) -> list[Future[Any]]:
        with self._lock:
            return list(self._last.values())
