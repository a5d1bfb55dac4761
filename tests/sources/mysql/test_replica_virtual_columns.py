import pytest

from tests.pipeline import Pipeline
from tests.servers.mysql import start
from tests.servers.replication import catch_up, promote, replicate


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def test_virtual_columns_that_a_replica_logs_after_a_partial_image(tmp_path, version):
    with (
        start(version, tmp_path / "primary") as primary,
        start(version, tmp_path / "replica") as replica,
    ):
        replicate(replica, primary)
        with Pipeline(primary, tmp_path / "work", "shop", {"url": replica.url}) as pipeline:
            for script in (
                "CREATE TABLE t (id INT PRIMARY KEY, v INT, g INT AS (LENGTH(id)) VIRTUAL,"
                " h BIGINT AS (CRC32(v)) VIRTUAL);\n"
                "INSERT INTO t (id, v) VALUES (2, 0), (150, 0)",
                "SET binlog_row_image = MINIMAL;\nUPDATE t SET v = 1",
            ):
                pipeline.run(script)
                catch_up(replica, primary)
                pipeline.check()
            pipeline.run("UPDATE t SET v = 2")
            catch_up(replica, primary)
            promote(replica)
            pipeline.check()
