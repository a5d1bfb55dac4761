"""Hudi's own reader, as the judge of the sink's tables."""

import json

import pyarrow as pa
from hudi import HudiReadOptions, HudiTable

from cdc_assets.lake.formats.parquet import typed
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_type
from cdc_assets.sinks.hudi.schema import column_names
from tests.pipeline import assert_equals_source

SINK = {"type": "hudi", "url": "hudi", "file_rows": 4, "keep_commits": 3}


def folder_of(pipeline, name):
    return pipeline.folder / "hudi" / pipeline.database / name


def read_hudi(url, options=None, storage=None):
    table = HudiTable(str(url), storage)
    batches = [pa.Table.from_batches([each]) for each in table.read(options or HudiReadOptions())]
    return pa.concat_tables(batches) if batches else table.get_schema().empty_table()


def commits(folder):
    """By instant, in order."""
    paths = sorted((folder / ".hoodie").glob("*commit"))
    return {path.stem: json.loads(path.read_text()) for path in paths}


def last_written(folder):
    stats = [*commits(folder).values()][-1]["partitionToWriteStats"]
    return [each for files in stats.values() for each in files]


def assert_hudi_equal(pipeline, read=None):
    lake = pipeline.lake()
    assert lake.tables()
    for table in lake.tables():
        path = table.id.replace(".", "/")
        rows = read(path) if read else read_hudi(pipeline.folder / "hudi" / path)
        keys = rows["_hoodie_record_key"].to_pylist() if len(rows) else []
        assert len(set(keys)) == len(keys), f"{table.name} has a record key twice"
        schema = Stream(lake, table).schema()
        names = column_names(schema)
        columns = {column.name: rows[names[column.id]] for column in schema.columns}
        assert_equals_source(pa.table(columns), pipeline.server, *table.name)


def check(pipeline, script=""):
    pipeline.run(script)
    report = pipeline.sync()
    assert_hudi_equal(pipeline)
    return report


def assert_sql_equal(pipeline, ask, database, dialect):
    """Every table of a catalog's database equals MySQL's. Values cross as text, which no client
    rounds."""
    lake = pipeline.lake()
    assert lake.tables()
    for table in lake.tables():
        columns = Stream(lake, table).schema().columns
        items = ", ".join(_as_text(column, dialect) for column in columns)
        rows = ask(f"SELECT {items} FROM {database}.{table.name.table}")
        found = {
            column.name: _from_text([row[at] for row in rows], column)
            for at, column in enumerate(columns)
        }
        assert_equals_source(pa.table(found), pipeline.server, *table.name)


def _as_text(column, dialect):
    name = column.name
    if column.type.lake.name == "binary":
        return f"HEX({name})" if dialect == "spark" else f"TO_HEX({name})"
    if column.type.lake.name == "float":
        name = f"CAST({name} AS DOUBLE)"
    return f"CAST({name} AS {'STRING' if dialect == 'spark' else 'VARCHAR'})"


def _from_text(texts, column):
    if column.type.lake.name == "binary":
        return pa.array([text if text is None else bytes.fromhex(text) for text in texts])
    type = pa.float64() if column.type.lake.name == "float" else arrow_type(column.type.lake)
    return typed(pa.chunked_array([texts], pa.string()), type)
