"""Merges that add recent files, the spreading of those, and folding beside them."""

import random
import threading
from collections import Counter
from datetime import timedelta

import pytest

import cdc_assets
from cdc_assets.engines.duckdb import EmbeddedDatabase
from cdc_assets.steps import redact
from cdc_assets.steps.capture import capture
from cdc_assets.steps.merge import fold, merge
from cdc_assets.tables import deltas, folding, latest, precedence, ranges
from cdc_assets.tables.current import CURRENT
from cdc_assets.tables.history import HISTORY
from tests.iceberg.readers import assert_iceberg_equal
from tests.lakes import files_holding


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 40)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "SMALL_DELTA_BYTES", 0)
    monkeypatch.setattr(ranges, "RECENT_SHARE", 1 / 3)


def load(pipeline, key="id"):
    pipeline.run(f"""
        SET sql_mode = '';
        CREATE TABLE t (id INT, s VARCHAR(9), d DATE, v INT, note TEXT, PRIMARY KEY ({key}));
    """)
    pipeline.sync()
    days = ("0000-00-00", "2020-00-00", "2020-01-02")
    rows = (f"({2 * n}, '{'aBé'[n % 3]}', '{days[n // 3 % 3]}', 0, NULL)" for n in range(200))
    merged(pipeline, f"INSERT INTO t VALUES {', '.join(rows)}")


def current(pipeline):
    return pipeline.lake().current(pipeline.table("t"))


def merged(pipeline, script):
    pipeline.run(script)
    capture(pipeline.lake(), "main")
    lake = pipeline.lake()
    [outcome] = merge(lake, lake.tables())
    assert not outcome.fault
    return outcome


def folded(pipeline, quiet=None):
    lake = pipeline.lake()
    outcomes = fold(lake, lake.tables(), quiet)
    assert not any(each.fault for each in outcomes)
    return outcomes


def test_scattered_keys_add_two_files_and_need_no_sql(pipeline, monkeypatch):
    load(pipeline)
    before = current(pipeline)
    with monkeypatch.context() as patch:
        patch.delattr(EmbeddedDatabase, "connection")
        outcome = merged(pipeline, "UPDATE t SET v = 1 WHERE id % 80 = 2")
    after = current(pipeline)
    assert after.ranges == before.ranges and len(after.ranges) == 5
    assert [(file.rows, len(file.deletes_from)) for file in after.recent] == [(5, 0), (5, 5)]
    assert outcome.written == sum(file.size for file in after.recent)
    pipeline.check()
    assert_iceberg_equal(pipeline.lake(), readers=["pyiceberg", "polars", "clickhouse"])


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("s, d, id", {}),
        ("id", {"deletes": "keep"}),
        ("s, id", {"hash": ["s"]}),
    ],
    ids=["compound", "kept", "masked"],
)
def test_random_small_merges_and_folds(pipeline, monkeypatch, key, settings):
    rng, seen = random.Random(key), Counter()
    pipeline.configure(tables={f"{pipeline.database}.t": settings}, hash_key="k" * 32)
    load(pipeline, key)
    live = "WHERE NOT _cdc_deleted" if "deletes" in settings else ""

    def write():
        def some():
            # Half of them are among a few keys, which so change again and again.
            return rng.randrange(0, rng.choice([24, 400]), 2)

        statements = [
            f"UPDATE t SET v = v + 1 WHERE id IN ({some()}, {some()}, {some()})",
            f"UPDATE IGNORE t SET id = {some() + 1} WHERE id = {some()}",
            f"DELETE FROM t WHERE id = {some()}",
            f"REPLACE INTO t VALUES ({some()}, 'a', '2020-00-00', 7, NULL)",
            f"REPLACE INTO t VALUES ({some() + 1}, 'é', '2020-01-02', 8, 'new')",
        ]
        merged(pipeline, ";\n".join([*rng.sample(statements[:-1], 3), statements[-1]]))

    def merging_meanwhile(*arguments, prepare=folding._folded):
        result = prepare(*arguments)
        write()
        return result

    monkeypatch.setattr(folding, "_folded", merging_meanwhile)
    monkeypatch.setattr(folding, "_DUE_LOAD", 0.2)
    for step in range(14):
        write()
        seen["folds"] += sum(bool(each.written) for each in folded(pipeline))
        rows = current(pipeline)
        seen["both"] += bool(rows.recent and any(each.has_deltas for each in rows.ranges))
        found = pipeline.query(f"SELECT id, v, note FROM {{db}}.t {live}")
        assert Counter(found) == Counter(pipeline.run("SELECT id, v, note FROM t")), step
        assert rows.rows == len(pipeline.read("t"))
    assert seen["folds"] and seen["both"], seen
    pipeline.sync()
    assert_iceberg_equal(pipeline.lake(), readers=["pyiceberg", "clickhouse"])


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD more INT",
        "ALTER TABLE t DROP note, MODIFY v BIGINT",
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (s, id)",
        "SET binlog_row_image = MINIMAL",
        "TRUNCATE t",
    ],
)
def test_recent_files_before_a_merge_of_another_kind(pipeline, change):
    load(pipeline)
    merged(pipeline, "UPDATE t SET note = 'x' WHERE id IN (2, 100);\nDELETE FROM t WHERE id = 300")
    assert current(pipeline).recent
    pipeline.check(f"{change};\nUPDATE t SET v = 5 WHERE id IN (2, 200)")
    assert_iceberg_equal(pipeline.lake())


