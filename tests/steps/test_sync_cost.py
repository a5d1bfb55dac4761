"""How many calls each kind of work makes to a remote store, and how many wait for each other."""

import operator
import re
import threading
from collections import Counter, defaultdict

import pytest

import cdc_assets
from cdc_assets.lake import lake as lakes
from cdc_assets.steps.sync import sync
from cdc_assets.tables import ranges, row_files
from tests.servers.hadoop_fixtures import REMOTE_STORES
from tests.servers.mysql import start
from tests.storage.as_if_remote import as_if_remote
from tests.storage.round_trips import Cost, RoundTrips

TABLES = 8
METHODS = ("read", "exists", "names", "write", "replace", "replace_hint", "put_if_absent")
SERIES = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900)"
# The most kB, and the most calls and calls in sequence on S3 or GCS, on Azure and on HDFS. They
# leave room for work in the background to finish earlier or later, and for a standby NameNode.
MOST = {
    "idle": (50, (28, 8), (28, 8), (45, 18)),
    "one table": (130, (76, 25), (77, 27), (146, 58)),
    "all tables": (650, (357, 29), (372, 33), (725, 66)),
    "compact": (30, (22, 6), (22, 6), (33, 11)),
    "show tables": (55, (91, 6), (91, 6), (118, 13)),
    "one key": (30, (20, 9), (20, 9), (34, 19)),
    # Each of that table's three ranges has 300 kB.
    "inserts": (250, (83, 28), (86, 30), (154, 61)),
}


@pytest.fixture(scope="module")
def mysql(tmp_path_factory):
    """A source's state lists its server's databases, so those of other tests would add bytes."""
    with start("8.4", tmp_path_factory.mktemp("mysql")) as server:
        yield server


def make_tables(pipeline):
    for number in range(TABLES):
        pipeline.run(f"CREATE TABLE t{number} (id INT PRIMARY KEY, v INT)")
        pipeline.run(f"INSERT INTO t{number} VALUES (1, 1)")
    pipeline.sync()


def change(pipeline, count):
    for number in range(count):
        pipeline.run(f"UPDATE t{number} SET v = v + 1")


@pytest.mark.parametrize("anywhere", REMOTE_STORES, indirect=True)
def test_calls_follow_the_work_on_every_store(pipeline_on, mysql, anywhere, monkeypatch):
    pipeline = pipeline_on(mysql, **anywhere)
    db, config = pipeline.database, pipeline.config_file
    monkeypatch.setattr(ranges, "RANGE_ROWS", 300)
    monkeypatch.setattr(row_files, "FILTERED_BYTES", 0)
    pipeline.check("CREATE TABLE scattered (id CHAR(32) PRIMARY KEY, body BLOB)")
    pipeline.run(f"INSERT INTO scattered {SERIES} SELECT MD5(i), RANDOM_BYTES(1000) FROM n")
    trips, found = RoundTrips(monkeypatch), {}
    assert trips.of(lambda: make_tables(pipeline)).bytes > 900_000
    for name, count in (("idle", 0), ("one table", 1), ("all tables", TABLES)):
        change(pipeline, count)
        found[name] = trips.of(lambda: cdc_assets.sync(config))
    found["compact"] = trips.of(lambda: cdc_assets.compact(config))
    found["show tables"] = trips.of(lambda: cdc_assets.sql("SHOW TABLES", config))
    found["one key"] = trips.of(lambda: cdc_assets.sql(f"FROM {db}.t0 WHERE id = 1", config))
    pipeline.run("INSERT INTO scattered VALUES (MD5(-1), ''), (MD5(-2), ''), (MD5(-3), '')")
    pipeline.sync()
    row_files._cache.clear()
    pipeline.run("INSERT INTO scattered VALUES (MD5(-4), ''), (MD5(-5), ''), (MD5(-6), '')")
    found["inserts"] = trips.of(lambda: cdc_assets.sync(config))
    for name, (kilobytes, plain, azure, hdfs) in MOST.items():
        calls, in_sequence = {"abfss": azure, "hdfs": hdfs}.get(pipeline.lake().store.scheme, plain)
        most = Cost(calls, in_sequence, kilobytes * 1000)
        assert all(map(operator.le, found[name], most)), (name, found)
    pipeline.assert_equal()


def test_no_table_waits_for_another(pipeline, monkeypatch):
    """Each call for a table is answered only once all tables have made it. So a lock would fail."""
    make_tables(pipeline)
    change(pipeline, TABLES)
    lake, lock, calls = as_if_remote(pipeline), threading.Lock(), defaultdict(Counter)
    barriers = defaultdict(lambda: threading.Barrier(TABLES, timeout=60))

    def together(name):
        method = getattr(lake.store, name)

        def waiting(path, *rest):
            # A head is not read while this process is still writing it.
            optional = name == "read" and path.endswith("/head")
            if not optional and (table := re.search(r"[./](t\d)/", path)):
                kind = name, re.sub(r"-[0-9a-f]{8,}|\d", "", path)
                with lock:
                    calls[table[1]][kind] += 1
                    barrier = barriers[kind, calls[table[1]][kind]]
                barrier.wait()
            return method(path, *rest)

        return waiting

    with monkeypatch.context() as patch:
        for name in METHODS:
            patch.setattr(lake.store, name, together(name))
        assert sync(lake).faults == []
    # Staging a change file, moving files and reading heads are not among these.
    assert {table: each.total() for table, each in calls.items()} == {
        f"t{number}": 31 for number in range(TABLES)
    }
    pipeline.assert_equal()


def test_a_table_is_found_by_its_id_without_a_look_at_the_others(pipeline, monkeypatch):
    make_tables(pipeline)
    lake, looks, matches = pipeline.lake(), [], lakes.matches
    monkeypatch.setattr(lakes, "matches", lambda *each: looks.append(each) or matches(*each))
    pipeline.run("CREATE TABLE `Odd Name` (id INT PRIMARY KEY)")
    sync(lake)
    tables = lake.tables()
    # Otherwise each would be found by its name.
    assert any(each.id != str(each.name) for each in tables)
    assert lake.tables(only=[each.id for each in tables]) == tables and not looks
    assert lake.tables(only=["*"]) == tables and len(looks) == len(tables)
