"""Rows events straight from a server's binlog file, and SELECTs to compare their rows with."""

import struct
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.arrow import arrow_type
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import INSERT, UPDATE_AFTER
from cdc_assets.model.types import INTEGER_BITS, MOMENTS
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import connect, quote, quote_table
from cdc_assets.mysql.decode import DELETE, PARTIAL_UPDATE, UPDATE, WRITE, RowDecoder, json_quirks
from cdc_assets.mysql.server import log_end
from cdc_assets.mysql.tables import read_rows

TABLE_MAP = 19
KINDS = {23: WRITE, 24: UPDATE, 25: DELETE, 30: WRITE, 31: UPDATE, 32: DELETE, 39: PARTIAL_UPDATE}


@dataclass
class Events:
    table_map: bytes
    bodies: list[bytes]
    kinds: list[int]

    def arguments(self):
        ends = np.cumsum([len(body) for body in self.bodies])
        starts = ends - [len(body) for body in self.bodies]
        buffer = np.frombuffer(bytearray().join(self.bodies), np.uint8)
        return buffer, starts, ends, np.array(self.kinds, np.uint8)


class Scratch:
    """An empty table `t` in a database of its own, and what the log gains from here on."""

    def __init__(self, server, columns, database="decoding"):
        self.server = server
        self.conn = connect(MySQLSource(url=server.url))
        self.name = TableName(database, "t")
        self.sql(f"DROP DATABASE IF EXISTS {database}")
        self.sql(f"CREATE DATABASE {database} CHARACTER SET utf8mb4", f"USE {database}")
        self.sql("SET sql_mode = 'ALLOW_INVALID_DATES'", f"CREATE TABLE t ({columns})")
        self.definition = describe(self.conn, [self.name])[self.name]
        self.start = log_end(self.conn)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.conn.close()

    def sql(self, *statements):
        return [self.conn.query(statement) for statement in statements][-1]

    def events(self):
        """Those since the last call."""
        with (self.server.data / self.start.file).open("rb") as file:
            file.seek(self.start.offset)
            log = file.read()
        self.start = log_end(self.conn)
        events, at = Events(b"", [], []), 0
        while at < len(log):
            kind, size = struct.unpack_from("<4xB4xI", log, at)
            body, at = log[at + 27 : at + size - 4], at + size
            if kind == TABLE_MAP:
                body = body[body[0] + 2 :]
                events.table_map = body[body[0] + 2 :]
            elif kind in KINDS:
                events.bodies.append(body[int.from_bytes(body[:2], "little") * (kind >= 30) :])
                events.kinds.append(KINDS[kind])
        return events

    def decoder(self, table_map, definition=None):
        return RowDecoder(definition or self.definition, table_map, json_quirks(self.conn))

    def decode(self):
        events = self.events()
        return self.decoder(events.table_map).decode(*events.arguments())

    def read(self, where=""):
        batches = read_rows(self.conn, self.name, self.definition, where)
        return [row for rows in batches for row in comparable(self.definition, rows)]

    def select(self):
        """The rows as the text protocol gives them, in the form of `comparable`."""
        columns = self.definition.columns
        expressions = ", ".join(map(_expression, columns))
        rows = self.sql(f"SELECT {expressions} FROM {quote_table(self.name)}")
        return [tuple(map(_selected, columns, row)) for row in rows]

    def check(self):
        """The log, replayed, and a table read must both equal a SELECT."""
        decoded = self.decode()
        assert decoded.resnapshot_reason is None
        assert decoded.missing is None
        replayed = Counter()
        for op, row in zip(decoded.op, comparable(self.definition, decoded.rows), strict=True):
            replayed[row] += 1 if op in (INSERT, UPDATE_AFTER) else -1
        assert min(replayed.values()) >= 0
        selected = self.select()
        assert_same(self.definition, list(replayed.elements()), selected)
        assert_same(self.definition, self.read(), selected)


def assert_same(definition, rows, expected):
    """Names the first value that differs. Rows are paired by their first column."""
    assert len(rows) == len(expected)
    pairs = zip(*(sorted(each, key=lambda row: row[0]) for each in (rows, expected)), strict=True)
    for row, wanted in pairs:
        for column, value, right in zip(definition.columns, row, wanted, strict=True):
            assert value == right, f"{column.name} {column.type}: {value!r:.300} != {right!r:.300}"


def comparable(definition, rows):
    columns = []
    for index, (column, values) in enumerate(zip(definition.columns, rows.columns, strict=True)):
        values.validate(full=True)
        assert values.type == arrow_type(column.type.lake)
        if column.type.name in MOMENTS:
            micros = values.cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
            raw = rows.raw[index].to_pylist() if index in rows.raw else [None] * len(rows)
            columns.append([text or value for text, value in zip(raw, micros, strict=True)])
        else:
            columns.append(values.to_pylist())
    return list(zip(*columns, strict=True))


def _expression(column):
    name, kind = quote(column.name), column.type.name
    if kind in MOMENTS or kind == "time":
        return f"CAST({name} AS CHAR)"
    if kind == "vector":
        return f"CAST({name} AS BINARY)"
    if kind in ("float", "double"):
        return f"{name} + 0e0"
    return f"{name} + 0" if kind in ("year", "bit", "decimal", *INTEGER_BITS) else name


def _selected(column, value):
    if value is not None and column.type.name in MOMENTS:
        try:
            return int(np.datetime64(value, "us").astype(np.int64))
        except ValueError:
            return value
    if value is not None and column.type.name == "decimal" and column.type.lake.name == "text":
        return f"{Decimal(value):f}"
    return value
