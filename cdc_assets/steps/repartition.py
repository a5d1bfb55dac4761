"""Rewriting a table's changes after its `partition_by` has changed."""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout, partitions
from cdc_assets.lake.consumer import Consumer, each_table
from cdc_assets.lake.guards import guard_while_switching
from cdc_assets.lake.rereading import rereading_tables
from cdc_assets.lake.source_log import REPARTITIONING
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet, Charset, Table
from cdc_assets.sources.requests import Repartition
from cdc_assets.sources.submit import submit
from cdc_assets.storage.log import Commit
from cdc_assets.storage.retry import retry
from cdc_assets.tables.changes import archive_entries
from cdc_assets.tables.changes_folder import switch_now

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)


def repartition(lake: Lake, tables: Iterable[Table]) -> list[Outcome]:
    """Repartition the tables that need it, with an outcome each. Read `lake.tables` again after."""
    catalog_charset = cache(partial(_catalog_charset, lake))
    work = partial(_repartition, lake, catalog_charset)
    return rereading_tables(lake, tables, partial(each_table, work=work))


def _repartition(lake: Lake, catalog_charset: Callable[[], Charset], table: Table) -> list[Outcome]:
    unfinished = lake.source_by_id(table.source).log.get(REPARTITIONING + table.id)
    levels, charset = _wanted(lake, table), table.folder_charset
    if levels:
        # It never widens again, so that a value keeps its partition.
        charset = partitions.narrowest(charset, catalog_charset())
    if not unfinished and (levels, charset) == (table.partition_by, table.folder_charset):
        return []
    levels = _wanted(lake, lake.latest(table))
    # From this commit on, capture writes the new way, and a later run would finish the rest.
    submit(lake, table.source, Repartition((table.name,), levels, False, charset))
    table = replace(lake.latest(table), partition_by=levels, folder_charset=charset)
    logger.info("Partitioning %s by %s", table.name, ", ".join(("dt", *levels)))
    retry(lambda: archive_entries(lake, table, sealed_only=False))
    for dt in Stream(lake, table).archive.days():
        retry(partial(_rewrite_day, lake, table, dt))
    # The changes folder may still have files that compaction has replaced, in the old partitions.
    switch_now(lake, table)
    Consumer(lake, archive.CONSUMER).touch(table)
    submit(lake, table.source, Repartition((table.name,), levels, True, charset))
    if lake.latest(table).partition_by != levels:
        raise CdcError("another run has another partition_by.", "Give all runs the same cdc.yaml.")
    return [Outcome(table, changed=True)]


def _wanted(lake: Lake, table: Table) -> tuple[str, ...]:
    if not table.described:
        return table.partition_by
    if not lake.config.table(table.name).partition_by:
        return ()
    schema = Stream(lake, table).schema()
    return partitions.configured(lake.config, table.name, schema, table.partition_by)


def _catalog_charset(lake: Lake) -> Charset:
    if lake.config.catalog:
        from cdc_assets.catalog.check import metastore_charset

        try:
            return metastore_charset(lake)
        except CdcError as error:
            # Registering reports a catalog that is down.
            logger.info("Could not try which characters the catalog keeps: %s", error)
    return "utf8mb4"


def _rewrite_day(lake: Lake, table: Table, dt: str) -> None:
    stream = Stream(lake, table)
    day = stream.archive.day(dt)
    if not day or all(layout.fits(table, each) for each in day.sets):
        return
    # All of the day, so that no partition is left in two folders.
    old = [file.path for file in day.files]
    with stream.archive.log.begin() as commit:
        new = {each.seq: _rewritten(stream, each, commit) for each in day.sets}
        entries = tuple(new.get(entry.seq, entry) for entry in day.entries)
        stream.archive.put(commit, dt, replace(day, entries=entries, switch=None))
        # With no grace: old and new files share the day's folder, and would be read together.
        commit.delete_now(old)
        for folder in set(map(layout.folder_of, old)):
            guard_while_switching(commit, folder, lake.settings.format)
        commit.commit()
    archive.prune_partitions(lake, old)


def _rewritten(stream: Stream, changes: ChangeSet, commit: Commit) -> ChangeSet:
    from cdc_assets.lake.files import write_file

    lake, levels, first = stream.lake, stream.table.partition_by, changes.files[0]
    schema = stream.schema(first.schema)
    parts: dict[partitions.Values, list[pa.Table]] = {}
    for rows in stream.batches(changes):
        for values, part in partitions.split(rows, levels, schema):
            parts.setdefault(values, []).append(part)
    fields, files = [*CHANGE_FIELDS, *schema.stored_fields], []
    # `erase` may have left no rows, and an entry needs a file.
    for values, tables in (parts or {(None,) * len(levels): []}).items():
        folder = layout.below_day(first.path, levels, values, stream.table.folder_charset)
        path = layout.data_file(folder, commit.unique(), lake.settings.format)
        file = write_file(
            lake, tables, fields, schema.version, path, commit.stage(path), commit.upload
        )
        files.append(replace(file, partition=values))
    return replace(changes, files=tuple(files))
