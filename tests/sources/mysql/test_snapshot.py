import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import SourceUnavailable
from cdc_assets.lake import snapshots
from cdc_assets.sources.mysql import snapshot as step
from cdc_assets.steps.capture import capture
from cdc_assets.steps.snapshot import snapshot
from tests.mysql.test_tables import HUNDRED

ORDERS = f"""
CREATE TABLE orders (id VARCHAR(20) PRIMARY KEY, n INT);
INSERT INTO orders SELECT CONCAT('secret-', n), n FROM {HUNDRED};
"""


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(step, "CHUNK_ROWS", 10)


def waiting(pipeline, script):
    """A lake whose tables wait for their first snapshot."""
    pipeline.run(script)
    lake = pipeline.lake()
    capture(lake, "main")
    return lake, lake.tables()


def intercept(monkeypatch, before):
    """Call `before` with each chunk's number, from 1, as its read begins."""
    read_rows, numbers, turn = step.read_rows, iter(range(1, 10_000)), threading.Lock()

    def read(conn, *arguments):
        with turn:
            before(next(numbers), conn)
        return read_rows(conn, *arguments)

    monkeypatch.setattr(step, "read_rows", read)


def fail_after(chunks):
    def before(number, _):
        if number > chunks:
            raise KeyboardInterrupt

    return before


def files_of(lake, table):
    return sorted(path.name for path in (lake.store.folder / snapshots.folder(table)).iterdir())


def test_writes_between_chunks_are_neither_lost_nor_doubled(pipeline_on, any_mysql, monkeypatch):
    pipeline = pipeline_on(any_mysql)
    orders = f"{pipeline.database}.orders"

    def write(number, _):
        any_mysql.sql(
            f"UPDATE {orders} SET id = CONCAT('{'az'[number % 2]}', id) WHERE n = {number * 7};"
            f"DELETE FROM {orders} WHERE n = {number * 7 + 1};"
            f"INSERT INTO {orders} VALUES ('secret-{number}x', -1)"
        )

    intercept(monkeypatch, write)
    pipeline.check(ORDERS)


def test_interrupted_read_goes_on_from_its_finished_chunks(pipeline, monkeypatch):
    lake, [table] = waiting(pipeline, ORDERS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MySQLSource, "read_connections", 1)
        intercept(patch, fail_after(6))
        snapshot(lake, [table])
    folder = lake.store.folder / snapshots.folder(table)
    next(folder.glob("*.parquet")).write_bytes(b"cut short")
    next(folder.glob("notes/bound-*")).write_bytes(b"{")
    (folder / "left-by-a-killed-reader.parquet").touch()
    [outcome] = snapshot(lake, [table])
    assert outcome.rows == 50
    kept = [file.path.rpartition("/")[2] for file in snapshots.finished(lake, table).files]
    assert files_of(lake, table) == sorted([*kept, "manifest.json"])
    pipeline.check()


def test_parts_share_the_chunks_and_the_last_one_finishes(pipeline):
    small = "".join(
        f"CREATE TABLE t{n} (id INT{' PRIMARY KEY' * (n % 2)});\nINSERT INTO t{n} VALUES (1);\n"
        for n in range(6)
    )
    lake, tables = waiting(pipeline, ORDERS + small)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda n: snapshot(pipeline.lake(), tables, (n, 3)), range(3)))
    read = [sum(outcome.rows for outcome in part) for part in parts]
    assert sum(read) == 106
    assert min(read) >= 30
    assert all(snapshots.finished(lake, table) for table in tables)
    assert pipeline.check().snapshots == []


def test_two_readers_of_the_same_table_leave_one_snapshot(pipeline):
    _, tables = waiting(pipeline, ORDERS)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: snapshot(pipeline.lake(), tables), range(2)))
    assert [outcome.fault for run in runs for outcome in run if outcome.fault] == []
    assert pipeline.check().snapshots == []


