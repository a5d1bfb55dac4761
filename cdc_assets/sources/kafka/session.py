"""One capture of a Kafka source: the reading of its topics for the loop."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from itertools import chain

from msgspec.structs import replace

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.formats import format_module
from cdc_assets.kafka.formats.reading import FormatReader, Memory, Parsed
from cdc_assets.kafka.messages import Messages
from cdc_assets.kafka.offsets import Offsets
from cdc_assets.kafka.redelivery import Redeliveries, Window, with_secret
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.kafka import KafkaPosition
from cdc_assets.model.reports import CaptureReport
from cdc_assets.model.stream import NEW, Cause, ChangeSet, Reason, Snapshot, Table
from cdc_assets.mysql.catalog import list_tables
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import server_clock
from cdc_assets.sources.base import Source
from cdc_assets.sources.kafka.batch import MessageBatch
from cdc_assets.sources.kafka.dead_letters import set_aside
from cdc_assets.sources.kafka.link import ClusterLink
from cdc_assets.sources.kafka.producers import sample
from cdc_assets.sources.kafka.recent import Recent, load_recent
from cdc_assets.sources.kafka.state import STATE, load_state, settings_of
from cdc_assets.sources.kafka.tables import NO_ROWS_YET, TopicTables, has_masks
from cdc_assets.sources.loop import CaptureLoop
from cdc_assets.storage import documents
from cdc_assets.storage.futures import InFlight
from cdc_assets.storage.retry import retry

logger = logging.getLogger(__name__)
# With what the format's reader remembered after them.
_Parsed = tuple[Messages, Parsed, Memory]


class TopicCapture:
    """The capture loop's reader of a source's topics."""

    def __init__(
        self, lake: Lake, source: Source, settings: KafkaSource, link: ClusterLink
    ) -> None:
        self._lake, self._name, self._settings = lake, source.name, settings
        self._link, self._cluster = link, link.cluster
        self._log = source.register(lake, self._was_here)

    def catch_up(self) -> CaptureReport:
        tables_of = partial(TopicTables, name=self._name, settings=self._settings)
        loop = CaptureLoop(self._lake, self._log, self._name, tables_of)
        retry(lambda: loop.catch_up(self), progress=lambda: loop.commits)
        loop.report.faults += self._log.dead_letter_faults(self._name)
        return loop.report

    def read(self, tables: TopicTables) -> Generator[None]:
        settings, writer, began, first_seq = self._settings, tables.writer, now(), tables.writer.seq
        offsets = self._link.offsets(self._log.position(KafkaPosition))
        offsets.check()
        if not offsets.topics:
            logger.warning("%s: no topic matches %s yet.", self._name, ", ".join(settings.topics))
        state = load_state(self._log)
        self._offsets, self._state = offsets, replace(state, whole=state.whole | offsets.whole)
        # What the format's reader remembered after the last message, if that is not saved yet.
        self._memory: Memory | None = None
        self._reader = self._link.reader
        recent = load_recent(self._lake.store, self._state)
        tables.unfiltered = recent.memory.version is not None
        self._paused = began - writer.watermark
        self._prepare(tables)
        if offsets.lag:
            yield from self._write_messages(tables, recent)
        self._check_compaction(tables, offsets.skipped_at_end())
        self._follow_settings(tables)
        offsets.next |= {each: max(end, offsets.next[each]) for each, end in offsets.end.items()}
        writer.advance(began)
        # A snapshot that this run asked for will show all its messages, so none is replayed.
        for table in tables.live():
            request = table.snapshot_request
            if request and not request.copy_of and first_seq < request.seq < writer.seq:
                writer.gap(table.name, request.reason, retries=request.retries)

    def save(self, tables: TopicTables) -> None:
        attempt = tables.writer.attempt
        tables.check_keys()
        for table in tables.live() if self._settings.snapshot_from else ():
            tables.check_omitted(table.name)
        if self._memory is not None:
            recent, self._memory = Recent(self._memory, self._windows()), None
            path = f"{layout.source_log(self._log.id)}/recent/{attempt.unique()}.json"
            self._lake.store.write(attempt.stage(path), documents.encode(recent))
            attempt.delete_after_grace(filter(None, [self._state.recent]))
            self._state = replace(self._state, recent=path)
        self._state = replace(self._state, lower_case=tables.lower_case)
        if self._state != load_state(self._log):
            attempt.set(STATE, self._state)
        tables.writer.position = self._offsets.position()

    def committed(self) -> None:
        if self._offsets.next:
            self._reader.mirror(self._offsets.next)

    def hand_over(self, tables: TopicTables, table: Table, snapshot: Snapshot) -> None:
        # Replayed over a snapshot, the changes bring each key to its last value, however late
        # they come. Without a key, one that the snapshot has seen would count twice.
        writer, name, mysql = tables.writer, table.name, self._settings.snapshot_from
        request = table.snapshot_request
        assert request
        if mysql and not request.copy_of and not tables.definition(name).key:
            entries = Stream(self._lake, table).entries(request.seq)
            if any(isinstance(entry, ChangeSet) for entry in entries):
                why = "it has no key, and changed while it was read. Give it one under tables"
                writer.gap(name, Reason(Cause.UNLOGGED, why), retries=request.retries + 1)
                return
            with connect(mysql) as conn:
                tables.remember(name, read_by=server_clock(conn))
        writer.publish(name, snapshot, request.seq)
        # What marked it since the request may have come after its rows were read.
        stays = request.copy_of or tables.history(name).marked_at > request.seq
        writer.set_incomplete(name, table.incomplete if stays else None)
        tables.check_omitted(name)

    def _was_here(self, log: SourceLog) -> bool:
        position = log.position(KafkaPosition) if load_state(log).settings else None
        if position is None:
            return False
        topics = Offsets(self._cluster, self._name, None).topics
        return position.cluster == self._cluster.id and bool(topics.keys() & position.offsets)

    def _prepare(self, tables: TopicTables) -> None:
        """Take in what has happened since the last run, other than messages."""
        settings = self._settings
        live = [table for table in tables.live() if table.described]
        if self._offsets.lost:
            tables.invalidate(
                [each.name for each in live], "messages were lost before they were read"
            )
            self._state = replace(self._state, whole=frozenset())
        waiting = [table.name for table in live if table.repairs and not table.snapshot_request]
        tables.invalidate(waiting, "rows of it awaited repair")
        if self._state.settings and self._state.settings != settings_of(settings):
            tables.deselect(settings.selects)
            self._state = replace(self._state, whole=frozenset())

    def _follow_settings(self, tables: TopicTables) -> None:
        """Ask for the snapshots that new settings call for.

        This comes after the messages, which tell the tables and columns that are captured.
        """
        settings, mysql, was = self._settings, self._settings.snapshot_from, self._state.settings
        if was == settings_of(settings):
            return
        if mysql:
            if not tables.unfiltered and settings.format.startswith("debezium"):
                ends = self._offsets.end
                tables.unfiltered = bool(
                    sample(self._lake.config, self._name, self._cluster, ends).version
                )
            live = [
                table for table in tables.live() if table.described and not table.snapshot_request
            ]
            names = set() if was and was[2] else {table.name for table in live}
            # The topic may be about only some of the server's tables, and quiet ones never show.
            if any("include" in each.model_fields_set for each in (settings, mysql)):
                with connect(mysql) as conn:
                    listed = filter(settings.selects, filter(mysql.selects, list_tables(conn)))
                names |= {name for name in listed if not tables.followed(name)}
            names |= {table.name for table in live if table.incomplete}
            tables.mirror(names, NEW)
        self._state = replace(self._state, settings=settings_of(settings))

    def _check_compaction(self, tables: TopicTables, topics: set[str]) -> None:
        """Invalidate the tables of topics whose missing offsets may have been deletes."""
        for topic in self._offsets.compacted_within(topics, self._paused):
            places = ((table.name, tables.order(table.name).last_row) for table in tables.live())
            names = [
                name
                for name, place in places
                if tables.has_had_rows(name)
                and (not place or place.partition.startswith(f"{topic}:"))
            ]
            why = f"{topic} is compacted, and was not read for longer than its delete.retention.ms"
            tables.invalidate(list(filter(tables.followed, names)), why)

    def _windows(self) -> dict[str, Window]:
        # A masked value could be guessed from the hash of its message, unless that has a key.
        guessable = has_masks(self._lake) and not self._lake.config.hash_key
        return {} if guessable else self._redeliveries.windows

    def _write_messages(self, tables: TopicTables, recent: Recent) -> Iterator[None]:
        offsets, config = self._offsets, self._lake.config
        self._redeliveries = Redeliveries(recent.deliveries)
        kind: type[FormatReader] = format_module(self._settings.format).Reader
        format = kind(config, self._name, recent.memory)
        with ThreadPoolExecutor(1) as fetching, ThreadPoolExecutor(2) as parsing:
            fetched = _ahead(self._reader.read(dict(offsets.next), offsets.end), fetching)
            for messages, parsed, memory in _parsed(format, fetched, parsing):
                self._reader.expect(len(parsed.images))
                if memory.version and not tables.unfiltered:
                    _meet_debezium(tables)
                marks = parsed.marks
                if has_masks(self._lake) and config.hash_key:
                    marks = with_secret(marks, config.hash_key.get_secret_value().encode())
                repeats, unsure = self._redeliveries.find(messages, marks, parsed.telling())
                seq, whole = tables.writer.seq, self._state.whole
                batch = MessageBatch(tables, format, messages, parsed, offsets.ordered, whole)
                batch.write(repeats, unsure)
                set_aside(tables.writer, messages, parsed.faults, seq)
                self._check_compaction(tables, offsets.advance(messages))
                self._memory = memory
                yield


def _meet_debezium(tables: TopicTables) -> None:
    """Mark the tables that were read from MySQL before the producer was known, and have no rows."""
    tables.unfiltered = True
    for table in tables.live():
        if tables.settings.snapshot_from and not tables.may_load(table.name):
            tables.writer.set_incomplete(table.name, table.incomplete or NO_ROWS_YET)


def _parsed(
    reader: FormatReader, fetched: Iterator[Messages], pool: ThreadPoolExecutor
) -> Iterator[_Parsed]:
    """Parse batches in order, the next ones while one is written."""

    def parse(batch: Messages) -> list[_Parsed]:
        # The reader runs ahead of the offsets that its memory is committed with.
        return [(*each, deepcopy(reader.memory)) for each in reader.read(batch)]

    coming: InFlight[list[_Parsed]] = InFlight()
    for batch in fetched:
        done = list(coming.take(0 if reader.remembers else 1))
        coming.add(pool.submit(parse, batch))
        yield from chain(*done)
    for each in coming.take():
        yield from each


def _ahead(batches: Iterator[Messages], pool: ThreadPoolExecutor) -> Iterator[Messages]:
    """Fetch each batch while those before are parsed."""
    coming = pool.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = pool.submit(next, batches, None)
        yield batch
