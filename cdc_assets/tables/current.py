"""A table's current rows."""

import logging
from collections.abc import Sequence

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import Lake
from cdc_assets.lake.lake import CURRENT_ROWS
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import DELETED, Field
from cdc_assets.model.stream import Progress, Table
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
        return done.seq < table.seq or bool(done.has_deltas and lake.config.catalog)

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return [DELETED] if settings.deletes == "keep" else []

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.merging import merge_table

        lake, table = run.stream.lake, run.stream.table
        logger.info("Merging %s", table.name)
        rows = merge_table(
            run.stream, hold=run.hold, deltas=not (self._whole or lake.config.catalog)
        )
        if rows is None:
            run.consumer.advance(table, table.seq)
            return []
        run.consumer.advance(table, table.seq, rows.rows, has_deltas=rows.has_deltas)
        return [Outcome(table, rows.rows, sum(file.size for file in rows.files))]


CURRENT = CurrentRows()
