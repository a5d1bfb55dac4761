"""MySQL, named by a JDBC URL, as a source and as a sink."""

import re
import struct
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
from pydantic import ValidationError
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.protocol import FieldDescriptorPacket

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.engines.sql import quote
from cdc_assets.errors import ConfigError
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import SinkStep, SourceStep
from cdc_assets.jobs.work import Work
from cdc_assets.model.arrow import arrow_type
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import MOMENTS, ColumnType
from cdc_assets.mysql import connection
from cdc_assets.mysql.connection import Connection

_URL = re.compile(r"(?i:jdbc:(?:mysql|mariadb))://([^/?@]+)(?:/([^?]*))?(?:\?(.*))?", re.DOTALL)
_PREPARE, _CLOSE = 0x16, 0x19
_NAMES = {FIELD_TYPE.TINY: "tinyint", FIELD_TYPE.SHORT: "smallint", FIELD_TYPE.INT24: "mediumint"}
_NAMES |= {FIELD_TYPE.LONG: "int", FIELD_TYPE.LONGLONG: "bigint", FIELD_TYPE.NEWDECIMAL: "decimal"}
_NAMES |= {
    getattr(FIELD_TYPE, name.upper()): name
    for name in ("float", "double", "bit", "year", "date", "datetime", "timestamp", "time", "json")
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_WALL_CLOCK = ColumnType("datetime")
_STATEMENT_BYTES = 1 << 20


class _Database:
    def __init__(self, options: Options) -> None:
        found = _URL.fullmatch(options.name("url"))
        if not found:
            raise options.fault("only MySQL is supported. Write url as jdbc:mysql://host:3306/db.")
        self.name, self.place = unquote(found[2] or ""), f"{found[1]}/{found[2] or ''}"
        given = {key.lower(): value for key, value in parse_qsl(found[3] or "")}
        on = {key for key, value in given.items() if value.lower() == "true"}
        tls = "required" if on & {"usessl", "requiressl"} else "preferred"
        settings = {
            "host": found[1],
            "user": options.name("username", given.get("user", "root")),
            "password": options.text("password", given.get("password", "")),
            "tls": given.get("sslmode", "verify_ca" if "verifyservercertificate" in on else tls),
            "timeout": "1h",
        }
        options.ignore("driver")
        try:
            self._source = MySQLSource.model_validate(settings)
        except ValidationError:
            raise options.fault("url has a host, a port or an sslMode that is not valid.") from None

    def connect(self) -> Connection:
        conn = connection.connect(self._source)
        # The query was written for the server's own settings, as in NOW().
        conn.query("SET sql_mode = @@GLOBAL.sql_mode, time_zone = @@GLOBAL.time_zone")
        if self.name:
            conn.query(f"USE {connection.quote(self.name)}")
        return conn


class JdbcSource(SourceStep):
    kind = "mysql"

    def configure(self, options: Options) -> None:
        self.database, self.query = _Database(options), options.name("query")
        options.ignore("fetch_size", "getFastRow")

    def prepare(self, work: Work) -> None:
        from cdc_assets.mysql.tables import select

        with self.database.connect() as conn:
            conn.query("SET SESSION TRANSACTION READ ONLY")
            columns = _result_columns(conn, self.query)
            # A TIMESTAMP comes as the server's wall clock.
            kinds = (
                _WALL_CLOCK if each.type.name == "timestamp" else each.type for each in columns
            )
            types = (arrow_type(kind.lake) for kind in kinds)
            schema = pa.schema(zip((each.name for each in columns), types, strict=True))
            dates = [at for at, each in enumerate(columns) if each.type.name in MOMENTS]
            raws = [f"_cdc_raw_{columns[at].name}" for at in dates]
            schema = pa.schema([*schema, *((name, pa.string()) for name in raws)])

            def with_raws(rows: Rows) -> pa.Table:
                nothing = pa.nulls(len(rows.columns[0]), pa.string())
                originals = (rows.raw.get(at, nothing) for at in dates)
                return pa.Table.from_arrays([*rows.columns, *originals], schema=schema)

            work.load(self.name, schema, map(with_raws, select(conn, self.query, columns)))
        # As in the lake, only rows that have zero dates come with the columns for their originals.
        counts = (work.one(f"SELECT count({quote(name)}) FROM {quote(self.name)}") for name in raws)
        for name in () if any(counts) else raws:
            work.db.execute(f"ALTER TABLE {quote(self.name)} DROP {quote(name)}")


def _result_columns(conn: Connection, query: str) -> list[ColumnDefinition]:
    """Ask the server for a query's columns, without running it."""
    charsets = dict(conn.query("SELECT id, character_set_name FROM information_schema.collations"))
    # So that each column is described with its own character set.
    conn.query("SET character_set_results = NULL")
    conn.send(_PREPARE, query.encode())
    statement, count, marks = struct.unpack_from("<xIHH", conn.read_packet())
    if marks or not count:
        conn.close()
        raise ConfigError("query must be one SELECT, with no ? in it.")
    *packets, _ = (conn.read_packet() for _ in range(count + 1))
    conn.send(_CLOSE, struct.pack("<I", statement))
    columns = []
    for packet in packets:
        field: Any = FieldDescriptorPacket(bytes(packet), "utf-8")
        name, charset = _NAMES.get(field.type_code), charsets.get(field.charsetnr)
        unsigned = bool(field.flags & FLAG.UNSIGNED)
        if name == "decimal":
            digits = field.length - (field.scale > 0) - (not unsigned)
            kind = ColumnType(name, precision=max(digits, field.scale, 1), scale=field.scale)
        elif name:
            kind = ColumnType(name, unsigned, length=field.length, scale=min(field.scale, 6))
        else:
            binary = charset == "binary" and field.type_code != FIELD_TYPE.NULL
            kind = ColumnType("longblob") if binary else ColumnType("longtext", charset=charset)
        columns.append(ColumnDefinition(field.name, kind))
    return columns


class JdbcSink(SinkStep):
    kind = "mysql"
    repeatable = False

    def configure(self, options: Options) -> None:
        self.database, self.params = _Database(options), options.names("params")
        self.rows_each = options.number("batch_size", 5000, least=1)
        query = options.name("query").rstrip("; \n")
        self.target = f"{self.database.place} {query}"
        query = query.replace("{questionMark}", ", ".join("?" * len(self.params)))
        query = query.replace("{columns}", ", ".join(map(connection.quote, self.params)))
        # The text around each ? that stands outside quotes.
        marks = [each.start() for each in re.finditer(rf"{_QUOTED}|\?", query) if each[0] == "?"]
        if len(marks) != len(self.params):
            raise options.fault(f"query has {len(marks)} ? marks, for {len(self.params)} params.")
        parts = [query[a + 1 : b] for a, b in zip([-1, *marks], [*marks, len(query)], strict=True)]
        # A plain VALUES list can take many rows at once.
        head = re.fullmatch(r"(?is)(\s*(?:insert|replace)\b.*\bvalues?\s*)(\(\s*)", parts[0])
        tail = re.fullmatch(r"(?s)(\s*\))(.*)", parts[-1])
        self.head, self.parts, self.tail = "", parts, ""
        if head and tail and all(part.strip() == "," for part in parts[1:-1]):
            self.head, self.parts, self.tail = head[1], [head[2], *parts[1:-1], tail[1]], tail[2]
        options.ignore("batch_interval_ms", "max_retries")

    def select(self, work: Work) -> str:
        if self.changes and "_cdc_op" not in self.params:
            raise ConfigError(
                "it would write a deleted row like a new one. Add _cdc_op to params, to keep a "
                "log of the changes, or read a LakeTable instead."
            )
        names = (
            name if self.changes and name == "_cdc_op" else work.column(self.input, name)
            for name in self.params
        )
        kinds = self.columns(work)
        nested = re.compile(r"STRUCT.*|MAP.*|.*\]")
        items = (
            f"to_json({quote(name)})" if nested.fullmatch(kinds[name]) else quote(name)
            for name in names
        )
        return self.in_order(", ".join(f"{item} AS _cdc_{n}" for n, item in enumerate(items)))

    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        def literal(value: object) -> str:
            if isinstance(value, datetime) and value.tzinfo:
                return f"CONVERT_TZ({conn.literal(value)}, '+00:00', @@time_zone)"
            return conn.literal(value)

        with self.database.connect() as conn:
            conn.query("BEGIN")
            for piece in pieces:
                rows, size = [], 0
                for values in zip(*(column.to_pylist() for column in piece.columns), strict=True):
                    filled = zip(self.parts, [*map(literal, values), ""], strict=True)
                    rows.append("".join(part + value for part, value in filled))
                    size += len(rows[-1])
                    if not self.head or len(rows) == self.rows_each or size > _STATEMENT_BYTES:
                        conn.query(self.head + ",".join(rows) + self.tail)
                        rows, size = [], 0
                if rows:
                    conn.query(self.head + ",".join(rows) + self.tail)
            conn.query("COMMIT")
