"""Removing some keys' rows from the envelope's files."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import json_key
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.files import with_fields
from cdc_assets.lake.formats import avro
from cdc_assets.lake.stream import Stream
from cdc_assets.sinks.base import Erasure, Keys
from cdc_assets.sinks.envelope.adopt import data_files, days
from cdc_assets.sinks.envelope.rows import FIELDS, json_sql
from cdc_assets.storage.log import Commit, Log

# Which of some events are to go.
Test = Callable[[pa.Table], pa.ChunkedArray]
_OURS = re.compile(r"\d{8}-[0-9a-f]{12}-\d+\.avro")


def erase_rows(lake: Lake, log: Log, zone: str, erasures: Sequence[Erasure]) -> Iterator[str]:
    """Remove the keys' events, and yield a sentence on each part that is out of reach."""
    tests: list[Test] = []
    with DuckDB(lake) as engine:
        for erasure in erasures:
            usable = list(_telling(lake, erasure))
            tests += [_test(engine, zone, erasure, keys) for keys in usable]
            if len(usable) < len(erasure.keys):
                yield (
                    f"{log.store.url()} has rows of {erasure.table.name} whose key it does not "
                    "show, or under a name that another column or table has too. They stay."
                )
    foreign = 0
    for day in days(log.store):
        for path in data_files(log.store, f"dt={day}"):
            if not _OURS.fullmatch(path.rpartition("/")[2]):
                foreign += 1
            elif tests:
                try:
                    _rewrite(log, path, tests)
                except FileNotFoundError:
                    raise CdcError("Another erase is at work there. Wait for it.") from None
    if foreign:
        yield (
            f"{log.store.url()} has {foreign:,} files that NiFi or another program wrote. They "
            "were not searched: rewrite them with Hive."
        )


def _telling(lake: Lake, erasure: Erasure) -> Iterator[Keys]:
    """Yield the keys that no other row's event can match, since events go by names."""
    table, stream = erasure.table, Stream(lake, erasure.table)
    if any(each.name == table.name and each.id != table.id for each in lake.tables(retired=True)):
        return
    in_key = {version: keys.columns for version, keys in erasure.keys.items()}
    others = {
        column.name
        for version, columns in in_key.items()
        for column in stream.schema(version).columns
        if column not in columns
    }
    for keys in erasure.keys.values():
        if all(column.value and column.name not in others for column in keys.columns):
            yield keys


def _test(engine: DuckDB, zone: str, erasure: Erasure, keys: Keys) -> Test:
    fields = [field for column in keys.columns for field in column.fields]
    engine.connection.register("keys", with_fields(keys.values, fields))
    items = ", ".join(json_sql(column, zone) for column in keys.columns)
    wanted = engine.connection.sql(f"SELECT {items} FROM keys").to_arrow_table()
    # In JSON text a quote within a value is escaped, so this matches nothing but the member.
    members = [
        rf"[{{,]{re.escape(json_key(column.name))}"
        r'(?P<value>"(?:[^"\\]|\\.)*"|[^,}]*)'
        for column in keys.columns
    ]

    def joined(texts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
        pairs = zip(keys.columns, texts, strict=True)
        folded = [pc.utf8_lower(text) if Keys.blind(column) else text for column, text in pairs]
        return pc.binary_join_element_wise(*folded, ",")

    def test(events: pa.Table) -> pa.ChunkedArray:
        database, name = erasure.table.name
        ours = pc.and_(pc.equal(events["database"], database), pc.equal(events["table_name"], name))
        rows = pc.if_else(ours, events["columns"], None)
        values = [pc.struct_field(pc.extract_regex(rows, each), "value") for each in members]
        return pc.is_in(joined(values), joined(wanted.columns), skip_nulls=True)

    return test


def _rewrite(log: Log, path: str, tests: Sequence[Test]) -> None:
    events = avro.decode(log.store.read(path), FIELDS)
    kept = events.filter(pc.invert(reduce(pc.or_, (test(events) for test in tests))))

    def change(commit: Commit) -> None:
        if not log.store.exists(path):
            raise FileNotFoundError(path)
        if len(kept):
            new = layout.data_file(layout.folder_of(path), commit.unique(), "avro")
            log.store.write(commit.stage(new), avro.encode([kept], FIELDS, "micros"))
        commit.delete_now([path])

    if len(kept) < len(events):
        log.update(change)
