"""A table's current rows."""

import logging
import zlib
from collections.abc import Sequence
from datetime import timedelta

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.lake import CURRENT_ROWS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import DELETED, Field
from cdc_assets.model.stream import DataFile, FileKind, Progress, RowSet, Table
from cdc_assets.tables.base import DerivedTable, Update

logger = logging.getLogger(__name__)


class CurrentRows(DerivedTable):
    name, suffix, key = CURRENT_ROWS.name, "", CURRENT_ROWS
    consumer = "merge"

    def __init__(self, *, whole: bool = False) -> None:
        # Leave no range with delete and delta files, which a catalog's readers cannot apply.
        self._whole = whole

    def enabled(self, settings: TableSettings) -> bool:
        return True

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        if self._whole:
            return bool((rows := lake.current(table)) and rows.has_deltas)
        return done.seq < table.seq or done.settings != settings_digest(lake, table)

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return [DELETED] if settings.deletes == "keep" else []

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.merging import merge_table

        lake, table = run.stream.lake, run.stream.table
        logger.info("Merging %s", table.name)
        deltas = allows_deltas(lake) and not self._whole
        rows, written = merge_table(run.stream, hold=run.hold, deltas=deltas)
        count = rows.rows if rows else 0
        done = Progress(table.seq, now(), count, settings=settings_digest(lake, table))
        run.consumer.put({table.id: done})
        if rows is None:
            return []
        return [Outcome(table, rows.rows, sum(file.size for file in rows.files), written=written)]


class Folding(CurrentRows):
    """The current rows, of which an update folds one range and merges nothing."""

    def __init__(self, quiet: timedelta | None) -> None:
        super().__init__()
        self._quiet = quiet

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        return bool(done.seq) and allows_deltas(lake)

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
        return has_outdated_deletes(lake, files)
    return any(file.kind is not FileKind.DATA for file in files)


def must_reform(stream: Stream, current: RowSet, *, deltas: bool) -> bool:
    """Tell whether files may need writing again, though no row has changed."""
    folding = must_fold(stream.lake, current.files, deltas=deltas)
    return folding or current.keeps_deleted != keeps_deleted(stream)


def keeps_deleted(stream: Stream) -> bool:
    return stream.lake.config.table(stream.table.name).deletes == "keep"


def allows_deltas(lake: Lake) -> bool:
    # Hive's views know nothing of delete files.
    hive = lake.config.catalog and lake.config.catalog.kind == "hive"
    return lake.config.lake.iceberg.deletes == "position" and not hive


def settings_digest(lake: Lake, table: Table) -> str:
    """Sum up the settings that the files' form depends on."""
    settings = (lake.store.url(), allows_deltas(lake), lake.config.table(table.name).deletes)
    return f"{zlib.crc32(repr(settings).encode()):08x}"
