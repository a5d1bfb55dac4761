"""Gathering change rows by table, and writing them as files while the source is read on."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.lake import layout, partitions
from cdc_assets.lake.files import laid_out, stored_columns, write_file
from cdc_assets.lake.lake import Lake
from cdc_assets.machine import cores
from cdc_assets.model.arrow import arrow_type, from_numpy, from_strings
from cdc_assets.model.days import day_of, end_of
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import OPS, Block, Changes
from cdc_assets.model.schema import (
    CHANGE_FIELDS,
    FILE,
    GTID,
    MISSING,
    OP,
    POS,
    REPAIR,
    SEQ,
    SOURCE_TS,
    TS,
    Field,
    TableSchema,
)
from cdc_assets.model.stream import ChangeSet, Table
from cdc_assets.storage.futures import InFlight, done_now
from cdc_assets.storage.log import Commit

# Sizes in memory. Files come out at about a quarter of it.
_FILE_BYTES = 40 << 20
_FEW_BYTES = 1 << 20
_BUFFER_BYTES = 256 << 20
# More would not be kept busy by the one thread that decodes, and each holds a file's rows.
_THREADS = min(6, cores())
_WRITING_BYTES = _THREADS * _FILE_BYTES + _FILE_BYTES // 2
_OPS = from_strings(OPS)
_OWN_BYTES_PER_ROW = 48


@dataclass
class _Piece:
    changes: Changes
    block: Block
    first_seq: int
    # `_cdc_ts` of each of the block's events.
    ts: npt.NDArray[np.int64]


@dataclass
class _Pending:
    table: Table
    schema: TableSchema
    pieces: list[_Piece] = field(default_factory=list)
    bytes: int = 0


class ChangeBuffer:
    def __init__(self, lake: Lake, attempt: Commit) -> None:
        self.total = 0
        self._lake = lake
        self._attempt = attempt
        self._pending: dict[TableName, _Pending] = {}
        self._buffered = 0
        self._pool = ThreadPoolExecutor(_THREADS)
        self._writing: InFlight[list[tuple[TableName, ChangeSet]]] = InFlight()
        self._written: list[tuple[TableName, ChangeSet]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def add(
        self,
        block: Block,
        targets: Mapping[TableName, tuple[Table, TableSchema]],
        first_seq: int,
        watermark: int,
        clock: int,
    ) -> int:
        """Buffer a block's rows, and return the last `_cdc_ts`."""
        if not block.tables:
            return watermark
        ts = np.maximum.accumulate(np.maximum(np.minimum(block.source_ts, clock), watermark))
        # The pieces must not keep the other tables' rows in memory.
        events = Block(
            block.count, [], block.source_ts, block.gtid, block.file, block.pos, block.repair
        )
        for changes in block.tables:
            if not len(changes.op):
                continue
            if changes.table not in self._pending:
                self._pending[changes.table] = _Pending(*targets[changes.table])
            pending = self._pending[changes.table]
            size = sum(column.get_total_buffer_size() for column in changes.rows.columns)
            size += _OWN_BYTES_PER_ROW * len(changes.op)
            pending.pieces.append(_Piece(changes, events, first_seq, ts))
            pending.bytes += size
            self._buffered += size
            self.total += size
            if pending.bytes >= _FILE_BYTES:
                self.flush(changes.table)
        while self._buffered > _BUFFER_BYTES:
            self.flush(max(self._pending, key=lambda name: self._pending[name].bytes))
        return int(ts[-1])

    def flush(self, name: TableName) -> None:
        if pending := self._pending.pop(name, None):
            self._buffered -= pending.bytes
            self._wait(_WRITING_BYTES - pending.bytes)
            write = partial(self._write, name, pending)
            # For a few rows, a thread costs more than it saves.
            few = self.total < _FEW_BYTES
            self._writing.add(done_now(write) if few else self._pool.submit(write), pending.bytes)

    def finish(self, only: list[TableName] | None = None) -> list[tuple[TableName, ChangeSet]]:
        """Write the rows of these tables, or of all, and list every change set so far."""
        for name in only or list(self._pending):
            self.flush(name)
        self._wait(-1)
        return self._written

    def _wait(self, at_most: int) -> None:
        for sets in self._writing.take(at_most):
            self._written += sets

    def _write(self, name: TableName, pending: _Pending) -> list[tuple[TableName, ChangeSet]]:
        pieces, schema = pending.pieces, pending.schema
        own = _own_columns(pieces)
        seq, ts = (np.frombuffer(own[each.name].buffers()[1], np.int64) for each in (SEQ, TS))
        stored = [self._stored(schema, piece.changes) for piece in pieces]
        fields = [*CHANGE_FIELDS, *schema.stored_fields]
        rows = laid_out(_joined(stored, pieces) | own, fields, len(seq))
        sets, start = [], 0
        while start < len(seq):
            dt = day_of(int(ts[start]), self._lake.config.lake.timezone)
            end = int(np.searchsorted(ts, end_of(dt, self._lake.config.lake.timezone)))
            day = rows.slice(start, end - start)
            files = []
            for partition, part in partitions.split(day, pending.table.partition_by, schema):
                folder = layout.partition_folder(pending.table, dt, partition)
                path = layout.data_file(
                    folder, self._attempt.unique(), self._lake.config.lake.format
                )
                staged, put = self._attempt.stage(path), self._attempt.upload
                file = write_file(self._lake, [part], fields, schema.version, path, staged, put)
                files.append(replace(file, partition=partition))
            has_partial = day[MISSING.name].null_count < len(day)
            last, first = (int(seq[end - 1]), int(ts[end - 1])), (int(seq[start]), int(ts[start]))
            sets.append((name, ChangeSet(*last, *first, dt, tuple(files), has_partial)))
            start = end
        return sets

    def _stored(self, schema: TableSchema, changes: Changes) -> dict[str, pa.Array]:
        columns = stored_columns(self._lake, schema, changes.rows)
        if changes.missing is not None:
            kept = np.array([bool(column.fields) for column in schema.columns])
            names = [column.stored for column in schema.columns]
            columns[MISSING.name] = missing_text(names, changes.missing & kept)
        return columns


