"""Whatever happens to the server or the way to it, sync recovers or says what to do."""

import threading
import time

import pytest

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.mysql.binlog import blocks, chunks
from cdc_assets.mysql.connection import GRANTS, connect
from cdc_assets.mysql.server import UnrelatedServer, server_identity
from cdc_assets.sources.mysql import session, snapshot
from cdc_assets.steps.capture import capture
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync
from tests.servers.mysql import start
from tests.servers.proxy import Proxy
from tests.servers.replication import catch_up, promote, purge, replicate, reset

KINDS = [
    pytest.param(("8.4", True), id="8.4"),
    pytest.param(("5.7", False), id="5.7-offsets"),
    pytest.param(("mariadb", True), id="mariadb", marks=pytest.mark.system),
]
CREATE = "CREATE TABLE t (id INT PRIMARY KEY, note TEXT);"


@pytest.fixture(scope="module", params=KINDS)
def own(request, tmp_path_factory):
    version, gtids = request.param
    with start(version, tmp_path_factory.mktemp("own"), gtids) as server:
        server.kind = request.param
        yield server


@pytest.fixture
def shop(pipeline_on, own):
    pipeline = pipeline_on(own)
    pipeline.check(f"{CREATE}\n{inserts([0])}")
    return pipeline


def inserts(ids, size=10):
    return "".join(f"INSERT INTO t VALUES ({id}, REPEAT('{id % 10}', {size}));\n" for id in ids)


def changed_ids(pipeline):
    rows = pipeline.query("SELECT id FROM {db}_changes.t ORDER BY _cdc_seq")
    return [id for (id,) in rows]


def gaps(pipeline):
    [source] = status(pipeline.lake()).sources
    return [gap.reason for gap in source.gaps]


@pytest.mark.parametrize("fault", ["cut", "hang", "flip"])
def test_fault_in_mid_event_is_got_over(pipeline, fault):
    with Proxy(pipeline.server.port) as proxy:
        pipeline.configure({"url": proxy.url, "timeout": "2s" if fault == "hang" else "1m"})
        pipeline.check(CREATE)
        proxy.fail(fault, 150_000)
        pipeline.check(inserts(range(20), 20_000))
        assert proxy.faults == 1
        assert changed_ids(pipeline) == list(range(20))
        assert gaps(pipeline) == []


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_fault_in_mid_chunk_is_got_over(pipeline, fault, monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 10)
    with Proxy(pipeline.server.port) as proxy:
        pipeline.configure({"url": proxy.url, "timeout": "2s" if fault == "hang" else "1m"})
        pipeline.run(f"{CREATE}\n{inserts(range(40), 20_000)}")
        proxy.fail(fault, 150_000)
        pipeline.check()
        assert proxy.faults == 1


def test_connection_that_keeps_breaking_ends_in_a_message(pipeline, monkeypatch):
    monkeypatch.setattr(session, "_PAUSES", (0, 0))
    with Proxy(pipeline.server.port) as proxy:
        pipeline.configure({"url": proxy.url})
        pipeline.check(CREATE)
        pipeline.run(inserts(range(20), 20_000))
        proxy.fail("cut", *[150_000] * 9)
        with pytest.raises(SourceUnavailable, match=r"broke .* Nothing is lost"):
            pipeline.sync()
        proxy.fail(None)
        pipeline.check()
        assert changed_ids(pipeline) == list(range(20))


def test_server_that_crashes_in_mid_event_is_waited_for(shop):
    with Proxy(shop.server.port) as proxy:
        shop.configure({"url": proxy.url})
        shop.run(inserts(range(1, 20), 20_000))
        proxy.fail("hang", 150_000)

        def crash():
            while not proxy.faults:
                time.sleep(0.01)
            shop.server.kill()
            proxy.drop_connections()
            shop.server.restart()

        thread = threading.Thread(target=crash)
        thread.start()
        shop.sync()
        thread.join()
        shop.reconnect()
        shop.check(inserts([20]))
        assert changed_ids(shop) == list(range(1, 21))
        assert gaps(shop) == []


