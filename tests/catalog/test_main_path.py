"""From a commit in MySQL, through Dagster's sensors and HDFS, to a SELECT on a HiveServer2."""

import dagster as dg
import pytest

from tests.assets.daemon import Daemon
from tests.catalog.readers import Reader
from tests.servers import hdfs, hive

pytestmark = pytest.mark.jvm

TABLE = """
CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(20), price DECIMAL(12, 2), at DATETIME(6),
  stamp TIMESTAMP(3) NULL);
SET time_zone = '+00:00';
"""
AT, STAMP = "1000-01-01 10:20:30.123456", "2024-03-05 10:20:30.123"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with hdfs.start(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("hive")
    with hive.start(folder, "4.0.1", "Asia/Shanghai", hdfs=cluster) as started:
        yield Reader(started.url)


@pytest.mark.parametrize("format", ["avro", "parquet"])
def test_a_commit_reaches_hive(pipeline, cluster, server, format):
    db, settings = pipeline.database, {"conf_dir": str(cluster.conf_dir), "user": "etl"}
    lake = {"url": cluster.home("etl"), "hdfs": settings, "format": format}
    tables = {f"{db}.t": {"partition_by": ["land"]}}
    pipeline.configure({"interval": "0s"}, lake=lake, tables=tables, **server.sections)
    pipeline.check(TABLE)
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(pipeline, instance)
        pipeline.run(f"INSERT INTO t VALUES (1, 'United States', 9.95, '{AT}', '{STAMP}')")
        daemon.settle()
        server.assert_equal(pipeline)
        pipeline.run("ALTER TABLE t ADD note TEXT;\nUPDATE t SET note = '数据', price = 10")
        daemon.settle()
    server.assert_equal(pipeline)
    changes = server.sql(
        "SELECT `_cdc_op`, CAST(price AS string), note, CAST(`at` AS string),"
        f" substr(CAST(stamp AS string), 1, 23) FROM {db}_changes.t WHERE by_land = 'United States'"
    )
    assert sorted(changes) == [
        ("insert", "9.95", None, AT, STAMP),
        ("update_after", "10.00", "数据", AT, STAMP),
        ("update_before", "9.95", None, AT, STAMP),
    ]
    files = {row[0] for row in server.sql(f"SELECT INPUT__FILE__NAME FROM {db}_changes.t")}
    assert files and all(f.startswith(lake["url"]) and f.endswith(f".{format}") for f in files)
