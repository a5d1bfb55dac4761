"""Delta and tombstone files under a Hive catalog, with DuckDB reading the folders as Hive would."""

import random
from collections import Counter
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest
import sqlglot

import cdc_assets
from cdc_assets import catalog
from cdc_assets.catalog import hive_ddl
from cdc_assets.catalog.relations import wanted
from cdc_assets.config import load_config
from cdc_assets.lake import Lake
from cdc_assets.steps.capture import capture
from cdc_assets.steps.derive import history
from cdc_assets.steps.masks import confirm_masks
from cdc_assets.steps.merge import merge, merge_due
from cdc_assets.steps.reencode import reencode
from cdc_assets.storage.log import Commit
from cdc_assets.tables import current, ranges, row_files
from tests.iceberg.readers import assert_iceberg_equal
from tests.lakes import files_holding, settle, succeeded
from tests.scenarios.soak.commands import kill

HIVE = {"catalog": {"url": "hive://localhost"}, "lake": {"timestamps": "micros_ntz"}}
SERIES = (
    "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 199) "
    "SELECT {} FROM n"
)


@pytest.fixture
def hive(pipeline, monkeypatch):
    """A lake with history and a Hive catalog, which is never called."""
    monkeypatch.setattr(catalog, "_register_in_metastore", lambda *_, **__: {})
    pipeline.configure(tables={"*.t": {"history": True}}, hash_key="k" * 32, **HIVE)
    return pipeline


