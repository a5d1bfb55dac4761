import pytest

from cdc_assets.engines import DuckDB
from cdc_assets.engines.duckdb import MEMORY_VARIABLE
from cdc_assets.lake.stream import Stream


@pytest.mark.parametrize(
    ("columns", "chosen", "limit"),
    [(10, None, "429.1 MiB"), (1000, None, "572.2 MiB"), (1000, "500MB", "476.8 MiB")],
)
def test_only_the_default_grows_with_a_wide_table(pipeline, monkeypatch, columns, chosen, limit):
    pipeline.run(f"CREATE TABLE t ({', '.join(f'c{n} INT' for n in range(columns))})")
    pipeline.sync()
    lake = pipeline.lake()
    [table] = lake.tables()
    monkeypatch.delenv(MEMORY_VARIABLE, raising=False)
    if chosen:
        monkeypatch.setenv(MEMORY_VARIABLE, chosen)
    with DuckDB(lake) as engine:
        engine.load([], Stream(lake, table).schema().fields)
        assert engine.rows("SELECT current_setting('memory_limit')") == [(limit,)]
