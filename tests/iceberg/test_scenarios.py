"""The SQL scenarios, read through Iceberg. CHECK_ICEBERG=all runs every one, with every reader."""

import os
from pathlib import Path

from cdc_assets.steps.sync import sync
from tests.iceberg.readers import READERS, assert_iceberg_equal, read_with
from tests.pipeline import assert_equals_source
from tests.scenarios.test_scenarios import Scenario

EVERYTHING = os.environ.get("CHECK_ICEBERG") == "all"
QUICK = ("moved-columns", "names")


def test_iceberg_equals_select_at_each_sync(pipeline_on, mysql, small_ranges):
    paths = sorted((Path(__file__).parents[1] / "scenarios/rows").glob("*.sql"))
    every = (Scenario(path) for path in paths if EVERYTHING or path.stem in QUICK)
    scenarios = [each for each in every if "8.4" in (each.header("servers") or ["8.4"])]
    for each in scenarios:
        mysql.sql(f"DROP DATABASE IF EXISTS {each.database}")
        mysql.sql(f"CREATE DATABASE {each.database} CHARACTER SET utf8mb4")
    include = [f"{s.database}.{name}" for s in scenarios for name in s.header("include") or "*"]
    pipeline = pipeline_on(mysql, source={"include": include})
    try:
        for step in range(max(len(each.steps) for each in scenarios)):
            running = [each for each in scenarios if step < len(each.steps)]
            for each in running:
                each.run(mysql, step)
            assert sync(pipeline.lake()).faults == []
            for each in running:
                assert_database_equal(pipeline.lake(), mysql, each, step == len(each.steps) - 1)
    finally:
        for each in scenarios:
            for session in each.sessions.values():
                session.close()
            mysql.sql(f"DROP DATABASE {each.database}")


def assert_database_equal(lake, server, scenario, last):
    tables = [table for table in lake.tables() if table.name.database == scenario.database]
    for table in tables:
        rows = read_with("pyiceberg", lake, table.id)
        assert_equals_source(rows, server, *table.name, zero_dates=True)
    if last:
        assert_iceberg_equal(lake, tables, READERS if EVERYTHING else ["polars"])
