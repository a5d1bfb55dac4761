"""Counts a store's calls, and the longest chain of them in which each waits for the one before.

No clock is read. A thread inherits the depth of whoever gave it its work, and hands its own on
with its result, so the count is the same on a busy machine.
"""

import threading
from concurrent.futures import Future, ThreadPoolExecutor


class RoundTrips:
    def __init__(self, monkeypatch, client):
        """`client` is the class of a client, and the name of its method that makes one call."""
        self._own, self.calls, self.in_sequence = threading.local(), 0, 0
        call, submit, result = getattr(*client), ThreadPoolExecutor.submit, Future.result

        def counted(*arguments, **options):
            self._own.depth = self._depth + 1
            self.calls, self.in_sequence = self.calls + 1, max(self.in_sequence, self._depth)
            return call(*arguments, **options)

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

        monkeypatch.setattr(*client, counted)
        monkeypatch.setattr(ThreadPoolExecutor, "submit", inheriting)
        monkeypatch.setattr(Future, "result", waiting)

    @property
    def _depth(self):
        return getattr(self._own, "depth", 0)

    def of(self, work):
        """Give the number of calls that `work` makes, and how many of them are in sequence."""
        self._own.depth = self.calls = self.in_sequence = 0
        work()
        return self.calls, self.in_sequence
