"""Spark and Trino, both in UTC+8, as readers of the Iceberg tables."""

import pytest

from cdc_assets.steps.compact import compact
from cdc_assets.steps.sync import sync
from tests.iceberg.readers import READERS, assert_iceberg_equal
from tests.lakes import succeeded
from tests.scenarios.cases import STEPS
from tests.servers import iceberg
from tests.servers import trino as trino_server
from tests.sinks.hudi_readers import assert_sql_equal

pytestmark = pytest.mark.jvm
ZONE = "Asia/Shanghai"
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT);\nINSERT INTO t VALUES (1, 'a', 'b')"


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    with iceberg.start_rest(tmp_path_factory.mktemp("rest")) as server:
        yield server


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="module")
def spark(tmp_path_factory, rest, warehouse):
    catalogs = {
        "rest": {
            "type": "rest",
            "uri": rest.url,
            "io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
        },
        "folder": {"type": "hadoop", "warehouse": f"file://{warehouse}/iceberg"},
    }
    with iceberg.start_spark(tmp_path_factory.mktemp("spark"), catalogs, ZONE) as server:
        yield server


def in_utc(spark):
    """Only TIMESTAMP's text depends on the session's zone. The process stays in its own."""
    return lambda select: spark.sql("SET spark.sql.session.timeZone=UTC", select)


def test_spark_reads_by_folder_and_by_catalog(
    pipeline, spark, rest, warehouse, small_ranges, clock
):
    db, tables = pipeline.database, {"*": {"daily": True, "history": True}}
    catalog = {"url": f"iceberg+{rest.url}"}
    pipeline.configure(lake={"url": str(warehouse)}, catalog=catalog, tables=tables)
    for step in STEPS:
        clock.advance(days=1)
        pipeline.check(step)
        for name in ("rest", "folder"):
            assert_sql_equal(pipeline, in_utc(spark), f"{name}.{db}", "spark")
    succeeded(compact(pipeline.lake()))
    for select in (
        "SELECT dt, _cdc_op, id FROM {}_changes.kinds ORDER BY _cdc_seq",
        "SELECT dt, count(*) FROM {}_daily.pairs GROUP BY 1 ORDER BY 1",
        "SELECT count(*), count(_cdc_valid_to) FROM {}_history.kinds",
    ):
        assert spark.sql(select.format(f"rest.{db}")) == pipeline.query(select.format(db))


def test_spark_can_neither_delete_the_files_nor_change_the_rows_for_long(pipeline, spark, rest):
    name = f"rest.{pipeline.database}.t"
    pipeline.configure(catalog={"url": f"iceberg+{rest.url}"})
    pipeline.check(TABLE)
    with pytest.raises(Exception, match="GC is disabled"):
        spark.sql(f"DROP TABLE {name} PURGE")
    spark.sql(f"DELETE FROM {name}")
    pipeline.run("INSERT INTO t (id) VALUES (2)")
    [fault] = sync(pipeline.lake()).faults
    assert "Someone else committed" in str(fault)
    assert spark.sql(f"SELECT id FROM {name} ORDER BY id") == [(1,), (2,)]


def test_files_and_deletes_of_the_spark_engine(pipeline, spark, rest, small_ranges):
    engine = {"url": spark.url, "min_size": 0}
    pipeline.configure(engine=engine, catalog={"url": f"iceberg+{rest.url}"})
    pipeline.check(STEPS[0] + "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT)")
    pipeline.check(STEPS[1] + f"INSERT INTO t VALUES {', '.join(f'({n}, 1, 2)' for n in range(9))}")
    pipeline.check("ALTER TABLE t CHANGE a b TEXT, CHANGE b a TEXT;\nDELETE FROM t WHERE id = 4")
    pipeline.check("UPDATE t SET a = 'new' WHERE id = 7")
    base, *later = pipeline.lake().current(pipeline.table("t")).files
    assert (base.crc32, sum(each.rows for each in later if each.deletes_from)) == (None, 2)
    assert (1, "0", "8") in [(each.field_id, each.lower, each.upper) for each in base.bounds]
    assert_iceberg_equal(pipeline.lake(), readers=READERS)
    assert_sql_equal(pipeline, in_utc(spark), f"rest.{pipeline.database}", "spark")


def test_trino_reads_through_glue(pipeline, s3, tmp_path, monkeypatch, small_ranges):
    monkeypatch.setenv("TZ", ZONE)
    db, shards = pipeline.database, {"from": f"{pipeline.database}.t?", "history": True}
    pipeline.configure(
        lake={"url": f"{s3.bucket()}/lake"},
        catalog={"url": "glue://us-east-1"},
        tables={f"{db}.every": shards},
    )
    with trino_server.start(tmp_path / "trino", s3, {"lake": "iceberg"}) as trino:

        def ask(select):
            # Trino adds the zone's name to the text of a TIMESTAMP.
            rows = trino.sql(select)
            return [[text and text.removesuffix(" UTC") for text in row] for row in rows]

        for step in STEPS:
            pipeline.check(step)
            assert_sql_equal(pipeline, ask, f"lake.{db}", "trino")
        for shard in "12":
            pipeline.run(f"CREATE TABLE t{shard} (id INT PRIMARY KEY)")
            pipeline.run(f"INSERT INTO t{shard} VALUES ({shard}), (8), (9)")
        pipeline.sync()
        pipeline.check("DELETE FROM t1 WHERE id = 9")
        found = trino.sql(f"SELECT _cdc_origin, sum(id) FROM lake.{db}.every GROUP BY 1 ORDER BY 1")
        assert found == [(f"main:{db}.t1", 9), (f"main:{db}.t2", 19)]
        assert trino.sql(f"SELECT count(_cdc_valid_to) FROM lake.{db}_history.every") == [(1,)]
