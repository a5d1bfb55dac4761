"""Glue as the catalog, as moto plays it, and a real Trino as its reader."""

from functools import partial

import pytest

from cdc_assets.demo.server import free_port
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.erase import erase
from cdc_assets.steps.sync import load, sync
from tests.lakes import files_holding, succeeded
from tests.scenarios.cases import STEPS
from tests.servers import trino as trino_server
from tests.sinks.hudi_readers import SINK, assert_sql_equal

TABLE = """
CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(9), at DATETIME(3));
INSERT INTO t VALUES (1, 'a', '2020-01-02 03:04:05.678'), (2, 'b/c', NULL);
"""


@pytest.fixture
def glued(pipeline_on, mysql, s3):
    bucket = s3.bucket()
    sinks = {"hudi": SINK | {"url": f"{bucket}/hudi"}}
    lake, catalog = {"url": f"{bucket}/lake"}, {"url": "glue://us-east-1"}
    return pipeline_on(mysql, lake=lake, catalog=catalog, sinks=sinks)


@pytest.fixture(scope="module")
def trino(tmp_path_factory, s3):
    catalogs = {"lake": "hive", "awsdatacatalog": "hive", "hudi": "hudi"}
    with trino_server.start(tmp_path_factory.mktemp("trino"), s3, catalogs) as server:
        yield server


def columns(storage):
    return [each["Name"] for each in storage["StorageDescriptor"]["Columns"]]


def test_new_column_reaches_every_table_and_old_partitions(glued, s3):
    glue, database = s3.client("glue"), glued.database
    glued.configure(tables={f"{database}.t": {"partition_by": ["land"]}})
    glued.run(TABLE)
    load(glued.lake())
    for script in ("UPDATE t SET at = NULL", "ALTER TABLE t ADD extra INT"):
        glued.run(script)
        glued.sync()
    for suffix, count in (("", 0), ("_changes", 1), ("_hudi", 2)):
        table = glue.get_table(DatabaseName=database + suffix, Name="t")["Table"]
        partitions = glue.get_partitions(DatabaseName=database + suffix, TableName="t")[
            "Partitions"
        ]
        assert len(partitions) == count
        assert {columns(each)[-1] for each in [table, *partitions]} == {"extra"}
    assert table["Parameters"]["spark.sql.sources.provider"] == "hudi"
    assert sorted(each["Values"] for each in partitions) == [["a"], ["b/c"]]


def test_merge_makes_no_new_version_of_the_table(glued, s3):
    glued.configure(sinks={})
    glued.check(TABLE)
    glued.check("DELETE FROM t WHERE id = 1")
    versions = s3.client("glue").get_table_versions(DatabaseName=glued.database, TableName="t")
    assert len(versions["TableVersions"]) == 1


def test_erase_reaches_the_copies_of_a_table_with_a_renamed_column(pipeline, s3):
    pipeline.configure(catalog={"url": "glue://us-east-1"})
    pipeline.check(TABLE + "INSERT INTO t VALUES (3, 'forgetme', NULL)")
    pipeline.check("ALTER TABLE t RENAME COLUMN land TO country")
    assert files_holding(pipeline.folder / "lake/_cdc/glue", "forgetme")
    pipeline.check("DELETE FROM t WHERE id = 3")
    erase(pipeline.lake(), f"{pipeline.database}.t", ["3"])
    assert files_holding(pipeline.folder / "lake", "forgetme") == []


def test_someone_elses_table_is_left_alone(glued, s3):
    glue = s3.client("glue")
    glue.create_database(DatabaseInput={"Name": glued.database})
    glue.create_table(DatabaseName=glued.database, TableInput={"Name": "t", "Description": "mine"})
    glued.run(TABLE)
    assert "not this lake's" in str(sync(glued.lake()).faults[0])
    assert glue.get_table(DatabaseName=glued.database, Name="t")["Table"]["Description"] == "mine"


def test_glue_that_was_down_catches_up(glued, s3, monkeypatch):
    glued.run(TABLE)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_GLUE", f"http://127.0.0.1:{free_port()}")
        patch.setattr("botocore.endpoint.time.sleep", lambda _: None)
        assert "Could not call Glue" in str(sync(glued.lake()).faults[0])
    glued.check()
    assert s3.client("glue").get_table(DatabaseName=f"{glued.database}_hudi", Name="t")


