"""Writes in statement format: what they make capture read, and how often."""

import threading
from contextlib import contextmanager

import pytest

from cdc_assets.mysql.connection import GRANTS
from cdc_assets.mysql.side_effects import SideEffects
from cdc_assets.sources import loop
from cdc_assets.sources.mysql import unlogged
from cdc_assets.sources.mysql.state import load_state
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync

BEAT = "SET binlog_format = STATEMENT;\nUPDATE pulse SET n = n + 1"


@pytest.fixture
def shop(pipeline):
    pipeline.configure({"exclude": "*.pulse"})
    pipeline.run("""
        CREATE TABLE t (id INT PRIMARY KEY, n INT);
        CREATE TABLE keyless (n INT);
        CREATE TABLE pulse (id INT PRIMARY KEY, n INT);
        INSERT INTO t VALUES (1, 1), (2, 2);
        INSERT INTO keyless VALUES (1), (1);
        INSERT INTO pulse VALUES (1, 0);
    """)
    return pipeline


def with_three_grants(pipeline):
    pipeline.server.sql(f"CREATE USER IF NOT EXISTS plain; {GRANTS} plain")
    pipeline.configure({"url": pipeline.server.url.replace("root", "plain")})


def rows_read_after(pipeline, script):
    pipeline.run(script)
    before = pipeline.rows_fetched()
    pipeline.sync()
    read = pipeline.rows_fetched() - before
    pipeline.assert_equal()
    return read


@contextmanager
def beating(pipeline):
    stop = threading.Event()

    def beat():
        with pipeline.server.connect(database=pipeline.database) as session:
            session.query("SET binlog_format = STATEMENT")
            while not stop.wait(0.01):
                session.query("UPDATE pulse SET n = n + 1")

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_write_that_the_catalog_shows_to_be_harmless_reads_nothing(shop):
    shop.check()
    checksum = "REPLACE INTO pulse SELECT 2, BIT_OR(CRC32(id)) % 9 FROM t"
    assert rows_read_after(shop, f"{BEAT};\n{checksum}") == 0


def test_setting_declares_a_write_harmless(shop):
    with_three_grants(shop)
    shop.check()
    assert rows_read_after(shop, BEAT) > 0
    shop.configure({"harmless_writes": "*.pulse"})
    assert rows_read_after(shop, BEAT) == 0


@pytest.mark.parametrize(
    "then",
    ["DO 0", "DROP TRIGGER spill", "RENAME TABLE pulse TO old, spare TO pulse;\nDROP TABLE old"],
)
def test_trigger_is_noticed_although_it_has_gone_since(shop, then, monkeypatch):
    monkeypatch.setattr(loop, "BATCH_SECONDS", 0)
    shop.configure({"exclude": ["*.pulse", "*.spare", "*.old"]})
    shop.check("""
        CREATE TABLE spare LIKE pulse;
        CREATE TRIGGER spill AFTER UPDATE ON pulse FOR EACH ROW UPDATE t SET n = 9 WHERE id = 1;
    """)
    assert not shop.check(f"{BEAT};\n{then}").snapshots


def test_assumption_outlives_a_commit_and_is_dropped_once_the_log_is_read(shop, monkeypatch):
    shop.check("CREATE TRIGGER spill AFTER UPDATE ON pulse FOR EACH ROW UPDATE t SET n = 9")
    shop.run(BEAT)
    possible = SideEffects.possible

    def dropped_meanwhile(catalog, write):
        shop.run("DROP TRIGGER IF EXISTS spill")
        return possible(catalog, write)

    monkeypatch.setattr(SideEffects, "possible", dropped_meanwhile)
    shop.sync()
    assert load_state(shop.lake().source("main")).assumptions
    shop.check()
    assert not load_state(shop.lake().source("main")).assumptions


def test_heartbeat_voids_no_snapshot(shop):
    with_three_grants(shop)
    with beating(shop):
        assert len(shop.check().snapshots) == 2
        assert not shop.check("INSERT INTO t VALUES (3, 3)").snapshots
    shop.check()
    assert {table.state for table in status(shop.lake()).tables} == {"ok"}


def test_comparisons_come_at_a_bounded_rate(shop, monkeypatch):
    with_three_grants(shop)
    shop.check()
    monkeypatch.setattr(unlogged, "_BURST_SECONDS", 0)
    monkeypatch.setattr(unlogged, "_PAUSE_FACTOR", 100_000)
    assert rows_read_after(shop, BEAT) > 0
    shop.run(BEAT)
    before = shop.rows_fetched()
    [fault] = sync(shop.lake()).faults
    assert shop.rows_fetched() == before
    assert f"put {shop.database}.pulse under harmless_writes" in str(fault)


def test_write_through_a_merge_table_reaches_its_parts(pipeline):
    pipeline.configure({"exclude": "*.whole"})
    pipeline.check("""
        CREATE TABLE part (id INT PRIMARY KEY) ENGINE=MyISAM;
        CREATE TABLE whole (id INT PRIMARY KEY) ENGINE=MERGE UNION=(part) INSERT_METHOD=LAST;
    """)
    pipeline.check("INSERT INTO whole VALUES (1)")
