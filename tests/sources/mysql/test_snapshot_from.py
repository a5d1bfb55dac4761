"""Full reads from a replica, while the binlog comes from the primary."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import cdc_assets
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import read_progress
from cdc_assets.mysql import throttle
from cdc_assets.mysql.connection import GRANTS, connect
from cdc_assets.mysql.replica import replica_status
from cdc_assets.steps.sync import sync
from tests.servers.mysql import start
from tests.servers.replication import catch_up, replicate, run, until
from tests.sources.mysql.test_limits import general_log, reading_sessions
from tests.test_docs import blocks

TABLES = """
CREATE TABLE t (id INT PRIMARY KEY, v INT);
CREATE TABLE heap (id INT, v INT);
INSERT INTO t VALUES (1, 1), (2, 2);
INSERT INTO heap VALUES (1, 1), (1, 1)
"""


@pytest.fixture(scope="module", params=["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def servers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    with (
        start(request.param, folder / "primary") as primary,
        start(request.param, folder / "replica") as replica,
    ):
        replicate(replica, primary)
        primary.sql(f"CREATE USER cdc IDENTIFIED BY 's3cret'; {GRANTS} cdc")
        if request.param == "mariadb":
            primary.sql("GRANT SLAVE MONITOR ON *.* TO cdc")
        yield primary, replica


@pytest.fixture
def shop(pipeline_on, servers):
    primary, replica = servers
    source = {"user": "cdc", "password": "s3cret"}
    source["snapshot_from"] = f"mysql://127.0.0.1:{replica.port}"
    pipeline = pipeline_on(primary, source=source)
    pipeline.replica = replica
    pipeline.run(TABLES)
    catch_up(replica, primary)
    return pipeline


def detail(shop):
    return cdc_assets.status(shop.config_file, tables="*.t").tables[0].detail or ""


def test_the_guide_loads_from_the_replica_alone(shop):
    [config] = blocks("load-from-a-replica.md", "yaml")
    config = config.replace("db1:3306", f"127.0.0.1:{shop.server.port}")
    config = config.replace("db2:3306", f"127.0.0.1:{shop.replica.port}")
    shop.config_file.write_text(json.dumps(yaml.safe_load(config.replace("shop", shop.database))))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "MYSQL_PASSWORD": "s3cret"}
    script = "".join(blocks("load-from-a-replica.md", "sh"))
    with general_log(shop.server) as primary, general_log(shop.replica) as replica:
        said = subprocess.check_output(["sh", "-ec", script], text=True, cwd=shop.folder, env=env)
    assert "Full reads go to the replica" in said
    assert reading_sessions(replica) and not reading_sessions(primary)
    assert not [command for _, command, _ in replica if command.startswith("Binlog Dump")]
    shop.configure()
    assert not shop.check().snapshots


def test_a_read_waits_until_the_replica_has_caught_up(shop, monkeypatch):
    monkeypatch.setattr(read_progress, "FIRST_SECONDS", 0)
    monkeypatch.setattr(read_progress, "EVERY_SECONDS", 0.05)
    with ThreadPoolExecutor(1) as pool:
        with shop.replica.connect(database=shop.database) as blocker:
            blocker.query("LOCK TABLES t READ")
            # Capture begins after this, so only the snapshot can bring it in.
            shop.run("UPDATE t SET v = 5;\nDELETE FROM heap LIMIT 1")
            cdc_assets.capture(shop.config_file)
            syncing = pool.submit(shop.sync)
            until(lambda: "to catch up" in detail(shop))
            shop.run("INSERT INTO t VALUES (3, 3);\nINSERT INTO heap VALUES (2, 2)")
        syncing.result()
    shop.assert_equal()


def test_reads_pause_above_a_replicas_delay(shop, monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_PAUSE_SECONDS", 0)
    source = {"url": shop.replica.url, "snapshot_from": None, "pause_above": {"replica_delay": 60}}
    shop.configure(source)
    with shop.replica.connect(database=shop.database) as blocker:
        blocker.query("LOCK TABLES t READ")
        # The delay is counted from the time that the event carries.
        shop.run("SET timestamp = UNIX_TIMESTAMP() - 600")
        shop.run("SET /*!80001 original_commit_timestamp = 1000000 * @@timestamp DIV 1, */ @a = 1")
        shop.run("UPDATE t SET v = 5")
        until(lambda: lag(shop) > 60)
        with general_log(shop.replica) as seen:
            faults = sync(shop.lake()).faults
    assert "s behind its primary" in str(faults[0]) and not reading_sessions(seen)
    shop.run("SET timestamp = DEFAULT;\nUPDATE t SET v = 6")
    catch_up(shop.replica, shop.server)
    until(lambda: lag(shop) < 60)
    throttle._loads.clear()
    shop.check()


def lag(shop):
    with connect(MySQLSource(url=shop.replica.url)) as conn:
        return replica_status(conn).delay


def test_a_replica_that_may_lack_rows_is_refused(shop, mysql):
    def refused(words):
        assert words in str(sync(shop.lake()).faults[0])
        assert words in str(list(cdc_assets.doctor(shop.config_file)))

    mariadb = "MariaDB" in shop.server.sql("SELECT VERSION()")[0][0]
    ignore = "SET GLOBAL replicate_ignore_db = '{}'"
    ignore = ignore if mariadb else "CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB = ({})"
    run(shop.replica, "STOP SLAVE")
    refused("is not running")
    run(shop.replica, ignore.format("other"))
    refused("replicate_ignore_db")
    run(shop.replica, ignore.format("") + "; START SLAVE")
    shop.configure({"snapshot_from": {"url": mysql.url, "password": ""}})
    refused("does not replicate from")
