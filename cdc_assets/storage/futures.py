"""Working ahead in threads, with a bound on how much is under way."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class InFlight(Generic[R]):
    """Futures whose results are still to be taken, oldest first. Each has a size."""

    def __init__(self) -> None:
        self._futures: deque[tuple[Future[R], int]] = deque()
        self._size = 0

    def add(self, future: Future[R], size: int = 1) -> None:
        self._futures.append((future, size))
        self._size += size

    def take(self, leave: int = -1, *, all_done: bool = False) -> Iterator[R]:
        """Yield results until at most `leave` is left. With `all_done`, ready ones follow too."""
        while self._futures and (self._size > leave or (all_done and self._futures[0][0].done())):
            # One that failed stays first, so that every later call fails too.
            self._futures[0][0].result()
            self._size -= self._futures[0][1]
            yield self._futures.popleft()[0].result()

    def cancel(self) -> None:
        """Cancel those that have not begun, and wait for the others."""
        for future, _ in self._futures:
            if not future.cancel():
                future.exception()


def bounded_map(
    pool: Executor,
    action: Callable[[T], R],
    items: Iterable[T],
    limit: int,
    size: Callable[[T], int] = lambda _: 1,
) -> Iterator[R]:
    """Map as `pool.map` does, but take no further item while more than `limit` is under way."""
    running: InFlight[R] = InFlight()
    for item in items:
        running.add(pool.submit(action, item), size(item))
        yield from running.take(limit)
    yield from running.take()
