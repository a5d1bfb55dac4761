"""Writing files in the background, so that no core waits for the store."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from cdc_assets.storage.stores import Store

_THREADS = 8
_WAITING_BYTES = 64 << 20


class Uploads:
    """A write's error is raised by a later call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool = ThreadPoolExecutor(_THREADS)
        self._lock = threading.Lock()
        self._running: deque[tuple[int, Future[None]]] = deque()
        self._bytes = 0

    def add(self, path: str, data: bytes | memoryview) -> None:
        with self._lock:
            self._running.append((len(data), self._pool.submit(self._store.write, path, data)))
            self._bytes += len(data)
            while self._running and (self._bytes > _WAITING_BYTES or self._running[0][1].done()):
                self._finish_first()

    def wait(self) -> None:
        with self._lock:
            while self._running:
                self._finish_first()

    def close(self) -> None:
        """Nothing is written after this."""
        self._pool.shutdown(cancel_futures=True)

    def _finish_first(self) -> None:
        # A failed write stays first, so that no commit can go ahead without its file.
        self._running[0][1].result()
        self._bytes -= self._running.popleft()[0]
