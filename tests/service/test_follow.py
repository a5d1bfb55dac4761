"""`sync --follow` keeps a lake equal to its source through whatever happens meanwhile."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pyiceberg.table import StaticTable

import cdc_assets
from cdc_assets import CdcError, ConfigError
from cdc_assets.demo.server import free_port
from cdc_assets.service import chores, lease, worker, workers
from cdc_assets.service.follower import Service
from tests.iceberg.readers import assert_iceberg_equal
from tests.kafka.downstream import Downstream
from tests.lakes import files_holding
from tests.servers.proxy import Proxy
from tests.servers.replication import until
from tests.sources.canal_relay import CanalRelay
from tests.tables.test_changes_folder import assert_each_change_once

COMMAND = Path(sys.executable).with_name("cdc-assets")
KEY = "0123456789abcdef" * 2
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT);\nINSERT INTO t VALUES (1, 'a')"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(worker, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(worker, "LONGEST_PAUSE", 0.2)


@contextmanager
def following(config, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cdc_assets.follow, config, stop=stop, **options)
        try:
            yield running
        finally:
            stop.set()
    running.result()


@contextmanager
def service(pipeline, *options):
    command = [COMMAND, "sync", "--follow", "-c", pipeline.config_file, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(process, words):
    assert any(words in line for line in process.stderr), f"It ended without: {words}"


def is_equal(pipeline):
    try:
        pipeline.assert_equal()
    except (AssertionError, CdcError):
        return False
    return True


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}") as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        (sample.name.removeprefix("cdc_assets_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_it_loads_and_follows_ddl_and_masks_beside_other_commands(pipeline, tmp_path):
    name, config = f"{pipeline.database}.t", pipeline.config_file
    pipeline.configure(
        tables={name: {"hash": ["secret"], "history": True}},
        hash_key=KEY,
        sinks={"files": {"type": "envelope", "url": str(tmp_path / "sink")}},
    )
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, secret TEXT)")
    pipeline.run("INSERT INTO t VALUES (0, 0, 'private-0')")
    pipeline.lake()

    def rows():
        try:
            return pipeline.query("SELECT id, n FROM {db}.t ORDER BY id")
        except CdcError:
            return None

    with (
        following(config),
        closing(pipeline.server.connect()) as busy,
        ThreadPoolExecutor() as pool,
    ):
        until(lambda: rows() == [(0, 0)])
        done = threading.Event()

        def write():
            while not done.wait(0.02):
                busy.cursor().execute(f"UPDATE {name} SET n = n + 1 WHERE id = 0")

        writing = pool.submit(write)
        try:
            pipeline.run(
                """INSERT INTO t VALUES (1, 1, 'private-1'), (2, 424242, 'private-2');
                ALTER TABLE t ADD note TEXT, RENAME COLUMN secret TO hidden;
                DELETE FROM t WHERE id = 2;
                INSERT INTO t VALUES (3, 3, 'private-3', 'x')"""
            )
            until(lambda: [row[0] for row in rows()] == [0, 1, 3])
            cdc_assets.publish(config)
            assert cdc_assets.erase(name, ["2"], config).rows
            assert [(each.differing, each.fault) for each in cdc_assets.verify(config)] == [
                (0, None)
            ]
        finally:
            done.set()
        writing.result()
    assert rows() == pipeline.run("SELECT id, n FROM t ORDER BY id")
    after = "SELECT n FROM {db}_changes.t WHERE id = 0 AND _cdc_op = 'update_after'"
    assert set(Counter(pipeline.query(after)).values()) == {1}
    assert not pipeline.query("FROM {db}_changes.t WHERE id = 2")
    assert not files_holding(tmp_path, "private-")
    folder = pipeline.folder / "lake" / "iceberg" / pipeline.database / "t"
    shown = StaticTable.from_metadata(str(folder)).scan().to_arrow().sort_by("id")
    assert list(zip(shown["id"].to_pylist(), shown["n"].to_pylist(), strict=True)) == rows()


def test_it_follows_a_topic(mysql, mock, tmp_path):
    downstream = Downstream(mock, tmp_path / "work", "canal-json", {})
    mysql.sql("CREATE DATABASE followed")
    with closing(CanalRelay(mysql)) as relay:
        for statement in TABLE.split(";\n"):
            relay.run("followed", statement)
        relay.flush(downstream)
        cdc_assets.sync(downstream.config_file)
        with following(downstream.config_file):
            for number in (2, 3):
                relay.run("followed", f"INSERT INTO t VALUES ({number}, 'b')")
                relay.flush(downstream)
                until(
                    lambda n=number: len(cdc_assets.read("followed.t", downstream.config_file)) == n
                )
    assert cdc_assets.read("followed.t", downstream.config_file)["id"].to_pylist() == [1, 2, 3]


def test_it_rides_out_outages_and_tells_of_them(pipeline, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0)
    port, lake, working = free_port(), pipeline.folder / "lake", threading.Lock()

    def one_at_a_time(step):
        def run(*arguments):
            with working:
                return step(*arguments)

        return run

    # A volume cannot be unmounted while it is being written, but a folder can be renamed.
    monkeypatch.setattr(worker.Worker, "_run", one_at_a_time(worker.Worker._run))
    monkeypatch.setattr(Service, "_take_turn", one_at_a_time(Service._take_turn))
    with Proxy(pipeline.server.port) as proxy:
        url = pipeline.server.url.replace(str(pipeline.server.port), str(proxy.port))
        pipeline.configure(source={"url": url})
        pipeline.check(TABLE)
        with following(pipeline.config_file, listen=f"127.0.0.1:{port}"):
            until(lambda: get(port, "/healthz") == (200, "ok\n") and metrics(port)["leader",])
            proxy.drop_connections()
            pipeline.run("INSERT INTO t VALUES (2, 'b')")
            until(lambda: is_equal(pipeline))
            until(lambda: metrics(port).get(("captured_rows_total", "main")) == 1)
            found, table = metrics(port), f"{pipeline.database}.t"
            assert 29 * 86_400 < found["binlog_purge_seconds", "main"] <= 30 * 86_400
            assert ("lag_seconds", "main") in found and ("table_rows", "main", table) in found

            with working:
                lake.rename(away := lake.with_name("away"))
            pipeline.run("INSERT INTO t VALUES (3, 'c')")
            until(lambda: "no lake" in get(port, "/healthz")[1])
            assert get(port, "/healthz")[0] == 503
            until(lambda: ("lag_seconds", "main") not in metrics(port))
            assert not lake.exists()
            away.rename(lake)
            until(lambda: is_equal(pipeline) and get(port, "/healthz")[0] == 200)


def is_idle():
    """Tell whether no chore's process is running."""
    found = (each.info for each in psutil.process_iter(["ppid", "cmdline"]))
    own = (each["cmdline"] or () for each in found if each["ppid"] == os.getpid())
    return not any("chores" in " ".join(words) for words in own)