@pytest.mark.jvm
def test_trino_with_its_defaults_reads_changes_and_current_rows(glued, trino):
    current, changes = f"lake.{glued.database}.t", f"lake.{glued.database}_changes.t"
    glued.configure(sinks={})
    glued.check(TABLE)
    glued.check("DELETE FROM t WHERE id = 2;\nALTER TABLE t RENAME COLUMN land TO country")
    found = trino.sql(f"SELECT id, country, CAST(at AS VARCHAR) FROM {current}")
    assert found == [(1, "a", "2020-01-02 03:04:05.678")]
    assert trino.sql(f"SELECT _cdc_op, id, land FROM {changes}") == [("delete", 2, "b/c")]
    glued.check("TRUNCATE t")
    assert trino.sql(f"SELECT * FROM {current}") == []


@pytest.mark.jvm
def test_trino_reads_awkward_values_through_ddl(glued, trino):
    exact = partial(trino.sql, **{"lake.timestamp_precision": "MICROSECONDS"})
    glued.configure(sinks={})
    for step in (STEPS[0] + STEPS[1], STEPS[2]):
        glued.run(step)
        glued.sync()
        assert_sql_equal(glued, exact, f"lake.{glued.database}", "trino")


@pytest.mark.jvm
def test_trino_reads_a_hudi_table_that_is_older_than_its_timeline(glued, trino):
    glued.configure(tables={f"{glued.database}.t": {"partition_by": ["land"]}})
    glued.check(TABLE)
    glued.check("ALTER TABLE t ADD n INT DEFAULT 0")
    for _ in range(SINK["keep_commits"]):
        glued.check("UPDATE t SET n = n + 1 WHERE id = 1")
    found = trino.sql(f"SELECT id, land, n FROM hudi.{glued.database}_hudi.t ORDER BY id")
    assert found == [(1, "a", SINK["keep_commits"]), (2, "b/c", 0)]


@pytest.mark.jvm
def test_trino_reads_shards_history_daily_rows_and_compacted_days(glued, trino, clock):
    db = glued.database
    tables = {f"{db}.every": {"from": f"{db}.t?"}, f"{db}.t1": {"daily": True, "history": True}}
    glued.configure(sinks={}, tables=tables)
    for script in (
        "CREATE TABLE t1 (id INT PRIMARY KEY);\nCREATE TABLE t2 (id BIGINT PRIMARY KEY)",
        "INSERT INTO t1 VALUES (1);\nINSERT INTO t2 VALUES (2)",
        "UPDATE t1 SET id = 3",
    ):
        clock.advance(hours=1)
        glued.run(script)
        load(glued.lake())
    clock.advance(days=1)
    glued.sync()
    for step in (compact, daily, history):
        succeeded(step(glued.lake()))
    for name, ids in (
        (".every", [2, 3]),
        ("_changes.every", [1, 1, 2, 3]),
        ("_daily.t1", [3]),
        ("_history.t1", [1, 3]),
    ):
        assert trino.sql(f"SELECT id FROM lake.{db}{name} ORDER BY id") == [(id,) for id in ids]


def test_a_changed_partition_by_reaches_the_catalog(glued, s3):
    glue, name = s3.client("glue"), {"DatabaseName": f"{glued.database}_changes"}
    glued.configure(sinks={})
    glued.check(TABLE)
    glued.check("UPDATE t SET id = id + 10")
    glued.configure(tables={f"{glued.database}.t": {"partition_by": ["land"]}})
    glued.sync()
    keys = glue.get_table(**name, Name="t")["Table"]["PartitionKeys"]
    assert [each["Name"] for each in keys] == ["dt", "by_land"]
    partitions = glue.get_partitions(**name, TableName="t")["Partitions"]
    assert sorted(each["Values"][1] for each in partitions) == ["a", "b/c"]


def test_erase_takes_a_hudi_partition_out_of_the_catalog(glued, s3):
    glued.configure(tables={f"{glued.database}.t": {"partition_by": ["land"]}})
    glued.check(TABLE)
    glued.check("DELETE FROM t WHERE id = 1")
    erase(glued.lake(), f"{glued.database}.t", ["1"])
    found = s3.client("glue").get_partitions(DatabaseName=f"{glued.database}_hudi", TableName="t")
    assert [each["Values"] for each in found["Partitions"]] == [["b/c"]]
