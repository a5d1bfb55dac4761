"""The NiFi flow's table: every change of every table as one Avro row, in a folder for each day.

Its log lies with its files, under a name that Hive skips, so files and positions commit together.
"""

import logging
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from cdc_assets.catalog import open_catalog
from cdc_assets.catalog.base import CatalogPartition, ExternalTable, Name
from cdc_assets.config.envelope import EnvelopeSink
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.lake import GRACE
from cdc_assets.model.days import day_of, end_of, now
from cdc_assets.model.gtid import GtidSet
from cdc_assets.sinks.base import POSITIONS, Erasure, Feed, Position, check_settings_fence
from cdc_assets.sinks.envelope.adopt import Ending, adopted_source, as_set, days, ending
from cdc_assets.sources import source_of
from cdc_assets.storage.log import Key, Log
from cdc_assets.storage.retry import retry
from cdc_assets.storage.stores import Store, open_store
from cdc_assets.storage.stores.check import check_store

if TYPE_CHECKING:
    from cdc_assets.engines import DuckDB
    from cdc_assets.lake.formats.avro import Writer
    from cdc_assets.sinks.batches import SinkBatch

logger = logging.getLogger(__name__)
_LOG_ID = Key("envelope", str)


class _State(Struct, omit_defaults=True):
    sequence_id: int = 0
    # By source, each server's share of the last row's GTID set.
    gtids: dict[str, dict[str, str]] = {}
    # By source.
    adopted: dict[str, Ending] = {}
    first_day: str = "9999"


_STATE = Key("state", _State)


def due(feed: Feed) -> bool:
    assert isinstance(feed.settings, EnvelopeSink)
    backlog = feed.backlog()
    waited = (now() - backlog.since) / 1e6 if backlog.since is not None else 0
    return (
        backlog.bytes >= feed.settings.roll_size or waited >= feed.settings.roll_age.total_seconds()
    )


def publish(feed: Feed) -> None:
    retry(lambda: _EnvelopeRun(feed).run())


def place(feed: Feed) -> str:
    assert isinstance(feed.settings, EnvelopeSink)
    return open_store(feed.settings.url, feed.lake.config).url()


def check(lake: Lake, name: str) -> None:
    settings = lake.config.sinks[name]
    assert isinstance(settings, EnvelopeSink)
    store = open_store(settings.url, lake.config)
    check_store(store)
    log_id = lake.log(layout.sink_log(name)).get(_LOG_ID)
    if not log_id or not _log(store, log_id).number:
        _first_state(lake, settings, store)
    if settings.table and not lake.config.catalog:
        raise CdcError(f"Set catalog.url, or the partitions of {settings.table} are not added.")


def erase(feed: Feed, erasures: Sequence[Erasure]) -> list[str]:
    from cdc_assets.sinks.envelope.erasing import erase_rows

    if feed.log.get(_LOG_ID) is None:
        return []
    run = _EnvelopeRun(feed)
    return list(erase_rows(feed.lake, run.log, run.zone, erasures))


