"""A table's current rows."""

import logging
import zlib
from collections.abc import Sequence

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import Lake
from cdc_assets.lake.lake import CURRENT_ROWS
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import DELETED, Field
from cdc_assets.model.stream import FileKind, Progress, Range, Table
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
        return done.seq < table.seq or done.settings != _settings(lake, table)

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return [DELETED] if settings.deletes == "keep" else []

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.merging import merge_table

        lake, table = run.stream.lake, run.stream.table
        logger.info("Merging %s", table.name)
        deltas = _allows_deltas(lake) and not self._whole
        rows = merge_table(run.stream, hold=run.hold, deltas=deltas)
        count = rows.rows if rows else 0
        done = Progress(table.seq, now(), count, settings=_settings(lake, table))
        run.consumer.put({table.id: done})
        if rows is None:
            return []
        return [Outcome(table, rows.rows, sum(file.size for file in rows.files))]


CURRENT = CurrentRows()


def has_outdated_deletes(lake: Lake, each: Range) -> bool:
    """Tell whether other tools would miss a range's deletes: by key, or from before a move."""
    targets = (file.deletes_from for file in each.files if file.deletes_from)
    moved = any(target.url != lake.store.url(target.path) for target in targets)
    return moved or any(file.kind is FileKind.KEY_DELETE for file in each.files)


def _allows_deltas(lake: Lake) -> bool:
    # Hive's views know nothing of delete files.
    hive = lake.config.catalog and lake.config.catalog.kind == "hive"
    return lake.config.lake.iceberg.deletes == "position" and not hive


def _settings(lake: Lake, table: Table) -> str:
    """Sum up the settings that the files' form depends on."""
    settings = (lake.store.url(), _allows_deltas(lake), lake.config.table(table.name).deletes)
    return f"{zlib.crc32(repr(settings).encode()):08x}"