def test_a_standby_takes_over_and_sigterm_ends_with_a_last_commit(pipeline):
    pipeline.check(TABLE)
    with service(pipeline) as first:
        await_line(first, "Following")
        with service(pipeline, "--every", "1h", "--log-format", "json") as second:
            line = json.loads(second.stderr.readline())
            assert f"Standing by, while process {first.pid}" in line["message"] and line["time"]
            first.kill()
            first.wait()
            pipeline.run("INSERT INTO t VALUES (2, 'b')")
            await_line(second, "Following")
            until(lambda: is_equal(pipeline))
            pipeline.run("INSERT INTO t VALUES (3, 'c')")
            second.send_signal(signal.SIGTERM)
            assert second.wait() == 0
    pipeline.assert_equal()
    assert lease.Lease("*").renew(pipeline.lake())


def test_a_lease_on_another_host_runs_out(pipeline, monkeypatch):
    lake, own = pipeline.lake(), lease.Lease("*")
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    other = lease.Lease("*")
    assert other.renew(lake) and not own.renew(lake)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", -1)
    assert own.renew(lake)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 30)
    assert not other.renew(lake)
    other.release(lake)
    assert own.renew(lake)


def test_it_takes_up_a_changed_file_or_says_why_it_stops(pipeline):
    name = f"{pipeline.database}.t"
    pipeline.configure(source={"exclude": [f"{pipeline.database}.u"]})
    pipeline.run(f"{TABLE};\nCREATE TABLE u (id INT PRIMARY KEY);\nINSERT INTO u VALUES (1)")
    pipeline.sync()
    with service(pipeline) as process:
        await_line(process, "Following")
        pipeline.configure(source={"exclude": []})
        until(lambda: is_equal(pipeline))
        pipeline.configure(tables={name: {"drop": ["v"]}})
        await_line(process, "confirm-masks")
        assert process.wait() == 2


def test_its_own_verify_finds_a_write_that_the_log_left_out(pipeline, monkeypatch):
    monkeypatch.setattr(workers, "VERIFY_SECONDS", 0.1)
    port = free_port()
    pipeline.check(TABLE)
    pipeline.run("SET sql_log_bin = 0;\nUPDATE t SET v = 'z'")
    with following(pipeline.config_file, listen=f"127.0.0.1:{port}"):
        until(lambda: "verify --repair" in get(port, "/healthz")[1])
        assert get(port, "/healthz")[0] == 503
    assert is_idle()


def test_a_chore_that_fails_gives_its_error(pipeline):
    with pytest.raises(CdcError, match="no lake"):
        processes = chores.ChoreProcesses(cdc_assets.load_config(pipeline.config_file), None)
        processes.run(chores.keep_up)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"every": "soon"}, "250ms"),
        ({"every": 0}, "above 0"),
        ({"listen": "9464"}, "127.0.0.1:9464"),
        ({"source": "mian"}, "main"),
    ],
)
def test_bad_options_are_refused(pipeline, options, words):
    pipeline.lake()
    with pytest.raises(ConfigError, match=words):
        cdc_assets.follow(pipeline.config_file, **options)


def test_it_makes_no_lake(pipeline):
    with pytest.raises(CdcError, match="To make a new one, run: cdc-assets sync"):
        cdc_assets.follow(pipeline.config_file)
    assert not (pipeline.folder / "lake").exists()


def test_the_open_day_is_joined_beside_capture_and_merges(pipeline, monkeypatch):
    monkeypatch.setattr(workers, "JOINED_COMMITS", 10)
    monkeypatch.setattr(workers, "JOIN_SECONDS", 0)
    pipeline.configure(lake={"keep_replaced": "1s"})
    pipeline.check(TABLE)
    folder = pipeline.folder / f"lake/{pipeline.database}_changes.db/t"
    seen = set()

    def small_files_have_gone():
        pipeline.run("UPDATE t SET v = MD5(v)")
        seen.update(files := set(folder.glob("*/0*.parquet")))
        return len(seen - files) >= 6

    with following(pipeline.config_file, every=0.05):
        until(small_files_have_gone)
    pipeline.check()
    # A switch that the end cut short is finished here.
    cdc_assets.compact(pipeline.config_file)
    assert len(assert_each_change_once(pipeline)) >= 20
    assert_iceberg_equal(pipeline.lake())
