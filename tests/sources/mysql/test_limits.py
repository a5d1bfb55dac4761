"""What the server sees of a full read: connections, rows, and the statements in its general log."""

import random
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import cdc_assets
from cdc_assets import CdcError, ConfigError
from cdc_assets.cli import main
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import read_progress
from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.model.reports import faults_of
from cdc_assets.model.stream import Cause, Reason
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql import slots, throttle
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.passwords import _recent
from cdc_assets.mysql.sessions import Sessions
from cdc_assets.mysql.tables import read_rows
from cdc_assets.sources.mysql import snapshot
from cdc_assets.sources.submit import request_snapshots
from cdc_assets.steps.scans import next_rounds
from cdc_assets.steps.snapshot import snapshot as snapshot_step
from tests.lakes import files_holding
from tests.servers.replication import until
from tests.service.test_follow import following, is_equal

READS = ("SELECT `id`, `v`", "SELECT SUM(")
ROWS = """
CREATE TABLE t (id INT PRIMARY KEY, v INT, email VARCHAR(20));
INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900)
  SELECT i, i, CONCAT('private-', i) FROM n
"""


@contextmanager
def general_log(server):
    """Give a list that afterwards holds each (session, command, text)."""
    server.sql("SET GLOBAL log_output = 'TABLE'; TRUNCATE mysql.general_log")
    server.sql("SET GLOBAL general_log = ON")
    seen = []
    try:
        yield seen
    finally:
        server.sql("SET GLOBAL general_log = OFF")
    select = "SELECT thread_id, command_type, CONVERT(argument USING latin1) FROM mysql.general_log"
    seen += server.sql(select)


def reading_sessions(seen):
    return {session for session, _, text in seen if text.startswith(READS)}


@pytest.fixture
def chunked(pipeline, monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 50)
    pipeline.run(ROWS)
    return pipeline


@contextmanager
def account(pipeline, options=""):
    name, server = f"u{pipeline.database}", pipeline.server
    server.sql(f"CREATE USER {name} IDENTIFIED BY 's3cret' {options}")
    server.sql(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}")
    yield name
    server.sql(f"DROP USER {name}")


def most_at_once(seen):
    """Count the sessions that capture or read, from their first such statement to their last."""
    spans = {}
    for at, (session, command, text) in enumerate(seen):
        if command.startswith("Binlog Dump") or text.startswith((*READS, "SELECT UNIX_TIMESTAMP")):
            spans[session] = spans.get(session, (at,))[0], at
    return max(
        sum(first <= at <= last for first, last in spans.values()) for at, _ in spans.values()
    )