def _joined(stored: list[dict[str, pa.Array]], pieces: list[_Piece]) -> dict[str, pa.ChunkedArray]:
    """Join the pieces' columns, with nulls where a piece has none of that name."""
    types = {name: column.type for columns in stored for name, column in columns.items()}
    return {
        name: pa.chunked_array(
            [
                columns[name] if name in columns else pa.nulls(len(piece.changes.op), kind)
                for columns, piece in zip(stored, pieces, strict=True)
            ]
        )
        for name, kind in types.items()
    }


def missing_text(names: list[str], missing: npt.NDArray[np.bool_]) -> pa.Array:
    """Make `_cdc_missing` for each row of a matrix with a column for each name."""
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    _, first, kind = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    texts = [
        ",".join(name for name, out in zip(names, missing[row], strict=True) if out)
        for row in first
    ]
    return pa.array([text or None for text in texts], pa.string()).take(kind)


def _runs(values: npt.NDArray[Any]) -> tuple[npt.NDArray[Any], npt.NDArray[np.int64]]:
    """Find the runs of equal neighbours: the value of each, and its length."""
    ends = np.append(np.flatnonzero(values[1:] != values[:-1]), len(values) - 1)
    return values[ends], np.diff(ends, prepend=-1)


def _texts(pieces: list[_Piece], of: Callable[[Block], pa.Array]) -> pa.Array:
    """Give each row image the text that its block has for its event."""
    taken, lengths = [], []
    for piece in pieces:
        texts, places = of(piece.block), piece.changes.event
        if pa.types.is_dictionary(texts.type) and not texts.null_count:
            indices: npt.NDArray[Any] = np.from_dlpack(texts.indices)
            texts, places = texts.dictionary, indices[places]
        used, images = _runs(places)
        taken.append(texts.take(from_numpy(used)).cast(pa.string()))
        lengths.append(images)
    values, images = pa.concat_arrays(taken), np.concatenate(lengths)
    which = np.repeat(np.arange(len(images), dtype=np.int32), images)
    # Where many rows share a text, it is then hashed once and never copied.
    if 2 * len(values) < len(which):
        values = values.dictionary_encode()
    return values.take(from_numpy(which))


def _own_columns(pieces: list[_Piece]) -> dict[str, pa.Array]:
    seq, start = np.concatenate([piece.changes.ordinal for piece in pieces]), 0
    for piece in pieces:
        seq[start : start + len(piece.changes.op)] += piece.first_seq
        start += len(piece.changes.op)
    events, counts = zip(*(_runs(piece.changes.event) for piece in pieces), strict=True)
    images = np.concatenate(counts)

    def numbers(of: Callable[[_Piece], npt.NDArray[np.int64]], field: Field) -> pa.Array:
        values = np.concatenate([of(piece)[at] for piece, at in zip(pieces, events, strict=True)])
        return from_numpy(np.repeat(values, images), arrow_type(field.type))

    op = np.concatenate([piece.changes.op for piece in pieces])
    sizes = [len(piece.changes.op) for piece in pieces]
    return {
        OP.name: pa.DictionaryArray.from_arrays(from_numpy(op), _OPS, safe=False),
        SEQ.name: from_numpy(seq),
        TS.name: numbers(lambda piece: piece.ts, TS),
        SOURCE_TS.name: numbers(lambda piece: piece.block.source_ts, SOURCE_TS),
        GTID.name: _texts(pieces, lambda block: block.gtid),
        FILE.name: _texts(pieces, lambda block: block.file),
        POS.name: numbers(lambda piece: piece.block.pos, POS),
        REPAIR.name: from_numpy(np.repeat([piece.block.repair for piece in pieces], sizes)),
    }
