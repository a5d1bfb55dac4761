"""Sending messages in transactions, each of which also commits its own token."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from cdc_assets.errors import CdcError
from cdc_assets.kafka.client import Cluster
from cdc_assets.model.kafka import Partition

_QUEUED_BYTES = 64 << 20
_PROPERTIES = {
    "delivery.report.only.error": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
    # Batches go when they are full or flushed. With a short wait the client's thread spins.
    "linger.ms": 1000,
    "batch.size": 512 << 10,
    "transaction.timeout.ms": 120_000,
    # The broker's limit is the one that counts, and `send` bounds the queue itself.
    "message.max.bytes": 1_000_000_000,
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2_000_000,
    # A transaction's first message waits for this long, while its partition is added.
    "retry.backoff.ms": 20,
}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


class Transactions:
    """A transactional producer. Entering it fences off any earlier one of the same name.

    A transaction's token is stored with an offset of a consumer group of that name. So after a
    crash the broker can tell whether the last one was committed, and no extra topic is needed.
    """

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._failures: list[tuple[KafkaError, str | None, int]] = []
        self._queued: deque[tuple[int, int]] = deque()
        failures = self._failures

        def failed(error: KafkaError, message: Message) -> None:
            failures.append((error, message.topic(), len(message)))

        own = {"transactional.id": name, "on_delivery": failed}
        self._producer = cluster.client(Producer, _PROPERTIES | own)
        self._group = cluster.client(Consumer, {"group.id": name, "enable.auto.commit": False})

    def __enter__(self) -> "Transactions":
        with self._cluster.explained():
            self._producer.init_transactions(self._cluster.timeout)
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.purge()
        self._group.close()

    def committed(self, marker: Partition) -> str | None:
        """Fetch the token of the last transaction that was committed with this marker."""
        with self._cluster.explained():
            [found] = self._group.committed([TopicPartition(*marker)], self._cluster.timeout)
        return found.metadata if found.offset >= 0 else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        producer, timeout = self._producer, self._cluster.timeout
        try:
            producer.begin_transaction()
            yield
            producer.commit_transaction(timeout)
        except BaseException as error:
            # Left open, it would hold consumers up until it timed out.
            with suppress(KafkaException):
                producer.abort_transaction(min(timeout, 5))
            if isinstance(error, KafkaException):
                raise self._fault(error.args[0]) from None
            raise

    def mark(self, marker: Partition, token: str) -> None:
        """Wait for the transaction's messages, and have its token committed with them."""
        self._drain(0)
        offsets, group = [TopicPartition(*marker, 0, token)], self._group.consumer_group_metadata()
        self._producer.send_offsets_to_transaction(offsets, group, self._cluster.timeout)

    def send(self, size: int, *columns: Iterable[Any]) -> None:
        """Queue messages of `size` bytes in all, given as topics, values, keys and partitions."""
        before = len(self._producer)
        try:
            deque(map(self._producer.produce, *columns), 0)
        except BufferError:
            raise CdcError(
                "The Kafka client's queue is too small for a batch. "
                "Take the queue.buffering.max.* settings out of properties."
            ) from None
        self._queued.append((max(0, len(self._producer) - before), size))
        while sum(size for _, size in self._queued) > _QUEUED_BYTES:
            self._queued.popleft()
            self._drain(sum(count for count, _ in self._queued))

    def _drain(self, at_most: int) -> None:
        left, deadline = -1, 0.0
        while len(self._producer) > at_most and not self._failures:
            if len(self._producer) != left:
                left, deadline = len(self._producer), time.monotonic() + self._cluster.timeout
            elif time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            self._producer.flush(0.005)
        if self._failures:
            raise KafkaException(self._failures[0][0])

    def _fault(self, error: KafkaError) -> CdcError:
        large = [
            (size, topic) for cause, topic, size in self._failures if cause.code() in _TOO_LARGE
        ]
        if not large and error.code() not in _TOO_LARGE:
            return self._cluster.fault(self._failures[0][0] if self._failures else error)
        what = "A message of {:,} bytes for {}".format(*max(large)) if large else "A message"
        return CdcError(
            f"{what} is too large for Kafka, alone or with its batch. Raise the topic's "
            "max.message.bytes, or lower batch.size under properties. Nothing is lost: the sink "
            "waits at this point."
        )
