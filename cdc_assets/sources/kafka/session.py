"""One run over a Kafka source: its messages in commits, and the snapshots that go with them."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property

from msgspec.structs import replace

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.consumer import TopicReader
from cdc_assets.kafka.formats import format_module
from cdc_assets.kafka.formats.reading import FormatReader, Memory, Parsed
from cdc_assets.kafka.messages import Messages
from cdc_assets.kafka.offsets import Offsets, load_state, settings_of
from cdc_assets.kafka.redelivery import Redeliveries
from cdc_assets.lake import Lake, layout, snapshots
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.days import now
from cdc_assets.model.kafka import STATE, KafkaPosition
from cdc_assets.model.reports import CaptureReport
from cdc_assets.model.stream import ChangeSet, Snapshot, Table
from cdc_assets.mysql.catalog import list_tables
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import server_clock
from cdc_assets.sources.kafka.batch import MessageBatch
from cdc_assets.sources.kafka.dead_letters import keep
from cdc_assets.sources.kafka.recent import Recent, load_recent
from cdc_assets.sources.kafka.statements import Statements
from cdc_assets.sources.kafka.tables import NEW, Tables, has_masks
from cdc_assets.steps.unreadable import faults
from cdc_assets.storage import documents

logger = logging.getLogger(__name__)
COMMIT_BYTES = 1 << 30
_COMMIT_SECONDS = 15


# With what the format's reader remembered after them.
_Parsed = tuple[Messages, Parsed, Memory]


class Session:
    def __init__(self, lake: Lake, cluster: Cluster, report: CaptureReport) -> None:
        assert isinstance(cluster.settings, KafkaSource)
        self._lake = lake
        self._cluster = cluster
        self._settings = cluster.settings
        self._report = report
        self._name = report.source
        self._source = self._find_source()
        self._state = load_state(self._source)
        self._began = now()
        self._offsets = Offsets(cluster, self._name, self._source.position(KafkaPosition))

    def catch_up(self) -> None:
        offsets, settings = self._offsets, self._settings
        offsets.check()
        if not offsets.topics:
            logger.warning("%s: no topic matches %s yet.", self._name, ", ".join(settings.topics))
        waiting = filter(snapshots.wanted, self._source.tables())
        finished = [(table, snapshots.finished(self._lake, table)) for table in waiting]
        seq = self._source.checkpoint.seq
        self._state = replace(self._state, whole=self._state.whole | offsets.whole)
        with (
            TopicReader(self._cluster, settings.group_of(self._name)) as reader,
            ThreadPoolExecutor(1) as fetching,
            ThreadPoolExecutor(2) as parsing,
        ):
            fetched = _ahead(reader.read(dict(offsets.next), offsets.end), fetching)
            batches = self._parsed(fetched, parsing)
            done = False
            while not done:
                with self._commit() as tables:
                    self._prepare(tables)
                    if done := self._read(tables, reader, batches):
                        offsets.next |= {
                            each: max(end, offsets.next[each]) for each, end in offsets.end.items()
                        }
                        tables.writer.advance(self._began)
                        self._postpone_snapshots(tables, seq)
                if offsets.next:
                    reader.mirror(offsets.next)
        if any(snapshot for _, snapshot in finished):
            with self._commit() as tables:
                for table, snapshot in finished:
                    if (
                        snapshot
                        and tables.writer.tables[table.name].snapshot_request
                        == table.snapshot_request
                    ):
                        self._publish(tables, table, snapshot)
        self._report.faults = faults(self._lake, self._name)

    def _find_source(self) -> SourceLog:
        lake, name = self._lake, self._name
        if name not in lake.source_ids():
            topics = Offsets(self._cluster, name, None).topics

            def was_here(old: str) -> bool:
                source = lake.source(old)
                position = (
                    source.position(KafkaPosition)
                    if source and load_state(source).settings
                    else None
                )
                return bool(
                    position
                    and position.cluster == self._cluster.id
                    and topics.keys() & position.offsets
                )

            gone = [old for old in lake.source_ids() if old not in lake.config.sources]
            lake.name_source(name, was=next(filter(was_here, gone), None))
        source = lake.source(name)
        assert source
        source.log.refresh()
        return source

    @contextmanager
    def _commit(self) -> Iterator[Tables]:
        with StreamWriter(self._lake, self._source) as writer:
            yield Tables(writer, self._settings)
            position = self._offsets.position()
            if self._state != load_state(self._source):
                writer.attempt.set(STATE, self._state)
            changes = writer.commit(position)
        self._report.position = str(position)
        self._report.changes += changes
        if changes:
            oldest = min(each.first_ts for _, each in changes)
            self._report.lag = max(self._report.lag, time.time() - oldest / 1e6)
            logger.info("%s: %s rows, up to %s", self._name, f"{self._report.rows:,}", position)

    def _prepare(self, tables: Tables) -> None:
        """Take in what has happened since the last run, other than messages."""
        settings, writer, mysql = self._settings, tables.writer, self._settings.snapshot_from
        live = [table for table in writer.tables.values() if table.described]
        if self._offsets.lost:
            tables.doubt([table.name for table in live], "messages were lost before they were read")
            self._offsets.lost, self._state = [], replace(self._state, whole=frozenset())
        doubted = [table.name for table in live if table.repairs and not table.snapshot_request]
        tables.doubt(doubted, "rows of it were in doubt")
        if self._state.settings == settings_of(settings):
            return
        for table in live:
            if not settings.selects(table.name):
                logger.warning("%s is no longer selected. It keeps its data.", table.name)
                writer.retire(table.name, "no longer selected")
        if mysql:
            had = bool(self._state.settings and self._state.settings[2])
            names = {table.name for table in live if not had and settings.selects(table.name)}
            # The topic may be about only some of the server's tables, and quiet ones never show.
            if any("include" in each.model_fields_set for each in (settings, mysql)):
                with connect(mysql) as conn:
                    listed = filter(settings.selects, filter(mysql.selects, list_tables(conn)))
                names |= {name for name in listed if not tables.live(name)}
            tables.resnapshot(names, NEW)
        whole = self._state.whole if self._state.settings is None else frozenset()
        self._state = replace(self._state, settings=settings_of(settings), whole=whole)

    def _parsed(self, fetched: Iterator[Messages], pool: ThreadPoolExecutor) -> Iterator[_Parsed]:
        """In order. The next ones are parsed while one is written."""

        def parse(reader: FormatReader, batch: Messages) -> list[_Parsed]:
            # The reader runs ahead of the offsets that its memory is committed with.
            return [(*each, deepcopy(reader.memory)) for each in reader.read(batch)]

        coming: deque[Future[list[_Parsed]]] = deque()
        for batch in fetched:
            full = len(coming) == (1 if self._format.remembers else 2)
            done = coming.popleft().result() if full else []
            coming.append(pool.submit(parse, self._format, batch))
            yield from done
        while coming:
            yield from coming.popleft().result()

    def _read(self, tables: Tables, reader: TopicReader, batches: Iterator[_Parsed]) -> bool:
        """Take in a commit's worth. True if that was all."""
        writer, statements = tables.writer, Statements(tables)
        deadline, reached, done = time.monotonic() + _COMMIT_SECONDS, None, True
        for messages, parsed, memory in batches:
            reached = memory
            reader.expect(len(parsed.images))
            if has_masks(self._lake):
                # A masked value could be guessed from the hash of its message.
                parsed.marks[:] = 0
            repeats = self._redeliveries.find(messages, parsed.marks, parsed.telling())
            seq, topics = writer.seq, self._offsets.ordered
            batch = MessageBatch(
                tables, statements, self._format, messages, parsed, topics, self._state.whole
            )
            batch.write(repeats)
            keep(writer, messages, parsed.faults, seq)
            self._offsets.next |= messages.ends()
            if writer.bytes > COMMIT_BYTES or time.monotonic() > deadline:
                done = False
                break
        if reached is not None:
            recent = Recent(reached, self._redeliveries.stored())
            path = f"{layout.source_log(self._source.id)}/recent/{writer.attempt.unique()}.json"
            self._lake.store.write(writer.attempt.stage(path), documents.encode(recent))
            writer.attempt.delete_after_grace(filter(None, [self._state.recent]))
            self._state = replace(self._state, recent=path)
        return done

    @cached_property
    def _recent(self) -> Recent:
        return load_recent(self._lake, self._state)

    @cached_property
    def _redeliveries(self) -> Redeliveries:
        return Redeliveries(self._recent.windows)

    @cached_property
    def _format(self) -> FormatReader:
        kind: type[FormatReader] = format_module(self._settings.format).Reader
        return kind(self._lake.config, self._name, self._recent.memory)

    def _postpone_snapshots(self, tables: Tables, since: int) -> None:
        """A snapshot that this run asked for will show all its messages, so none is replayed."""
        for table in list(tables.writer.tables.values()):
            if (
                table.snapshot_request
                and not table.snapshot_request.copy_of
                and since < table.snapshot_request.seq < tables.writer.seq
            ):
                tables.writer.gap(
                    table.name,
                    table.snapshot_request.reason,
                    retries=table.snapshot_request.retries,
                )

    def _publish(self, tables: Tables, was: Table, snapshot: Snapshot) -> None:
        """Replayed over a snapshot, the changes bring each key to its last value, however late
        they come. Without a key, one that the snapshot has seen would count twice."""
        writer, name, mysql = tables.writer, was.name, self._settings.snapshot_from
        table = writer.tables[name]
        assert table.snapshot_request
        if mysql and not table.snapshot_request.copy_of and not tables.definition(name).key:
            entries = Stream(self._lake, table).entries(table.snapshot_request.seq)
            if any(isinstance(entry, ChangeSet) for entry in entries):
                reason = "it has no key, and changed while it was read. Give it one under tables"
                return writer.gap(name, reason, retries=table.snapshot_request.retries + 1)
            with connect(mysql) as conn:
                tables.remember(name, read_by=server_clock(conn))
        writer.publish(name, snapshot, table.snapshot_request.seq)
        writer.update(name, partial=table.partial if table.snapshot_request.copy_of else None)
        return None


def _ahead(batches: Iterator[Messages], pool: ThreadPoolExecutor) -> Iterator[Messages]:
    """Fetches each batch while those before are parsed."""
    coming = pool.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = pool.submit(next, batches, None)
        yield batch