@pytest.mark.parametrize("mask", ["hash", "drop"])
def test_masked_key_is_never_stored_as_a_bound(pipeline, monkeypatch, mask):
    tables = {f"{pipeline.database}.orders": {mask: ["id"]}}
    pipeline.configure(tables=tables, hash_key="k" * 32)
    lake, tables = waiting(pipeline, ORDERS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        intercept(patch, fail_after(6))
        snapshot(lake, tables)
    stored = b"".join(path.read_bytes() for path in lake.store.folder.rglob("*") if path.is_file())
    assert b"secret-" not in stored
    assert b"secret-".hex().encode() not in stored
    pipeline.sync()
    assert sorted(pipeline.read("orders")["n"].to_pylist()) == list(range(100))


def test_table_that_cannot_be_read_stops_no_other(pipeline):
    lake, tables = waiting(pipeline, f"CREATE TABLE altered (id INT PRIMARY KEY, a INT);{ORDERS}")
    pipeline.run("ALTER TABLE altered DROP a")
    outcomes = {outcome.table.name.table: outcome for outcome in snapshot(lake, tables)}
    assert outcomes["orders"].rows == 100
    assert "altered is not as capture last saw it" in outcomes["altered"].fault.text
    assert [each.fault for each in lake.progress("snapshot").values()] == [
        outcomes["altered"].fault.text
    ]
    pipeline.check()
    assert pipeline.lake().progress("snapshot") == {}


def test_chunk_whose_connection_is_cut_is_read_again(pipeline, monkeypatch):
    intercept(
        monkeypatch, lambda number, conn: number == 3 and pipeline.server.sql(f"KILL {conn.id}")
    )
    [outcome] = pipeline.check(ORDERS).snapshots
    assert outcome.rows == 100


def test_lost_server_fails_the_remaining_tables_at_once(pipeline, monkeypatch):
    lake, tables = waiting(pipeline, "".join(f"CREATE TABLE t{n} (id INT);\n" for n in range(30)))
    attempts = []

    def unavailable(*_):
        attempts.append(1)
        raise SourceUnavailable("Cannot connect.")

    intercept(monkeypatch, unavailable)
    monkeypatch.setattr("cdc_assets.mysql.connection.Connection.another", unavailable)
    monkeypatch.setattr(step, "check_position", lambda *_: True)
    assert all("Cannot connect" in outcome.fault.text for outcome in snapshot(lake, tables))
    assert len(attempts) <= 3 * pipeline.lake().config.sources["main"].read_connections


def test_read_stops_once_capture_no_longer_wants_it(pipeline, monkeypatch):
    lake, tables = waiting(pipeline, ORDERS)
    pipeline.run("ALTER TABLE orders ADD added INT DEFAULT 7")
    capture(pipeline.lake(), "main")
    monkeypatch.setattr(step, "_CHECK_SECONDS", 0)
    [outcome] = snapshot(lake, tables)
    assert (outcome.fault, outcome.rows < 100) == (None, True)
    pipeline.check()


def test_uncommitted_rows_are_never_read(pipeline):
    lake, tables = waiting(pipeline, ORDERS)
    pipeline.server.sql("SET GLOBAL transaction_isolation = 'READ-UNCOMMITTED'")
    try:
        pipeline.run("BEGIN;\nUPDATE orders SET n = -1")
        snapshot(lake, tables)
    finally:
        pipeline.run("ROLLBACK;\nSET GLOBAL transaction_isolation = 'REPEATABLE-READ'")
    pipeline.check()


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
def test_keyless_rows_written_during_the_read_count_once(
    pipeline_on, any_mysql, monkeypatch, engine
):
    pipeline = pipeline_on(any_mysql)
    insert = f"INSERT INTO {pipeline.database}.log VALUES (1)"
    intercept(monkeypatch, lambda number, _: number == 1 and any_mysql.sql(insert))
    pipeline.check(f"CREATE TABLE log (n INT) ENGINE = {engine};\n{insert};")
    assert len(pipeline.read("log")) == 2


def test_keyless_table_that_is_never_at_rest_is_read_under_a_share_lock(pipeline, monkeypatch):
    user = f"{pipeline.database}_reader"
    pipeline.run(f"CREATE USER {user};\nCREATE TABLE log (n INT);")
    pipeline.run(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}")
    pipeline.configure({"user": user, "lock_keyless_tables": True})
    writers = []

    def write_as_the_read_begins(*_):
        insert = f"INSERT INTO {pipeline.database}.log VALUES (1)"
        writers.append(threading.Thread(target=pipeline.server.sql, args=[insert]))
        writers[-1].start()
        writers[-1].join(0.5)

    monkeypatch.setattr("cdc_assets.mysql.consistent.wait_until_visible", write_as_the_read_begins)
    try:
        pipeline.sync()
        for writer in writers:
            writer.join()
        assert len(writers) == 2
        pipeline.check()
    finally:
        pipeline.run(f"DROP USER {user}")


def test_files_stay_small_when_the_statistics_mislead(pipeline, monkeypatch):
    monkeypatch.setattr(step, "CHUNK_BYTES", 1 << 20)
    pipeline.check(
        f"CREATE TABLE log (body BLOB);\nINSERT INTO log SELECT REPEAT('x', 60000) FROM {HUNDRED};"
    )
    [manifest] = (pipeline.folder / "lake").rglob("manifest.json")
    assert max(file["rows"] for file in json.loads(manifest.read_text())["body"]["files"]) < 50
