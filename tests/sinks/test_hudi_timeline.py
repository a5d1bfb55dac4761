"""A Hudi table under crashes, races, age, and other people's slips."""

import itertools
import shutil
from contextlib import suppress

import pytest

from cdc_assets.sinks.hudi.table import Write
from cdc_assets.steps.publish import publish, publish_due
from cdc_assets.steps.sync import load, sync
from tests.sinks.hudi_readers import SINK, assert_hudi_equal, check, commits, folder_of, read_hudi
from tests.sinks.killed_sync import at_change

TABLE = """
CREATE TABLE t (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0);
"""


class Killed(BaseException):
    pass


def rows(pipeline):
    found = read_hudi(folder_of(pipeline, "t")).select(["id", "n"]).to_pylist()
    return sorted(tuple(row.values()) for row in found)


def kill():
    raise Killed


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE t SET n = 9, id = id + 10 WHERE id < 5",
        "TRUNCATE t;\nINSERT INTO t VALUES (1, 9), (7, 9)",
    ],
)
def test_kill_at_each_step_shows_the_old_rows_or_the_new(sink, script, tmp_path):
    # The commit also has a replacecommit to clean.
    sink.configure(sinks={"hudi": SINK | {"keep_commits": 2}})
    for each in (TABLE, "ALTER TABLE t MODIFY n BIGINT", "UPDATE t SET n = 1"):
        check(sink, each)
    old = rows(sink)
    sink.run(script)
    new = sink.run("SELECT * FROM t ORDER BY id")
    load(sink.lake())
    saved = shutil.copytree(sink.folder, tmp_path / "saved")
    for step in itertools.count():
        shutil.rmtree(sink.folder)
        shutil.copytree(saved, sink.folder)
        lake, finished = sink.lake(), False
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            at_change(patch.setattr, step, kill)
            finished = bool(publish(lake))
        assert rows(sink) in (old, new), step
        assert publish(sink.lake()).faults == {}
        assert rows(sink) == new, step
        assert len(commits(folder_of(sink, "t"))) == 2
        if finished:
            break
    assert step > 15


@pytest.mark.parametrize("others", [1, 5])
def test_slow_writer_leaves_no_trace_when_others_overtake_it(sink, monkeypatch, others):
    check(sink, TABLE)
    sink.run("UPDATE t SET n = 1;\nINSERT INTO t VALUES (7, 1), (8, 1), (9, 1), (10, 1), (11, 1)")
    finish = Write.finish

    def pause(write):
        monkeypatch.setattr(Write, "finish", finish)
        for _ in range(others):
            check(sink, "UPDATE t SET n = n + 1")
        finish(write)

    monkeypatch.setattr(Write, "finish", pause)
    check(sink)
    assert {n for _, n in rows(sink)} == {1 + others}
    assert "INSERT_OVERWRITE_TABLE" not in str(commits(folder_of(sink, "t")))


def test_old_versions_are_cleaned_and_untouched_groups_outlive_their_instant(sink):
    folder = folder_of(sink, "t")
    check(sink, TABLE + "INSERT INTO t VALUES (7, 0), (8, 0), (9, 0)")
    check(sink, "DELETE FROM t WHERE id = 9")
    for _ in range(6):
        check(sink, "UPDATE t SET n = n + 1 WHERE id = 1")
    keep = SINK["keep_commits"]
    assert len(commits(folder)) == keep
    assert len(list(folder.glob(".hoodie/2*"))) == 3 * keep
    # The first group's versions, the second group, and nothing of the emptied third.
    assert len(list(folder.glob("*.parquet"))) == keep + 1 + 1


def test_interval_holds_back_the_sensor_and_not_a_command(sink):
    check(sink, TABLE)
    sink.run("DELETE FROM t WHERE id = 1")
    load(sink.lake())
    assert publish_due(sink.lake(), "hudi")
    sink.configure(sinks={"hudi": SINK | {"interval": "1h"}})
    assert not publish_due(sink.lake(), "hudi")
    check(sink)


def test_instants_rise_when_the_clock_goes_back(sink, monkeypatch):
    check(sink, TABLE)
    monkeypatch.setattr("cdc_assets.sinks.hudi.table.now", lambda: 10**15)
    check(sink, "UPDATE t SET n = 1")


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_damaged_base_file_is_made_again_from_the_lake(sink, damage):
    check(sink, TABLE)
    damage(next(folder_of(sink, "t").glob("*.parquet")))
    check(sink, "UPDATE t SET n = 1 WHERE id IN (1, 6)")


def test_new_lake_does_not_take_the_old_position_for_its_own(sink):
    check(sink, TABLE)
    shutil.rmtree(sink.folder / "lake")
    sink.run("DELETE FROM t WHERE id = 1")
    check(sink)


def test_new_url_gets_the_idle_tables_too(sink):
    sink.configure(sinks={"hudi": SINK | {"url": "elsewhere"}})
    sink.check(TABLE + "CREATE TABLE busy (id INT PRIMARY KEY)")
    sink.configure(sinks={"hudi": SINK})
    check(sink, "INSERT INTO busy VALUES (1)")


@pytest.mark.parametrize("name", ["29990101000000000.commit", "metadata/index"])
def test_table_that_another_program_wrote_is_left_alone(sink, name):
    check(sink, TABLE)
    foreign = folder_of(sink, "t") / ".hoodie" / name
    foreign.parent.mkdir(exist_ok=True)
    foreign.write_text("{}")
    before = sorted(folder_of(sink, "t").rglob("*"))
    sink.run("UPDATE t SET n = 1")
    [fault] = map(str, sync(sink.lake()).faults)
    assert "Another program has written" in fault
    assert sorted(folder_of(sink, "t").rglob("*")) == before
    shutil.rmtree(folder_of(sink, "t"))
    check(sink)


def test_changed_partitions_are_refused_until_the_folder_is_removed(sink):
    check(sink, TABLE)
    sink.configure(tables={f"{sink.database}.t": {"partition_by": ["n"]}})
    sink.run("UPDATE t SET n = id % 2")
    [fault] = map(str, sync(sink.lake()).faults)
    assert "cannot change a table's partitions" in fault
    shutil.rmtree(folder_of(sink, "t"))
    sink.sync()
    assert_hudi_equal(sink)
