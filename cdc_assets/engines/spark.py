"""Spark, through its Thrift server or Kyuubi. It reads and writes the lake's store itself."""

import itertools
import math
import re
import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

from sqlglot import exp

from cdc_assets.engines import spark_sql
from cdc_assets.engines.base import Engine, Output
from cdc_assets.engines.bounds import bounds_from, bounds_items
from cdc_assets.engines.sql import FromItem, as_text, names, subquery
from cdc_assets.errors import CdcError, ConfigError, Conflict, DamagedFile
from cdc_assets.hive.hiveql import StatementFailed, hive_type, literal, location
from cdc_assets.hive.hiveserver import HiveSession, connect
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.files import write_file
from cdc_assets.lake.formats import parquet
from cdc_assets.model.days import now
from cdc_assets.model.names import backticks as quote
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import Bounds, DataFile, Range

# Each overrides a default, of Spark or of some site, that would change a value or a file.
_SETTINGS = {
    "variable.substitute": "false",
    "session.timeZone": "UTC",
    "timestampType": "TIMESTAMP_LTZ",
    "ansi.enabled": "false",
    "parser.escapedStringLiterals": "false",
    "files.ignoreCorruptFiles": "false",
    "files.ignoreMissingFiles": "false",
    "files.maxRecordsPerFile": "0",
    "adaptive.enabled": "true",
    "adaptive.coalescePartitions.parallelismFirst": "false",
    # Decimals as bytes, which is all that Hive reads.
    "parquet.writeLegacyFormat": "true",
    **{
        f"{kind}RebaseModeIn{way}": "CORRECTED"
        for kind in ("parquet.datetime", "parquet.int96", "avro.datetime")
        for way in ("Read", "Write")
    },
}
# No query runs this long, so older scratch folders are those of killed runs.
_ABANDONED = timedelta(days=1) // timedelta(microseconds=1)
# The lake's own readers decode a row group at once.
_ROW_GROUP_BYTES = 16 << 20
_FILE = "_cdc_file_name"


class _Written(NamedTuple):
    path: str
    rows: int
    raw: bool
    # The least key, as value text.
    low: tuple[str | None, ...]
    bounds: tuple[Bounds, ...]


