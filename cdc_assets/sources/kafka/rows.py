"""From a message's text to rows of a table's definition."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cdc_assets.kafka.formats.cells import Cell
from cdc_assets.kafka.formats.reading import FormatReader, Images, Parsed
from cdc_assets.kafka.formats.statements import sql_type
from cdc_assets.kafka.formats.values import Values, Wire, decode, either, recast
from cdc_assets.kafka.messages import Ints, Mask, mask, pick
from cdc_assets.model.arrow import arrow_type, typed
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.kafka import SchemaHistory
from cdc_assets.model.rows import INSERT, UPDATE_BEFORE, Changes, Rows
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.types import ColumnType
from cdc_assets.sources.kafka.columns import matched, stands_for


def convert(
    images: Images,
    schema: TableSchema,
    history: SchemaHistory,
    reader: FormatReader,
    parsed: Parsed,
) -> Changes:
    """Make change rows whose `event` is their message, and refuse those that do not fit."""
    names = matched(images.wires, schema.definition, history)
    count, key, inserts = len(images.op), schema.definition.key, images.op == INSERT
    rows, missing = Rows([]), np.zeros((count, len(schema.columns)), np.bool_)
    for index, column in enumerate(schema.columns):
        if (name := names.get(column.name.lower())) is None:
            rows.columns.append(_filled(column, count))
            missing[:, index] = column.name in key or (bool(key) and not images.whole) & ~inserts
            continue
        cell, wire = images.cells[name], images.wires[name]
        if column.name in key and cell.absent.any():
            cell = _from_other_image(cell, images)
        if _is_text_of_bytes(wire, column.type):
            if not reader.source.binary:
                reason = f"it has the bytes of {images.table}.{name} as text, so set binary to "
                reason += "Debezium's binary.handling.mode: base64, base64-url-safe or hex"
                parsed.refuse(images.message[mask(cell.text.is_valid())], reason)
            wire = Wire(column.type, reader.source.binary or "base64")
        if history.exact:
            cell = reader.restored(cell, column.type)
        found = _decode(cell, wire, column.type, history, reader)
        rows.columns.append(found.values)
        if found.raw is not None:
            rows.raw[index] = found.raw
        if found.bad is not None:
            kind = sql_type(column.type if wire.inferred else wire.type).partition("('")[0]
            reason = f"its value for {images.table}.{name} does not fit the type {kind}"
            parsed.refuse(images.message[found.bad], reason)
        if cell.absent.any():
            stated = column.name in key or (images.lists_all and not wire.inferred)
            missing[:, index] = cell.absent & (stated | ~inserts)
    changes = Changes(
        images.table, rows, images.op, images.message, images.message.astype(np.int32)
    )
    if missing.any():
        changes.missing = missing
        if key:
            lacking = missing[:, [schema.definition.index(name) for name in key]].any(axis=1)
            reason = f"it lacks the key of {images.table}, which is {', '.join(key)}"
        else:
            lacking = missing.any(axis=1) & ~inserts
            reason = f"it has only part of a row, so set the key of {images.table} under tables"
        parsed.refuse(images.message[lacking], reason)
    return changes


def _is_text_of_bytes(wire: Wire, kind: ColumnType) -> bool:
    sent_as_text = wire.coding == "text" and not wire.inferred and kind.lake.name == "binary"
    return sent_as_text and (kind.name in wire.also or wire.type.lake == kind.lake)


def _decode(
    cell: Cell, wire: Wire, kind: ColumnType, history: SchemaHistory, reader: FormatReader
) -> Values:
    zone = reader.source.timezone
    if wire.inferred:
        return decode(
            cell, kind, reader.coding(kind) if wire.coding == "text" else wire.coding, zone
        )
    as_sent = kind.lake.name == "text" and wire.coding == "text" and wire.type.name != "decimal"
    if stands_for(wire, kind, history) or (as_sent and kind.name != "decimal"):
        return decode(cell, kind, wire.coding, zone)
    found = decode(cell, wire.type, wire.coding, zone)
    if wire.type.lake == kind.lake:
        return found
    wide = recast(found.values, kind)
    return Values(wide.values, found.raw, either(found.bad, wide.bad))


def _filled(column: Column, count: int) -> pa.Array:
    """Fill a column in a message from before it was added."""
    defined = ColumnDefinition(column.name, column.type)
    fill = typed(defined, column.fill) if column.fill is not None and not column.mask else None
    return (
        pa.nulls(count, arrow_type(column.type.lake)) if fill is None else pa.repeat(fill[0], count)
    )


def _from_other_image(cell: Cell, images: Images) -> Cell:
    """Fill in a key that one of an update's images leaves out, which has not changed."""
    source, before = np.arange(len(images.op)), np.flatnonzero(images.op == UPDATE_BEFORE)
    source[before] += cell.absent[before]
    source[before + 1] -= cell.absent[before + 1]
    return cell[source]


def taken(changes: Changes, which: Mask | Ints) -> Changes:
    rows = Rows(
        [pick(column, which) for column in changes.rows.columns],
        {index: pick(raw, which) for index, raw in changes.rows.raw.items()},
    )
    missing = None if changes.missing is None else changes.missing[which]
    return Changes(
        changes.table,
        rows,
        changes.op[which],
        changes.ordinal[which],
        changes.event[which],
        missing,
    )


def merged(pieces: Sequence[Changes]) -> Changes:
    """Join one table's pieces, in the order of their ordinals."""
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*(piece.rows.columns for piece in pieces), strict=True)
    rows = Rows(list(map(pa.concat_arrays, columns)))
    for index in {index for piece in pieces for index in piece.rows.raw}:
        raws = (piece.rows.raw.get(index, pa.nulls(len(piece.op), pa.string())) for piece in pieces)
        rows.raw[index] = pa.concat_arrays(list(raws))
    op, ordinal, event = (
        np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("op", "ordinal", "event")
    )
    whole = Changes(pieces[0].table, rows, op, ordinal, event)
    if any(piece.missing is not None for piece in pieces):
        whole.missing = np.concatenate(
            [
                np.zeros((len(piece.op), len(rows.columns)), np.bool_)
                if piece.missing is None
                else piece.missing
                for piece in pieces
            ]
        )
    return taken(whole, np.argsort(ordinal, kind="stable"))
