"""Hudi tables through Spark's Thrift server, which reads them with Hudi's own bundle."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cdc_assets.steps.erase import erase
from cdc_assets.steps.sync import sync
from tests.kafka.downstream import Downstream, canal, ddl
from tests.scenarios.cases import STEPS
from tests.servers.kafka import Broker
from tests.sinks.hudi_readers import SINK, assert_sql_equal, check

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.jvm


@pytest.fixture
def synced(sink, spark):
    sink.configure(catalog={"url": spark.url})
    return sink


def test_spark_reads_awkward_values_and_sees_new_columns(synced, spark):
    for step in (STEPS[0] + STEPS[1], STEPS[2]):
        check(synced, step)
    assert_sql_equal(synced, spark.sql, f"{synced.database}_hudi", "spark")
    described = spark.sql(f"DESCRIBE EXTENDED {synced.database}_hudi.kinds")
    assert ("Provider", "hudi") in [row[:2] for row in described]


def test_partitions_are_pruned_and_outlive_the_timeline(synced, spark):
    synced.configure(tables={f"{synced.database}.t": {"partition_by": ["land", "day"]}})
    table = f"{synced.database}_hudi.t"
    check(
        synced,
        """
        CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(9), day DATE, n INT);
        INSERT INTO t VALUES (1, 'a', '2020-01-01', 0), (2, 'b é', '2020-01-02', 0),
            (3, NULL, NULL, 0);
        """,
    )
    check(synced, "INSERT INTO t VALUES (4, 'a', '2020-01-03', 0)")
    for _ in range(SINK["keep_commits"]):
        check(synced, "UPDATE t SET n = n + 1 WHERE id = 4")
    assert_sql_equal(synced, spark.sql, f"{synced.database}_hudi", "spark")
    assert spark.sql(f"SELECT id FROM {table} WHERE land = 'b é'") == [(2,)]
    assert spark.sql(f"SELECT id FROM {table} WHERE day = '2020-01-03'") == [(4,)]
    assert spark.sql(f"SELECT id FROM {table} WHERE land IS NULL") == [(3,)]
    check(synced, "INSERT INTO t VALUES (6, 'gone', NULL, 0)")
    check(synced, "DELETE FROM t WHERE id = 6")
    erase(synced.lake(), f"{synced.database}.t", ["6"])
    assert_sql_equal(synced, spark.sql, f"{synced.database}_hudi", "spark")
    assert "gone" not in repr(spark.sql(f"SHOW PARTITIONS {table}"))
    check(synced, "INSERT INTO t VALUES (5, 'c/d', '2020-01-03', 0)")
    assert spark.sql(f"SELECT id FROM {table} WHERE land = 'c/d'") == [(5,)]
    eager = "SET hoodie.datasource.read.file.index.listing.mode = eager"
    assert spark.sql(eager, f"SELECT id FROM {table} WHERE day < '2020-01-02'") == [(1,)]
    check(synced, "TRUNCATE t")
    assert spark.sql(f"SELECT COUNT(*) FROM {table}") == [(0,)]


def test_catalog_entry_comes_back_and_moves_but_replaces_no_other(synced, spark):
    table = f"{synced.database}_hudi.t"
    check(synced, "CREATE TABLE t (id INT PRIMARY KEY)")
    spark.sql(f"DROP TABLE {table}")
    synced.sync()
    assert spark.sql(f"SELECT COUNT(*) FROM {table}") == [(0,)]
    synced.configure(sinks={"hudi": SINK | {"database": "ods_{database}"}})
    check(synced, "INSERT INTO t VALUES (1)")
    assert spark.sql(f"SELECT id FROM ods_{synced.database}.t") == [(1,)]
    assert spark.sql(f"SHOW TABLES IN {synced.database}_hudi") == []
    synced.configure(sinks={"hudi": SINK | {"database": "{database}"}})
    synced.run("DELETE FROM t")
    [fault] = map(str, sync(synced.lake()).faults)
    assert f"Two tables would both be {synced.database}.t" in fault


def test_canal_json_reaches_a_join_with_a_hive_table_through_kills(spark, tmp_path):
    spark.sql(
        "CREATE TABLE lands (code INT, name STRING) STORED AS PARQUET",
        "INSERT INTO lands VALUES (0, 'north'), (1, 'south')",
    )
    rng, items, names = random.Random(7), {}, ["north", "south"]
    top = {
        "sinks": {"hudi": SINK},
        "catalog": {"url": spark.url},
        "tables": {"shop.items": {"partition_by": ["land"]}},
    }

    def write(extra):
        id = rng.randrange(20)
        row, old = {"id": id, "land": rng.randrange(2), **extra}, items.pop(id, None)
        if old and rng.random() < 0.3:
            return canal("DELETE", dict.fromkeys(extra) | old)
        items[id] = row
        before = old and [{name: str(old[name]) if name in old else None for name in row}]
        return canal("UPDATE" if old else "INSERT", row, old=before)

    with Broker(tmp_path / "kafka") as broker:
        source = Downstream(broker, tmp_path / "site", "canal-json", top)
        kills = [("lake", 6), ("hudi", 2), ("hudi", 14), ("lake", 4), ("hudi", 10)]
        for turn, (folder, step) in enumerate(kills):
            if turn == 3:
                source.send(ddl("ALTER TABLE items ADD n INT"))
            source.send(*(write({"n": turn} if turn >= 3 else {}) for _ in range(25)))
            command = ["-m", "tests.sinks.killed_sync", source.config_file, folder, str(step)]
            ended = subprocess.run([sys.executable, *command], cwd=ROOT, check=False)
            assert ended.returncode == -signal.SIGKILL
            if turn == 1:
                source.sync()
        source.sync()
    found = spark.sql(
        "SELECT id, name, n FROM shop_hudi.items JOIN lands ON land = code ORDER BY id"
    )
    assert found == [(id, names[row["land"]], row.get("n")) for id, row in sorted(items.items())]
