import pytest

from cdc_assets.engines import DuckDB
from cdc_assets.sources.mysql import snapshot


@pytest.mark.parametrize("key", ["INT", "BIGINT UNSIGNED", "VARCHAR(9)"])
def test_a_snapshots_files_become_ranges_and_take_later_changes(pipeline, monkeypatch, key):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 7)
    ids = range(-15, 15) if key == "INT" else range(100, 130)
    pipeline.run(
        f"CREATE TABLE t (id {key} PRIMARY KEY, v INT);\n"
        f" INSERT INTO t VALUES {', '.join(f'({each}, 0)' for each in ids)}"
    )
    with monkeypatch.context() as patched:
        if key == "INT":
            patched.setattr(DuckDB, "rows", lambda *_: pytest.fail("The bounds should do."))
        pipeline.sync()
    assert len(pipeline.lake().current(pipeline.table("t")).ranges) > 2
    pipeline.check("UPDATE t SET v = 1 WHERE id % 2;\nDELETE FROM t WHERE id % 3 = 0")
