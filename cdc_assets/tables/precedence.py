"""Letting a slow writer of a table's log commit, which would lose every race against merges."""

import secrets
import time
from collections.abc import Callable

from msgspec import Struct

from cdc_assets.storage.log import Commit, Key, Log
from cdc_assets.storage.retry import retry

_LEAST_SECONDS, _MOST_SECONDS, _POLL_SECONDS = 1.0, 600.0, 0.1


class _Pause(Struct, frozen=True):
    # From when a merge first sees it, so that no two clocks need agree.
    seconds: float
    token: str


_PAUSE = Key("pause", _Pause)


def with_precedence(open_log: Callable[[], Log], work: Callable[[], None]) -> None:
    """Do work that commits to a log. Once it has lost a race, it asks merges to wait."""
    longest, pause = 0.0, None

    def attempt() -> None:
        nonlocal longest, pause
        if longest:
            pause = _Pause(min(3 * longest + _LEAST_SECONDS, _MOST_SECONDS), secrets.token_hex(4))
            open_log().update(lambda commit: commit.set(_PAUSE, pause), hold=True)
        began = time.monotonic()
        try:
            work()
        finally:
            longest = max(longest, time.monotonic() - began)

    retry(attempt)
    if pause:
        _end(open_log(), pause)


def give_way(log: Log) -> None:
    """Wait while another writer has asked for that. A killed one's request runs out."""
    while pause := log.get(_PAUSE):
        deadline = time.monotonic() + pause.seconds
        while log.get(_PAUSE) == pause and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            log.refresh()
        _end(log, pause)


def _end(log: Log, pause: _Pause) -> None:
    def change(commit: Commit) -> None:
        if log.get(_PAUSE) == pause:
            commit.set(_PAUSE, None)

    if log.get(_PAUSE) == pause:
        log.update(change, hold=True)
