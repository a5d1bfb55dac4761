"""Writing files in the background, so that no core waits for the store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cdc_assets.storage.futures import REMOTE_THREADS, InFlight, done_now
from cdc_assets.storage.stores import Store

_THREADS = 8
_SMALL_BYTES = 256 << 10
_WAITING_BYTES = 64 << 20


class Uploads:
    """Writes under way. Once one has failed, every `wait` fails, so no commit lacks a file."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool = ThreadPoolExecutor(_THREADS if store.folder else REMOTE_THREADS)
        self._lock = threading.Lock()
        self._running: InFlight[None] = InFlight()

    def add(self, path: str, data: bytes | memoryview) -> None:
        write = partial(self._store.write, path, data)
        # A thread would cost more than the wait for a local disk.
        small = self._store.folder and len(data) < _SMALL_BYTES
        started = done_now(write) if small else self._pool.submit(write)
        with self._lock:
            self._running.add(started, len(data))
            list(self._running.take(_WAITING_BYTES, all_done=True))

    def wait(self) -> None:
        with self._lock:
            list(self._running.take())

    def close(self) -> None:
        """Stop, so that nothing is written after this."""
        self._pool.shutdown(cancel_futures=True)
