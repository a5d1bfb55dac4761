"""Reading partitions up to given offsets, merged by time, in bounded memory."""

import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import compress, repeat
from operator import is_not, itemgetter, not_
from typing import Any, cast

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from cdc_assets.errors import CdcError
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.limits import MAX_BYTES
from cdc_assets.kafka.messages import Ints, Messages, joined, runs
from cdc_assets.model.arrow import allocate, from_numpy
from cdc_assets.model.kafka import Partition

logger = logging.getLogger(__name__)
BATCH_BYTES = 16 << 20
# Past this, partitions that are ahead in time wait for the others.
HELD_BYTES = 96 << 20
_POLL_MESSAGES = 4096
_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "check.crcs": True,
    "fetch.wait.max.ms": 20,
    # The default of a second would leave a full queue standing empty most of the time.
    "fetch.queue.backoff.ms": 5,
    "fetch.max.bytes": 16 << 20,
    "queued.max.messages.kbytes": 32 << 10,
    "receive.message.max.bytes": 1 << 30,
}
_NEVER = np.iinfo(np.int64).max


class TopicReader:
    """A consumer, as a context manager. Its group only mirrors offsets, and is never read."""

    def __init__(self, cluster: Cluster, group: str) -> None:
        self.batch_bytes = BATCH_BYTES
        self._cluster = cluster
        self._consumer = cluster.client(Consumer, {"group.id": group, **_PROPERTIES})

    def __enter__(self) -> "TopicReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def read(
        self, start: Mapping[Partition, int], end: Mapping[Partition, int]
    ) -> Iterator[Messages]:
        """Yield the messages from `start` up to before `end`. No batch has one that is later, by
        Kafka's timestamps, than one that another partition has still to give."""
        partitions = [each for each in start if start[each] < end[each]]
        merge = _PartitionMerge(partitions, np.array([end[each] for each in partitions], np.int64))
        paused: set[int] = set()
        with self._cluster.explained():
            # A read that was given up leaves its assignment, whose messages must not come now.
            self._consumer.unassign()
            self._consumer.assign([TopicPartition(*each, start[each]) for each in partitions])
            # An earlier read may have left them paused.
            self._consumer.resume([TopicPartition(*each) for each in partitions])
            while merge.open:
                done = merge.add(self._poll(merge))
                if merge.ready_bytes >= self.batch_bytes or (merge.full and merge.ready_bytes):
                    yield merge.take(self.batch_bytes)
                waiting = merge.waiting(paused)
                for change, call in (
                    (done | (waiting - paused), self._consumer.pause),
                    ((paused - waiting) & merge.open, self._consumer.resume),
                ):
                    if change:
                        call([TopicPartition(*partitions[index]) for index in change])
                paused = waiting
            self._consumer.unassign()
        while merge.ready_bytes:
            yield merge.take(self.batch_bytes)

    def expect(self, tables: int) -> None:
        """Size the batches for so many tables, since each costs a batch some hundred messages."""
        self.batch_bytes = BATCH_BYTES * min(4, 1 + tables // 16)

    def mirror(self, offsets: Mapping[Partition, int]) -> None:
        """Commit offsets for lag monitors. Those in the lake count, so a failure only warns."""
        wanted = [TopicPartition(*each, offset) for each, offset in offsets.items()]
        try:
            self._consumer.commit(offsets=wanted, asynchronous=False)
        except KafkaException as error:
            logger.warning(
                "The consumer group's offsets are behind the lake's: %s", error.args[0].str()
            )

    def _poll(self, merge: "_PartitionMerge") -> list[Any]:
        deadline = time.monotonic() + self._cluster.timeout
        # Without waiting, this takes no more than the client's own bounded queue.
        while not (polled := self._consumer.consume(merge.poll_size, 0)):
            if first := self._consumer.consume(1, 0.5):
                polled = first
                break
            if time.monotonic() > deadline:
                raise self._cluster.fault(KafkaError(KafkaError._TIMED_OUT))
        errors = list(map(Message.error, polled))
        if not any(errors):
            return polled
        for event, error in compress(zip(polled, errors, strict=True), errors):
            assert error
            if error.code() == KafkaError._PARTITION_EOF:
                merge.reached(Partition(event.topic(), event.partition()), event.offset())  # type: ignore[arg-type]
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise CdcError(
                    f"Retention removed messages of {event.topic()} while they were being read. "
                    "Run this again to see which, and how to go on."
                )
            else:
                raise self._cluster.fault(error)
        return list(compress(polled, map(not_, errors)))


class _PartitionMerge:
    """Holds each partition's messages until no other partition can have earlier ones."""

    def __init__(self, partitions: list[Partition], ends: Ints) -> None:
        self.open = set(range(len(partitions)))
        self.poll_size = 64
        self.ready_bytes = 0
        self._partitions = partitions
        self._index = {each: index for index, each in enumerate(partitions)}
        self._ends = ends
        self._reached: set[int] = set()
        # The latest time that each partition has shown, and with each message the latest so far.
        self._times = np.full(len(partitions), -_NEVER)
        self._held: dict[int, deque[tuple[Messages, Ints]]] = {}
        self._held_bytes = 0
        self._ready: deque[list[Messages]] = deque()

    @property
    def full(self) -> bool:
        return self._held_bytes > HELD_BYTES

    def reached(self, partition: Partition, offset: int) -> None:
        """Note a partition's end, which may lie past its last message, as after a transaction."""
        if offset >= self._ends[self._index[partition]]:
            self._reached.add(self._index[partition])

    def add(self, polled: list[Any]) -> set[int]:
        """Take in polled messages, and return the partitions that are now at their end."""
        messages = self._columns(polled)
        if polled:
            self.poll_size = max(1, min(_POLL_MESSAGES, len(polled) * (4 << 20) // messages.bytes))
        for run in runs(messages.partition):
            piece = messages[run]
            index = int(piece.partition[0])
            if piece.offset[-1] + 1 >= self._ends[index]:
                self._reached.add(index)
                piece = piece[: int(np.searchsorted(piece.offset, self._ends[index]))]
            if len(piece):
                times = np.maximum.accumulate(np.maximum(piece.timestamp, self._times[index]))
                self._times[index] = times[-1]
                self._held.setdefault(index, deque()).append((piece, times))
                self._held_bytes += piece.bytes
        done = self._reached & self.open
        self.open -= done
        self._times[list(done)] = _NEVER
        self._release(int(self._times.min()))
        return done

    def waiting(self, paused: set[int]) -> set[int]:
        """Choose the partitions to fetch nothing more from for now."""
        ahead = self.open & self._held.keys()
        if self.full:
            return ahead
        return paused & ahead if self._held_bytes > HELD_BYTES // 2 else set()

    def take(self, at_least: int) -> Messages:
        pieces: list[Messages] = []
        size = 0
        while self._ready and size < at_least:
            size += sum(piece.bytes for piece in self._ready[0])
            pieces += self._ready.popleft()
        self.ready_bytes -= size
        return joined(sorted(pieces, key=lambda piece: int(piece.partition[0])))

    def _release(self, until: int) -> None:
        released = []
        for index, pieces in list(self._held.items()):
            while pieces and pieces[0][1][0] <= until:
                piece, times = pieces.popleft()
                self._held_bytes -= piece.bytes
                count = int(np.searchsorted(times, until, "right"))
                if count < len(piece):
                    piece, rest = piece[:count], piece[count:]
                    pieces.appendleft((rest, times[count:]))
                    self._held_bytes += rest.bytes
                released.append(piece)
            if not pieces:
                del self._held[index]
        if released:
            self._ready.append(released)
            self.ready_bytes += sum(piece.bytes for piece in released)

    def _columns(self, polled: list[Any]) -> Messages:
        def numbers(values: Any) -> Ints:
            return np.fromiter(values, np.int64, len(polled))

        if len(self._partitions) == 1:
            index = np.zeros(len(polled), np.int64)
        else:
            places = zip(map(Message.topic, polled), map(Message.partition, polled), strict=True)
            index = numbers(map(self._index.__getitem__, places))  # type: ignore[arg-type]
        keys, values = list(map(Message.key, polled)), list(map(Message.value, polled))
        oversized = numbers(map(len, polled)) > MAX_BYTES
        for at in np.flatnonzero(oversized):
            keys[at], values[at] = None, b""
        first, last = (polled[0].offset(), polled[-1].offset()) if polled else (0, -1)
        unbroken = len(self._partitions) == 1 and last - first + 1 == len(polled)
        return Messages(
            self._partitions,
            index,
            np.arange(first, last + 1) if unbroken else numbers(map(Message.offset, polled)),
            numbers(map(itemgetter(1), map(Message.timestamp, polled))).clip(0, 2**52) * 1000,
            _binary(keys),
            _binary(values),
            oversized,
        )


def _binary(values: list[bytes | None]) -> pa.Array:
    """Make an array as `pa.array` does, which would hold the GIL and import pandas."""
    given, valid = cast(list[bytes], values), np.ones(len(values), np.bool_)
    if not all(values):
        if values.count(None) == len(values):
            return pa.nulls(len(values), pa.binary())
        valid = np.fromiter(map(is_not, values, repeat(None)), np.bool_, len(values))
        given = list(compress(given, valid.tolist()))
    sizes = np.zeros(len(values) + 1, np.int64)
    sizes[1:][valid] = np.fromiter(map(len, given), np.int64, len(given))
    ends = from_numpy(np.cumsum(sizes)).cast(pa.int32())
    # Kept as they are, the joined bytes would cost a page fault for every 4 KB.
    data = allocate((int(sizes.sum()),), np.uint8)
    data[:] = np.frombuffer(b"".join(given), np.uint8)
    buffers = [from_numpy(valid).buffers()[1], ends.buffers()[1], pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)
