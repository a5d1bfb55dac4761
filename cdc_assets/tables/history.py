"""Every version of a table's rows, with the times between which it was valid."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from cdc_assets.config.tables import TableSettings
from cdc_assets.errors import DamagedFile
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import MISSING, REPAIR, SEQ, VALID_FROM, VALID_TO, Field
from cdc_assets.model.stream import DataFile, Progress, Range, Reset, RowSet, Table
from cdc_assets.storage.log import Commit, Key
from cdc_assets.tables.base import DerivedTable, Update
from cdc_assets.tables.current import is_behind, progress, wants_deltas
from cdc_assets.tables.precedence import give_way

logger = logging.getLogger(__name__)
HISTORY_FIELDS = (SEQ, MISSING, REPAIR, VALID_FROM, VALID_TO)
_ValidAndPast = tuple[RowSet | None, RowSet | None]


class RowHistory(DerivedTable):
    """Its row sets are the key ranges of the valid versions, and the folders of past ones."""

    name, suffix, key = "history", "_history", Key("versions/", RowSet)
    own_fields = HISTORY_FIELDS

    def __init__(self, *, whole: bool = False) -> None:
        # Leave no range with delete and delta files, as a script of statements needs.
        self._whole = whole

    def enabled(self, settings: TableSettings) -> bool:
        return settings.history

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        return HISTORY_FIELDS

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        if self._whole:
            return bool((rows := self.rows(lake, table)) and rows.has_deltas)
        # Past versions that were written before a retype may still have to be converted.
        unconverted = table.schema > 1 and not done.schema
        return unconverted or is_behind(lake, table, done)

    def update(self, run: Update) -> list[Outcome]:
        from cdc_assets.tables.deltas import added_bytes, replaced

        lake, table = run.stream.lake, run.stream.table
        log, keys = self.log(lake, table), (self.key + "valid", self.key + "past")
        give_way(log)
        before = valid, past = log.get(keys[0]), log.get(keys[1])
        with log.begin(hold=run.hold) as commit:
            deltas, written = not self._whole and wants_deltas(run, lambda: before[0]), []
            after = _staged(run.stream, valid, past, commit, deltas=deltas)
            if after != before:
                for key, old, new in zip(keys, before, after, strict=True):
                    assert new
                    commit.delete_after_grace(replaced(old, new) if old else ())
                    commit.set(key, new)
                    written.append(added_bytes(old, new))
                place_guard(commit, layout.data_folder(table, self.suffix))
                commit.commit()
                logger.info("Brought the history of %s up to date", table.name)
        valid, past = after
        files = [file for each in (valid, past) if each for file in each.files]
        outcome = Outcome.of(table, files, changed=bool(written))
        outcome.rows, outcome.written = sum(file.net_rows for file in files), sum(written)
        seq, version = (valid.seq, valid.schema) if valid else (0, 0)
        run.consumer.put({table.id: progress(run.stream, seq, files, version)})
        return [outcome]


HISTORY = RowHistory()


def _staged(
    stream: Stream, valid: RowSet | None, past: RowSet | None, commit: Commit, *, deltas: bool
) -> _ValidAndPast:
    """Bring the versions up to the stream, from its start if one of their files is lost."""
    from cdc_assets.lake.files import require_files

    until = max(stream.table.seq, valid.seq if valid else 0)
    try:
        # Past versions are otherwise never read, and a resnapshot is the remedy for a lost file.
        entries = stream.entries(past.seq) if past else ()
        if past and any(isinstance(each, Reset) and each.snapshot for each in entries):
            require_files(stream.lake, past.files)
        return _advanced(stream, (valid, past), until, commit, deltas=deltas)
    except DamagedFile as error:
        files = [file for each in (valid, past) if each for file in each.files]
        if not any(error.path.endswith(file.path) for file in files):
            raise
        logger.warning("%s is damaged, so the history is built again.", error.path)
    rebuilt, ended = _advanced(stream, (None, None), until, commit, deltas=deltas)
    if ended is None:
        return valid, past
    if past and (older := _before_horizon(stream, past.files, commit)):
        ended = replace(ended, ranges=(Range((), older), *ended.ranges))
    return rebuilt, ended


def _advanced(
    stream: Stream, versions: _ValidAndPast, until: int, commit: Commit, *, deltas: bool
) -> _ValidAndPast:
    from cdc_assets.tables.backlog import in_steps
    from cdc_assets.tables.history_writer import advanced
    from cdc_assets.tables.staging import StagedRows

    def advance(seq: int, /, *, deltas: bool) -> None:
        nonlocal versions
        versions = advanced(stream, *versions, seq, commit, deltas=deltas) or versions
        staged.keep(versions)

    with StagedRows(stream.lake, commit) as staged:
        in_steps(stream, versions[0], until, advance, deltas=deltas)
    return versions


def _before_horizon(
    stream: Stream, files: Sequence[DataFile], commit: Commit
) -> tuple[DataFile, ...]:
    """Copy the past versions that are still whole, and that retention has left no changes for."""
    from cdc_assets.engines import DuckDB
    from cdc_assets.lake.files import require_files
    from cdc_assets.tables import select
    from cdc_assets.tables.as_of import write_folder

    if (horizon := stream.archive.horizon) is None:
        return ()
    whole, schema = [], stream.schema()
    for file in files:
        with suppress(DamagedFile):
            require_files(stream.lake, [file])
            whole.append(file)
    with DuckDB(stream.lake) as engine:
        rows = select.stored(engine, stream, whole, schema, HISTORY_FIELDS)
        rows = f"SELECT * FROM ({rows}) WHERE EPOCH_US(_cdc_valid_to) <= {horizon.reset.ts}"
        folder = HISTORY.folder(stream.table, commit.unique())
        return write_folder(engine, rows, schema, HISTORY_FIELDS, commit, folder, whole)
