"""What must hold of a lake after a sync of a quiet source."""

import hmac
import json
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

import cdc_assets
from cdc_assets.lake.stream import Stream
from cdc_assets.model.types import INTEGER_BITS, TEXT
from cdc_assets.sinks.hudi.schema import column_names
from tests.pipeline import lake_rows, source_columns, source_rows
from tests.sinks.hudi_readers import read_hudi

HASH_KEY = "0123456789abcdef" * 2


def digest(value):
    if value is None:
        return None
    return hmac.digest(HASH_KEY.encode(), str(value).encode(), "sha256").hex()


def select(lake, table, suffix="", rest=""):
    database, name = table.id.split(".")
    rows = cdc_assets.sql(f'FROM "{database}{suffix}"."{name}" {rest}', lake.config)
    # A column of raw values goes by its column's stored name.
    columns = Stream(lake, table).schema().columns
    names = {each.raw.name: f"_cdc_raw_{each.name}" for each in columns if each.raw}
    return rows.rename_columns([names.get(each, each) for each in rows.column_names])


def live(rows):
    if "_cdc_deleted" not in rows.column_names:
        return rows
    return rows.filter(pc.invert(rows["_cdc_deleted"]))


def assert_same(what, expected, actual):
    missing, extra = list(expected - actual)[:3], list(actual - expected)[:3]
    assert not missing and not extra, f"{what} lacks {missing!r:.600} and has {extra!r:.600}"


def assert_equals_source(what, rows, server, name, schema, zero_dates=True):
    """Compare rows with a SELECT. Of the masked columns, the hashes of text and integers count."""
    kinds = source_columns(server, *name)
    assert [column.name for column in schema.columns] == list(kinds), what
    masks = {column.name: column.mask for column in schema.columns}
    hashed = {
        each for each in kinds if masks[each] == "hash" and kinds[each] in {*TEXT, *INTEGER_BITS}
    }
    kinds = {each: kind for each, kind in kinds.items() if each in hashed or not masks[each]}
    if not kinds:
        assert [(len(rows),)] == server.sql(f"SELECT COUNT(*) FROM {name.database}.{name.table}")
        return
    raw, expected = set(kinds) if zero_dates else set(), Counter()
    for row, count in source_rows(server, *name, kinds, raw).items():
        pairs = zip(kinds, row, strict=True)
        expected[tuple(digest(v) if column in hashed else v for column, v in pairs)] += count
    assert_same(what, expected, lake_rows(rows, kinds | dict.fromkeys(hashed, "text"), raw))


def assert_history_equals_source(lake, table, server):
    rows = select(lake, table, "_history", "WHERE _cdc_valid_to IS NULL")
    schema = Stream(lake, table).schema()
    assert_equals_source(f"the history of {table.name}", rows, server, table.name, schema)


def assert_hudi_equals_source(lake, table, server, folder):
    rows, schema = read_hudi(folder / table.id.replace(".", "/")), Stream(lake, table).schema()
    names = column_names(schema)
    rows = pa.table({each.name: rows[names[each.id]] for each in schema.columns if each.value})
    assert_equals_source(f"Hudi's {table.name}", rows, server, table.name, schema, False)


def assert_topic_adds_up(messages, rows):
    """Apply a JSON sink's messages about `people`. One that is sent twice does not fit."""
    names = {}
    for message in map(json.loads, (each.value() for each in messages if each.value())):
        assert (message["id"] in names) == (message["_cdc_op"] != "insert"), message
        if message["_cdc_op"] == "delete":
            del names[message["id"]]
        else:
            names[message["id"]] = message["name"]
    assert names == dict(zip(rows["id"].to_pylist(), rows["name"].to_pylist(), strict=True))


class IncrementalModel:
    """A user's copy of a table, kept by applying its changes by key, in `_cdc_seq` order."""

    def __init__(self, lake, table, rows):
        self.seq, self.schema = table.seq, Stream(lake, table).schema()
        self.rows = rows.to_pylist()

    def assert_leads_to(self, lake, table, rows):
        """Compare the columns that are as they were, unless the key has changed in between."""
        versions = range(self.schema.version, table.schema + 1)
        schemas = [Stream(lake, table).schema(version) for version in versions]
        key = self.schema.key
        if any(each.key != key for each in schemas) or any(each.mask == "drop" for each in key):
            return
        kept = [c for c in self.schema.columns if c.value and all(c in s.columns for s in schemas)]
        if not key and len(schemas) > 1:
            return

        def values(row, columns):
            return {
                each.stored: (row[each.name], row.get(f"_cdc_raw_{each.name}")) for each in columns
            }

        def identity(row):
            return repr(values(row, key or kept))

        model, before = {}, {}
        for row in self.rows:
            model.setdefault(identity(row), []).append(values(row, kept))
        rest = f"WHERE _cdc_seq > {self.seq} ORDER BY _cdc_seq"
        for change in select(lake, table, "_changes", rest).to_pylist():
            op, missing = change["_cdc_op"], (change["_cdc_missing"] or "").split(",")
            if op in ("delete", "update_before"):
                before = (model.get(identity(change)) or [{}]).pop()
                continue
            row = values(change, kept)
            if op == "update_after":
                row |= {name: before.get(name) for name in missing if name in row}
            found = repr({each.stored: row[each.stored] for each in key or kept})
            model[found] = [row] if key else [*model.get(found, ()), row]
        assert_same(
            f"The sum of the changes of {table.name} since {self.seq}",
            Counter(repr(values(row, kept)) for row in rows.to_pylist()),
            Counter(repr(row) for each in model.values() for row in each),
        )