@pytest.mark.parametrize(("lose", "reason"), [(purge, "has purged"), (reset, "was reset")])
def test_lost_log_is_mended_by_a_new_read_and_shows_as_a_gap(shop, lose, reason):
    shop.run("ALTER TABLE t ADD more INT;\nCREATE TABLE u (id INT);\nINSERT INTO u VALUES (1);")
    shop.run("INSERT INTO t VALUES (1, 'unlogged', 1);\nDELETE FROM t WHERE id = 0;")
    lose(shop.server)
    shop.check("INSERT INTO t VALUES (2, 'after', 2)")
    shop.check("INSERT INTO t VALUES (3, 'followed again', 3)")
    [gap] = gaps(shop)
    assert reason in gap
    assert changed_ids(shop)[-1] == 3


def test_log_lost_again_before_the_new_read_caught_up_stops_with_the_fix(shop):
    shop.run(inserts([1]))
    purge(shop.server)
    capture(shop.lake(), "main")
    shop.run(inserts([2]))
    purge(shop.server)
    with pytest.raises(CdcError, match=r"happened again .* SET GLOBAL \w*expire_logs"):
        sync(shop.lake())
    shop.check(inserts([3]))


def test_damaged_log_is_mended_by_a_new_read(shop, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 10_000)
    shop.run(inserts(range(1, 10), 20_000))
    file, size, *_ = shop.server.sql("SHOW BINARY LOGS")[-1]
    with (shop.server.data / file).open("r+b") as log:
        log.seek(size - 10_000)
        log.write(b"rot")
    shop.check()
    shop.server.sql("FLUSH BINARY LOGS")
    [gap] = gaps(shop)
    assert "checksum" in gap


def test_clock_that_jumps_never_moves_a_change_back(shop):
    server, account = shop.server, f"clock_{shop.database}"
    server.sql(f"CREATE USER {account}; {GRANTS} {account}")
    shop.configure({"url": server.url.replace("root", account)})
    try:
        for id, days in enumerate([0, -3, 0, 2, 0], 1):
            # Both the writer and capture see the server's clock moved.
            jump = f"SET timestamp = {time.time() + days * 86400}"
            server.sql("SET GLOBAL init_connect = %s", jump)
            shop.check(f"{jump};\n{inserts([id])}")
    finally:
        server.sql("SET GLOBAL init_connect = ''")
    assert changed_ids(shop) == [1, 2, 3, 4, 5]
    times = shop.query("SELECT epoch_us(_cdc_ts) FROM {db}_changes.t ORDER BY _cdc_seq")
    assert times == sorted(times)


def test_unrelated_server_stops_the_run_until_it_is_confirmed(shop, tmp_path):
    with start(shop.server.kind[0], tmp_path, shop.server.kind[1]) as stranger:
        stranger.sql(f"CREATE DATABASE {shop.database}; USE {shop.database}; {CREATE}")
        stranger.sql(f"USE {shop.database}; {inserts(range(50, 99))}")
        shop.configure({"url": stranger.url})
        with pytest.raises(UnrelatedServer, match="confirm_server") as refusal:
            shop.sync()
        shop.assert_equal()
        with connect(MySQLSource(url=stranger.url)) as conn:
            assert f'"{server_identity(conn)}"' in str(refusal.value)
            shop.configure({"confirm_server": server_identity(conn)})
        shop.server = stranger
        shop.reconnect()
        shop.check(inserts([100]))
        shop.check(inserts([101]))


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def test_failover_loses_and_doubles_nothing(version, pipeline_on, tmp_path):
    with start(version, tmp_path / "a") as primary, start(version, tmp_path / "b") as replica:
        replicate(replica, primary)
        shop = pipeline_on(primary, source={"url": f"{primary.url},127.0.0.1:{replica.port}"})
        shop.check(f"{CREATE}\nCREATE TABLE keyless (n INT);")
        shop.check(f"{inserts(range(5))}INSERT INTO keyless VALUES (1), (1);")
        shop.run(f"{inserts(range(5, 10))}FLUSH BINARY LOGS;\nINSERT INTO keyless VALUES (1);")
        catch_up(replica, primary)
        primary.kill()
        promote(replica)
        shop.server = replica
        shop.reconnect()
        assert not shop.check(inserts(range(10, 15))).snapshots
        assert not shop.check(inserts([15])).snapshots
        assert changed_ids(shop) == list(range(16))
