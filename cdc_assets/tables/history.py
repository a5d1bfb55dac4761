"""Every version of a table's rows, with the times between which it was valid."""

import logging
from collections.abc import Sequence

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import layout
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import MISSING, REPAIR, SEQ, VALID_FROM, VALID_TO, Field
from cdc_assets.model.stream import RowSet
from cdc_assets.storage.log import Key
from cdc_assets.tables.base import DerivedTable, Update

logger = logging.getLogger(__name__)
HISTORY_FIELDS = (SEQ, MISSING, REPAIR, VALID_FROM, VALID_TO)


class RowHistory(DerivedTable):
    """Its row sets are the key ranges of the valid versions, and the folders of past ones."""

    name, suffix, key = "history", "_history", Key("versions/", RowSet)
    own_fields = HISTORY_FIELDS

    def enabled(self, settings: TableSettings) -> bool:
        return settings.history

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return HISTORY_FIELDS

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.history_writer import advanced

        table, log = run.stream.table, self.log(run.stream.lake, run.stream.table)
        valid, past = self.key + "valid", self.key + "past"
        before = log.get(valid), log.get(past)
        files = {file for each in before if each for file in each.files}
        with log.begin(hold=run.hold) as commit:
            if after := advanced(run.stream, *before, commit):
                old, files = files, {file for each in after for file in each.files}
                commit.delete_after_grace({layout.folder_of(file.path) for file in old - files})
                commit.set(valid, after[0])
                commit.set(past, after[1])
                commit.commit()
                logger.info("Brought the history of %s up to date", table.name)
        outcome, built = Outcome.of(table, files, changed=bool(after)), log.get(valid)
        run.consumer.advance(table, built.seq if built else 0, outcome.rows)
        return [outcome]


HISTORY = RowHistory()
