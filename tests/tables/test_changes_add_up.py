"""Applied by key in the order of `_cdc_seq`, a table's changes give its rows through any reset."""

from collections import Counter

import pytest

import cdc_assets
from cdc_assets.model.stream import Reset
from cdc_assets.sources.requests import DropSegments
from cdc_assets.sources.submit import submit
from cdc_assets.steps.compact import compact

UNLOGGED = "SET sql_log_bin = 0;\n{};\nSET sql_log_bin = 1;\n"
RESETS = {
    "truncate": "TRUNCATE t;\nINSERT INTO t VALUES (2, 7), (9, 9)",
    "truncate twice": """TRUNCATE t;
        INSERT INTO t VALUES (8, 8);
        TRUNCATE t;
        INSERT INTO t VALUES (1, 5)""",
    "drop and create": """CREATE TABLE u LIKE t;
        DROP TABLE t;
        CREATE TABLE t LIKE u;
        INSERT INTO t VALUES (3, 0)""",
    "cut-over": """CREATE TABLE u LIKE t;
        INSERT INTO u VALUES (1, 1), (2, 5), (7, 7);
        RENAME TABLE t TO old, u TO t;
        DELETE FROM t WHERE id = 7""",
    "away and back": "RENAME TABLE t TO u;\nDELETE FROM u WHERE id = 1;\nRENAME TABLE u TO t",
    "lossy alter": """SET sql_mode = '';
        UPDATE t SET v = 999 WHERE id = 1;
        ALTER TABLE t MODIFY v TINYINT""",
    "resnapshot": UNLOGGED.format("DELETE FROM t WHERE id = 1;\nUPDATE t SET v = 0 WHERE id = 2"),
}


def added_up(pipeline):
    rows = Counter()
    for op, *row in pipeline.query("SELECT _cdc_op, id, v FROM {db}_changes.t ORDER BY _cdc_seq"):
        rows[tuple(row)] += 1 if op in ("insert", "update_after") else -1
        # Within a gap, a change may be to a row that only the reset after it brings.
        rows = +rows
    return rows


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
@pytest.mark.parametrize("reset", RESETS)
def test_changes_add_up(pipeline, clock, reset, key):
    pipeline.configure(tables={f"{pipeline.database}.t": {"history": True}})
    pipeline.check("CREATE TABLE first (id INT)")
    pipeline.check(f"CREATE TABLE t (id INT {key}, v INT);\nINSERT INTO t VALUES (1, 1), (2, 2)")
    # These rows are in the same commit as the reset.
    pipeline.run(f"INSERT INTO t VALUES (3, 3), (4, 4);\n{RESETS[reset]}")
    if reset == "resnapshot":
        cdc_assets.snapshot(pipeline.config_file, again=True)
    pipeline.check()
    expected = Counter(pipeline.run("SELECT id, v FROM t"))
    if reset != "lossy alter":
        assert added_up(pipeline) == expected
    assert pipeline.query("SELECT count(*) > 0 FROM {db}_changes.t WHERE _cdc_repair") == [(True,)]
    valid = pipeline.query("SELECT id, v FROM {db}_history.t WHERE _cdc_valid_to IS NULL")
    assert Counter(valid) == expected
    last = """SELECT id, v, _cdc_op FROM {db}_changes.t
        QUALIFY _cdc_seq = max(_cdc_seq) OVER (PARTITION BY id)"""
    if key:
        assert Counter(row[:2] for row in pipeline.query(last) if row[2] != "delete") == expected

    clock.advance(days=1)
    pipeline.sync()
    assert not any(each.fault for each in compact(pipeline.lake()))
    pipeline.check("INSERT INTO t VALUES (20, 20)")


@pytest.mark.parametrize("reset", ["truncate", "resnapshot"])
def test_changes_add_up_when_only_the_archive_has_the_first_load(pipeline, clock, reset):
    pipeline.check("CREATE TABLE first (id INT)")
    pipeline.check(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (1, 1), (2, 2)"
    )
    clock.advance(days=2)
    pipeline.check()
    compact(pipeline.lake())
    table = pipeline.table("t")
    submit(pipeline.lake(), table.source, DropSegments((table.name,)))
    assert not any(isinstance(each, Reset) for each in pipeline.table("t").recent)
    pipeline.run(RESETS[reset])
    if reset == "resnapshot":
        cdc_assets.snapshot(pipeline.config_file, again=True)
    pipeline.check()
    assert added_up(pipeline) == Counter(pipeline.run("SELECT id, v FROM t"))
