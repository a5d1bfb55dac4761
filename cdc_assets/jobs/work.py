"""One run's tables, in DuckDB."""

import re
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from cdc_assets.engines.duckdb import DuckDB, EmbeddedDatabase
from cdc_assets.engines.sql import json_object, quote, string
from cdc_assets.errors import ConfigError
from cdc_assets.jobs import flink
from cdc_assets.jobs.state import State
from cdc_assets.lake import Lake
from cdc_assets.machine import cores

_FLOATS = ("FLOAT", "DOUBLE")
_FRACTIONAL = re.compile(r"DECIMAL\(\d+,[1-9]\d*\)")
_ISO = "%Y-%m-%dT%H:%M:%S.%f"


class Work(ExitStack):
    """One run's tables. A stream's holds one batch at a time, and any other is whole."""

    def __init__(self, name: str, state: State, lake: Lake | None, threads: int) -> None:
        super().__init__()
        self.name, self.state, self.lake, self._threads = name, state, lake, threads
        self.engine = DuckDB(lake) if lake else EmbeddedDatabase()
        self.callback(self.engine.close)
        self.rows: Counter[str] = Counter()
        # By table and cause, the rows that a step left out or could not read.
        self.notes: Counter[tuple[str, str]] = Counter()
        # By table in lower case, the column that is still its stream's key.
        self.keys: dict[str, str] = {}
        # In a check, a stream ends with its sample.
        self.checking = False
        # To be committed once every sink has the batch.
        self.pending: dict[str, Any] = {}

    @cached_property
    def db(self) -> duckdb.DuckDBPyConnection:
        if self._threads:
            self.engine.connection.execute(f"SET threads = {min(self._threads, cores())}")
        return self.engine.connection

    @property
    def lake_engine(self) -> DuckDB:
        """The engine, for a step that has made sure that there is a lake."""
        assert isinstance(self.engine, DuckDB)
        return self.engine

    @property
    def batch(self) -> int:
        """The number of the batch that is being delivered. After a crash it comes again."""
        return self.state.get("batches", int) or 0

    @cached_property
    def identity(self) -> str:
        """An id that tells this job from others of its name, and lasts as long as its positions."""
        return self.lasting("identity", uuid.uuid4().hex)

    def lasting(self, key: str, value: str) -> str:
        """Remember a value, and return the one that was first given for this key."""
        return str(self.pending.setdefault(key, self.state.get(key, str) or value))

    def create(self, table: str, select: str, **given: pa.Table) -> None:
        """Make a table from a SELECT, which may read the `given` Arrow tables by their names."""
        for name, rows in given.items():
            self.db.register(name, rows)
        self.rows[table] += self.one(f"CREATE OR REPLACE TABLE {quote(table)} AS {select}")
        for name in given:
            self.db.unregister(name)

    def put(self, table: str, rows: pa.Table) -> None:
        self.create(table, "FROM _cdc_given", _cdc_given=rows)

    def load(self, table: str, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
        self.put(table, pa.Table.from_batches([], schema))
        for piece in pieces:
            self.put("_cdc_piece", piece)
            self.append(table, "_cdc_piece")

    def append(self, table: str, other: str) -> None:
        self.rows[table] += self.one(f"INSERT INTO {quote(table)} FROM {quote(other)}")

    def one(self, select: str) -> Any:
        return self.db.execute(select).fetchall()[0][0]

    def arrow(self, select: str) -> pa.Table:
        return pa.concat_tables(self.engine.tables(select))

    def note(self, table: str, cause: str, count: int) -> None:
        if count:
            self.notes[table, cause] += count

    def columns(self, table: str) -> dict[str, str]:
        """Map a table's columns to their types, without those that only streams carry."""
        found = self.db.sql(f"FROM {quote(table)}")
        pairs = zip(found.columns, map(str, found.types), strict=True)
        return {name: kind for name, kind in pairs if name not in flink.CARRIED}

    def column(self, table: str, name: str) -> str:
        """Find a column in any letter case, and return its own name."""
        names = {each.lower(): each for each in self.columns(table)}
        if name.lower() not in names:
            raise ConfigError(
                f"{table} has no column {name!r}. It has: {', '.join(names.values())}."
            )
        return names[name.lower()]

    def translate(self, sql: str, inputs: Iterable[str], streams: Iterable[str]) -> str:
        columns = (each for table in inputs for each in self.columns(table).items())
        fractions = frozenset(name.lower() for name, kind in columns if kind == flink.FRACTION)
        return flink.translate(sql, frozenset(map(str.lower, streams)), fractions)


def as_json(columns: Mapping[str, str]) -> str:
    """Build SQL for a row as a JSON object, given its columns' types."""
    members = {}
    for name, kind in columns.items():
        value = _plain(quote(name), kind)
        # DuckDB's own would pad a long decimal with zeros.
        members[name] = value if _FRACTIONAL.fullmatch(kind) else f"CAST(to_json({value}) AS TEXT)"
        if kind in _FLOATS:
            # JSON has no such numbers, so they are strings, as Flink writes them.
            members[name] = f"""COALESCE('"' || {_not_finite(name)} || '"', {members[name]})"""
    return json_object(members, nulls=True)


def as_text(name: str, kind: str) -> str:
    """Build SQL for a column as it stands in JSON, without quotes."""
    text = f"CAST({_plain(quote(name), kind)} AS TEXT)"
    return f"COALESCE({_not_finite(name)}, {text})" if kind in _FLOATS else text


def _not_finite(name: str) -> str:
    value = quote(name)
    infinite = f"CASE WHEN {value} > 0 THEN 'Infinity' ELSE '-Infinity' END"
    return f"CASE WHEN isnan({value}) THEN 'NaN' WHEN isinf({value}) THEN {infinite} END"


def _plain(value: str, kind: str) -> str:
    if kind == "BLOB":
        return f"to_base64({value})"
    if kind in _FLOATS:
        # A FLOAT would gain digits that it never had.
        return f"CAST(CAST({value} AS TEXT) AS DOUBLE)" if kind == "FLOAT" else value
    if _FRACTIONAL.fullmatch(kind):
        return rf"regexp_replace(CAST({value} AS TEXT), '(\.\d+?)0+$', '\1')"
    if re.fullmatch(r"TIMESTAMP[\w ]*", kind):
        text = rf"regexp_replace(strftime({value}, {string(_ISO)}), '\.0+$|000$', '')"
        return f"{text} || 'Z'" if "ZONE" in kind else text
    return value
