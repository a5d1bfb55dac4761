"""What the server sees of a full read: connections, rows, and the statements in its general log."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

import cdc_assets
from cdc_assets import CdcError, ConfigError
from cdc_assets.cli import main
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.mysql import throttle
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.passwords import _recent
from cdc_assets.mysql.sessions import Sessions
from cdc_assets.sources.mysql import snapshot
from tests.lakes import files_holding
from tests.servers.replication import until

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
    return {
        session for session, _, text in seen if text.startswith(("SELECT `id`, `v`", "SELECT SUM("))
    }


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


def test_max_connections_leaves_one_for_reading(chunked):
    chunked.configure({"max_connections": 4})
    with general_log(chunked.server) as seen:
        chunked.sync()
    assert len(reading_sessions(seen)) == 1
    chunked.assert_equal()


def test_reads_make_do_with_the_connections_that_the_account_has(chunked):
    chunked.run("ALTER TABLE t ADD slow CHAR(64) AS (SHA2(REPEAT(id, 50000), 256))")
    with account(chunked, "WITH MAX_USER_CONNECTIONS 3") as name:
        chunked.configure({"user": name, "password": "s3cret", "max_connections": 12})
        chunked.check()
        assert [each.differing for each in cdc_assets.verify(chunked.config_file)] == [0]


def test_a_rate_spreads_the_rows_over_their_time(monkeypatch):
    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(throttle, "time", clock := Clock())
    source, draw = MySQLSource(host="h", max_rows_per_second=2000).shared_by(2), random.Random(1)
    limit, batches = throttle.Throttle(), [draw.randint(1, 500) for _ in range(400)]
    for rows in batches:
        clock.now += rows / 5000
        limit.count(source, rows)
    assert clock.now - 100 == pytest.approx(sum(batches) / 1000, rel=0.01)


def test_snapshots_and_verify_count_their_rows_against_the_rate(chunked, monkeypatch):
    counted = []
    monkeypatch.setattr(throttle.Throttle, "count", lambda _, source, rows: counted.append(rows))
    chunked.configure({"max_rows_per_second": 40})
    chunked.check()
    assert sum(counted) == 900 and max(counted) == 20
    cdc_assets.verify(chunked.config_file)
    assert sum(counted) >= 1800


def test_no_row_is_read_while_the_server_is_above_pause_above(chunked, monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_PAUSE_SECONDS", 0)
    chunked.configure({"pause_above": 12})
    server, running = chunked.server, "SHOW GLOBAL STATUS LIKE 'Threads_running'"
    chunked.run("DO GET_LOCK('busy', 0)")
    with ThreadPoolExecutor(12) as pool:
        try:
            for _ in range(12):
                pool.submit(server.sql, "DO GET_LOCK('busy', 60)")
            until(lambda: int(server.sql(running)[0][1]) > 12)
            time.sleep(throttle._LOOK_SECONDS)
            with general_log(server) as seen, pytest.raises(CdcError, match="running threads"):
                cdc_assets.sync(chunked.config_file)
        finally:
            chunked.run("DO RELEASE_LOCK('busy')")
    assert not reading_sessions(seen)
    assert "running threads" in cdc_assets.status(chunked.config_file).tables[0].detail
    chunked.check()


def test_outside_snapshot_hours_capture_goes_on_and_the_read_waits(chunked):
    def window(begin, end):
        times = (datetime.now(UTC) + timedelta(hours=each) for each in (begin, end))
        return "-".join(f"{each:%H:%M}" for each in times)

    chunked.configure({"snapshot_hours": window(2, -1)})
    with general_log(chunked.server) as seen:
        for _ in range(2):
            chunked.run("UPDATE t SET v = v + 1 WHERE id = 1")
            with pytest.raises(CdcError, match="waits for snapshot_hours"):
                cdc_assets.sync(chunked.config_file)
    [table] = cdc_assets.status(chunked.config_file).tables
    assert not reading_sessions(seen) and table.changes == 2 and "snapshot_hours" in table.detail
    chunked.configure({"snapshot_hours": window(-1, 1)})
    chunked.check()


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