class _EnvelopeRun:
    def __init__(self, feed: Feed) -> None:
        assert isinstance(feed.settings, EnvelopeSink)
        self.feed, self.lake, self.settings = feed, feed.lake, feed.settings
        self.zone = self.settings.timezone or self.lake.config.lake.timezone
        self.store = open_store(self.settings.url, self.lake.config)
        # Positions mean nothing to another lake, so each lake's sink has a log of its own.
        self.log = _log(self.store, feed.log.set_once(_LOG_ID, secrets.token_hex(6)))
        self.log.finish()
        if not self.log.number and any(each.seq for each in feed.consumer.progress.values()):
            raise CdcError(
                f"{self.store.url()} is not the folder that this sink has written to. Check that "
                "it is mounted, or give the sink a new name to begin again there."
            )
        self.state = self.log.get(_STATE) or _first_state(self.lake, self.settings, self.store)
        self.files: dict[str, Writer] = {}
        self.positions: dict[str, Position] = {}
        self.rows: Counter[str] = Counter()

    def run(self) -> None:
        from cdc_assets.engines import DuckDB
        from cdc_assets.sinks.batches import batches

        for source_id, end in self.state.adopted.items():
            executed = self._executed(source_id)
            if end.until is None and executed.covers(as_set(end.begun)):
                end.until = self.lake.source_by_id(source_id).checkpoint.seq
        committed = dict(self.log.items(POSITIONS))
        with DuckDB(self.lake) as engine:
            for batch in batches(self.feed, committed, snapshot=False):
                if batch.parts:
                    self._add(engine, batch)
                self.positions |= batch.positions
                if sum(len(file.data) for file in self.files.values()) >= self.settings.roll_size:
                    self._commit()
        self._commit()
        self._register()
        # Only now, so that the tables stay pending until their partitions are registered.
        self.feed.note({table: each.seq for table, each in self.positions.items()}, self.rows)

    def _executed(self, source_id: str) -> GtidSet:
        name = self.lake.source_name(source_id)
        known = name in self.lake.config.sources
        positions = source_of(self.lake.config, name).positions(self.lake) if known else None
        return GtidSet.parse(positions[1].gtids or "" if positions else "")

    def _add(self, engine: "DuckDB", batch: "SinkBatch") -> None:
        import numpy as np
        import pyarrow as pa

        from cdc_assets.lake.formats.avro import Writer
        from cdc_assets.sinks.envelope.rows import FIELDS, cumulative, events

        source_id, parts = batch.parts[0].table.source, []
        for part in batch.parts:
            rows = events(engine, part, self.zone)
            if end := self.state.adopted.get(source_id):
                rows = end.new_rows(rows, str(part.table.name))
            self.rows[part.table.id] += len(rows)
            parts.append(rows)
        rows = pa.concat_tables(parts)
        if not len(rows):
            return
        if len(parts) > 1:
            rows = rows.sort_by("seq")
        sets = self.state.gtids.setdefault(source_id, {})
        gtids = cumulative(rows["gtid"], sets, self._executed(source_id))
        ids = np.arange(len(rows)) + self.state.sequence_id
        self.state.sequence_id += len(rows)
        own = [rows[field.name] for field in FIELDS[2:]]
        rows = pa.table([gtids, ids, *own], [field.name for field in FIELDS])
        while len(rows):
            times = rows["timestamp"].to_numpy() * 1000
            day = day_of(int(times.min()), self.zone)
            within = times < end_of(day, self.zone)
            self.files.setdefault(day, Writer(FIELDS)).add(
                rows if within.all() else rows.filter(within)
            )
            rows = rows.filter(~within)

    def _commit(self) -> None:
        with self.log.begin() as attempt:
            for day, file in self.files.items():
                path = layout.data_file(f"dt={day}", attempt.unique(), "avro")
                self.store.write(attempt.stage(path), memoryview(file.data))
                self.state.first_day = min(day, self.state.first_day)
            for table_id, position in self.positions.items():
                attempt.set(POSITIONS + table_id, position)
            attempt.set(_STATE, self.state)
            check_settings_fence(self.lake)
            attempt.commit()
        self.files = {}

    def _register(self) -> None:
        from cdc_assets.sinks.envelope.rows import FIELDS

        if not self.settings.table:
            return
        if not self.lake.config.catalog:
            logger.warning(
                "Without catalog.url, no partitions are added to %s", self.settings.table
            )
            return
        name = Name(*self.settings.table.split("."))
        table = ExternalTable(name, self.store.url(), "avro", FIELDS, ("dt",))
        with open_catalog(self.lake) as catalog:
            if name.database not in catalog.databases():
                catalog.create_database(name.database)
            # In a table that was there, the days before ours are left as they are.
            first = self.state.first_day if name.table in catalog.tables(name.database) else ""
            if not first:
                catalog.create(table)
            listed = catalog.partitions(name)
            new = [day for day in days(self.store) if day >= first and (day,) not in listed]
            catalog.add_partitions(
                table, [CatalogPartition((day,), self.store.url(f"dt={day}")) for day in new]
            )


def _log(store: Store, log_id: str) -> Log:
    return Log(store, f"_cdc/{log_id}", GRACE)


def _first_state(lake: Lake, settings: EnvelopeSink, store: Store) -> _State:
    if not settings.adopt:
        if days(store):
            raise CdcError(
                f"{store.url()} holds rows that this sink did not write. Stop whatever writes "
                "them and set `adopt: true` to go on after them, or use an empty folder."
            )
        return _State()
    end, name = ending(store), adopted_source(lake, settings)
    if not (positions := source_of(lake.config, name).positions(lake)):
        # Capture will begin there.
        return _State()
    (began, last), source_id = positions, lake.source_ids()[name]
    lake_tops = {
        origin: runs[-1][1] for origin, runs in GtidSet.parse(began.gtids or "").runs.items()
    }
    executed = GtidSet.parse(last.gtids or "")
    if end.begun.keys().isdisjoint(executed.runs) or any(
        top > end.begun.get(origin, 0) for origin, top in lake_tops.items()
    ):
        raise CdcError(
            f"{store.url()} ends at {as_set(end.begun)}, but the lake begins at "
            f"{began.gtids or 'a server without GTIDs'}, so changes would be missing. Let NiFi run "
            "past that point and stop it, or make a new lake with this sink set from the start."
        )
    sets = {origin: str(as_set({origin: top})) for origin, top in end.begun.items()}
    return _State(end.sequence_id + 1, {source_id: sets}, {source_id: end})
