"""Knowing a message that its producer has sent before.

A producer that restarts sends again all that followed its last checkpoint. Applying all of that
again is right for a table with a key, and so is dropping all of it. Dropping only its end is not.
So each partition's window is first in, first out: a repeat that is too old for it pushes out the
next one, and so on to the end.

A run is the messages of one of Canal's batches, or of one position. Equal ones in it may be
separate changes, so one is a repeat only if the window has it more often than its run has so far.
"""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from msgspec import Struct

from cdc_assets.kafka.formats.columns import content
from cdc_assets.kafka.kernels.hashing import add_column
from cdc_assets.kafka.messages import Ints, Mask, Messages, ints, mask

WINDOW = 4096
# Hashes of a message, or 0 if it has no position; of its run; of its stream, since the runs of
# several producers may be mixed; and of its Kafka key. Then the producer's clock in nanoseconds.
MARK = np.dtype([(name, "<i8") for name in ("message", "run", "stream", "key", "sent")])
Marks = npt.NDArray[np.void]
_KEYLESS = 2
# A producer takes longer than this to restart.
_MOMENT = 10**9


def hashes(columns: Sequence[pa.Array]) -> Ints:
    """Hash each row of some text or integer columns, to an odd number."""
    found = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if pa.types.is_integer(column.type):
            bounds = np.arange(0, 8 * len(found) + 1, 8, dtype=np.int32)
            add_column(ints(column).view(np.uint8), bounds, found)
        else:
            add_column(*content(column), found)
    return found | 1


def marks_of(
    known: Mask,
    parts: Sequence[pa.Array],
    *,
    run: Sequence[pa.Array] = (),
    stream: Sequence[pa.Array] = (),
    key: pa.Array | None = None,
    sent: Ints | int = 0,
) -> Marks:
    """Mark the `known` messages, whose `parts` and `run` include their position in the source.

    With `key`, a run may also be followed at once by its own redelivery.
    """
    marks = np.zeros(len(known), MARK)
    marks["message"], marks["sent"] = hashes([*parts, *run]) * known, sent
    if run:
        marks["run"] = hashes(run)
    if stream:
        marks["stream"] = hashes(stream)
    if key is not None:
        marks["key"] = np.where(mask(key.is_valid()), hashes([key]), _KEYLESS)
    return marks


def with_secret(marks: Marks, secret: bytes) -> Marks:
    """Key the hashes of values, from which a masked value could otherwise be guessed."""
    from cdc_assets.kafka.formats.columns import fixed_width
    from cdc_assets.privacy.hashing import hmac_hex

    marks = marks.copy()
    for name in ("message", "key"):
        odd = np.flatnonzero(marks[name] & 1)
        if len(odd):
            digests = hmac_hex(b"redelivery:" + secret, fixed_width(marks[name][odd]))
            marks[name][odd] = hashes([digests])
    return marks


class Window(Struct):
    """A partition's latest messages: the hashes of those applied, and each stream's last run."""

    applied: bytes = b""
    runs: bytes = b""


class Redeliveries:
    def __init__(self, windows: dict[str, Window]) -> None:
        self.windows = dict(windows)

    def find(self, messages: Messages, marks: Marks, counted: Mask) -> tuple[Mask, Mask]:
        """Mark the repeats among the messages that count, and those that may not be."""
        repeats, unsure = np.zeros((2, len(messages)), np.bool_)
        for stretch in messages.stretches():
            rows = stretch.start + np.flatnonzero(counted[stretch])
            name, own = str(messages.place(stretch.start)), marks[rows]
            window = self.windows.get(name, Window())
            applied, runs = np.frombuffer(window.applied, "<i8"), np.frombuffer(window.runs, MARK)
            known = np.sort(np.concatenate([applied, own["message"][own["message"] != 0]]))
            echoes = np.zeros(len(rows), np.bool_)
            if (known[1:] == known[:-1]).any():
                repeats[rows], echoes, unsure[rows] = np.array(_judged(applied, runs, own)).T
            applied = np.concatenate([applied, own["message"][~repeats[rows]]])
            # A message without a position is always applied, so all after it must be too.
            unknown = np.flatnonzero(applied == 0)
            applied = applied[unknown[-1] + 1 if len(unknown) else 0 :][-WINDOW:]
            runs = _last_runs(np.concatenate([runs, own[~echoes][-WINDOW:]]))
            self.windows[name] = Window(applied.tobytes(), runs.tobytes())
        return repeats, unsure


def _last_runs(marks: Marks) -> Marks:
    wanted = np.zeros(len(marks), np.bool_)
    for stream in np.unique(marks["stream"]):
        own = np.flatnonzero(marks["stream"] == stream)
        others = np.flatnonzero(marks["run"][own] != marks["run"][own[-1]])
        wanted[own[others[-1] + 1 if len(others) else 0 :]] = True
    found: Marks = marks[wanted & (marks["run"] != 0) & (marks["message"] != 0)]
    return found[-WINDOW:]


class _Run:
    def __init__(self, run: int) -> None:
        self.run = run
        self.counts: Counter[int] = Counter()
        self._sent: dict[int, int] = {}
        self._last_of_key: dict[int, int] = {}

    def add(self, message: int, key: int, sent: int) -> None:
        self.counts[message] += 1
        self._sent[message], self._last_of_key[key] = sent, message

    def echo(self, message: int, key: int, sent: int) -> tuple[bool, bool]:
        """Tell whether a message repeats one of this very run, and whether that is only a guess."""
        if not key or message not in self._sent:
            return False, False
        if key != _KEYLESS:
            # A row cannot change in the same way twice, with no other change between.
            return self._last_of_key.get(key) == message, False
        if 0 < sent - self._sent[message] < _MOMENT:
            return False, False
        return True, sent != self._sent[message] or sent % 10**6 == 0


def _judged(applied: Any, last_runs: Marks, marks: Marks) -> list[tuple[bool, bool, bool]]:
    """Tell of each message whether it is a repeat, one within its run, and one only by a guess."""
    recent = deque(applied.tolist())
    counts = Counter(recent)
    runs: dict[int, _Run] = {}

    def current(run: int, stream: int) -> _Run:
        if not run or stream not in runs or runs[stream].run != run:
            runs[stream] = _Run(run)
        return runs[stream]

    for message, run, stream, key, sent in last_runs.tolist():
        current(run, stream).add(message, key, sent)
    found = []
    for message, run, stream, key, sent in marks.tolist():
        own = current(run, stream)
        repeat, echo, unsure = counts[message] > own.counts[message], False, False
        if not repeat and counts[message]:
            echo, unsure = own.echo(message, key, sent)
        found.append((repeat or echo, echo, unsure))
        if not message:
            recent, counts = deque(), Counter()
        elif not echo:
            own.add(message, key, sent)
            if not repeat:
                recent.append(message)
                counts[message] += 1
                if len(recent) > WINDOW:
                    counts[recent.popleft()] -= 1
    return found
