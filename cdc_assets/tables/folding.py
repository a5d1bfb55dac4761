"""Writing a range whole before a merge would have to, and without holding merges up.

Most merges change only the recent files. So a range is folded apart from those, and the commit
points their deletes at the rows' new places.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import numpy as np
from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.deletes import Positions
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import DataFile, Range, RowSet, Table
from cdc_assets.storage.retry import retry
from cdc_assets.tables import ranges
from cdc_assets.tables.current import CURRENT, must_reform
from cdc_assets.tables.deltas import (
    DeltaWriter,
    added_bytes,
    data_files,
    encode_rows,
    first_key,
    range_pieces,
    remaining,
    replaced,
    spread_recent,
)
from cdc_assets.tables.keys import is_comparable
from cdc_assets.tables.memory import MEMORY_BYTES, memory_for
from cdc_assets.tables.row_files import RowFiles

# Of what makes a merge fold a range.
_DUE_LOAD = 0.75
_committing: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass
class _Folded:
    old: Range
    # The new ranges, each with one file that has no path yet, and that file's bytes.
    ranges: list[Range]
    data: list[memoryview]
    # For each old row, numbered throughout, its number among the new ones. -1 if it is gone.
    places: Positions


def wait_for_fold(table: Table) -> None:
    """Let a fold of this process commit, which would lose every race against quick merges."""
    with _committing[table.id]:
        pass


def fold_range(stream: Stream, *, hold: bool, quiet: timedelta | None) -> int | None:
    """Fold the range that needs it most, and return the bytes written. None if none needs it.

    Once the table has had no change for `quiet`, every range with a delete or delta file does.
    """
    log, written = CURRENT.log(stream.lake, stream.table), None
    current = log.get(CURRENT.key)
    if not current or must_reform(stream, current, deltas=True):
        return None
    schema = stream.schema(current.schema)
    is_quiet = quiet is not None and timedelta(microseconds=now() - current.ts) >= quiet
    if is_quiet and current.recent:
        written = spread_recent(CURRENT, stream, log, hold=hold)
        current = log.get(CURRENT.key) or current
    old = _most_loaded(current, 0 if is_quiet else _DUE_LOAD)
    if old is None or not is_comparable(schema):
        return written
    with memory_for(sum(file.memory for file in old.files)):
        folded = _folded(RowFiles(stream, schema, ROW_FIELDS), old, ranges.rows_each(current.files))
    with _committing[stream.table.id]:
        return (written or 0) + retry(lambda: _commit(stream, folded, schema.version, hold=hold))


def _most_loaded(rows: RowSet, least: float) -> Range | None:
    load = partial(ranges.delta_load, allowance=ranges.delta_allowance(rows.ranges))
    fitting = (each for each in rows.ranges if sum(f.memory for f in each.files) <= MEMORY_BYTES)
    return max((each for each in fitting if load(each) > least), key=load, default=None)


def _folded(files: RowFiles, old: Range, rows_each: int) -> _Folded:
    data = data_files(old.files)
    rows = files.sorted(files.read(data), remaining(data, files.deletes(old.files)))
    folded = _Folded(old, [], [], np.full(sum(file.rows for file in data), -1))
    folded.places[rows.numbers] = np.arange(len(rows))
    for at, piece in enumerate(range_pieces(rows, rows_each)):
        file = encode_rows(files, piece, layout.data_file("", ""), folded.data.append)
        folded.ranges.append(Range(first_key(files, piece) if at else old.low, (file,)))
    return folded


def _commit(stream: Stream, folded: _Folded, version: int, *, hold: bool) -> int:
    """Put the folded range in the old one's place, unless another writer has changed that."""
    log = CURRENT.log(stream.lake, stream.table)
    current = log.get(CURRENT.key)
    if not current or current.schema != version or folded.old not in current.ranges:
        return 0
    with log.begin(hold=hold) as commit:
        news = []
        for each, data in zip(folded.ranges, folded.data, strict=True):
            path = layout.data_file(CURRENT.folder(stream.table, commit.unique()), commit.unique())
            commit.upload(commit.stage(path), data)
            news.append(Range(each.low, (replace(each.files[0], path=path),)))
        at = current.ranges.index(folded.old)
        if not news:
            # Its neighbours need not take over its keys, and a table keeps at least one range.
            news = [Range(folded.old.low, ())]
        writer = DeltaWriter(CURRENT, stream, stream.schema(version), commit)
        after = replace(
            current,
            ranges=(*current.ranges[:at], *news, *current.ranges[at + 1 :]),
            recent=_repointed(writer, current.recent, folded, news),
        )
        commit.delete_after_grace(replaced(current, after))
        commit.set(CURRENT.key, after)
        commit.commit()
    writer.files.forget(folded.old.files)
    return added_bytes(current, after)


def _repointed(
    writer: DeltaWriter, recent: tuple[DataFile, ...], folded: _Folded, news: list[Range]
) -> tuple[DataFile, ...]:
    deletes, moved, start = writer.files.deletes(recent), [], 0
    for file in data_files(folded.old.files):
        if file.path in deletes:
            moved.append(folded.places[start + deletes.pop(file.path)])
        start += file.rows
    if not moved:
        return recent
    places, start = np.sort(np.concatenate(moved)), 0
    for file in (file for each in news for file in each.files):
        if len(own := places[(places >= start) & (places < start + file.rows)]):
            deletes[file.path] = own - start
        start += file.rows
    return writer.with_deletes(recent, deletes)
