"""Other tools' readers of the lake's Iceberg tables, and their comparison with our own `sql`."""

import atexit
import json
from collections import Counter
from functools import cache

import pyarrow as pa

from cdc_assets.catalog.iceberg.relations import wanted
from cdc_assets.lake.published import PUBLISHED
from cdc_assets.steps.read import sql

READERS = ("pyiceberg", "polars", "clickhouse")


def location(lake, name):
    """Give the URL of the table with an SQL name such as shop_changes.orders."""
    return lake.store.url(f"iceberg/{name.replace('.', '/')}")


def metadata(lake, name):
    folder = f"iceberg/{name.replace('.', '/')}/metadata"
    version = lake.store.read(f"{folder}/version-hint.text").decode()
    return json.loads(lake.store.read(f"{folder}/v{version}.metadata.json"))


def open_table(lake, name, **properties):
    from pyiceberg.table import StaticTable

    return StaticTable.from_metadata(location(lake, name), properties)


def read_with(reader, lake, name):
    if reader == "pyiceberg":
        return open_table(lake, name).scan().to_arrow()
    if reader == "polars":
        import polars

        return polars.scan_iceberg(open_table(lake, name)).collect().to_arrow()
    return clickhouse(f"SELECT * FROM {in_clickhouse(lake, name)}")


def in_clickhouse(lake, name):
    return f"icebergLocal('{location(lake, name).removeprefix('file://')}')"


def clickhouse(select):
    settings = "SETTINGS output_format_arrow_string_as_string = 0, session_timezone = 'UTC'"
    return pa.ipc.open_file(_session().query(f"{select} {settings}", "Arrow").bytes()).read_all()


@cache
def _session():
    import chdb.session

    session = chdb.session.Session()
    atexit.register(session.close)
    return session


def assert_iceberg_equal(lake, tables=None, readers=("pyiceberg",)):
    """Assert that every Iceberg table of these tables, or of all, reads as `sql` does."""
    ids = None if tables is None else {table.id for table in tables}
    lake.refresh()
    for relation in wanted(lake):
        if ids is not None and ids.isdisjoint(each.id for each in relation.tables):
            continue
        noted = lake.logs.published.log.get(PUBLISHED + relation.name)
        assert noted and noted.revision == relation.revision, f"{relation.name} is behind: {noted}"
        if noted.oldest_read:
            for reader in readers:
                _assert_equal(lake, relation, reader)
        else:
            built = any(relation.kind.parts(lake, each) for each in relation.tables)
            waits = "waits for the next `sync`" in (noted.not_shown or "")
            assert relation.joined or waits or not built, f"{relation.name} is missing: {noted}"


def _assert_equal(lake, relation, reader):
    database, table = relation.name.split(".")
    table = table.removesuffix("_all") if relation.joined else table
    ours = pa.concat_tables(sql(lake, f'FROM "{database}"."{table}"'))
    theirs = read_with(reader, lake, relation.name)
    names = ours.column_names
    assert set(theirs.column_names) == set(names)
    expected, found = (rows_of(each, ours.schema, names) for each in (ours, theirs))
    missing, more = list(expected - found)[:3], list(found - expected)[:3]
    assert expected == found, f"{reader}: {relation.name} lacks {missing!r:.600}, has {more!r:.600}"


def rows_of(table, like, names):
    """Count the rows, in a form that is exact whatever Arrow types a reader has chosen."""

    def values(name):
        column, type = table[name], like.field(name).type
        if pa.types.is_temporal(type):
            if not pa.types.is_temporal(column.type):
                column = column.cast(pa.large_string())
            return column.cast(pa.timestamp("us")).cast(pa.int64()).to_pylist()
        return map(repr, column.cast(type).to_pylist())

    return Counter(zip(*map(values, names), strict=True))
