"""Rewriting a table's changes after its `partition_by` has changed."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout, partitions
from cdc_assets.lake.consumer import Consumer, each_table
from cdc_assets.lake.source_log import REPARTITIONING
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet, Table
from cdc_assets.sources.requests import Repartition
from cdc_assets.sources.submit import submit
from cdc_assets.storage.log import Commit
from cdc_assets.storage.retry import retry
from cdc_assets.tables.changes import archive_entries

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)


def repartition(lake: Lake, tables: Iterable[Table]) -> list[Outcome]:
    """Repartition the tables that need it, with an outcome each. Read `lake.tables` again after."""
    return each_table(tables, partial(_repartition, lake))


def _repartition(lake: Lake, table: Table) -> list[Outcome]:
    unfinished = lake.source_by_id(table.source).log.get(REPARTITIONING + table.id)
    if not unfinished and _wanted(lake, table) == table.partition_by:
        return []
    levels = _wanted(lake, lake.latest(table))
    # From this commit on, capture writes the new way, and a later run would finish the rest.
    submit(lake, table.source, Repartition((table.name,), levels, finished=False))
    table = replace(lake.latest(table), partition_by=levels)
    logger.info("Partitioning %s by %s", table.name, ", ".join(("dt", *levels)))
    retry(lambda: archive_entries(lake, table, sealed_only=False))
    for dt in Stream(lake, table).archive.days():
        retry(partial(_rewrite_day, lake, table, dt))
    Consumer(lake, archive.CONSUMER).touch(table)
    submit(lake, table.source, Repartition((table.name,), levels, finished=True))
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


def _rewrite_day(lake: Lake, table: Table, dt: str) -> None:
    stream = Stream(lake, table)
    day = stream.archive.day(dt)
    stale = [each for each in day.sets if not layout.fits(table, each)] if day else []
    if not day or not stale:
        return
    old = [file.path for each in stale for file in each.files]
    with stream.archive.log.begin() as commit:
        new = {each.seq: _rewritten(stream, each, commit) for each in stale}
        entries = tuple(new.get(entry.seq, entry) for entry in day.entries)
        stream.archive.put(commit, dt, replace(day, entries=entries))
        # With no grace: old and new files share the day's folder, and would be read together.
        commit.delete_now(old)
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
        folder = layout.below_day(first.path, levels, values)
        path = layout.data_file(folder, commit.unique(), lake.settings.format)
        file = write_file(
            lake, tables, fields, schema.version, path, commit.stage(path), commit.upload
        )
        files.append(replace(file, partition=values))
    return replace(changes, files=tuple(files))
