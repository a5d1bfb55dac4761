"""The sink that keeps a copy-on-write Hudi table for each table of the lake."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache

from cdc_assets.catalog import hudi, register
from cdc_assets.catalog.base import HudiRelation
from cdc_assets.config.hudi import HudiSink
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import each_table
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.sinks.base import Erasure, Feed
from cdc_assets.sinks.hudi.schema import META_FIELDS
from cdc_assets.sinks.hudi.table import HudiTable
from cdc_assets.storage.stores import Store, open_store
from cdc_assets.storage.stores.check import check_store


def publish(feed: Feed) -> None:
    _deliver(feed, feed.pending, scrub=False)


def erase(feed: Feed, erasures: Sequence[Erasure]) -> list[str]:
    """Load the tables again, since older versions of any file group may hold the rows."""
    _deliver(feed, lambda: [each.table for each in erasures], scrub=True)
    if feed.faults:
        raise CdcError(" ".join(fault.text for fault in feed.faults.values()))
    return []


def _deliver(feed: Feed, tables: Callable[[], list[Table]], *, scrub: bool) -> None:
    settings = feed.settings
    assert isinstance(settings, HudiSink)
    store = open_store(settings.url, feed.lake.config)
    done: list[Table] = []
    rows: Counter[str] = Counter()
    relations = {}

    def deliver(table: Table) -> list[Outcome]:
        written = _catch_up(feed, settings, store, table, rows, scrub)
        done.append(table)
        if version := written.version:
            relations[table.id] = HudiRelation(
                hudi.name_of(settings, table.id),
                written.url,
                [*META_FIELDS, *version.shape.fields],
                version.shape.partition_by,
                sorted(filter(None, written.partitions())),
                written.pruned,
            )
        return []

    for each in each_table(tables(), deliver):
        assert each.fault
        feed.fail([each.table], each.fault)
    # Before the progress: after a crash here, the tables are still pending.
    hudi.announce(feed.log, relations)
    feed.note({table.id: table.seq for table in done}, rows)
    if settings.hive_sync and done:
        feed.faults |= register(feed.lake, done)


def due(feed: Feed) -> bool:
    assert isinstance(feed.settings, HudiSink)
    last = max((each.at for each in feed.consumer.progress.values()), default=0)
    return timedelta(microseconds=abs(now() - last)) >= feed.settings.interval


def check(lake: Lake, name: str) -> None:
    settings = lake.config.sinks[name]
    assert isinstance(settings, HudiSink)
    check_store(open_store(settings.url, lake.config))


def _catch_up(
    feed: Feed, settings: HudiSink, store: Store, table: Table, rows: Counter[str], scrub: bool
) -> HudiTable:
    # Imported here, so that a sensor's question loads no engine.
    from cdc_assets.sinks.hudi.follow import Follower

    written = HudiTable(store, table.id, hudi.name_of(settings, table.id).database)
    follower = Follower(Stream(feed.lake, table), written, settings)
    if scrub and written.version:
        follower.load()
        written.drop_past()
    while (count := follower.step(lambda: feed.start(table).seq)) is not None:
        rows[table.id] += count
    written.restore_properties()
    return written


def place(feed: Feed) -> str:
    assert isinstance(feed.settings, HudiSink)
    return f"{feed.settings.database} at {open_store(feed.settings.url, feed.lake.config).url()}"


def missing(feed: Feed) -> list[Table]:
    assert isinstance(feed.settings, HudiSink)
    names = cache(open_store(feed.settings.url, feed.lake.config).names)
    delivered = (table for table in feed.tables if feed.consumer.position(table).rows)
    return [each for each in delivered if each.id.split(".")[1] not in names(each.id.split(".")[0])]
