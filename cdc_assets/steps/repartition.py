"""Rewriting a table's changes after its `partition_by` has changed."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout, partitions
from cdc_assets.lake.source_log import REPARTITIONING, TABLES
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet, Table
from cdc_assets.steps.compact import archive_entries
from cdc_assets.steps.days import DayOutcome, fresh, guarded, note_moved, retried
from cdc_assets.storage.log import Commit

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)


def repartition(lake: Lake, tables: Iterable[Table]) -> list[DayOutcome]:
    """There is an outcome for each table that had to change. Read `lake.tables` again after."""
    outcomes = [guarded(table, None, _repartition, lake, table) for table in tables]
    return [each for each in outcomes if each.changed or each.fault]


def _repartition(lake: Lake, table: Table) -> DayOutcome:
    unfinished = lake.source_by_id(table.source).log.get(REPARTITIONING + table.id, bool)
    if not unfinished and _wanted(lake, table) == table.partition_by:
        return DayOutcome(table)
    # From this commit on, capture writes the new way. The key has a later run finish the rest.
    table = fresh(lake, table)
    table = replace(table, partition_by=_wanted(lake, table))
    with lake.source_by_id(table.source).log.begin() as commit:
        commit.set(TABLES + table.id, table)
        commit.set(REPARTITIONING + table.id, True)
        commit.commit()
    logger.info("Partitioning %s by %s", table.name, ", ".join(("dt", *table.partition_by)))
    retried(lambda: archive_entries(lake, table, sealed_only=False))
    for dt in Stream(lake, table).archive.days():
        retried(_rewrite_day, lake, table, dt)
    note_moved(lake, archive.CONSUMER, [table])
    retried(_finish, lake, table)
    return DayOutcome(table, changed=True)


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


def _finish(lake: Lake, table: Table) -> None:
    if fresh(lake, table).partition_by != table.partition_by:
        raise CdcError("another run has another partition_by. Give all runs the same cdc.yaml.")
    with lake.source_by_id(table.source).log.begin() as commit:
        commit.set(REPARTITIONING + table.id, None)
        commit.commit()
