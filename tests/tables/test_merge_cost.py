"""What a merge fetches from a remote store, and keeps on this machine."""

from pathlib import Path

import pytest

import cdc_assets
from cdc_assets.engines import duckdb
from cdc_assets.lake import files
from cdc_assets.steps.capture import capture
from cdc_assets.steps.merge import merge
from cdc_assets.storage.stores import filesystem
from cdc_assets.storage.stores.s3 import S3Store
from cdc_assets.tables import ranges, row_files

SERIES = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900)"


@pytest.fixture
def remote(pipeline_on, mysql, s3, monkeypatch):
    """A table of three ranges on S3, each of about 300 kB, which have a parent."""
    monkeypatch.setattr(ranges, "RANGE_ROWS", 300)
    monkeypatch.setattr(row_files, "FILTERED_BYTES", 0)
    monkeypatch.setattr(files, "_READ_WHOLE_BYTES", 50_000)
    monkeypatch.setattr(duckdb, "_FETCHED_WHOLE", 50_000)
    monkeypatch.setattr(filesystem, "_LEAST", 1000)
    pipeline = pipeline_on(mysql, lake={"url": f"{s3.bucket()}/lake"})
    pipeline.check("""
        CREATE TABLE parent (id INT PRIMARY KEY);
        INSERT INTO parent VALUES (1), (2), (3);
        CREATE TABLE t (id CHAR(32) PRIMARY KEY, parent_id INT, v INT, body BLOB,
          FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE);
    """)
    pipeline.run(f"INSERT INTO t {SERIES} SELECT MD5(i), 1 + (i = 7), i, RANDOM_BYTES(1000) FROM n")
    pipeline.sync()
    return pipeline


@pytest.fixture
def fetched(remote, monkeypatch):
    """Gives the calls for the ranges' files that a step makes in a new process, and their bytes."""
    get, calls = S3Store._get, []

    def counted(store, path, *arguments, **options):
        data = get(store, path, *arguments, **options)
        calls.append((path, len(data)))
        return data

    def run(step):
        paths = {each.files[0].path for each in remote.lake().current(remote.table("t")).ranges}
        row_files._cache.clear()
        calls.clear()
        step(remote.lake())
        sizes = [size for path, size in calls if path in paths]
        return len(sizes), sum(sizes)

    monkeypatch.setattr(S3Store, "_get", counted)
    return run


def merge_all(lake):
    capture(lake, "main")
    lake.refresh()
    assert not any(each.fault for each in merge(lake, lake.tables()))


def test_updates_fetch_key_columns_and_inserts_no_range(remote, fetched):
    remote.run("UPDATE t SET v = -v WHERE v % 100 = 0")
    calls, size = fetched(merge_all)
    # Each range's footer is in its last 64 kB, and its keys are in one column chunk.
    assert calls == 6 and size < 3 * 80_000
    remote.run(f"INSERT INTO t {SERIES} SELECT MD5(-i), 1, 0, '' FROM n WHERE i < 10")
    assert fetched(merge_all) == (0, 0)

    # The lake still has the row, as the log has no word of this delete.
    remote.run("""
        SET sql_log_bin = 0;
        DELETE FROM t WHERE id = MD5(5);
        SET sql_log_bin = 1;
        INSERT INTO t VALUES (MD5(5), 1, 0, 'again');
    """)
    assert fetched(merge_all)[0] == 2
    remote.check()


def test_an_erased_key_leaves_no_filter(remote):
    remote.check("UPDATE t SET v = -v WHERE v % 100 = 0\n")
    remote.check("DELETE FROM t WHERE v = 1")
    lake = remote.lake()
    folders = [
        each.files[0].path.rpartition("/")[0] for each in lake.current(remote.table("t")).ranges
    ]

    def filters():
        return sum(name.endswith(".keys") for at in folders for name in lake.store.names(at))

    assert filters() == 3
    [(key,)] = remote.run("SELECT MD5(1)")
    cdc_assets.erase(f"{remote.database}.t", [key], config=remote.config_file)
    assert filters() == 2
    remote.check()


def test_a_childless_parent_costs_only_key_columns(remote, fetched):
    remote.run("DELETE FROM parent WHERE id = 3")
    _, size = fetched(lambda lake: capture(lake, "main"))
    # In files this small, most of that is the footers, which several queries read.
    assert 0 < size < 900_000 / 3
    remote.check("DELETE FROM parent WHERE id = 2")


def test_a_rewrite_by_sql_keeps_copies_of_few_ranges(remote, monkeypatch):
    monkeypatch.setattr(duckdb.DuckDB, "threads", 1)
    write, copies = duckdb.DuckDB.write, []

    def counting(engine, *arguments):
        copies.append(len(list(Path(engine._folder.name).iterdir())))
        return write(engine, *arguments)

    monkeypatch.setattr(duckdb.DuckDB, "write", counting)
    remote.check("ALTER TABLE t ADD more INT DEFAULT 1")
    assert copies == [1, 1, 1]
