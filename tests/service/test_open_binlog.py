"""A follower keeps its connections, and notices all that a new one would."""

import time

import pytest

import cdc_assets
from cdc_assets.mysql.binlog import tail
from cdc_assets.sources import source_of
from cdc_assets.sources.mysql import discovery, link
from cdc_assets.steps.capture import capture_source
from tests.servers.mysql import start
from tests.servers.proxy import Proxy


@pytest.fixture(scope="module", params=["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def own(request, tmp_path_factory):
    with start(request.param, tmp_path_factory.mktemp("own")) as server:
        yield server


@pytest.fixture
def followed(own, pipeline_on, monkeypatch):
    monkeypatch.setattr(tail, "_STALLED_SECONDS", 1.0)
    with Proxy(own.port) as proxy:
        pipeline = pipeline_on(own)
        pipeline.configure(source={"url": own.url.replace(str(own.port), str(proxy.port))})
        pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
        source = source_of(cdc_assets.load_config(pipeline.config_file), "main")
        source.stay_connected()

        def step(sql):
            pipeline.run(sql)
            return capture_source(pipeline.lake(), source)

        pipeline.step, pipeline.source, pipeline.proxy = step, source, proxy
        step("INSERT INTO t VALUES (1, 'a')")
        yield pipeline
        source.disconnect()


def test_later_captures_open_no_connection(followed):
    def connections(session):
        with session.cursor() as cursor:
            cursor.execute("SHOW GLOBAL STATUS LIKE 'Connections'")
            return cursor.fetchone()[1]

    with followed.server.connect(database=followed.database) as session:
        before = connections(session)
        for sql in (
            "INSERT INTO t VALUES (2, REPEAT('b', 60000))",
            "ALTER TABLE t ADD n INT",
            "UPDATE t SET n = id",
        ):
            session.query(sql)
            assert followed.source.has_moved(followed.lake().source("main"))
            capture_source(followed.lake(), followed.source)
            assert not followed.source.has_moved(followed.lake().source("main"))
        assert connections(session) == before
    cdc_assets.merge(followed.config_file)
    followed.assert_equal()


def test_tables_are_listed_only_after_ddl_or_now_and_then(followed, monkeypatch):
    listings, list_tables = [], discovery.list_tables
    monkeypatch.setattr(discovery, "list_tables", lambda c: listings.append(1) or list_tables(c))
    followed.step("INSERT INTO t VALUES (2, 'b')")
    assert not listings
    followed.step("CREATE TABLE u SELECT 1 AS id")
    assert listings
    followed.run("SET sql_log_bin = 0;\nCREATE TABLE unlogged (id INT);\nSET sql_log_bin = 1")
    monkeypatch.setattr(link, "_LISTING_SECONDS", 0)
    followed.step("INSERT INTO t VALUES (3, 'c')")
    assert followed.table("unlogged").snapshot_request


def test_it_goes_on_after_heartbeats_a_new_file_and_another_capture(followed):
    time.sleep(1.2)
    assert followed.step("INSERT INTO t VALUES (2, 'b')").rows == 1
    assert followed.step("FLUSH BINARY LOGS;\nINSERT INTO t VALUES (3, 'c')").rows == 1
    assert followed.step("INSERT INTO t VALUES (4, 'd')").rows == 1
    followed.check("INSERT INTO t VALUES (5, 'e')")
    assert followed.step("INSERT INTO t VALUES (6, 'f')").rows == 1
    [(dump,)] = followed.run(
        "SELECT MAX(id) FROM information_schema.processlist WHERE command = 'Binlog Dump'"
    )
    assert followed.step(f"KILL {dump};\nINSERT INTO t VALUES (7, 'g')").rows == 1
    cdc_assets.merge(followed.config_file)
    followed.assert_equal()


def test_a_reset_log_is_noticed_though_it_has_grown_past_the_checkpoint(followed):
    mariadb = "mariadb" in followed.run("SELECT VERSION()")[0][0].lower()
    reset = "RESET MASTER" if mariadb else "RESET BINARY LOGS AND GTIDS"
    followed.source.disconnect()
    followed.step(reset)
    followed.sync()
    followed.step("INSERT INTO t VALUES (2, 'b')")
    followed.step(f"{reset};\nINSERT INTO t VALUES (3, REPEAT('c', 5000))")
    [table] = followed.lake().tables()
    assert table.snapshot_request
    followed.check("INSERT INTO t VALUES (4, 'd')")