class Spark(Engine):
    # These only wait for the cluster.
    threads = 8

    def __init__(self, lake: Lake) -> None:
        super().__init__(lake)
        self._folder = f"{layout.SCRATCH}/{now()}-{secrets.token_hex(4)}"
        self._serial = itertools.count()
        # By name, what makes each temporary view. A session makes those that it comes to need.
        self._views: dict[str, str] = {}
        self._sessions: dict[HiveSession, set[str]] = {}
        self._idle: list[HiveSession] = []
        self._lock = threading.Lock()
        self._cancelled = False
        self._stack = ExitStack()
        self._token: str | None = None
        self._checked: set[DataFile] = set()
        try:
            self._check_server()
        except BaseException:
            self.close()
            raise

    def scan(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        # A pattern passes over a missing file in silence.
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(self._check, set(files) - self._checked))
        format = files[0].path.rpartition(".")[2]
        return self._view([self.lake.path_of(file) for file in files], fields, format)

    def numbered(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        # Spark may read a file in several blocks, and counts upwards within each.
        selects = (
            f"SELECT {names(fields)}, {index} AS _cdc_file_index, "
            "ROW_NUMBER() OVER (ORDER BY _cdc_block, _cdc_count) - 1 AS _cdc_position FROM "
            "(SELECT *, INPUT_FILE_BLOCK_START() AS _cdc_block, MONOTONICALLY_INCREASING_ID() AS "
            f"_cdc_count FROM {self.scan([file], fields)}) AS counted"
            for index, file in enumerate(files)
        )
        return subquery(" UNION ALL ".join(selects))

    def materialize(self, select: str) -> FromItem:
        folder = f"{self._folder}/{next(self._serial)}"
        self._insert(folder, spark_sql.text(spark_sql.parse(select)))
        return self._view([folder])

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        return self._execute(spark_sql.text(spark_sql.parse(select)))

    def write(self, select: str, output: Output) -> tuple[DataFile, ...]:
        tree = spark_sql.parse(select)
        # Without it each task, however few its rows, would leave a file.
        hint = "" if isinstance(tree, exp.Query) and tree.args.get("order") else "/*+ REBALANCE */"
        source = f"({spark_sql.text(tree)}) AS result"
        written = self._write(f"SELECT {hint} {self._items(source, output)} FROM {source}", output)
        folder = output.folder() if written else ""
        return tuple(self._add_to_lake(file, folder, output) for file in written)

    def write_sorted(
        self, select: str, order: Sequence[Field], rows_each: int, output: Output
    ) -> list[Range]:
        rows = self.materialize(select)
        [(count,)] = self._execute(f"SELECT COUNT(*) FROM {rows}")
        if not count:
            return []
        key = ", ".join(quote(field.name) for field in order)
        # Each task sorts one range of the key, and writes one file.
        ranged = (
            f"(SELECT /*+ REPARTITION_BY_RANGE({math.ceil(count / rows_each)}, {key}) */ * "
            f"FROM {rows} SORT BY {key}) AS ranged"
        )
        stored = {field.name for field in output.fields}
        extra = [field for field in order if field.name not in stored]
        wider = replace(output, fields=[*output.fields, *extra])
        written = self._write(f"SELECT {self._items(ranged, wider)} FROM {ranged}", wider, order)

        def finish(file: _Written) -> Range:
            if not extra:
                return Range(file.low, (self._add_to_lake(file, output.folder(), output),))
            # Only the file itself could tell where its range begins. Now it sheds that column.
            view = self._view([file.path], wider.fields)
            return Range(file.low, self.write(f"SELECT * FROM {view}", output))

        return self.map(finish, written)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for session in self._sessions.keys() - self._idle:
                session.interrupt()

    def close(self) -> None:
        self._stack.close()
        # `erase` removes the scratch folders, each one's token first.
        token, self._token = self._token, None
        removed = False
        with suppress(CdcError):
            removed = token is not None and not self.lake.store.exists(token)
            for name in self.lake.store.names(layout.SCRATCH):
                path, began = f"{layout.SCRATCH}/{name}", name.partition("-")[0]
                if path == self._folder or (began.isdigit() and int(began) < now() - _ABANDONED):
                    self.lake.store.remove(path)
        if removed:
            raise Conflict("Another command has removed this run's scratch folder.")

    def _check_server(self) -> None:
        """Check that Spark sees this lake. A local one would look empty or be someone else's."""
        path, token = f"{self._folder}/token", secrets.token_hex(8)
        self._idle.append(self._connect())
        self.lake.store.write(path, token.encode())
        self._token = path
        try:
            found: object = self._execute(f"SELECT * FROM {self._view([path], format='text')}")
        except StatementFailed as error:
            found = error
        if found != [(token,)]:
            raise CdcError(
                f"Spark cannot read the lake at {location(self.lake.store.url())}. Give it access "
                f"under that name, or take engine out of cdc.yaml. It answered: {found}"
            )

    def _check(self, file: DataFile) -> None:
        store = self.lake.store
        try:
            if store.size(self.lake.path_of(file)) != file.size:
                raise DamagedFile(store.url(file.path), "has changed since it was committed")
        except FileNotFoundError:
            raise DamagedFile(store.url(file.path), "is missing") from None
        self._checked.add(file)

    def _view(
        self, paths: Sequence[str], fields: Sequence[Field] = (), format: str = "parquet"
    ) -> FromItem:
        name = f"_cdc_view_{next(self._serial)}"
        # Avro has its own way with small integers and times, and the SELECTs cast every field.
        columns = ", ".join(
            f"{quote(field.name)} {hive_type(field.type, self.lake.timestamps)}"
            for field in (fields if format == "parquet" else ())
        )
        root = _escape_glob(location(self.lake.store.url()).rstrip("/"))
        pattern = f"{root}/{{{','.join(map(_escape_glob, paths))}}}"
        self._views[name] = (
            f"CREATE TEMPORARY VIEW {name} {f'({columns})' if columns else ''} USING {format} "
            f"OPTIONS (path {literal(pattern)}, recursiveFileLookup 'true')"
        )
        return FromItem(name)

    def _items(self, source: str, output: Output) -> str:
        given = {row[0] for row in self._execute(f"DESCRIBE QUERY SELECT * FROM {source}")}
        return ", ".join(
            spark_sql.encoded(
                field, quote(field.name) if field.name in given else "NULL", self.lake.timestamps
            )
            for field in output.fields
        )

    def _write(self, sql: str, output: Output, key: Sequence[Field] = ()) -> list[_Written]:
        """Write a query's result to scratch, and return the files that have rows, in order."""
        folder = output.attempt.scratch()
        self._insert(folder, sql)
        raw = [f'COUNT("{each.name}")' for each in output.fields if "_cdc_raw_" in each.name]
        items = [_FILE, "COUNT(*) AS _cdc_rows", f"{' + '.join(raw) or 0} > 0 AS _cdc_raw"]
        items += bounds_items(output.bounded)
        if key:
            items.append(f"MIN(STRUCT({names(key)})) AS _cdc_low")
        view = self._view([folder], output.fields)
        files = (
            f"SELECT {', '.join(items)} FROM (SELECT *, INPUT_FILE_NAME() AS {_FILE} FROM {view}) "
            f"AS named GROUP BY {_FILE}"
        )
        ends = [f"_cdc_end_{at}" for at in range(2 * len(output.bounded))]
        wanted = [_FILE, "_cdc_rows", "_cdc_raw", *ends, *map(as_text, key)]
        found = self.rows(
            f"SELECT {', '.join(wanted)} FROM "
            f"(SELECT *{', _cdc_low.*' if key else ''} FROM ({files}) AS files) AS bounded"
        )
        named = {}
        for url, rows, has_raw, *texts in found:
            bounds = bounds_from(output.bounded, texts[: len(ends)])
            named[url.rpartition("/")[2]] = rows, has_raw, tuple(texts[len(ends) :]), bounds
        in_order = sorted(named, key=lambda name: int(name.split("-")[1]))
        return [_Written(f"{folder}/{name}", *named[name]) for name in in_order]

    def _add_to_lake(self, file: _Written, folder: str, output: Output) -> DataFile:
        path = layout.data_file(folder, output.attempt.unique(), output.format)
        if output.format == "parquet":
            output.attempt.add_file(file.path, path)
            size = self.lake.store.size(file.path)
            return DataFile(path, file.rows, size, output.version, raw=file.raw, bounds=file.bounds)
        # Spark's Avro has decimals in a form that Hive refuses.
        table = parquet.decode(self.lake.store.read(file.path), output.fields)
        target = output.attempt.stage(path)
        return write_file(self.lake, [table], output.fields, output.version, path, target)

    def _insert(self, folder: str, sql: str) -> None:
        target = literal(location(self.lake.store.url(folder)))
        self._execute(
            f"INSERT OVERWRITE DIRECTORY {target} USING parquet "
            f"OPTIONS (compression 'snappy', `parquet.writer.version` 'v1', "
            f"`parquet.block.size` '{_ROW_GROUP_BYTES}') {sql}"
        )

    def _execute(self, sql: str) -> list[tuple[Any, ...]]:
        with self._lock:
            session = self._idle.pop() if self._idle else None
        session = session or self._connect()
        if self._cancelled:
            raise CdcError("The query was cancelled.")
        made = self._sessions[session]
        for name in (set(re.findall(r"_cdc_view_\d+", sql)) & self._views.keys()) - made:
            session.execute(self._views[name])
            made.add(name)
        rows = session.execute(sql)
        with self._lock:
            self._idle.append(session)
        return rows

    def _connect(self) -> HiveSession:
        config = self.lake.config
        assert config.engine
        session = self._stack.enter_context(connect(config.engine.url, config.kerberos))
        with self._lock:
            self._sessions[session] = set()
        if not session.spark:
            raise ConfigError(
                f"The server at {session.address} is Hive. engine.url must name a Spark Thrift "
                "Server, or Kyuubi with a Spark engine."
            )
        # `doctor` may come before the lake.
        int96 = self.lake.exists and self.lake.timestamps.startswith("int96")
        encoding = "INT96" if int96 else "TIMESTAMP_MICROS"
        for key, value in (_SETTINGS | {"parquet.outputTimestampType": encoding}).items():
            session.execute(f"SET spark.sql.{key}={value}")
        return session


def check_engine(lake: Lake) -> str:
    """Have Spark read and write a file in the lake, for `doctor`."""
    with Spark(lake) as engine:
        [(version,)] = engine.rows(
            f"SELECT * FROM {engine.materialize('SELECT VERSION() AS name')}"
        )
    return f"Spark {version.split()[0]} reads and writes the lake"


def _escape_glob(path: str) -> str:
    """Escape a path, since Hadoop takes each one for a pattern."""
    return re.sub(r"[][{}*?,\\]", r"\\\g<0>", path)
