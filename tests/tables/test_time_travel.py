import os
import random
from collections import Counter
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.model.stream import Cause, Reason
from cdc_assets.sources.submit import request_snapshots
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.export import export
from cdc_assets.steps.read import read
from cdc_assets.steps.sync import load
from cdc_assets.steps.unique import duplicate_keys
from cdc_assets.tables import ranges
from cdc_assets.tables.as_of import parse_time
from cdc_assets.tables.registry import CURRENT
from tests.lakes import data_files, end_grace, succeeded

TABLES = ("keyed", "bag")


def rows_of(table):
    return Counter(tuple(row.values()) for row in table.to_pylist())


def unlogged(write):
    """The log has the statement and no rows, so the table is read again."""
    return f"SET binlog_format = STATEMENT;\n{write};\nSET binlog_format = ROW"


def random_write(rng, table):
    some, value = rng.randrange(12), rng.choice(["NULL", *range(4)])
    return rng.choice(
        [
            f"INSERT IGNORE INTO {table} (id, v) VALUES ({some}, {value}), ({some + 1}, {value})",
            f"INSERT IGNORE INTO {table} (id, v) VALUES ({some}, {value})",
            f"UPDATE {table} SET v = {value} WHERE id % 3 = {some % 3}",
            f"UPDATE IGNORE {table} SET id = {rng.randrange(12)} WHERE id = {some}",
            f"DELETE FROM {table} WHERE id = {some} LIMIT 1",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIME_TRAVEL_SEEDS", "2"))))
def test_as_of_daily_and_history_equal_recorded_states(pipeline, clock, monkeypatch, seed):
    rng, db = random.Random(seed), pipeline.database
    end_grace(monkeypatch)
    monkeypatch.setattr(ranges, "RANGE_ROWS", 3)
    settings = {"daily": True, "history": True, "deletes": rng.choice(["keep", "remove"])}
    pipeline.configure(
        lake={"timestamps": rng.choice(["micros", "int96", "text"])},
        tables={f"{db}.*": settings | {"partition_by": rng.choice([[], ["v"]])}},
    )
    pipeline.run(f"""
        SET binlog_row_image = {"MINIMAL" if seed % 2 else "FULL"};
        CREATE TABLE keyed (id INT PRIMARY KEY, v INT, note TEXT, spare DATE);
        CREATE TABLE bag (id INT, v INT, note TEXT, spare DATE);
        INSERT INTO keyed VALUES (1, 1, 'a', NULL), (2, 2, 'b', '2020-01-01');
        INSERT INTO bag VALUES (1, 1, 'a', NULL), (1, 1, 'a', NULL);
    """)
    upheavals = [
        "ALTER TABLE {} ADD extra INT DEFAULT 7",
        "ALTER TABLE {} MODIFY v BIGINT",
        "ALTER TABLE {} RENAME COLUMN note TO remark",
        "ALTER TABLE {} DROP spare",
        "TRUNCATE {}",
        "CREATE TABLE _{0}_new LIKE {0};\nINSERT INTO _{0}_new SELECT * FROM {0} WHERE id > 1;\n"
        "RENAME TABLE {0} TO _{0}_old, _{0}_new TO {0};\nDROP TABLE _{0}_old",
        unlogged("UPDATE {} SET v = 9 WHERE id < 4"),
    ]
    upheavals += [""] * 2
    rng.shuffle(upheavals)
    states = []
    for upheaval in ["", *upheavals]:
        for table in TABLES:
            script = [random_write(rng, table) for _ in range(8)]
            script.insert(3, upheaval.format(table))
            pipeline.run(";\n".join(filter(None, script)))
        pipeline.sync()
        state = {table: Counter(pipeline.run(f"SELECT * FROM {table}")) for table in TABLES}
        states.append((clock.now, state))
        if rng.random() < 0.4:
            for step in (compact, daily, history, clean):
                succeeded(step(pipeline.lake()))
        clock.advance(hours=rng.choice([1, 9, 30]))
    clock.advance(days=1)
    pipeline.sync()
    for step in (compact, daily, history, clean):
        succeeded(step(pipeline.lake()))

    def pairs(state):
        return Counter(row[:2] for row in state.elements())

    for table in TABLES:
        versions = pipeline.query(
            "SELECT id, v, EPOCH(_cdc_valid_from), COALESCE(EPOCH(_cdc_valid_to), 'inf') "
            f"FROM {db}_history.{table}"
        )
        days = pipeline.query(f"SELECT dt, id, v FROM {db}_daily.{table}")
        for moment, state in states:
            assert rows_of(read(pipeline.lake(), f"{db}.{table}", moment)) == state[table]
            valid = [row[:2] for row in versions if row[2] <= moment.timestamp() < row[3]]
            assert Counter(valid) == pairs(state[table])
        for dt in [f"2020-03-{day:02}" for day in range(1, clock.now.day)]:
            state = [state for moment, state in states if str(moment.date()) <= dt][-1]
            assert Counter(row[1:] for row in days if row[0] == dt) == pairs(state[table])


def test_history_rewrites_only_the_ranges_that_changed(pipeline, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 10)
    pipeline.configure(tables={"*": {"history": True}})
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    pipeline.check(f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(50))}")
    before = data_files(pipeline, "**/*_history.db/t/*/*")
    pipeline.check("UPDATE t SET v = 1 WHERE id = 25;\nDELETE FROM t WHERE id < 10")
    # One range, and the past versions.
    assert (len(before), len(data_files(pipeline, "**/*_history.db/t/*/*") - before)) == (5, 2)
    pipeline.check("UPDATE t SET id = id - 30 WHERE id = 31")
    assert pipeline.query(
        "SELECT id, v FROM {db}_history.t WHERE _cdc_valid_to IS NULL ORDER BY id"
    ) == pipeline.run("SELECT * FROM t ORDER BY id")


def test_as_of_splits_one_batch_at_the_commit(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
    moments = []
    for number in range(3):
        pipeline.run(f"INSERT INTO t VALUES ({number})")
        moments += [now.replace(tzinfo=UTC) for (now,) in pipeline.run("SELECT UTC_TIMESTAMP(6)")]
    pipeline.sync()
    name = f"{pipeline.database}.t"
    assert [len(read(pipeline.lake(), name, moment)) for moment in moments] == [1, 2, 3]


def test_unknown_times_are_refused(pipeline, clock):
    name = f"{pipeline.database}.t"
    pipeline.configure(tables={name: {"daily": True}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    clock.advance(days=1)
    pipeline.sync()
    request_snapshots(
        lake := pipeline.lake(), lake.tables(), Reason(Cause.REQUESTED, "it was asked for")
    )
    clock.advance(days=1)
    pipeline.sync()
    for moment, cause in [
        ("2020-03-01 11:59", "first snapshot came later. Choose a time from 2020-03-01 12:00"),
        ("2020-03-02 18:00", "a gap began at 2020-03-02 12:00.*from 2020-03-03 12:00"),
        ("2020-03-03 12:01", "has been read up to 2020-03-03 12:00"),
    ]:
        with pytest.raises(CdcError, match=cause):
            read(pipeline.lake(), name, moment)
    succeeded(daily(pipeline.lake()))
    assert pipeline.query("SELECT dt, id FROM {db}_daily.t") == [("2020-03-01", 1)]
    in_gap, unsealed = daily(pipeline.lake(), None, ["2020-03-02", "2020-03-03"])
    assert "a gap began" in in_gap.fault.text
    assert "has not ended" in unsealed.fault.text


def test_time_between_a_cascade_and_its_repair_is_refused(pipeline):
    pipeline.check("""
        CREATE TABLE p (id INT PRIMARY KEY);
        CREATE TABLE c (id INT PRIMARY KEY, p INT,
            FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        INSERT INTO p VALUES (1);
        INSERT INTO c VALUES (1, 1);
    """)
    [(after,)] = pipeline.run("DELETE FROM p;\nSELECT UTC_TIMESTAMP(6)")
    pipeline.check()
    with pytest.raises(CdcError, match="cascade"):
        read(pipeline.lake(), f"{pipeline.database}.c", after)


def test_daily_backfill_rebuilds_only_a_damaged_day(pipeline, clock):
    pipeline.configure(tables={"*": {"daily": True}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    clock.advance(days=2)
    pipeline.sync()
    days = ["2020-03-01", "2020-03-02"]
    succeeded(daily(pipeline.lake(), None, days))
    [file] = data_files(pipeline, "*_daily.db/t/*/dt=2020-03-02/*")
    file.write_bytes(b"torn")
    assert [each.changed for each in succeeded(daily(pipeline.lake(), None, days))] == [False, True]
    assert pipeline.query("SELECT dt FROM {db}_daily.t ORDER BY dt") == [(dt,) for dt in days]


def test_export_as_of_has_the_tables_of_that_time(pipeline, clock, tmp_path):
    pipeline.check("""
        CREATE TABLE gone (id INT PRIMARY KEY);
        CREATE TABLE old (id INT PRIMARY KEY, was INT);
        INSERT INTO gone VALUES (1);
        INSERT INTO old VALUES (1, 2);
    """)
    clock.advance(hours=2)
    pipeline.check("""
        DROP TABLE gone;
        ALTER TABLE old DROP was;
        RENAME TABLE old TO new;
        CREATE TABLE later (id INT);
    """)
    for moment, expected in [
        ("2020-03-01T13:00Z", {"gone": [{"id": 1}], "old": [{"id": 1, "was": 2}]}),
        ("2020-03-01T14:00Z", {"new": [{"id": 1}], "later": []}),
    ]:
        folder = tmp_path / moment[11:13]
        succeeded(export(pipeline.lake(), folder, as_of=moment))
        files = folder.glob("*/*")
        assert {file.stem: pq.read_table(file).to_pylist() for file in files} == expected


def test_deleted_rows_are_kept_across_resets(pipeline):
    pipeline.configure(tables={"*": {"deletes": "keep"}})
    for table, key in (("keyed", "PRIMARY KEY"), ("bag", "")):
        pipeline.run(f"CREATE TABLE {table} (id INT {key}, v INT)")
        pipeline.run(f"INSERT INTO {table} VALUES (1, 1), (2, 2), (3, 3), (4, 4)")
    for script in [
        "DELETE FROM {0} WHERE id = 1",
        unlogged("DELETE FROM {0} WHERE id = 2"),
        "INSERT INTO {0} VALUES (5, 5);\nTRUNCATE {0};\nINSERT INTO {0} VALUES (4, 0)",
    ]:
        pipeline.sync()
        for table in TABLES:
            pipeline.run(script.format(table))
    pipeline.sync()
    kept = [(1, 1, True), (2, 2, True), (3, 3, True), (4, 0, False), (5, 5, True)]
    assert pipeline.query("FROM {db}.keyed ORDER BY ALL") == kept
    assert pipeline.query("FROM {db}.bag ORDER BY ALL") == sorted([*kept, (4, 4, True)])
    assert duplicate_keys(pipeline.lake(), pipeline.table("keyed")) == 0


def test_key_held_twice_is_counted(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2)")
    lake, table = pipeline.lake(), pipeline.table("t")
    doubled = replace(lake.current(table), ranges=lake.current(table).ranges * 2)
    CURRENT.log(lake, table).update(lambda commit: commit.set(CURRENT.key, doubled))
    assert duplicate_keys(lake, table) == 2


@pytest.mark.parametrize(
    "text", ["2027-01-31 09:00", " 2027/01/31t08:00:00z", "2027-01-31 08:00 UTC", "20270131T0900"]
)
def test_ways_to_write_one_time(text):
    assert parse_time(text, "Europe/Paris") == parse_time(datetime(2027, 1, 31, 8), "UTC")


@pytest.mark.parametrize(
    ("text", "cause"), [("01/02/2027", "is not a time"), ("2027-10-31 02:30", "clocks change")]
)
def test_ambiguous_time_is_refused(text, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_time(text, "Europe/Paris")


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id)"])
def test_history_and_kept_deletes_tell_the_two_zeros_apart(pipeline, key):
    def texts(table, where):
        select = f"SELECT CAST(v AS TEXT) FROM {{db}}{table} WHERE {where} ORDER BY 1"
        return [text for (text,) in pipeline.query(select)]

    pipeline.configure(tables={f"{pipeline.database}.t": {"history": True, "deletes": "keep"}})
    pipeline.run(f"CREATE TABLE t (id INT, v DOUBLE{key});\nINSERT INTO t VALUES (1, 0e0)")
    pipeline.sync()
    if not key:
        pipeline.run("INSERT INTO t VALUES (1, -0e0);\nDELETE FROM t WHERE CONCAT(v) = '-0'")
        pipeline.sync()
        assert texts("_history.t", "_cdc_valid_to IS NULL") == ["0.0"]
        assert texts("_history.t", "_cdc_valid_to IS NOT NULL") == ["-0.0"]
    # Only a new snapshot tells of this change.
    pipeline.run("SET sql_log_bin = 0;\nDELETE FROM t;\nINSERT INTO t VALUES (1, -0e0)")
    load(pipeline.lake(), again=True)
    pipeline.sync()
    assert texts("_history.t", "_cdc_valid_to IS NULL") == texts(".t", "NOT _cdc_deleted")
    assert texts(".t", "NOT _cdc_deleted") == ["-0.0"]
    assert texts(".t", "_cdc_deleted") == ([] if key else ["-0.0", "0.0"])
