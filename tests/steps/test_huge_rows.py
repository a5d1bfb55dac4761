import pytest

from cdc_assets.engines import duckdb
from cdc_assets.errors import OutOfMemory
from cdc_assets.steps.capture import capture
from cdc_assets.tables import ranges, rewriting


def test_a_backlog_that_does_not_fit_in_memory_is_merged_in_steps(pipeline, monkeypatch):
    run = rewriting._Rewrite.run

    def one_set_fits(self, current, **options):
        if sum(len(segment.sets) for segment in self.plan.segments) > 1:
            raise OutOfMemory("Out of Memory")
        return run(self, current, **options)

    monkeypatch.setattr(rewriting._Rewrite, "run", one_set_fits)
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
