"""A table's current rows."""

import logging
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.lake import CURRENT_ROWS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import DELETED, Field, TableSchema
from cdc_assets.model.stream import DataFile, FileKind, Progress, RowSet, Table
from cdc_assets.storage.log import Key
from cdc_assets.tables.base import DerivedTable, Update

logger = logging.getLogger(__name__)
# A table that has had no change for so long loses its tombstones, and so its view's join.
QUIET = timedelta(hours=1)
# Rewriting a smaller table costs less than the join that tombstones add to each query in Hive.
HIVE_MIN_BYTES = 1 << 20
# In the lake's log: the major version of a catalog's server before Hive 4 or Spark 3.
OLD_SERVER = Key("old_hive_server", int)


class CurrentRows(DerivedTable):
    name, suffix, key = CURRENT_ROWS.name, "", CURRENT_ROWS
    consumer = "merge"

    def __init__(self, *, whole: bool = False) -> None:
        # Leave no range with delete and delta files, as a script of statements needs.
        self._whole = whole

    def enabled(self, settings: TableSettings) -> bool:
        return True

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        if self._whole:
            return bool((rows := lake.current(table)) and rows.has_deltas)
        return is_behind(lake, table, done)

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return [DELETED] if settings.deletes == "keep" else []

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.merging import merge_table

        lake, table = run.stream.lake, run.stream.table
        logger.info("Merging %s", table.name)
        deltas = not self._whole and wants_deltas(run, partial(lake.current, table))
        rows, written = merge_table(run.stream, hold=run.hold, deltas=deltas)
        run.consumer.put({table.id: progress(run.stream, table.seq, rows.files if rows else ())})
        if rows is None:
            return []
        return [Outcome(table, rows.rows, sum(file.size for file in rows.files), written=written)]


class Folding(CurrentRows):
    """The current rows, of which an update folds one range and merges nothing."""

    def __init__(self, quiet: timedelta | None) -> None:
        super().__init__()
        self._quiet = quiet

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        # Tombstones could not follow their rows, so under Hive only merges fold.
        return bool(done.seq) and allows_deltas(lake) and not has_hive_views(lake)

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.folding import fold_range

        written = fold_range(run.stream, hold=run.hold, quiet=self._quiet)
        if written is None:
            return []
        # Merges have moved the position on meanwhile.
        Consumer(run.stream.lake, self.consumer).touch(run.stream.table)
        return [Outcome(run.stream.table, changed=True, written=written)]


CURRENT = CurrentRows()


def has_outdated_deletes(lake: Lake, files: Sequence[DataFile]) -> bool:
    """Tell whether other tools would miss some deletes: by key, or from before a move."""
    targets = (file.deletes_from[0] for file in files if file.deletes_from)
    moved = any(target.url != lake.store.url(target.path) for target in targets)
    return moved or any(file.kind is FileKind.KEY_DELETE for file in files)


def must_fold(lake: Lake, files: Sequence[DataFile], *, deltas: bool) -> bool:
    """Tell whether these files have deletes or deltas that must not stay."""
    if deltas:
        unfit = has_hive_views(lake) and not all(file.suits_hive for file in files)
        return unfit or has_outdated_deletes(lake, files)
    return any(file.kind is not FileKind.DATA for file in files)


def must_reform(stream: Stream, current: RowSet, *, deltas: bool) -> bool:
    """Tell whether files may need writing again, though no row has changed."""
    folding = must_fold(stream.lake, current.files, deltas=deltas)
    return folding or current.keeps_deleted != keeps_deleted(stream)


def keeps_deleted(stream: Stream) -> bool:
    return stream.lake.config.table(stream.table.name).deletes == "keep"


def allows_deltas(lake: Lake) -> bool:
    return lake.config.lake.iceberg.deletes == "position"


def has_hive_views(lake: Lake) -> bool:
    return lake.config.catalog is not None and lake.config.catalog.kind == "hive"


def wants_deltas(run: Update, read: Callable[[], RowSet | None]) -> bool:
    """Tell whether an update may leave delete and delta files, given a reader of its rows."""
    lake = run.stream.lake
    if not (allows_deltas(lake) and has_hive_views(lake)):
        return allows_deltas(lake)
    table = run.stream.table
    if _shuns_tombstones(lake, table, run.consumer.position(table)):
        return False
    if (rows := read()) is None or _join_shifts_dates(run.stream):
        return False
    # Tombstones name folders, and those of format 1 are still to be moved.
    settled = all(file.path.startswith(layout.PRIVATE) for file in rows.files)
    return settled and sum(file.size for file in rows.files) >= HIVE_MIN_BYTES


def server_can_join(lake: Lake, schema: Callable[[], TableSchema]) -> bool:
    """Tell whether the catalog's server reads tombstones right, given a reader of their schema."""
    version = lake.root.get(OLD_SERVER)
    # On Tez, Hive 3.1 matches the wrong rows when it joins on the expressions that NULLs need.
    return version is None or (version >= 3 and not schema().key_may_be_null)


def is_behind(lake: Lake, table: Table, done: Progress) -> bool:
    """Tell whether there are new changes or settings, or tombstones that are to go."""
    folding = done.has_tombstones and _shuns_tombstones(lake, table, done)
    return done.seq < table.seq or done.settings != settings_digest(lake, table) or folding


def progress(stream: Stream, seq: int, files: Sequence[DataFile], schema: int = 0) -> Progress:
    """Describe an update that has left these files."""
    return Progress(
        seq,
        now(),
        sum(file.net_rows for file in files),
        settings=settings_digest(stream.lake, stream.table),
        schema=schema,
        has_tombstones=any(file.tombstones for file in files),
    )


def _join_shifts_dates(stream: Stream) -> bool:
    """Tell whether Hive 3.1 may read a DATE, which it casts days off before 1582 in any job."""
    for_hive_3 = stream.lake.timestamps.startswith("int96")
    return for_hive_3 and any(field.type.name == "date" for field in stream.schema().fields)


def _shuns_tombstones(lake: Lake, table: Table, done: Progress) -> bool:
    """Tell whether the table has gone quiet, or the catalog's server is too old for the join."""
    is_quiet = done.seq >= table.seq and timedelta(microseconds=now() - done.at) >= QUIET
    return is_quiet or not (table.schema and server_can_join(lake, Stream(lake, table).schema))


def settings_digest(lake: Lake, table: Table) -> str:
    """Sum up the settings that the files' form depends on."""
    deltas = allows_deltas(lake), has_hive_views(lake)
    settings = (lake.store.url(), deltas, lake.config.table(table.name).deletes)
    return f"{zlib.crc32(repr(settings).encode()):08x}"
