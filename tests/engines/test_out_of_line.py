"""DuckDB works on references to long values, and the lake still gets the values."""

import random
from collections import Counter

import pytest

import cdc_assets
from cdc_assets.engines.out_of_line import OutOfLineValues
from cdc_assets.tables import latest, long_columns, ranges

UNLOGGED = "SET sql_log_bin = 0;\n{};\nSET sql_log_bin = 1"


@pytest.fixture
def stored(pipeline, monkeypatch):
    """Merge by SQL into small ranges, and list the values that are kept out of line."""
    values, store = [], OutOfLineValues._store
    monkeypatch.setattr(
        OutOfLineValues, "_store", lambda self, *each: values.append(each[0]) or store(self, *each)
    )
    monkeypatch.setattr(long_columns, "LARGE_ROW_BYTES", 0)
    monkeypatch.setattr(long_columns, "ROOM_BYTES", 0)
    monkeypatch.setattr(latest, "MEMORY_BYTES", -1)
    monkeypatch.setattr(ranges, "RANGE_ROWS", 3)
    pipeline.configure(tables={"*": {"history": True}})
    pipeline.check("CREATE TABLE first (id INT)")
    return values


def rows(rng, ids):
    texts = ["NULL", "''", "'short'", "REPEAT('é', 300)", "REPEAT('x', 513)", "REPEAT('x', 514)"]
    return ", ".join(f"({n}, {rng.choice(texts)}, {rng.choice(texts)})" for n in ids)


def assert_history_and_changes_are_right(pipeline):
    expected = Counter(pipeline.run("SELECT id, body, data FROM t"))
    valid = "SELECT id, body, data FROM {db}_history.t WHERE _cdc_valid_to IS NULL"
    assert Counter(pipeline.query(valid)) == expected
    added_up = Counter()
    for op, *row in pipeline.query("SELECT _cdc_op, id, body, data FROM {db}_changes.t"):
        added_up[tuple(row)] += 1 if op in ("insert", "update_after") else -1
    assert added_up == expected


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_merges_with_and_without_references_agree(pipeline, stored, monkeypatch, key):
    rng = random.Random(1)
    pipeline.check(f"CREATE TABLE t (id INT {key}, body TEXT, data BLOB)")
    for turn in range(6):
        monkeypatch.setattr(long_columns, "ROOM_BYTES", 1 << 30 if turn % 2 else 0)
        ids = range(12 * turn, 12 * turn + 12) if key else rng.choices(range(3), k=12)
        pipeline.check(f"""
            INSERT INTO t VALUES {rows(rng, ids)};
            UPDATE t SET body = CONCAT(body, 'y') ORDER BY RAND({turn}) LIMIT 4;
            DELETE FROM t ORDER BY RAND({turn + 9}) LIMIT 4
        """)
    monkeypatch.setattr(long_columns, "ROOM_BYTES", 0)
    pipeline.run(UNLOGGED.format("UPDATE t SET data = CONCAT(data, 'z') LIMIT 20"))
    cdc_assets.snapshot(pipeline.config_file, again=True)
    pipeline.check()
    assert_history_and_changes_are_right(pipeline)
    assert ("é" * 300).encode() in stored and min(map(len, stored)) == 513


def test_a_partial_image_moves_a_long_value_to_another_range(pipeline, stored):
    values = ", ".join(f"({n}, REPEAT('{n}', 600))" for n in range(30))
    pipeline.check(
        f"CREATE TABLE t (id INT PRIMARY KEY, body TEXT);\nINSERT INTO t VALUES {values}"
    )
    pipeline.check("SET binlog_row_image = MINIMAL;\nUPDATE t SET id = 99 - id WHERE id % 3 = 0")
    assert b"0" * 600 in stored


def test_long_keys_and_long_defaults_stay_in_line(pipeline, stored):
    names = ", ".join(f"(CONCAT('{n}', REPEAT('k', 600)), REPEAT('v', 600))" for n in range(12))
    pipeline.check(f"""
        CREATE TABLE t (name TEXT, body TEXT, PRIMARY KEY (name(9)));
        INSERT INTO t VALUES {names};
        CREATE TABLE u (body TEXT);
        INSERT INTO u SELECT body FROM t
    """)
    pipeline.check(f"""
        DELETE FROM t WHERE name LIKE '1%';
        ALTER TABLE u ADD note VARCHAR(700) NOT NULL DEFAULT '{"d" * 600}';
        DELETE FROM u LIMIT 5
    """)
    assert set(stored) == {b"v" * 600}