@pytest.fixture
def small(hive, monkeypatch):
    """A table of five ranges that has tombstones, of the recent files and of a range."""
    monkeypatch.setattr(current, "HIVE_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "RANGE_ROWS", 40)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "SMALL_DELTA_BYTES", 0)
    monkeypatch.setattr(ranges, "RECENT_SHARE", 1 / 8)
    hive.check("CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, n INT, v INT)")
    hive.check(f"INSERT INTO t {SERIES.format('''CONCAT('key-', 100 + i), i, 0''')}")
    hive.check("UPDATE t SET v = 1 WHERE n < 7")
    hive.check("UPDATE t SET v = 2 WHERE n IN (3, 100)")
    assert len(view(hive).tombstones) == 2
    return hive


def view(pipeline, suffix=""):
    name = f"{pipeline.database}{suffix}.t"
    [found] = (each.describe(0) for each in wanted(pipeline.lake()) if str(each.name) == name)
    return found


def through_view(pipeline, suffix="", columns="id, n, v", where="TRUE"):
    """Run a view's SELECT over every file that lies in its partitions."""
    table = view(pipeline, suffix)
    behind = hive_ddl.ranges_of(table)
    partitions = " UNION ALL BY NAME ".join(
        f"SELECT *, '{each.values[0]}' AS {hive_ddl.RANGE} "
        f"FROM '{each.location.removeprefix('file://')}/*.parquet'"
        for each in behind.partitions
    )
    nulls = ", ".join(f'NULL AS "{field.name}"' for field in behind.fields)
    [select] = sqlglot.transpile(hive_ddl.select_ranges(table), read="hive", write="duckdb")
    with duckdb.connect() as database:
        database.execute(f'CREATE SCHEMA "{behind.name.database}"')
        database.execute(
            f"CREATE VIEW {behind.name} AS {partitions} UNION ALL BY NAME SELECT {nulls} WHERE 0"
        )
        return Counter(database.sql(f"SELECT {columns} FROM ({select}) WHERE {where}").fetchall())


def assert_views_equal(pipeline, columns="id, n, v"):
    expected = Counter(pipeline.run(f"SELECT {columns} FROM t"))
    assert through_view(pipeline, "", columns) == expected
    assert through_view(pipeline, "_history", columns, "_cdc_valid_to IS NULL") == expected


def has_join(pipeline):
    [joins] = {"JOIN" in hive_ddl.select_ranges(view(pipeline, each)) for each in ("", "_history")}
    return joins


def tombstone_files(pipeline):
    return set((pipeline.folder / "lake/_cdc/data").rglob("tombstones/*"))


def named_tombstones(pipeline):
    urls = (url for each in ("", "_history") for url in view(pipeline, each).tombstones.values())
    return {Path(url.removeprefix("file://")) for url in urls}


def stored_bytes(pipeline):
    files = (pipeline.folder / "lake/_cdc/data").rglob("*.parquet")
    return sum(file.stat().st_size for file in files)


def test_the_bytes_kept_follow_the_change(hive):
    rows = SERIES.format("200 * n.i + m.i, 0, 0, RANDOM_BYTES(100)") + ", n AS m"
    hive.run(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, v INT, b BLOB);\nINSERT INTO t {rows}")
    hive.sync()
    loaded, written = stored_bytes(hive), 0
    assert 8e6 < loaded < 10e6
    for step in range(15):
        hive.run(f"UPDATE t SET v = v + 1 WHERE id % 400 = {step}")
        written += sum(each.written for each in hive.sync().merges)
    # Writing the ranges whole would keep 15 times what was loaded.
    assert written < stored_bytes(hive) - loaded < loaded / 4
    assert has_join(hive)
    assert_views_equal(hive)


def test_random_writes_and_ddl(small):
    rng = random.Random(1)
    ddl = {
        3: "ALTER TABLE t ADD more INT",
        6: "ALTER TABLE t RENAME COLUMN more TO other",
        8: "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (n, id)",
        11: "ALTER TABLE t MODIFY n BIGINT",
    }
    for step in range(14):
        one, two, three = (rng.randrange(rng.choice([10, 200])) for _ in range(3))
        small.run(f"""
            {ddl.get(step, "DO 0")};
            UPDATE t SET v = v + 1 WHERE n IN ({one}, {two});
            UPDATE IGNORE t SET id = CONCAT(id, 'x') WHERE n = {two};
            DELETE FROM t WHERE n = {three};
            REPLACE INTO t (id, n, v) VALUES ('key-{100 + rng.randrange(10)}', {step}, -1);
        """)
        if step % 2:
            row_files._cache.clear()
        small.sync()
        assert_views_equal(small)
    assert has_join(small)
    assert_iceberg_equal(small.lake(), readers=["pyiceberg", "clickhouse"])


def test_a_merge_reads_keys_only_for_its_own_tombstones(small, monkeypatch):
    read, read_columns = [], row_files.read_columns
    monkeypatch.setattr(
        row_files, "read_columns", lambda *given: read.append(given[1]) or read_columns(*given)
    )
    small.configure(tables={})
    row_files._cache.clear()
    small.check("DELETE FROM t WHERE n = 199")
    assert [file.rows for file in read] == [40]


def test_a_lost_tombstone_file_is_made_again(small):
    for file in small.folder.rglob("tombstones/*"):
        file.unlink()
    small.check("UPDATE t SET v = 3 WHERE n < 7 OR n = 100")
    assert_views_equal(small)


def test_inserts_need_no_join_and_a_quiet_table_loses_it(small, monkeypatch):
    assert not merge_due(small.lake(), small.lake().tables())
    with monkeypatch.context() as patch:
        patch.setattr(current, "QUIET", timedelta(0))
        assert merge_due(small.lake(), small.lake().tables())
        small.sync()
        assert not merge_due(small.lake(), small.lake().tables())
    assert not has_join(small)
    assert_views_equal(small)
    small.check("INSERT INTO t VALUES ('key-150x', 0, 0)")
    assert small.lake().current(small.table("t")).recent and not has_join(small)
    assert_views_equal(small)


def test_a_change_after_a_quiet_time_is_still_written_as_a_delta(small, monkeypatch):
    monkeypatch.setattr(current, "QUIET", timedelta(0))
    before = set(view(small).folders)
    small.check("UPDATE t SET v = 3 WHERE n = 50")
    assert has_join(small) and before < set(view(small).folders)
    assert_views_equal(small)


def test_an_old_server_loses_the_join_with_no_change_of_the_table(small):
    small.lake().root.update(lambda commit: commit.set(current.OLD_SERVER, 2))
    assert view(small) is None
    small.sync()
    assert not has_join(small)
    assert_views_equal(small)


@pytest.mark.parametrize("cause", ["small", "rewrite", "script"])
def test_other_causes_of_a_plain_view(small, monkeypatch, cause):
    if cause == "small":
        monkeypatch.setattr(current, "HIVE_MIN_BYTES", 1 << 20)
    if cause == "rewrite":
        small.configure(lake=HIVE["lake"] | {"iceberg": {"deletes": "rewrite"}})
    small.check("UPDATE t SET v = 3 WHERE n = 50")
    if cause == "script":
        assert "JOIN" not in "".join(cdc_assets.ddl(small.config_file))
    assert not has_join(small) and not small.lake().current(small.table("t")).has_deltas
    assert_views_equal(small)


def test_deltas_that_were_written_without_the_catalog_are_folded(small):
    small.configure(catalog=None)
    small.check("UPDATE t SET v = 3 WHERE n IN (3, 150)")
    small.configure(**HIVE)
    assert view(small) is None
    small.sync()
    assert_views_equal(small)


def test_erase_reaches_tombstones_and_leaves_folders_whole(small):
    small.check("DELETE FROM t WHERE n = 2")
    assert any("tombstones" in path for path in files_holding(small.folder, "key-102"))
    cdc_assets.erase(f"{small.database}.t", ["key-102"], config=small.config_file)
    assert files_holding(small.folder / "lake", "key-102") == []
    assert_views_equal(small)
    for _ in range(3):
        small.check("UPDATE t SET v = v + 1 WHERE n < 8")
        assert_views_equal(small)


def test_a_new_mask_leaves_the_views_right(small):
    small.configure(tables={"*.t": {"history": True, "hash": ["n"]}})
    confirm_masks(Lake(load_config(small.config_file)))
    for _ in range(3):
        small.run("UPDATE t SET v = v + 1 WHERE n IN (3, 60)")
        small.sync()
        assert_views_equal(small, "id, v")
    assert has_join(small)


def test_a_new_mask_on_a_former_key_reaches_tombstones(small):
    small.check("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (n)")
    assert any("tombstones" in path for path in files_holding(small.folder / "lake", "key-103"))
    small.configure(tables={"*.t": {"history": True, "hash": ["id"]}})
    confirm_masks(Lake(load_config(small.config_file)))
    for _ in range(3):
        small.run("UPDATE t SET v = v + 1 WHERE n IN (3, 60)")
        small.sync()
        assert files_holding(small.folder / "lake", "key-1", "key-2") == []
        assert_views_equal(small, "n, v")
    assert has_join(small)


def test_forget_removes_tombstones(small):
    small.check("DROP TABLE t")
    assert tombstone_files(small)
    cdc_assets.forget(f"{small.database}.t", config=small.config_file)
    assert not tombstone_files(small)
    assert files_holding(small.folder / "lake", "key-103") == []


def test_reencode_leaves_no_tombstone_in_the_old_encoding(small, monkeypatch):
    monkeypatch.setattr("cdc_assets.steps.reencode.best_timestamps", lambda _: "text")
    old = tombstone_files(small)
    small.configure(lake={"timestamps": "text"})
    reencode(load_config(small.config_file))
    assert old and old.isdisjoint(tombstone_files(small))
    assert_views_equal(small)


def test_clean_up_leaves_only_the_tombstones_that_the_views_name(small):
    for _ in range(3):
        small.check("UPDATE t SET v = v + 1 WHERE n IN (3, 60)")
    assert named_tombstones(small) < {file.parent for file in tombstone_files(small)}
    small.configure(lake=HIVE["lake"] | {"keep_replaced": "0s"})
    settle(small)
    assert named_tombstones(small) == {file.parent for file in tombstone_files(small)}
    assert_views_equal(small)


def test_a_merge_that_is_overtaken_leaves_no_tombstones_of_its_own(small, monkeypatch):
    small.run("UPDATE t SET v = 3 WHERE n = 60")
    capture(lake := small.lake(), "main")
    commit, overtaken = Commit.commit, []

    def overtake(self):
        if not overtaken and any("tombstones" in path for path in self.staged()):
            overtaken.extend(self.staged())
            small.check("UPDATE t SET v = 4 WHERE n IN (60, 61)")
        return commit(self)

    monkeypatch.setattr(Commit, "commit", overtake)
    succeeded(merge(lake, lake.tables()))
    assert overtaken and not any((small.folder / "lake" / path).exists() for path in overtaken)
    assert_views_equal(small)


def merge_and_history(config_file):
    """Run in another process, which has none of the test's patches."""
    catalog._register_in_metastore = lambda *_, **__: {}
    current.HIVE_MIN_BYTES = 0
    lake = Lake(load_config(config_file))
    succeeded([*merge(lake, lake.tables()), *history(lake)])
    (config_file.parent / "finished").touch()


def test_a_process_that_is_killed_leaves_the_old_rows_or_the_new(small):
    for writes in range(1, 300, 4):
        before = through_view(small)
        small.run(f"UPDATE t SET v = v + 1 WHERE n IN (3, {writes % 200})")
        after = Counter(small.run("SELECT id, n, v FROM t"))
        capture(small.lake(), "main")
        kill(writes, merge_and_history, small.config_file)
        assert through_view(small) in (before, after)
        valid = through_view(small, "_history", where="_cdc_valid_to IS NULL")
        assert valid in (before, after)
        small.sync()
        assert_views_equal(small)
        if (small.folder / "finished").exists():
            break
    assert 20 < writes < 290 and has_join(small)
