import itertools
import subprocess

import pytest

from cdc_assets.engines import duckdb
from cdc_assets.errors import OutOfMemory
from cdc_assets.lake import files
from cdc_assets.steps.capture import capture
from cdc_assets.steps.merge import merge
from cdc_assets.steps.sync import load
from cdc_assets.tables import backlog, ranges, rewriting, row_files
from cdc_assets.tables.registry import CURRENT, HISTORY
from cdc_assets.tables.staging import StagedRows


def test_a_backlog_that_does_not_fit_in_memory_is_merged_in_steps(pipeline, monkeypatch):
    run = rewriting._Rewrite.run

    def one_set_fits(self, current, **options):
        if sum(len(segment.sets) for segment in self.plan.segments) > 1:
            raise OutOfMemory("Out of Memory")
        return run(self, current, **options)

    monkeypatch.setattr(rewriting._Rewrite, "run", one_set_fits)
    monkeypatch.setattr(backlog, "STEP_BYTES", 1)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    for key in range(3):
        pipeline.run(f"INSERT INTO t VALUES ({key}, 0);\nUPDATE t SET v = v + 1")
        capture(pipeline.lake(), "main")
    pipeline.check("ALTER TABLE t ADD w INT DEFAULT 1")


@pytest.mark.parametrize("key", ["PRIMARY KEY (name)", "KEY (name)"])
def test_huge_rows_are_sorted_into_ranges_without_duckdb(pipeline, monkeypatch, key):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 4)
    monkeypatch.setattr(duckdb, "_GROUP_BYTES", 100_000)
    body = f"CONCAT({', '.join(['RANDOM_BYTES(1024)'] * 30)})"
    rows = ", ".join(f"('{'aBcDé'[n % 5]}{n}', {n}, {body})" for n in range(30))
    pipeline.check(f"CREATE TABLE t (name VARCHAR(9), v INT, body MEDIUMBLOB, {key})")
    pipeline.check(f"INSERT INTO t VALUES {rows}")
    assert len(pipeline.lake().current(pipeline.table("t")).ranges) == 8
    pipeline.check("UPDATE t SET v = -v WHERE v % 3 = 1;\nDELETE FROM t WHERE v % 3 = 2")


def large_backlog(pipeline, monkeypatch, **settings):
    """Capture one transaction that is to be merged in five steps."""
    monkeypatch.setattr(backlog, "STEP_BYTES", 25_000)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    pipeline.configure(tables={"*": {"history": True}}, **settings)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT)")
    rows = ", ".join(f"({n}, 0, REPEAT('{n % 10}', 5000))" for n in range(40))
    pipeline.check(f"INSERT INTO t VALUES {rows}")
    pipeline.run("SET binlog_row_image = MINIMAL;\nUPDATE t SET v = 1, id = id + 100 WHERE id < 10")
    capture(pipeline.lake(), "main")


def on_each_step(monkeypatch, action):
    keep = StagedRows.keep

    def keeping(self, parts):
        keep(self, parts)
        action()

    monkeypatch.setattr(StagedRows, "keep", keeping)


def changed_rows(pipeline):
    return [
        pipeline.query(f"SELECT COUNT(*) FROM {{db}}{suffix}.t WHERE v = 1")[0][0]
        for suffix in ("", "_history")
    ]


def unlisted_files(pipeline):
    lake, table, listed = pipeline.lake(), pipeline.table("t"), set()
    for kind in (CURRENT, HISTORY):
        kind.log(lake, table).tidy(everything=True)
        listed |= {file.path for file in kind.rows(lake, table).files}
    patterns = ("_cdc/data/**/*.*", "_cdc/tables/**/staging/**/*.*")
    found = (path for each in patterns for path in lake.store.folder.glob(each) if path.is_file())
    return {str(path.relative_to(lake.store.folder)) for path in found} - listed


@pytest.mark.parametrize("deletes", ["position", "rewrite"])
def test_no_query_sees_part_of_a_transaction_that_is_merged_in_steps(
    pipeline, monkeypatch, deletes
):
    large_backlog(pipeline, monkeypatch, lake={"url": "lake", "iceberg": {"deletes": deletes}})
    seen = []
    on_each_step(monkeypatch, lambda: seen.extend(changed_rows(pipeline)))
    pipeline.check()
    assert len(seen) >= 20 and set(seen) <= {0, 10}
    versions = "SELECT _cdc_valid_to IS NULL, COUNT(*), MIN(LENGTH(body)) FROM {db}_history.t"
    assert pipeline.query(f"{versions} GROUP BY 1 ORDER BY 1") == [
        (False, 10, 5000),
        (True, 40, 5000),
    ]
    for kind in (CURRENT, HISTORY):
        rows = kind.rows(pipeline.lake(), pipeline.table("t"))
        assert rows.has_deltas == (deletes == "position")
    assert unlisted_files(pipeline) == set()


def test_a_merge_that_is_overtaken_between_its_steps_starts_again(pipeline, monkeypatch):
    large_backlog(pipeline, monkeypatch)
    steps = itertools.count()

    def overtake():
        if next(steps) == 2:
            pipeline.run("UPDATE t SET v = 2 WHERE id = 101")
            subprocess.run(["cdc-assets", "sync"], cwd=pipeline.folder, check=True)

    on_each_step(monkeypatch, overtake)
    assert merge(pipeline.lake(), [pipeline.table("t")])[0].fault is None
    pipeline.assert_equal()
    assert unlisted_files(pipeline) == set()


def test_steps_read_each_others_files_on_a_remote_store(pipeline, monkeypatch, s3):
    monkeypatch.setattr(row_files, "FILTERED_BYTES", 0)
    monkeypatch.setattr(files, "_READ_WHOLE_BYTES", 0)
    large_backlog(pipeline, monkeypatch, lake={"url": f"{s3.bucket()}/lake"})
    pipeline.check("ALTER TABLE t ADD w INT DEFAULT 1;\nUPDATE t SET w = 2")
    assert changed_rows(pipeline) == [10, 20]


def test_a_resnapshot_of_large_rows_keeps_the_versions_that_are_the_same(pipeline):
    pipeline.configure(tables={"*": {"history": True}})
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT, data BLOB);
        INSERT INTO t SELECT n, 0, REPEAT('a', 9000), NULL
          FROM (SELECT 1 n UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5) AS ids;
    """)
    pipeline.run("""
        SET sql_log_bin = 0;
        UPDATE t SET body = CONCAT(body, 'b') WHERE id = 2;
        UPDATE t SET data = '' WHERE id = 3;
        UPDATE t SET id = 6 WHERE id = 4;
    """)
    load(pipeline.lake(), again=True)
    pipeline.check()
    versions = "SELECT id, _cdc_valid_to IS NULL FROM {db}_history.t ORDER BY ALL"
    valid, ended = (1, 2, 3, 5, 6), (2, 3, 4)
    expected = [*((id, True) for id in valid), *((id, False) for id in ended)]
    assert pipeline.query(versions) == sorted(expected)
    repairs = "SELECT id, _cdc_op FROM {db}_changes.t WHERE _cdc_repair ORDER BY _cdc_seq"
    updates = [(id, op) for id in (2, 3) for op in ("update_before", "update_after")]
    assert pipeline.query(repairs) == [(4, "delete"), *updates, (6, "insert")]
