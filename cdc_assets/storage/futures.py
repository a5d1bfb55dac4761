"""Working ahead in threads, with a bound on how much is under way."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from cdc_assets.storage.stores import Store

T = TypeVar("T")
R = TypeVar("R")
# Calls to a remote store mostly wait, so many more are under way than there are cores.
REMOTE_THREADS = 64


def at_once(
    store: "Store", action: Callable[[T], R], items: Iterable[T], *, local_threads: int = 1
) -> list[R]:
    """Map over work that mostly calls a store. On a local one, a few items are done in turn."""
    items = list(items)
    threads = min(len(items), REMOTE_THREADS)
    if store.folder:
        threads = local_threads if len(items) > 2 * local_threads else 1
    return side_by_side(action, items, threads)


def side_by_side(action: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map in so many threads, or in this one if no second would have work."""
    if min(threads, len(items)) < 2:
        return list(map(action, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(action, items))


def together(store: "Store", *calls: Callable[[], Any]) -> list[Any]:
    """Make calls that need not wait for each other, and list their results."""
    return at_once(store, lambda call: call(), calls)


def done_now(call: Callable[[], R]) -> Future[R]:
    """Make a call in this thread, and give its result or its error as a pool would."""
    future: Future[R] = Future()
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
    return future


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
