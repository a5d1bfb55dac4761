"""A database, a lake that follows it, and the comparison of the two."""

import json
import re
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa

from cdc_assets.config import load_config
from cdc_assets.model.definition import TableName
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.read import read, sql
from cdc_assets.steps.sync import sync

EXACT = {"tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit", "decimal"}
MOMENTS = {"date", "datetime", "timestamp"}


def quote(name):
    return "`" + name.replace("`", "``") + "`"


class Pipeline:
    """`settings` are top-level keys of cdc.yaml, and `source` holds more keys of the source."""

    def __init__(self, server, folder, database, source=(), **settings):
        self.server, self.folder, self.database = server, folder, database
        self.config_file = folder / "cdc.yaml"
        folder.mkdir(parents=True, exist_ok=True)
        self.settings = {"sources": {"main": {"url": server.url, "include": [f"{database}.*"]}}}
        self.configure(source, **settings)
        server.sql(f"CREATE DATABASE {database} CHARACTER SET utf8mb4")
        self.reconnect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.session.open:
            self.session.close()

    def configure(self, source=(), **settings):
        self.settings |= settings
        if source:
            self.settings["sources"]["main"] |= source
        self.config_file.write_text(json.dumps(self.settings))

    def reconnect(self):
        self.session = self.server.connect()
        self.session.select_db(self.database)

    def run(self, script):
        """Run statements, each ending its line with a semicolon, in one lasting session."""
        with self.session.cursor() as cursor:
            rows = []
            for statement in re.split(r";\s*$", script, flags=re.MULTILINE):
                if statement.strip():
                    cursor.execute(statement)
                    rows = list(cursor.fetchall())
            return rows

    def lake(self):
        return open_lake(load_config(self.config_file), create=True)

    def table(self, name, lake=None):
        [table] = (lake or self.lake()).tables(only=[f"{self.database}.{name}"], retired=True)
        return table

    def sync(self):
        report = sync(self.lake())
        assert report.faults == [], report.faults
        return report

    def read(self, name):
        return read(self.lake(), f"{self.database}.{name}")

    def query(self, select):
        """Rows of the lake as tuples. {db} stands for the database."""
        pieces = sql(self.lake(), select.replace("{db}", self.database))
        return [tuple(row.values()) for piece in pieces for row in piece.to_pylist()]

    def rows_fetched(self):
        """How many of the database's rows the server has handed to anyone."""
        [(count,)] = self.server.sql(
            "SELECT SUM(count_fetch) FROM performance_schema.table_io_waits_summary_by_table"
            " WHERE object_schema = %s",
            self.database,
        )
        return int(count or 0)

    def check(self, script=""):
        """Run statements and sync. Every table must then equal its SELECT."""
        self.run(script)
        report = self.sync()
        self.assert_equal()
        return report

    def assert_equal(self):
        lake = self.lake()
        source = lake.config.sources["main"]
        listed = self.server.sql(f"SHOW FULL TABLES FROM {self.database}")
        names = {name for name, kind in listed if kind != "VIEW"}
        names = {name for name in names if source.selects(TableName(self.database, name))}
        tables = [table.name for table in lake.tables() if table.name.database == self.database]
        assert {table.table for table in tables} == names
        for name in tables:
            assert_equals_source(read(lake, str(name)), self.server, *name, zero_dates=True)


def source_columns(server, database, table):
    columns = server.sql(
        "SELECT column_name, CAST(data_type AS CHAR) FROM information_schema.columns"
        " WHERE table_schema = %s AND table_name = %s AND CAST(table_name AS BINARY) = %s"
        " ORDER BY ordinal_position",
        *(database, table, table),
    )
    return dict(columns)


def source_rows(server, database, table, kinds, raw=None):
    """Count a SELECT's rows. With `raw`, a set of names, they are in the form of `distinct`."""

    def convert(value, name, kind):
        return comparable(value, kind) if raw is None else distinct(value, kind, name in raw)

    def exact(name, kind):
        if kind in EXACT or kind in ("float", "double"):
            return f"{quote(name)} {'+ 0' if kind in EXACT else '* 1e0'}"
        return f"CAST({quote(name)} AS CHAR)" if kind in {*MOMENTS, "time"} else quote(name)

    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET time_zone = '+00:00'")
        items = ", ".join(exact(*column) for column in kinds.items())
        cursor.execute(f"SELECT {items} FROM {quote(database)}.{quote(table)}")
        return Counter(tuple(map(convert, row, kinds, kinds.values())) for row in cursor.fetchall())


def lake_rows(table, kinds, raw):
    def values(name, kind):
        if kind not in MOMENTS:
            return [distinct(value, kind) for value in table[name].to_pylist()]
        micros = table[name].cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
        if name not in raw or f"_cdc_raw_{name}" not in table.column_names:
            return micros
        texts = table[f"_cdc_raw_{name}"].to_pylist()
        pairs = zip(micros, texts, strict=True)
        return [value if text is None else (value, padded(text)) for value, text in pairs]

    return Counter(zip(*map(values, kinds, kinds.values()), strict=True))


def distinct(value, kind, keeps_raw=False):
    """Make a value comparable, but keep -0.0 apart from 0.0, and a zero date from NULL."""
    if isinstance(value, float) and value == 0:
        return repr(value)
    plain = comparable(value, kind)
    if keeps_raw and kind in MOMENTS and plain is None and value is not None:
        return None, padded(value)
    return plain


def padded(text):
    """Give a zero date its full width, since its text stays as it was when a column is widened."""
    return text + "0000-00-00 00:00:00.000000"[len(text) :]


def comparable(value, kind):
    if value is None or kind not in EXACT | MOMENTS:
        return value
    if kind in EXACT:
        return Decimal(value)
    try:
        return int(np.datetime64(value, "us").astype("int64"))
    except ValueError:
        return None


def assert_equals_source(rows, server, database, table, zero_dates=False):
    """Assert that an Arrow table has the columns and the rows that a SELECT gives.

    A zero date's text must be in its `_cdc_raw_*` column. Without `zero_dates` that column may be
    absent, as it is from a sink's copy, and the date then counts as NULL.
    """
    kinds = source_columns(server, database, table)
    assert [name for name in rows.column_names if not name.startswith("_cdc_")] == list(kinds)
    raw = {name for name in kinds if zero_dates or f"_cdc_raw_{name}" in rows.column_names}
    expected, actual = source_rows(server, database, table, kinds, raw), lake_rows(rows, kinds, raw)
    missing, extra = list(expected - actual)[:3], list(actual - expected)[:3]
    assert not missing and not extra, f"{table} lacks {missing!r:.600} and has {extra!r:.600}"
