"""The bound on memory that all of a process's merges share."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# The most rows that one step holds in Arrow. Sorting and encoding them takes as much again.
MEMORY_BYTES = 128 << 20
_SMALL_BYTES, MEDIUM_BYTES = 1 << 20, 16 << 20
_medium = threading.Semaphore(4)
_large = threading.RLock()
_thread = threading.local()


@contextmanager
def memory_for(size: int) -> Iterator[None]:
    """Wait until so many bytes of rows may be held: large work goes alone, and small at once."""
    with ExitStack() as stack:
        nested = getattr(_thread, "holds", False)
        if size > MEDIUM_BYTES:
            stack.enter_context(_large)
        elif size > _SMALL_BYTES and not nested:
            stack.enter_context(_medium)
        _thread.holds = nested or size > _SMALL_BYTES
        try:
            yield
        finally:
            _thread.holds = nested
