"""Knowing a message that its producer has sent before.

A producer that restarts sends again all that followed its last checkpoint. Applying all of that
again is right for a table with a key, and so is dropping all of it. Dropping only its end is not.
So each partition's window is first in, first out: a repeat that is too old for it pushes out the
next one, and so on to the end.
"""

from collections import Counter, deque

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.kafka.formats.columns import content
from cdc_assets.kafka.kernels.hashing import add_column
from cdc_assets.kafka.messages import Mask, Messages

WINDOW = 4096
# Three hashes for each message. Of its content and position, or 0 if it has no position. Of the
# producer's batch, within which equal messages are separate changes, or 0 if there is none. And of
# its database, since the batches of several servers' producers may be mixed.
Marks = npt.NDArray[np.uint64]


def marks_of(known: Mask, parts: list[pa.Array], *, batched: bool = False) -> Marks:
    """Hash the `known` messages, whose `parts` are text that includes their source position.

    With `batched`, the parts begin with the producer's batch and the database.
    """
    hashes = np.zeros((3, len(known)), np.int64)
    hashed = [parts, parts[:1], parts[1:2]] if batched else [parts]
    for own, columns in zip(hashes, hashed, strict=False):
        for column in columns:
            add_column(*content(column), own)
        own |= 1
    return np.ascontiguousarray((hashes * known).T).view(np.uint64)


class Redeliveries:
    def __init__(self, stored: dict[str, bytes]) -> None:
        self._windows = {
            name: np.frombuffer(data, "<u8").reshape(-1, 3) for name, data in stored.items()
        }

    def stored(self) -> dict[str, bytes]:
        return {name: marks.tobytes() for name, marks in self._windows.items() if len(marks)}

    def find(self, messages: Messages, marks: Marks, counted: Mask) -> Mask:
        """Mark the repeats among the messages that count, and remember the others."""
        repeats = np.zeros(len(messages), np.bool_)
        for stretch in messages.stretches():
            rows = stretch.start + np.flatnonzero(counted[stretch])
            name = str(messages.place(stretch.start))
            window = self._windows.get(name, marks[:0])
            both = np.concatenate([window, marks[rows]])
            known = np.sort(both[both[:, 0] != 0, 0])
            if (known[1:] == known[:-1]).any():
                repeats[rows] = _repeats(window, marks[rows])
                both = np.concatenate([window, marks[rows[~repeats[rows]]]])
            # A message without a position is always applied, so all after it must be too.
            unknown = np.flatnonzero(both[:, 0] == 0)
            self._windows[name] = both[unknown[-1] + 1 if len(unknown) else 0 :][-WINDOW:].copy()
        return repeats


def _repeats(window: Marks, marks: Marks) -> list[bool]:
    recent = deque(window[:, 0].tolist())
    counts = Counter(recent)
    batches: dict[int, tuple[int, set[int]]] = {}

    def applied_in(batch: int, database: int) -> set[int]:
        if not batch or batches.get(database, (0,))[0] != batch:
            batches[database] = batch, set()
        return batches[database][1]

    for mark, batch, database in window.tolist():
        applied_in(batch, database).add(mark)
    found = []
    for mark, batch, database in marks.tolist():
        in_batch = applied_in(batch, database)
        found.append(counts[mark] > 0 and mark not in in_batch)
        if not mark:
            recent, counts = deque(), Counter()
        elif not found[-1]:
            in_batch.add(mark)
            recent.append(mark)
            counts[mark] += 1
            if len(recent) > WINDOW:
                counts[recent.popleft()] -= 1
    return found
