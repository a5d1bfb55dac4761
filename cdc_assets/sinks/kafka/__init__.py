"""The sink that sends changes to Kafka, exactly once for read_committed consumers."""

import secrets
import time
from collections import Counter
from contextlib import ExitStack
from itertools import chain

from msgspec import Struct

from cdc_assets.config.kafka import KafkaSinkSettings
from cdc_assets.errors import Conflict
from cdc_assets.lake import Lake
from cdc_assets.sinks.base import POSITIONS, Feed, Position, check_settings_fence
from cdc_assets.storage.log import Key
from cdc_assets.storage.retry import retry

_NAME = Key("name", str)
# Well below the time after which a broker aborts a transaction.
_TRANSACTION_SECONDS = 10
# A broker forgets a producer that stays idle, by default after a day.
_IDLE_SECONDS = 3600


class _Sending(Struct):
    """What a transaction delivers. It is logged just before the transaction is committed."""

    token: str
    marker: tuple[str, int]
    positions: dict[str, Position]
    rows: dict[str, int]


_SENDING = Key("sending", _Sending)


def due(feed: Feed) -> bool:
    return True


def place(feed: Feed) -> str:
    """Name the cluster, which stays the same whichever of its brokers the url lists."""
    from cdc_assets.kafka.client import Cluster

    assert isinstance(feed.settings, KafkaSinkSettings)
    cluster = Cluster(feed.settings)
    cluster.topics()
    return cluster.id


def check(lake: Lake, name: str) -> None:
    from cdc_assets.kafka.client import Cluster
    from cdc_assets.kafka.producer import Transactions

    settings = lake.config.sinks[name]
    assert isinstance(settings, KafkaSinkSettings)
    cluster = Cluster(settings)
    cluster.topics()
    with Transactions(cluster, f"cdc-assets-{name}-doctor"):
        pass


def publish(feed: Feed) -> None:
    def attempt() -> None:
        try:
            _deliver(feed)
        except Conflict:
            # A new attempt would fence the other run off in its turn, so that one goes first.
            if not _other_run_finishes(feed):
                raise

    retry(attempt)


def _other_run_finishes(feed: Feed) -> bool:
    """Wait for as long as the run that has taken over goes on. Tell whether it sent everything."""
    from cdc_assets.sinks.batches import batches

    assert isinstance(feed.settings, KafkaSinkSettings)
    seen, deadline = None, 0.0
    while True:
        feed.log.refresh()
        if (positions := dict(feed.log.items(POSITIONS))) != seen:
            if next(batches(feed, dict(positions), snapshot=feed.settings.snapshot), None) is None:
                return True
            seen, deadline = positions, time.monotonic() + 2 * _TRANSACTION_SECONDS
        elif time.monotonic() > deadline:
            return False
        time.sleep(0.1)


class _OpenProducer(ExitStack):
    """A sink's producer. Opening it fences off any earlier one."""

    def __init__(self, feed: Feed) -> None:
        from cdc_assets.kafka.client import Cluster
        from cdc_assets.kafka.producer import Transactions

        super().__init__()
        assert isinstance(feed.settings, KafkaSinkSettings)
        self.cluster = Cluster(feed.settings)
        self.transactions = self.enter_context(Transactions(self.cluster, _transactional_id(feed)))
        # The record of the sink's log after its last delivery, and when that was.
        self.record, self.used = 0, 0.0


def _deliver(feed: Feed) -> None:
    producer = _producer(feed)
    with ExitStack() as closing:
        closing.callback(producer.close)
        if not producer.record:
            # Read only now that no earlier run can commit any more.
            feed.log.refresh()
        _send(feed, producer)
        if feed.connections is not None:
            producer.record, producer.used = feed.log.number, time.monotonic()
            feed.connections[feed.name] = producer
            closing.pop_all()


def _producer(feed: Feed) -> _OpenProducer:
    """Take the last delivery's producer, unless another run may have a transaction under way."""
    last = feed.connections.pop(feed.name, None) if feed.connections else None
    if isinstance(last, _OpenProducer):
        if last.record == feed.log.number and time.monotonic() < last.used + _IDLE_SECONDS:
            return last
        last.close()
    return _OpenProducer(feed)


def _send(feed: Feed, producer: _OpenProducer) -> None:
    from cdc_assets.model.kafka import Partition
    from cdc_assets.sinks.batches import batches
    from cdc_assets.sinks.kafka.messages import Sender

    settings, transactions = feed.settings, producer.transactions
    assert isinstance(settings, KafkaSinkSettings)
    sender = Sender(feed.lake, settings, producer.cluster)
    if sending := feed.log.get(_SENDING):
        _settle(feed, sending, transactions.committed(Partition(*sending.marker)) == sending.token)
    positions = dict(feed.log.items(POSITIONS))
    pending = batches(feed, positions, snapshot=settings.snapshot)
    for first in pending:
        sending = _Sending(secrets.token_hex(8), ("", 0), {}, Counter())
        deadline = time.monotonic() + _TRANSACTION_SECONDS
        with transactions.transaction():
            for batch in chain([first], pending):
                check_settings_fence(feed.lake)
                sender.send(batch, transactions)
                sending.positions |= batch.positions
                sending.rows.update(batch.counts())
                if batch.slow_next or time.monotonic() > deadline:
                    break
            if sender.last_topic:
                sending.marker = sender.last_topic, 0
                transactions.mark(Partition(*sending.marker), sending.token)
                check_settings_fence(feed.lake)
                _log(feed, sending, {})
        _settle(feed, sending, True)


def _settle(feed: Feed, sending: _Sending, committed: bool) -> None:
    reached = sending.positions if committed else {}
    _log(feed, None, reached)
    feed.note({table: at.seq for table, at in reached.items()}, sending.rows if committed else {})


def _log(feed: Feed, sending: _Sending | None, reached: dict[str, Position]) -> None:
    with feed.log.begin() as commit:
        commit.set(_SENDING, sending)
        for table_id, position in reached.items():
            commit.set(POSITIONS + table_id, position)
        commit.commit()


def _transactional_id(feed: Feed) -> str:
    """Its own for each sink of each lake, or they would fence each other off."""
    return feed.log.set_once(_NAME, f"cdc-assets-{feed.name}-{secrets.token_hex(4)}")
