"""Avro's binary encoding, a batch at a time: records to JSON, and columns to records."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats.columns import content, fixed_width, only, written
from cdc_assets.kafka.formats.writing import Encoded, literal
from cdc_assets.kafka.kernels import avro as kernels
from cdc_assets.kafka.kernels.codings import encode_varints
from cdc_assets.kafka.limits import MAX_BYTES, MAX_DEPTH, TOO_LARGE, TooMuch
from cdc_assets.kafka.messages import ints, mask
from cdc_assets.model.arrow import allocate, from_numpy

Schema = dict[str, Any]
Pieces = list[pa.Array | bytes]
_SCALARS = {
    "boolean": kernels.BOOLEAN,
    "int": kernels.LONG,
    "long": kernels.LONG,
    "float": kernels.FLOAT,
    "double": kernels.DOUBLE,
    "string": kernels.STRING,
    "bytes": kernels.BYTES,
}
_MOST_TYPES = 100_000
# A string's room is reckoned as if each of its bytes needed an escape.
_MOST_JSON = 8 * MAX_BYTES


def expanded(*schemas: Any) -> Any:
    """Return the last schema with each named type written out, from it or the earlier ones.

    Each type is then a list, for a union, or a dict. Defaults are never looked at, since a registry
    takes invalid ones. Raises what `columns.UNFIT` lists for a schema that is none, or recursive.
    """
    named: dict[str, tuple[Schema, int]] = {}
    count = 0

    def expand(schema: Any, namespace: str) -> Any:
        nonlocal count
        count += 1
        if count > _MOST_TYPES:
            raise ValueError("the schema is too large")
        if isinstance(schema, list):
            return [expand(each, namespace) for each in schema]
        schema = {"type": schema} if isinstance(schema, str) else dict(schema)
        kind, before = schema["type"], count
        if not isinstance(kind, str):
            return expand(kind, namespace)
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return schema | {part: expand(schema[part], namespace)}
        if kind in _SCALARS or kind == "null":
            return schema
        if kind not in ("record", "enum", "fixed"):
            found, size = named.get(f"{namespace}.{kind}") or named.get(kind) or named[f".{kind}"]
            count += size
            return found
        own, _, name = str(schema["name"]).rpartition(".")
        own = own or schema.get("namespace", namespace) or ""
        if kind == "record":
            fields = schema["fields"]
            schema["fields"] = [each | {"type": expand(each["type"], own)} for each in fields]
        named[f"{own}.{name}"] = schema, count - before
        return schema

    return [expand(schema, "") for schema in schemas][-1]


@dataclass
class _Step:
    operation: int
    argument: int
    text: bytes


class Transcoder:
    """Turns records of one `expanded` schema into JSON, with no wrapper around a union's value."""

    def __init__(self, schema: Any) -> None:
        self._steps: list[_Step] = []
        self._text = ""
        self._compile(schema, 0)
        self._add(kernels.STOP)
        sizes = [len(step.text) for step in self._steps]
        parts = [(step.operation, step.argument) for step in self._steps]
        self._program = np.column_stack([parts, np.cumsum(sizes) - sizes, sizes]).astype(np.int32)
        self._texts = np.frombuffer(b"".join(step.text for step in self._steps) + b" ", np.uint8)
        # The JSON of the last batch, for each byte of it.
        self._growth = 4.0

    def to_json(self, records: pa.Array, skipped: int) -> pa.Array:
        """Transcode records from `skipped` bytes in, to bytes that are null for a malformed one."""
        data, bounds = content(records)
        stack, ends = np.empty((MAX_DEPTH + 1, 2), np.int64), np.zeros(len(bounds), np.int32)
        floats = allocate((len(data) // 4 + 1, 3), np.int64)
        room = min(int(1.2 * self._growth * len(data)) + (1 << 16), _MOST_JSON)
        while True:
            out = allocate((room,), np.uint8)
            program = self._program, self._texts, stack
            count = kernels.to_json(data, bounds, skipped, *program, floats, ends, out)
            if count != kernels.NO_ROOM:
                break
            if room == _MOST_JSON:
                raise TooMuch(TOO_LARGE)
            room = min(3 * room, _MOST_JSON)
        self._growth = int(ends[-1]) / max(len(data), 1)
        for size, kind in ((4, pa.float32()), (8, pa.float64())):
            places, _, bits = floats[:count][floats[:count, 1] == size].T
            if len(places):
                text = _float_text(from_numpy(bits.astype(f"i{size}"), kind))
                kernels.fill_floats(*content(text), np.ascontiguousarray(places), out)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(out)]
        return only(pa.Array.from_buffers(pa.binary(), len(records), buffers), np.diff(ends) > 0)

    def _add(self, operation: int, argument: int = 0) -> _Step:
        self._steps.append(_Step(operation, argument, self._text.encode()))
        self._text = ""
        return self._steps[-1]

    def _compile(self, schema: Any, depth: int) -> None:
        if depth >= MAX_DEPTH:
            raise ValueError("the schema is nested too deeply")
        kind = "union" if isinstance(schema, list) else schema["type"]
        if kind in ("union", "enum"):
            self._choice(schema if kind == "union" else list(map(str, schema["symbols"])), depth)
        elif kind == "record":
            self._text += "{"
            for index, field in enumerate(schema["fields"]):
                self._text += ("," if index else "") + literal(str(field["name"])) + ":"
                self._compile(field["type"], depth + 1)
            self._text += "}"
        elif kind in ("array", "map"):
            self._text += "[" if kind == "array" else "{"
            self._add(kernels.OPEN)
            start, item = len(self._steps), self._add(kernels.ITEM)
            if kind == "map":
                self._add(kernels.STRING)
                self._text = ":"
            self._compile(schema["items" if kind == "array" else "values"], depth + 1)
            self._add(kernels.JUMP, start)
            item.argument = len(self._steps)
            self._text = "]" if kind == "array" else "}"
        elif kind == "fixed":
            self._add(kernels.FIXED, min(max(int(schema["size"]), -1), MAX_BYTES))
        elif kind == "null":
            self._text += "null"
        else:
            self._add(_SCALARS[kind])

    def _choice(self, options: list[Any], depth: int) -> None:
        """Compile a union's types, or an enum's symbols."""
        self._add(kernels.SWITCH, len(options))
        entries, exits = [self._add(kernels.JUMP) for _ in options], []
        for entry, option in zip(entries, options, strict=True):
            entry.argument = len(self._steps)
            if isinstance(option, str):
                self._text = literal(option)
            else:
                self._compile(option, depth + 1)
            exits.append(self._add(kernels.JUMP))
        for step in exits:
            step.argument = len(self._steps)


def _float_text(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    if pc.all(pc.is_finite(values)).as_py():
        return text
    text = pc.replace_substring(text, "inf", "Infinity")
    return pc.if_else(pc.is_nan(values), "NaN", text)


def encode(schema: Any, value: Any) -> Pieces:
    """List the pieces of each row's encoding, for `concatenated`.

    `value` is a column, a constant, `Encoded` rows, or a dict of such for a record. `schema` has
    no unions but those of null and one other type. Where it allows no null, a zero stands in.
    """
    if isinstance(schema, list):
        null = schema.index("null")
        absent, present = bytes([2 * null]), bytes([2 - 2 * null])
        if value is None:
            return [absent]
        pieces = [present, *encode(schema[1 - null], value)]
        column = value.rows if isinstance(value, Encoded) else value
        if not isinstance(column, pa.Array) or not column.null_count:
            return pieces
        return [pc.if_else(column.is_valid(), concatenated(pieces), absent)]
    if isinstance(value, Encoded):
        return [value.rows]
    kind = schema if isinstance(schema, str) else schema["type"]
    if kind == "record":
        parts = [(each["type"], each["name"]) for each in schema["fields"]]
        if isinstance(value, pa.Array):
            value = dict(zip((name for _, name in parts), value.flatten(), strict=True))
        return [piece for own, name in parts for piece in encode(own, value.get(name))]
    if isinstance(value, pa.Array):
        return _scalars(kind, value)
    return [piece[0].as_py() for piece in _scalars(kind, pa.array([value]))]


def _scalars(kind: str, values: pa.Array) -> list[pa.Array]:
    if kind in ("string", "bytes"):
        data = values.cast(pa.binary()).fill_null(b"")
        return [_varints(pc.binary_length(data)), data]
    if kind in ("float", "double"):
        numbers = values.cast(pa.float32() if kind == "float" else pa.float64()).fill_null(0)
        return [fixed_width(numbers.to_numpy())]
    return [fixed_width(mask(values)) if kind == "boolean" else _varints(values)]


def _varints(values: pa.Array) -> pa.Array:
    return written(encode_varints, [ints(values)], len(values), 10 * len(values))


def concatenated(pieces: Pieces) -> Any:
    """Join pieces row by row. The result is bytes if they are all constants."""
    merged: Pieces = []
    for piece in pieces:
        if isinstance(piece, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged[0] if len(merged) == 1 else pc.binary_join_element_wise(*merged, b"")
