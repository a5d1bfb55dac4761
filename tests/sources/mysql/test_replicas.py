"""A replica has only what it has applied."""

import time
from datetime import UTC, datetime

import pytest

from cdc_assets.mysql.connection import GRANTS
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync
from tests.servers.mysql import galera_nodes, replication_group, start
from tests.servers.replication import catch_up, promote, replicate, run, until

KINDS = ["8.4", pytest.param("mariadb", marks=pytest.mark.system)]


@pytest.fixture(params=KINDS)
def shop(request, pipeline_on, tmp_path):
    """It writes to a primary, and reads a replica with the three grants."""
    with (
        start(request.param, tmp_path / "primary") as primary,
        start(request.param, tmp_path / "replica") as replica,
    ):
        replicate(replica, primary)
        pipeline = pipeline_on(primary, source={"url": replica.url.replace("root", "cdc")})
        pipeline.replica, pipeline.mariadb = replica, request.param == "mariadb"
        pipeline.run(f"CREATE USER cdc;\n{GRANTS} cdc;\nCREATE TABLE t (id INT PRIMARY KEY)")
        catch_up(replica, primary)
        pipeline.check()
        yield pipeline


def source_status(pipeline):
    return status(pipeline.lake()).sources[0]


def test_watermark_waits_for_a_stopped_or_lagging_replica(shop):
    run(shop.replica, "STOP SLAVE IO_THREAD")
    assert "is not running" in source_status(shop).fault
    run(shop.replica, "START SLAVE; STOP SLAVE SQL_THREAD")
    until(lambda: "SQL thread" in source_status(shop).fault)
    shop.run("INSERT INTO t VALUES (1)")
    written = datetime.now(UTC)
    [fault] = sync(shop.lake()).faults
    assert "its SQL thread is not running" in str(fault)
    found = source_status(shop)
    assert found.fault and found.lag_seconds > 0 and found.complete_until < written

    if shop.mariadb:
        shop.replica.sql("SET sql_log_bin = 0; GRANT SLAVE MONITOR ON *.* TO cdc")
    with shop.replica.connect(database=shop.database) as blocker:
        blocker.query("LOCK TABLES t READ")
        time.sleep(2)
        run(shop.replica, "START SLAVE")
        until(lambda: source_status(shop).lag_seconds >= 2 and not source_status(shop).fault)
        shop.replica.sql("CREATE USER own")
        shop.sync()
        assert source_status(shop).complete_until < written

    catch_up(shop.replica, shop.server)
    shop.check()
    until(lambda: shop.sync() and source_status(shop).complete_until > written)

    promote(shop.replica)
    shop.replica.sql(f"REVOKE ALL, GRANT OPTION FROM cdc; {GRANTS} cdc")
    shop.sync()
    assert source_status(shop).lag_seconds == 0


def assert_watermark_waits_for_the_queue(pipeline, member):
    """Hold up the member's applier with a lock, and then let it go."""
    count = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = %s"
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY)")
    until(lambda: member.sql(count, pipeline.database) == [(1,)])
    pipeline.check()
    with member.connect() as blocker:
        blocker.query("FLUSH TABLES WITH READ LOCK")
        pipeline.run("INSERT INTO t VALUES (1)")
        written = datetime.now(UTC)
        time.sleep(1.5)
        pipeline.sync()
        found = source_status(pipeline)
        assert found.complete_until < written and found.lag_seconds >= 1.5
    until(lambda: pipeline.sync() and source_status(pipeline).complete_until > written)
    pipeline.assert_equal()


@pytest.mark.system
def test_watermark_waits_for_a_galera_nodes_queue(pipeline_on, tmp_path):
    with galera_nodes(tmp_path) as (first, second):
        source = {"url": second.url, "max_connections": 4, "max_rows_per_second": 1000}
        assert_watermark_waits_for_the_queue(pipeline_on(first, source=source), second)


@pytest.mark.system
def test_watermark_waits_for_a_group_members_queue(pipeline_on, tmp_path):
    with replication_group(tmp_path) as (first, second):
        pipeline = pipeline_on(first, source={"url": second.url})
        assert_watermark_waits_for_the_queue(pipeline, second)
        second.sql("STOP GROUP_REPLICATION")
        [fault] = sync(pipeline.lake()).faults
        assert "OFFLINE in its replication group" in str(fault)
