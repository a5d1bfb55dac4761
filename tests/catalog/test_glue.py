"""Glue as the catalog, as moto plays it, and a real Trino as its reader."""

import base64
import io

import fastavro
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError

from cdc_assets.catalog.base import OWNER, Member, Name, UnionView, digest
from cdc_assets.catalog.glue import GlueCatalog
from cdc_assets.demo.server import free_port
from cdc_assets.lake.stream import Stream
from cdc_assets.model.types import LakeType
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.erase import erase
from cdc_assets.steps.sync import load, sync
from tests.lakes import succeeded
from tests.servers import trino as trino_server
from tests.sinks.hudi_readers import SINK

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
    catalogs = {"lake": "hive", "awsdatacatalog": "hive", "hudi": "hudi", "iceberg": "iceberg"}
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


def test_an_iceberg_table_takes_the_place_of_a_manifest_table_and_its_copies(glued, s3):
    glue, name = s3.client("glue"), {"DatabaseName": glued.database}
    glued.configure(sinks={})
    store, copy = glued.lake().store, f"_cdc/glue/{glued.database}.t/copies/file.parquet"
    store.write(copy, b"rows")
    glue.create_database(DatabaseInput={"Name": glued.database})
    glue.create_table(**name, TableInput={"Name": "t", "Parameters": {OWNER: digest(store.url())}})
    glued.check(TABLE)
    assert glue.get_table(**name, Name="t")["Table"]["Parameters"]["table_type"] == "ICEBERG"
    assert not store.exists(copy)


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
    current, changes = f"iceberg.{glued.database}.t", f"lake.{glued.database}_changes.t"
    glued.configure(sinks={})
    glued.check(TABLE)
    glued.check("DELETE FROM t WHERE id = 2;\nALTER TABLE t RENAME COLUMN land TO country")
    found = trino.sql(f"SELECT id, country, CAST(at AS VARCHAR) FROM {current}")
    assert found == [(1, "a", "2020-01-02 03:04:05.678000")]
    assert trino.sql(f"SELECT _cdc_op, id, land FROM {changes}") == [("delete", 2, "b/c")]
    glued.check("TRUNCATE t")
    assert trino.sql(f"SELECT * FROM {current}") == []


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
        "CREATE TABLE t1 (id INT PRIMARY KEY);\nCREATE TABLE t2 (id INT PRIMARY KEY)",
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
        catalog = "lake" if name.startswith(("_changes", "_daily")) else "iceberg"
        found = trino.sql(f"SELECT id FROM {catalog}.{db}{name} ORDER BY id")
        assert found == [(id,) for id in ids]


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


def test_a_refused_database_stops_no_other(glued, s3, monkeypatch):
    db, make = glued.database, BaseClient._make_api_call

    def guarded(client, operation, arguments):
        if f"{db}_changes" in repr(arguments) and client.meta.service_model.service_name == "glue":
            raise ClientError({"Error": {"Code": "AccessDeniedException"}}, operation)
        return make(client, operation, arguments)

    glued.configure(sinks={})
    glued.run(TABLE + "CREATE TABLE u (id INT PRIMARY KEY)")
    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", guarded)
        faults = list(map(str, sync(glued.lake()).faults))
    assert len(faults) == 2 and all("Allow glue:CreateDatabase" in fault for fault in faults)
    assert tables_in(s3, db).keys() == {"t", "u"}


def tables_in(s3, database):
    found = s3.client("glue").get_tables(DatabaseName=database)["TableList"]
    return {each["Name"]: each for each in found}


def test_a_view_of_many_shards_is_split_into_views_that_glue_takes(glued, s3):
    catalog, name = GlueCatalog(glued.lake()), Name(glued.database, "every")
    catalog.create_database(glued.database)
    columns = [(f"long_column_{n:02}", LakeType("int64")) for n in range(40)]
    for shards, exists in ((1024, False), (256, True), (2, True)):
        members = [
            Member(Name("shop", f"t{n}"), f"s{n}", list(dict(columns))) for n in range(shards)
        ]
        catalog.unite(UnionView(name, "parquet", "micros", columns, members), exists=exists)
        texts = {
            key: each["ViewOriginalText"] for key, each in tables_in(s3, name.database).items()
        }
        assert max(map(len, texts.values())) <= 409_600
        sql = {key: base64.b64decode(text.split()[3]).decode() for key, text in texts.items()}
        assert sum(each.count(r"FROM \"shop\"") for each in sql.values()) == shards
        assert all(key in sql["every"] for key in sql.keys() - {"every"})
    assert len(texts) == 1


def test_avro_tables_carry_the_schema_of_their_files(glued, s3):
    glued.configure(sinks={}, lake=glued.settings["lake"] | {"format": "avro"})
    glued.check(TABLE)
    glued.check("DELETE FROM t WHERE id = 1")
    glued.check("ALTER TABLE t ADD extra INT;\nDELETE FROM t")
    lake, database = glued.lake(), f"{glued.database}_changes"
    [file] = Stream(lake, glued.table("t")).entries()[-1].files
    written = fastavro.reader(io.BytesIO(lake.store.read(file.path))).metadata["avro.schema"]
    partitions = s3.client("glue").get_partitions(DatabaseName=database, TableName="t")
    for each in (tables_in(s3, database)["t"], *partitions["Partitions"]):
        assert each["StorageDescriptor"]["SerdeInfo"]["Parameters"] == {
            "avro.schema.literal": written
        }


@pytest.mark.jvm
def test_trino_reads_avro_changes_through_a_split_view(glued, trino, s3, monkeypatch):
    monkeypatch.setattr("cdc_assets.catalog.glue._VIEW_BYTES", 1)
    db, lake = glued.database, glued.settings["lake"] | {"format": "avro"}
    glued.configure(sinks={}, lake=lake, tables={f"{db}.every": {"from": f"{db}.t?"}})
    glued.check(TABLE.replace(" t ", " t1 ") + TABLE.replace(" t ", " t2 "))
    glued.check("DELETE FROM t1 WHERE id = 1")
    glued.check("ALTER TABLE t1 ADD n DECIMAL(5, 2) DEFAULT 1.25;\nDELETE FROM t1;\nDELETE FROM t2")
    assert len(tables_in(s3, f"{db}_changes")) == 5
    select = f"SELECT id, CAST(n AS VARCHAR), at FROM lake.{db}_changes.every ORDER BY 1, 2"
    at = 1577934245678000
    assert trino.sql(select) == [(1, None, at), (1, None, at), (2, "1.25", None), (2, None, None)]