def test_an_erase_during_a_fold_leaves_nothing(pipeline, monkeypatch):
    load(pipeline)
    merged(pipeline, "UPDATE t SET note = IF(id = 4, 'private', '') WHERE id < 14")
    merged(pipeline, "UPDATE t SET v = 1 WHERE id % 40 = 20")
    merged(pipeline, "UPDATE t SET note = 'private' WHERE id = 302")
    merged(pipeline, "DELETE FROM t WHERE id IN (4, 302)")
    assert current(pipeline).recent

    def erasing_meanwhile(*arguments, prepare=folding._folded):
        result = prepare(*arguments)
        cdc_assets.erase(f"{pipeline.database}.t", [4, 302], config=pipeline.config_file)
        return result

    monkeypatch.setattr(folding, "_folded", erasing_meanwhile)
    assert [each.written for each in folded(pipeline)] == [0]
    assert files_holding(pipeline.folder / "lake", "private") == []
    pipeline.check()
    assert_iceberg_equal(pipeline.lake())


def test_an_erase_that_a_merge_overtakes_is_not_overtaken_again(pipeline, monkeypatch):
    monkeypatch.setattr(precedence, "_LEAST_SECONDS", 60)
    load(pipeline)
    merged(pipeline, "UPDATE t SET note = 'private' WHERE id = 4;\nDELETE FROM t WHERE id = 4")
    merged(pipeline, "UPDATE t SET note = 'private' WHERE id = 6")
    merged(pipeline, "DELETE FROM t WHERE id = 6")
    edit, merges = redact.folding_deletes, []

    def merging_meanwhile(*arguments):
        pipeline.run("UPDATE t SET v = v + 1 WHERE id = 300")
        capture(pipeline.lake(), "main")
        lake = pipeline.lake()
        merges.append(threading.Thread(target=merge, args=(lake, lake.tables())))
        merges[-1].start()
        merges[-1].join(None if len(merges) == 1 else 0.5)
        return edit(*arguments)

    monkeypatch.setattr(redact, "folding_deletes", merging_meanwhile)
    cdc_assets.erase(f"{pipeline.database}.t", [4, 6], config=pipeline.config_file)
    for each in merges:
        each.join()
    assert len(merges) == 2 and files_holding(pipeline.folder / "lake", "private") == []
    pipeline.assert_equal()


def test_the_pause_of_a_killed_erase_runs_out(pipeline):
    load(pipeline)
    log = CURRENT.log(pipeline.lake(), pipeline.table("t"))
    log.update(lambda commit: commit.set(precedence._PAUSE, precedence._Pause(0.1, "killed")))
    pipeline.check("DELETE FROM t WHERE id = 4")
    log.refresh()
    assert log.get(precedence._PAUSE) is None


def test_a_quiet_table_is_folded_whole(pipeline):
    load(pipeline)
    merged(pipeline, "DELETE FROM t WHERE id IN (2, 300)")
    assert folded(pipeline, timedelta(hours=1)) == []
    assert [len(folded(pipeline, timedelta())) for _ in range(3)] == [1, 1, 0]
    assert not current(pipeline).has_deltas
    pipeline.check()
    assert_iceberg_equal(pipeline.lake())