def in_parallel(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [each.result() for each in [pool.submit(work) for work in works]]


def two_workers(pipeline):
    def part(number):
        lake = pipeline.lake()
        assert not faults_of(snapshot_step(lake, lake.tables(), (number, 2)))

    return [partial(part, number) for number in range(2)]


@contextmanager
def busy(pipeline, threads):
    """Keep so many of the server's threads running, at no cost."""
    server, running = pipeline.server, "SHOW GLOBAL STATUS LIKE 'Threads_running'"
    with server.connect() as holder, ThreadPoolExecutor(threads) as pool:
        holder.query("DO GET_LOCK('busy', 0)")
        try:
            for _ in range(threads):
                pool.submit(server.sql, "DO GET_LOCK('busy', 60)")
            until(lambda: int(server.sql(running)[0][1]) > threads)
            throttle._loads.clear()
            yield
        finally:
            holder.query("DO RELEASE_LOCK('busy')")


def status_of(pipeline, name="t"):
    [table] = cdc_assets.status(pipeline.config_file, tables=f"*.{name}").tables
    return table


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(throttle, "_SETTLE_SECONDS", 0.5)
    monkeypatch.setattr(slots, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(read_progress, "FIRST_SECONDS", 0)
    monkeypatch.setattr(read_progress, "EVERY_SECONDS", 0.05)


@pytest.mark.parametrize("most", [2, 3])
def test_max_connections_holds_for_all_runs_together(chunked, quick, most):
    chunked.run("ALTER TABLE t ADD slow CHAR(64) AS (SHA2(REPEAT(id, 20000), 256))")
    chunked.configure({"max_connections": most})
    capture = partial(cdc_assets.capture, chunked.config_file)
    capture()
    with general_log(chunked.server) as seen:
        in_parallel(*two_workers(chunked), capture, capture)
        capture()
        verify = partial(cdc_assets.verify, chunked.config_file)
        assert [each.differing for [each] in in_parallel(verify, verify)] == [0, 0]
    assert reading_sessions(seen) and most_at_once(seen) <= most
    assert not chunked.check().snapshots


@pytest.mark.parametrize("setting", [None, 2, 12])
def test_two_connections_do_for_everything(chunked, quick, setting):
    chunked.run("""
        ALTER TABLE t ADD slow CHAR(64) AS (SHA2(REPEAT(id, 5000), 256));
        CREATE TABLE child (id INT PRIMARY KEY,
          FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1), (2)
    """)
    with account(chunked, "WITH MAX_USER_CONNECTIONS 2") as name:
        chunked.configure({"user": name, "password": "s3cret", "max_connections": setting})
        chunked.check()
        chunked.check("DELETE FROM t WHERE id = 1")
        assert [each.differing for each in cdc_assets.verify(chunked.config_file)] == [0, 0]


def test_a_rate_spreads_the_rows_over_their_time(monkeypatch):
    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(throttle, "time", clock := Clock())
    pace, draw = (
        throttle.Pace(MySQLSource(host="h", max_rows_per_second=1000), 100),
        random.Random(1),
    )
    batches = [draw.randint(1, 500) for _ in range(2000)]
    for rows in batches:
        clock.now += rows / 5000
        pace.count(rows)
    assert clock.now - 100 == pytest.approx(sum(batches) / 1000, rel=0.01)


def test_workers_and_verifies_share_one_rate(chunked):
    chunked.configure({"max_rows_per_second": 1000})
    cdc_assets.capture(chunked.config_file)
    verify = partial(cdc_assets.verify, chunked.config_file)
    for works, rows in (two_workers(chunked), 900), ([verify, verify], 1800):
        fetched, began = chunked.rows_fetched(), time.monotonic()
        in_parallel(*works)
        # A load can only make it slower, so this bound holds on any machine.
        assert time.monotonic() - began >= rows / 1000
        assert rows <= chunked.rows_fetched() - fetched < 1.1 * rows
        chunked.check()


def test_a_slow_read_shows_its_progress_and_can_be_withdrawn(chunked, quick, monkeypatch):
    monkeypatch.setattr(snapshot, "_CHECK_SECONDS", 0)
    config = chunked.config_file
    chunked.check("""
        CREATE TABLE parent (id INT PRIMARY KEY);
        INSERT INTO parent SELECT id FROM t;
        ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE;
        ANALYZE TABLE t
    """)
    chunked.configure({"max_rows_per_second": 50})
    with ThreadPoolExecutor(1) as pool, general_log(chunked.server) as seen:
        reading = pool.submit(cdc_assets.snapshot, config, tables="*.t", again=True)
        until(lambda: (read := status_of(chunked).read) and read.rows)
        assert re.search(
            r"of about 900 rows, [\d,]+ a second, 0:\d\d:\d\d left", status_of(chunked).detail
        )
        chunked.run("UPDATE t SET v = 0 WHERE id IN (1, 900);\nDELETE FROM parent WHERE id = 2")
        chunked.configure({"max_rows_per_second": None})
        cdc_assets.capture(config)
        with pytest.raises(SystemExit, match="0"):
            main(["snapshot", "--cancel", "-c", str(config)])
        reading.result()
    assert not [text for *_, text in seen if text.startswith(READS[0]) and "`id` > 800" in text]
    assert not chunked.check().snapshots
    repairs = chunked.query("SELECT _cdc_op, id FROM {db}_changes.t WHERE _cdc_repair")
    assert repairs == [("delete", 2)]
    assert not list(chunked.folder.glob("lake/_cdc/sources/*/reading/*"))


@pytest.mark.parametrize("before", ["", "ALTER TABLE t MODIFY v CHAR(9)"])
def test_a_snapshot_that_is_needed_cannot_be_withdrawn(chunked, before):
    if before:
        chunked.check()
        chunked.run(before)
    cdc_assets.capture(chunked.config_file)
    lake = chunked.lake()
    request_snapshots(lake, lake.tables(), Reason(Cause.REQUESTED, "it was asked for"))
    with pytest.raises(CdcError, match="Its snapshot is needed"):
        cdc_assets.snapshot(chunked.config_file, cancel=True)
    assert chunked.check().snapshots


def test_no_row_is_read_while_the_server_is_above_pause_above(chunked, monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_PAUSE_SECONDS", 0)
    chunked.configure({"pause_above": 12})
    with (
        busy(chunked, 12),
        general_log(chunked.server) as seen,
        pytest.raises(CdcError, match="running threads"),
    ):
        cdc_assets.sync(chunked.config_file)
    assert not reading_sessions(seen) and "running threads" in status_of(chunked).detail
    throttle._loads.clear()
    chunked.check()


def test_capture_goes_on_while_a_snapshot_or_a_repair_waits(chunked, quick):
    def wait_and_write(state, count):
        with ThreadPoolExecutor(1) as pool:
            with busy(chunked, 12), general_log(chunked.server) as seen:
                syncing = pool.submit(chunked.sync)
                until(lambda: "running threads" in (status_of(chunked, "child").detail or ""))
                assert status_of(chunked, "child").state == state
                chunked.run("INSERT INTO t (id) SELECT MAX(id) + 1 FROM t")
                if state == "loading":
                    cdc_assets.capture(chunked.config_file)
                until(lambda: status_of(chunked).changes == count)
            assert not reading_sessions(seen)
            syncing.result()
        chunked.assert_equal()

    chunked.run("""
        CREATE TABLE child (id INT PRIMARY KEY, v INT,
          FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1, 5), (2, 5)
    """)
    chunked.configure({"pause_above": 12, "max_connections": 2})
    cdc_assets.capture(chunked.config_file)
    wait_and_write("loading", 1)
    chunked.run("DELETE FROM t WHERE id = 1")
    wait_and_write("in doubt", 3)


@pytest.mark.parametrize("most", [2, 4])
def test_a_follower_merges_while_a_repair_waits(chunked, quick, most):
    chunked.run("""
        CREATE TABLE child (id INT PRIMARY KEY,
          FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1), (2)
    """)
    with account(chunked, f"WITH MAX_USER_CONNECTIONS {most}") as name:
        limits = {"max_connections": most, "pause_above": 12}
        chunked.configure({"user": name, "password": "s3cret", **limits})
        chunked.lake()
        with following(chunked.config_file):
            until(partial(is_equal, chunked))
            with busy(chunked, 12):
                chunked.run("DELETE FROM t WHERE id = 1")
                until(lambda: "running threads" in (status_of(chunked, "child").detail or ""))
                chunked.run("INSERT INTO t (id) VALUES (1000)")
                until(lambda: chunked.query("SELECT MAX(id) FROM {db}.t") == [(1000,)])
                assert len(chunked.read("child")) == 2
            until(partial(is_equal, chunked))
            assert [each.differing for each in cdc_assets.verify(chunked.config_file)] == [0, 0]


def test_by_default_reads_back_off_from_a_struggling_server(chunked, monkeypatch):
    monkeypatch.setattr(throttle, "BACKOFF_SECONDS", 1.0)
    times = "SELECT MIN(event_time) FROM mysql.general_log WHERE argument LIKE %s"
    with busy(chunked, throttle.STRUGGLING_THREADS + 4), general_log(chunked.server):
        chunked.check()
    [(looked,)], [(read,)] = (
        chunked.server.sql(times, each) for each in ("%Threads_running%", "SELECT `id`, `v`%")
    )
    assert read - looked >= timedelta(seconds=0.9)


def test_outside_snapshot_hours_capture_goes_on_and_every_read_waits(chunked):
    def window(begin, end):
        times = (datetime.now(UTC) + timedelta(hours=each) for each in (begin, end))
        chunked.configure({"snapshot_hours": "-".join(f"{each:%H:%M}" for each in times)})

    def refused():
        with general_log(chunked.server) as seen, pytest.raises(CdcError) as error:
            cdc_assets.sync(chunked.config_file)
        assert "waits for snapshot_hours" in str(error.value) and not reading_sessions(seen)

    chunked.run("""
        CREATE TABLE child (id INT PRIMARY KEY, v INT,
          FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1, 1), (2, 2)
    """)
    window(2, -1)
    for _ in range(2):
        chunked.run("UPDATE t SET v = v + 1 WHERE id = 1")
        refused()
    assert status_of(chunked).changes == 2 and "snapshot_hours" in status_of(chunked).detail
    window(-1, 1)
    chunked.check()
    window(2, -1)
    with general_log(chunked.server) as seen:
        faults = [each.fault for each in cdc_assets.verify(chunked.config_file)]
    assert all("snapshot_hours" in each for each in faults) and not reading_sessions(seen)
    assert not next_rounds(chunked.lake(), chunked.lake().tables())
    chunked.run("DELETE FROM t WHERE id = 1")
    refused()
    assert "waiting for snapshot_hours" in status_of(chunked, "child").detail
    window(-1, 1)
    assert not chunked.check().snapshots


@pytest.mark.parametrize("hours", ["night", "25-3", 22])
def test_hours_that_cannot_be_read_are_refused(pipeline, hours):
    pipeline.configure({"snapshot_hours": hours})
    with pytest.raises(ConfigError, match="22:00-06:00"):
        pipeline.lake()


def test_a_query_that_is_given_up_is_killed(mysql):
    waiting = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT BENCHMARK%%'"

    def read():
        with pytest.raises(CdcError):
            sessions.run(lambda conn: conn.query("SELECT BENCHMARK(1e12, MD5('x'))"))

    with Sessions(connect(MySQLSource(url=mysql.url)), 2) as sessions:
        (thread := threading.Thread(target=read)).start()
        until(lambda: mysql.sql(waiting))
    thread.join()
    until(lambda: not mysql.sql(waiting))


def test_a_read_that_times_out_is_killed(chunked):
    running = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT %%BENCHMARK%%'"
    running += " AND id <> CONNECTION_ID()"
    definition = TableDefinition((ColumnDefinition("id", ColumnType("int")),))
    name, slow = TableName(chunked.database, "t"), "BENCHMARK(1e12, MD5(id))"
    for read in (
        lambda conn: conn.query(f"SELECT {slow} FROM {name}"),
        lambda conn: list(read_rows(conn, name, definition, slow)),
    ):
        with pytest.raises(CdcError, match="sent nothing"):
            read(connect(MySQLSource(url=chunked.server.url, timeout=0.5)))
        until(lambda: not chunked.server.sql(running))


def test_columns_that_are_not_listed_are_neither_selected_nor_stored(chunked):
    config, database = chunked.config_file, chunked.database
    chunked.configure(tables={f"{database}.t": {"columns": ["ID", "v"]}})
    with general_log(chunked.server) as seen:
        chunked.sync()
        chunked.run("ALTER TABLE t ADD note TEXT FIRST;\nUPDATE t SET note = 'private-note'")
        chunked.sync()
        chunked.run("SET sql_log_bin = 0;\nUPDATE t SET v = 0 WHERE id = 7;\nSET sql_log_bin = 1")
        assert [each.repaired for each in cdc_assets.verify(config, repair=True)] == [True]
    assert reading_sessions(seen)
    assert not [text for *_, text in seen if "SELECT" in text and "`email`" in text]
    chunked.run(
        """RENAME TABLE t TO moved;
        ALTER TABLE moved ADD later TEXT;
        UPDATE moved SET later = 'private-later'"""
    )
    chunked.sync()
    rows = chunked.read("moved")
    assert rows.column_names == ["id", "v"] and not files_holding(chunked.folder, "private-")
    assert sorted(chunked.query("FROM {db}.moved")) == chunked.run("SELECT id, v FROM moved")


def test_a_changed_allow_list_is_a_change_of_masks(chunked):
    name = f"{chunked.database}.t"
    chunked.check("ALTER TABLE t ADD gone VARCHAR(20);\nUPDATE t SET gone = 'private-gone'")
    chunked.check("ALTER TABLE t DROP gone")
    chunked.configure(tables={name: {"columns": ["id"]}})
    with pytest.raises(ConfigError, match="confirm-masks"):
        chunked.sync()
    cdc_assets.confirm_masks(chunked.config_file)
    chunked.sync()
    assert chunked.read("t").column_names == ["id"]
    assert not files_holding(chunked.folder, "private-")
    chunked.configure(tables={name: {"columns": ["id", "v", "email"]}})
    cdc_assets.confirm_masks(chunked.config_file)
    chunked.check()


def test_a_mistyped_allow_list_stops_the_run(chunked):
    chunked.configure(tables={f"{chunked.database}.tt": {"columns": ["id"]}})
    chunked.run("RENAME TABLE t TO ttt")
    with pytest.raises(ConfigError, match="Did you mean"):
        chunked.sync()
    assert not files_holding(chunked.folder, "private-")


def test_plan_reads_no_row_and_makes_no_lake(chunked, capsys):
    chunked.run("CREATE TABLE heap (n INT);\nANALYZE TABLE t")
    chunked.configure({"max_rows_per_second": 10})
    fetched = chunked.rows_fetched()
    [plan] = cdc_assets.plan(chunked.config_file)
    heap, table = plan.tables
    assert (table.rows, table.seconds, table.private, table.has_key) == (900, 90, ["email"], True)
    assert not heap.has_key and not plan.outlasts_binlog
    with pytest.raises(SystemExit, match="0"):
        main(["plan", "-c", str(chunked.config_file)])
    assert "may be private: email" in capsys.readouterr().out
    assert chunked.rows_fetched() == fetched and not (chunked.folder / "lake").exists()
    chunked.configure({"max_rows_per_second": None})
    chunked.sync()
    assert cdc_assets.plan(chunked.config_file)[0].tables == []


def test_a_password_may_come_from_a_command_and_is_never_shown(chunked):
    with account(chunked) as name:
        chunked.configure({"user": name, "password_command": ["echo", "s3cret"]})
        chunked.check()
    failing = [sys.executable, "-c", "print('s3cret'); exit('s3cret')"]
    with pytest.raises(CdcError, match=r"password_command .* exited with 1") as error:
        connect(MySQLSource(url=chunked.server.url, password_command=failing))
    assert "s3cret" not in str(error.value) and tuple(failing) not in _recent


def test_a_socket_serves_in_place_of_a_host(chunked, tmp_path_factory):
    # A socket's path may be only about a hundred bytes long.
    link = tmp_path_factory.mktemp("s") / "s"
    link.symlink_to(chunked.server.data / "mysqld.sock")
    chunked.configure({"url": None, "socket": str(link)})
    with general_log(chunked.server) as seen:
        chunked.sync()
    assert any("Socket" in text for _, command, text in seen if command == "Connect")
    chunked.check("DELETE FROM t WHERE id = 1")


def test_a_certificate_is_checked_against_server_name(mysql):
    [(name,)] = mysql.sql(
        "SELECT CONCAT('MySQL_Server_', @@version, '_Auto_Generated_Server_Certificate')"
    )
    tls = {"ca": mysql.data / "ca.pem", "server_name": name}
    connect(MySQLSource(url=mysql.url, tls=tls)).close()
    with pytest.raises(CdcError, match="not trusted"):
        connect(MySQLSource(url=mysql.url, tls=tls | {"server_name": "other"}))
