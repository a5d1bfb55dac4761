"""The source's order of messages: by its log's positions, and by time where there are none."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.messages import Ints, Mask, Messages, ints, runs
from cdc_assets.model.kafka import Place

# A position is a file's number, and below it this many bits of offset.
OFFSET_BITS = 36


class Order(IntEnum):
    """How a message that has just come stands to one that was taken in before."""

    BEFORE = 0
    # Its position or one of its clocks says before, and the rest say after.
    UNSURE = 1
    SAME = 2
    AFTER = 3


@dataclass
class Positions:
    """Where each message stands in its source's log. A zero is something that it does not tell."""

    # Canal's number of its batch has no offset, and says less: a redelivery has another.
    position: Ints
    # Hashes of the producer and its log, and of the server. Only equal ones share their positions.
    log: Ints
    server: Ints
    # The producer's clock, in microseconds.
    sent: Ints
    # The messages of a snapshot, with which a producer may have begun on another log.
    restarts: Mask

    @classmethod
    def unknown(cls, count: int) -> "Positions":
        zeros = np.zeros(count, np.int64)
        return cls(zeros, zeros, zeros, zeros, np.zeros(count, np.bool_))

    def set(self, position: Ints, log: Ints, sent: Ints) -> None:
        self.position, self.log, self.sent = position, log * (position > 0), sent


def binlog_positions(files: pa.Array, offsets: Ints) -> tuple[Ints, pa.Array]:
    """Make positions of names such as binlog.000057 and offsets. Returns the base names too."""
    coded = files.dictionary_encode()
    parts = pc.extract_regex(coded.dictionary, r"^(?P<base>.*?)0*(?P<number>\d{1,8})$").flatten()
    bases, numbers = (part.take(coded.indices) for part in parts)
    numbers = ints(numbers, -1)
    known = (numbers >= 0) & (offsets > 0) & (offsets >> OFFSET_BITS == 0)
    return np.where(known, numbers << OFFSET_BITS | offsets, 0), bases


def is_exact(place: Place) -> bool:
    """Tell whether a place has a position in the source's own log."""
    return bool(place.position & (1 << OFFSET_BITS) - 1)


@dataclass
class Timeline:
    """A batch's messages in the order of their source."""

    messages: Messages
    times: Ints
    positions: Positions

    def place(self, message: int) -> Place:
        own = self.positions
        numbers = own.position, own.log, own.server, self.times, own.sent
        position, log, server, ts, sent = (int(each[message]) for each in numbers)
        return Place(position, log, server, ts, sent, str(self.messages.place(message)))

    def compare(self, which: Ints, place: Place) -> Ints:
        """Give the `Order` of some messages to an earlier arrival."""
        own, times = self.positions, self.times[which]
        position, server, sent = own.position[which], own.server[which], own.sent[which]
        clocked = (sent > 0) & (place.sent > 0)
        earlier = np.where(clocked & (sent != place.sent), sent < place.sent, times < place.ts)
        one_log = (own.log[which] == place.log) & (place.log != 0)
        one_log &= (server == place.server) | (server == 0) | (place.server == 0)
        # A statement's time is when it began, which may be before that of rows ahead of it.
        disputed = earlier != (times < place.ts)
        disputed &= (times != place.ts) & ~(one_log & (earlier == (position < place.position)))
        found = np.where(disputed, Order.UNSURE, np.where(earlier, Order.BEFORE, Order.AFTER))
        names = np.array([str(each) == place.partition for each in self.messages.partitions])
        found[names[self.messages.partition[which]]] = Order.AFTER
        if not is_exact(place):
            return found
        # A lower position that both clocks put later may be in a log that was reset.
        later = (times > place.ts) & (~clocked | (sent > place.sent))
        lower = np.where(later, Order.UNSURE, Order.BEFORE)
        higher = np.where(position == place.position, Order.SAME, Order.AFTER)
        return np.where(one_log, np.where(position < place.position, lower, higher), found)

    def order(self, message: int, place: Place | None) -> Order:
        return Order(self.compare(np.array([message]), place)[0]) if place else Order.AFTER

    def sorted(self, ties: list[Ints]) -> Ints:
        """List the messages as the source made them, but never against a partition's order."""
        stretches, position = self.messages.stretches(), self.positions.position
        if len(stretches) < 2:
            return np.arange(len(self.messages))
        rank = np.argsort(np.lexsort([*reversed(ties), self.times]))
        # One log's messages share out among them the places that their times gave them.
        for own in self._logs():
            keys = [rank[own], *(each[own] for each in reversed(ties)), position[own]]
            rank[own[np.lexsort(keys)]] = np.sort(rank[own])
        for stretch in stretches:
            # A message without a position, such as a heartbeat, holds up none of those that have.
            own, placed = rank[stretch], position[stretch] > 0
            if placed.any():
                own[~placed] = np.minimum(own, np.minimum.accumulate(own[::-1])[::-1])[~placed]
            np.maximum.accumulate(own, out=own)
        return np.argsort(rank, kind="stable")

    def _logs(self) -> list[Ints]:
        """Group the messages whose positions can be compared."""
        given, found = self.positions, []
        # Debezium 1.9 gives DDL no clock of its own, but stamps it with that as the source's.
        clock = np.where(given.sent > 0, given.sent, self.times)
        placed = np.flatnonzero(given.position)
        order = placed[np.lexsort([each[placed] for each in (self.times, clock, given.log)])]
        for run in runs(given.log[order]):
            own = order[run]
            clocked = np.flatnonzero(given.sent[own] > 0)
            checked = clocked if len(clocked) else np.arange(len(own))
            found += np.split(own, checked[self._new_logs(own[checked])])
        return found

    def _new_logs(self, own: Ints) -> Ints:
        """Find where a failover, a reset or a new snapshot sets back the positions being sent."""
        given, times = self.positions, self.times[own]
        position, server = given.position[own], given.server[own]
        moved = (np.diff(server) != 0) & (server[1:] != 0) & (server[:-1] != 0)
        later = (np.diff(given.sent[own]) > 0) & (times[1:] > np.maximum.accumulate(times)[:-1])
        reset = later & ((np.diff(position >> OFFSET_BITS) < 0) | given.restarts[own][1:])
        # After Canal's restart the same rows come again, at their old times.
        recounted = (np.diff(given.sent[own]) > 0) & (position[1:] % 2**OFFSET_BITS == 0)
        return np.flatnonzero((np.diff(position) < 0) & (moved | reset | recounted)) + 1