def test_a_damaged_recent_file_is_built_again(pipeline):
    load(pipeline)
    merged(pipeline, "UPDATE t SET v = 1 WHERE id = 2")
    (pipeline.folder / "lake" / current(pipeline).recent[0].path).write_bytes(b"torn")
    pipeline.check("UPDATE t SET v = 2 WHERE id > 300")


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_a_history_grows_by_its_changes(pipeline, monkeypatch, image):
    rng, db = random.Random(image), pipeline.database
    pipeline.configure(tables={f"{db}.t": {"history": True}})
    load(pipeline)
    pipeline.check(f"SET binlog_row_image = {image}")

    def parts():
        return HISTORY.parts(pipeline.lake(), pipeline.table("t"))

    def step(most):
        keys = ", ".join(map(str, rng.sample(range(0, 400, 2), most)))
        pipeline.run(f"""
            UPDATE t SET v = v + 1 WHERE id IN (2, {keys});
            UPDATE IGNORE t SET id = id + 1 WHERE id IN ({keys}) LIMIT 1;
            DELETE FROM t WHERE id = {rng.randrange(4, 400, 2)};
        """)
        pipeline.sync()
        assert_versions()

    def assert_versions():
        ends = "LEAD(_cdc_ts) OVER (PARTITION BY id ORDER BY _cdc_seq) AS until"
        expected = pipeline.query(
            f"SELECT id, _cdc_seq, until FROM (SELECT *, {ends} FROM {db}_changes.t) "
            "WHERE _cdc_op IN ('insert', 'update_after') ORDER BY 2"
        )
        versions = f"SELECT id, _cdc_seq, _cdc_valid_to FROM {db}_history.t ORDER BY 2"
        assert pipeline.query(versions) == expected
        valid = f"SELECT id, s, v FROM {db}_history.t WHERE _cdc_valid_to IS NULL ORDER BY 1"
        assert pipeline.query(valid) == pipeline.run("SELECT id, s, v FROM t ORDER BY 1")

    first = parts()["valid"].ranges
    step(3)
    assert parts()["valid"].ranges == first and len(parts()["valid"].recent) == 2
    for most in (12, 2):
        step(most)
    assert parts()["valid"].recent and len(parts()["past"].ranges) > 1
    assert_iceberg_equal(pipeline.lake())
    # The changes do not fit in memory, or a range that they fill does not.
    for module, most in ((latest, 1), (deltas, 70)):
        with monkeypatch.context() as patch:
            patch.setattr(module, "MEMORY_BYTES", 0)
            step(most)
    step(2)
    assert parts()["valid"].has_deltas
    assert f"{db}_history" in "".join(cdc_assets.ddl(pipeline.config_file))
    assert not parts()["valid"].has_deltas
    assert_versions()


def test_without_deltas_a_change_rewrites_a_small_part_of_a_small_table(pipeline, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 1000)
    monkeypatch.setattr(ranges, "_FINE_BYTES", 0)
    pipeline.configure(lake={"iceberg": {"deletes": "rewrite"}})
    load(pipeline)
    before = set(current(pipeline).files)
    pipeline.check("UPDATE t SET v = 1 WHERE id = 100")
    assert [file.rows for file in set(current(pipeline).files) - before] == [200 // 32]


def test_a_busy_range_may_pass_its_share_only_while_the_table_has_room(pipeline, monkeypatch):
    monkeypatch.setattr(ranges, "RECENT_SHARE", 0)
    # That is 6 rows for each of 20 ranges, or 16 in all wherever they are.
    monkeypatch.setattr(ranges, "_DELTA_ROWS", 128)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    merged(pipeline, f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(800))}")
    assert len(current(pipeline).ranges) == 20
    merged(pipeline, "UPDATE t SET v = 1 WHERE id >= 792")
    assert [len(each.files) for each in current(pipeline).ranges] == [1] * 19 + [3]
    merged(pipeline, "UPDATE t SET v = 2 WHERE id IN (0, 799)")
    assert [len(each.files) for each in current(pipeline).ranges] == [3] + [1] * 19
    pipeline.check("SELECT 1")
