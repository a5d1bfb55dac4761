"""How much a follower's merges may write, since replaced files stay for `keep_replaced`."""

import time
from collections.abc import Iterable

from cdc_assets.model.reports import Outcome

BYTES_A_SECOND = 1 << 20
# Merges after a quiet time may write this many seconds' worth at once, and none waits for longer.
LONGEST_SECONDS = 60.0


class WriteBudget:
    def __init__(self) -> None:
        # When all that was written is paid for.
        self._paid_at = 0.0

    def spend(self, outcomes: Iterable[Outcome]) -> None:
        seconds, now = sum(each.written for each in outcomes) / BYTES_A_SECOND, time.monotonic()
        self._paid_at = min(
            max(self._paid_at, now - LONGEST_SECONDS) + seconds, now + LONGEST_SECONDS
        )

    def pause(self) -> float:
        return max(0.0, self._paid_at - time.monotonic())
