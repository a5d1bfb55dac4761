"""Counts a store's calls, their bytes, and the longest chain in which each waits for the last.

No clock is read. A thread inherits the depth of whoever gave it its work, and hands its own on
with its result, so the count is the same on a busy machine.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from urllib3 import HTTPConnectionPool


class Cost(NamedTuple):
    calls: int
    in_sequence: int
    # Up and down, in the bodies that state their length, as those of all files do.
    bytes: int


class RoundTrips:
    def __init__(self, monkeypatch):
        # Every store's client sends its requests through this. A redirect is a second call.
        call, submit, result = HTTPConnectionPool.urlopen, ThreadPoolExecutor.submit, Future.result
        # The depth and the bytes of each call.
        self._own, self._calls = threading.local(), []
        # How many connections each client that was used keeps open.
        self.pool_sizes = set()

        def counted(pool, method, *arguments, **options):
            self.pool_sizes.add(pool.pool.maxsize)
            self._own.depth = self._depth + 1
            response = call(pool, method, *arguments, **options)
            headers = () if method == "HEAD" else (options["headers"], response.headers)
            size = sum(int(each.get("Content-Length", 0)) for each in headers)
            self._calls.append((self._depth, size))
            return response

        def inheriting(pool, work, /, *arguments, **options):
            depths = [self._depth]

            def run():
                self._own.depth = depths[0]
                try:
                    return work(*arguments, **options)
                finally:
                    depths[0] = self._depth

            future = submit(pool, run)
            future.depths = depths
            return future

        def waiting(future, timeout=None):
            try:
                return result(future, timeout)
            finally:
                self._own.depth = max(self._depth, *getattr(future, "depths", [0]))

        monkeypatch.setattr(HTTPConnectionPool, "urlopen", counted)
        monkeypatch.setattr(ThreadPoolExecutor, "submit", inheriting)
        monkeypatch.setattr(Future, "result", waiting)

    @property
    def _depth(self):
        return getattr(self._own, "depth", 0)

    def of(self, work):
        self._own.depth, self._calls = 0, []
        work()
        depths, sizes = zip(*self._calls, strict=True)
        return Cost(len(depths), max(depths), sum(sizes))
