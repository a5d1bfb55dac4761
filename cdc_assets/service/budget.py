"""How much a follower's merges may write, since replaced files stay for `keep_replaced`."""

import time

from cdc_assets.model.stream import RowSet

BYTES_A_SECOND = 1 << 20
# Merges after a quiet time may write this many seconds' worth at once, and none waits for longer.
LONGEST_SECONDS = 60.0


class WriteBudget:
    def __init__(self) -> None:
        self._files: dict[str, set[str]] = {}
        # When all that was written is paid for.
        self._paid_at = 0.0

    def spend(self, table_id: str, rows: RowSet | None) -> None:
        """Count the files that are new since this table's last merge."""
        sizes = {file.path: file.size for file in (rows.files if rows else ())}
        known = self._files.get(table_id, set(sizes))
        self._files[table_id] = set(sizes)
        seconds = sum(sizes[path] for path in sizes.keys() - known) / BYTES_A_SECOND
        now = time.monotonic()
        self._paid_at = min(
            max(self._paid_at, now - LONGEST_SECONDS) + seconds, now + LONGEST_SECONDS
        )

    def pause(self) -> float:
        return max(0.0, self._paid_at - time.monotonic())
