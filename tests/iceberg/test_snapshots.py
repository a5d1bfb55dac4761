"""How the Iceberg tables are committed, expired and rebuilt."""

import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import fastavro
import pytest

import cdc_assets
from cdc_assets.catalog import register
from cdc_assets.catalog.iceberg import publishing
from cdc_assets.catalog.iceberg import table as tables
from cdc_assets.errors import CdcError
from cdc_assets.steps.ahead import reading_ahead
from cdc_assets.steps.capture import capture
from cdc_assets.steps.clean import clean
from cdc_assets.steps.merge import merge
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync
from cdc_assets.storage.stores.local import LocalStore
from tests.iceberg.readers import assert_iceberg_equal, metadata, open_table
from tests.lakes import data_files, files_holding, succeeded
from tests.storage.as_if_remote import as_if_remote

WRITES = ("write", "replace", "put_if_absent", "remove")


class Killed(BaseException):
    pass


@pytest.fixture
def counter(pipeline, small_ranges):
    """A table of two ranges, in which each call changes one row."""
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    pipeline.check(f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(41))}")
    return lambda: pipeline.run("UPDATE t SET v = v + 1 WHERE id = 7")


def folder(pipeline, suffix=""):
    return pipeline.folder / f"lake/iceberg/{pipeline.database}{suffix}/t/metadata"


def history(pipeline):
    """Read every snapshot that is listed, and give its sum."""
    table = open_table(pipeline.lake(), f"{pipeline.database}.t")
    scans = (table.scan(snapshot_id=each.snapshot_id).to_arrow() for each in table.snapshots())
    return [sum(rows["v"].to_pylist()) for rows in scans]


def intercept(monkeypatch, methods, before):
    """Call `before` ahead of each of these calls of a store that concerns an Iceberg table."""

    def intercepted(name):
        original = getattr(LocalStore, name)

        def method(store, path, *rest):
            if path.startswith("iceberg/"):
                before(name, path)
            return original(store, path, *rest)

        return method

    for name in methods:
        monkeypatch.setattr(LocalStore, name, intercepted(name))


def test_snapshots_stay_for_keep_replaced_and_go_before_their_files(pipeline, counter):
    for _ in range(3):
        counter()
        pipeline.sync()
    assert history(pipeline) == [0, 0, 1, 2, 3]

    # Merges that are not published, as after a kill, remove nothing that a snapshot names.
    pipeline.configure(lake={"keep_replaced": "0s"})
    for _ in range(3):
        counter()
        capture(lake := pipeline.lake(), "main")
        succeeded(merge(lake, lake.tables()))
        assert history(pipeline) == [0, 0, 1, 2, 3]
    succeeded(clean(pipeline.lake()))
    assert history(pipeline) == [6]
    current = {
        pipeline.folder / "lake" / f.path
        for f in pipeline.lake().current(pipeline.table("t")).files
    }
    assert data_files(pipeline, f"**/{pipeline.database}.db/t/*/*.parquet") <= current
    assert len(list(folder(pipeline).glob("*-list.avro"))) == 1


def test_a_kill_at_any_write_leaves_the_old_table_or_the_new(pipeline, counter, monkeypatch):
    pipeline.configure(lake={"keep_replaced": "0s"})
    monkeypatch.setattr(tables, "_SPARE_VERSIONS", 1)
    left = [-1]

    def die(*_):
        left[0] -= 1
        if left[0] == -1:
            raise Killed

    intercept(monkeypatch, WRITES, die)
    for step in range(100):
        counter()
        left[0] = step
        try:
            pipeline.sync()
            break
        except Killed:
            assert history(pipeline)[-1] in (step, step + 1)
        pipeline.sync()
        assert history(pipeline) == [step + 1]
    assert 12 < step < 99
    left[0] = -1
    assert_iceberg_equal(pipeline.lake())
    assert len(list(folder(pipeline).iterdir())) <= 7


@pytest.mark.parametrize("paused_at", ["write", "put_if_absent", "replace"])
def test_a_paused_writer_never_takes_a_table_back(pipeline, counter, monkeypatch, paused_at):
    monkeypatch.setattr(tables, "_SPARE_VERSIONS", 0)
    pipeline.configure(lake={"keep_replaced": "0s"})
    waiting = {"_changes", ""}

    def overtake(_, path):
        suffix = "_changes" if "_changes" in path else ""
        if suffix in waiting and not overtaking:
            waiting.remove(suffix)
            overtaking.append(True)
            for _ in range(2):
                counter()
                pipeline.sync()
            overtaking.clear()

    overtaking = []
    counter()
    intercept(monkeypatch, [paused_at], overtake)
    pipeline.sync()
    assert history(pipeline) == [5 - 2 * len(waiting)]
    pipeline.sync()
    assert_iceberg_equal(pipeline.lake())


def test_a_merge_that_is_overtaken_never_takes_a_table_back(pipeline, counter):
    """On a remote store, a table is opened long before it is published."""
    counter()
    lake = as_if_remote(pipeline)
    capture(lake, "main")
    with reading_ahead(lake, lake.tables()):
        succeeded(merge(lake, lake.tables()))
        lake.logs.background.wait("merge")
        counter()
        pipeline.sync()
        assert register(lake) == {}
    assert history(pipeline) == [0, 0, 2]
    pipeline.sync()
    assert_iceberg_equal(pipeline.lake())


@pytest.mark.parametrize("changed_again", [True, False])
def test_a_version_that_a_killed_run_left_unnoted_is_found(
    pipeline, counter, monkeypatch, changed_again
):
    """A table that is opened early is not asked for a later version than the noted one."""

    def die(*_):
        raise Killed

    counter()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(publishing.Publishing, "_save", die)
        pipeline.sync()
    hints = [int((folder(pipeline) / "version-hint.text").read_text())]
    replace = LocalStore.replace

    def noting(store, path, data):
        if path.startswith(f"iceberg/{pipeline.database}/"):
            hints.append(int(data))
        replace(store, path, data)

    monkeypatch.setattr(LocalStore, "replace", noting)
    if changed_again:
        counter()
    lake = as_if_remote(pipeline)
    capture(lake, "main")
    with reading_ahead(lake, lake.tables()):
        succeeded(merge(lake, lake.tables()))
        assert register(lake) == {}
    assert hints == [3, 4 if changed_again else 3]
    assert history(pipeline) == ([0, 0, 1, 2] if changed_again else [0, 0, 1])
    assert_iceberg_equal(pipeline.lake())


def test_racing_syncs_end_with_the_last_rows(pipeline, counter):
    with ThreadPoolExecutor(3) as pool:
        runs = []
        for _ in range(6):
            counter()
            runs.append(pool.submit(lambda: sync(pipeline.lake()).faults))
    assert [run.result() for run in runs] == [[]] * 6
    pipeline.sync()
    assert history(pipeline) == sorted(history(pipeline))
    assert_iceberg_equal(pipeline.lake())


@pytest.mark.parametrize("lost", ["*", "*.json", "*-list.avro", "*-m0.avro", "*.text"])
def test_lost_and_damaged_metadata_is_rebuilt(pipeline, counter, lost):
    for damage in (lambda path: path.write_bytes(path.read_bytes()[:-20]), lambda p: p.unlink()):
        for path in [*folder(pipeline).glob(lost), *folder(pipeline, "_changes").glob(lost)]:
            damage(path)
        succeeded(clean(pipeline.lake()))
        assert_iceberg_equal(pipeline.lake())


def test_losing_the_note_of_what_is_published_loses_no_snapshot(pipeline, counter):
    shutil.rmtree(pipeline.folder / "lake/_cdc/progress/iceberg")
    counter()
    pipeline.sync()
    assert history(pipeline) == [0, 0, 1]


def test_someone_elses_commit_is_reported_and_undone(pipeline, counter):
    counter()
    theirs = metadata(pipeline.lake(), f"{pipeline.database}.t")
    first = theirs["snapshots"][0]["snapshot-id"]
    theirs |= {
        "current-snapshot-id": first,
        "refs": {"main": {"snapshot-id": first, "type": "branch"}},
    }
    version = int((folder(pipeline) / "version-hint.text").read_text()) + 1
    (folder(pipeline) / f"v{version}.metadata.json").write_text(json.dumps(theirs))
    [fault] = sync(pipeline.lake()).faults
    assert "Someone else committed to this table" in str(fault)
    assert history(pipeline) == [1]
    pipeline.sync()


def test_a_table_that_cannot_be_written_is_a_fault_until_it_is(pipeline, counter, monkeypatch):
    def refuse(_, path):
        if "_changes" not in path:
            raise CdcError("The disk is full.")

    counter()
    with monkeypatch.context() as patch:
        intercept(patch, WRITES, refuse)
        assert len(sync(pipeline.lake()).faults) == 1
    assert status(pipeline.lake()).faults == [f"Iceberg: {pipeline.database}.t: The disk is full."]
    pipeline.sync()
    assert status(pipeline.lake()).faults == []
    assert_iceberg_equal(pipeline.lake())


def test_the_cost_of_a_commit_does_not_grow_with_the_table(pipeline, counter, monkeypatch):
    pipeline.configure(lake={"keep_replaced": "0s"})
    calls, costs = Counter(), []
    intercept(monkeypatch, [*WRITES, "read", "names"], lambda name, _: calls.update([name]))
    for _ in range(30):
        counter()
        capture(lake := pipeline.lake(), "main")
        calls.clear()
        assert register(lake) == {}
        costs.append(calls.total())
    assert max(costs) <= 18
    assert len(list(folder(pipeline, "_changes").glob("*.avro"))) <= 4
    pipeline.sync()
    calls.clear()
    pipeline.sync()
    assert not calls
    assert_iceberg_equal(pipeline.lake())


def test_entries_say_which_snapshot_added_or_removed_each_file(pipeline, counter):
    for _ in range(2):
        counter()
        pipeline.sync()
    *_, first, second = metadata(pipeline.lake(), f"{pipeline.database}.t")["snapshots"]

    def records(url):
        with open(url.removeprefix("file://"), "rb") as file:  # noqa: PTH123
            return list(fastavro.reader(file))

    manifests = records(second["manifest-list"])
    entries = [entry for each in manifests for entry in records(each["manifest_path"])]
    changed = [each for each in entries if each["snapshot_id"] == second["snapshot-id"]]
    assert {(each["status"], each["sequence_number"]) for each in changed} == {
        (1, second["sequence-number"]),
        (2, first["sequence-number"]),
    }


def test_erase_masks_and_forget_leave_nothing_in_any_snapshot(pipeline, clock, small_ranges):
    db, config, lake = pipeline.database, pipeline.config_file, pipeline.folder / "lake"
    settings = {"daily": True, "history": True, "partition_by": "city"}
    pipeline.configure(tables={"*": settings, "crm.t": {"from": f"{db}.t*"}}, hash_key="pepper" * 6)
    for name in ("t", "t2"):
        pipeline.run(f"CREATE TABLE {name} (k VARCHAR(20) PRIMARY KEY, city TEXT, note TEXT)")
    pipeline.sync()
    pipeline.check("""
        INSERT INTO t VALUES ('a-erased', 'erasedville', ''), ('b', 'x', 'masked-note'),
            ('c', 'x', ''), ('d', 'x', ''), ('e', 'x', ''), ('z-erased', 'x', '');
        INSERT INTO t2 VALUES ('forgotten', 'x', '');
    """)
    clock.advance(days=1)
    pipeline.check("DELETE FROM t WHERE k IN ('c', 'a-erased', 'z-erased')")
    assert files_holding(lake / "iceberg", "a-erased")
    cdc_assets.erase(f"{db}.t", ["a-erased", "z-erased"], config=config)
    assert files_holding(lake, "erased") == []
    assert sorted(pipeline.read("t")["k"].to_pylist()) == ["b", "d", "e"]
    assert_iceberg_equal(pipeline.lake())

    pipeline.run("DELETE FROM t WHERE k = 'd';\nDROP TABLE t2")
    pipeline.sync()
    pipeline.configure(tables=pipeline.settings["tables"] | {f"{db}.t": {"drop": "note"}})
    cdc_assets.confirm_masks(config)
    assert files_holding(lake, "masked-note") == []
    assert sorted(pipeline.read("t")["k"].to_pylist()) == ["b", "e"]
    assert_iceberg_equal(pipeline.lake())

    assert files_holding(lake / "iceberg", "forgotten")
    cdc_assets.forget(f"{db}.t2", config=config)
    assert files_holding(lake, "forgotten") == []
    assert not list((lake / "iceberg").glob("*/t2"))
    assert_iceberg_equal(pipeline.lake())


def test_older_snapshots_are_thinned_out_and_keep_their_files(pipeline, counter, monkeypatch):
    monkeypatch.setattr(tables, "MOST_THINNED", 5)
    monkeypatch.setattr(tables, "_NEVER_THINNED", 2)
    opened = []
    for _ in range(8):
        counter()
        pipeline.sync()
        opened.append(open_table(pipeline.lake(), f"{pipeline.database}.t"))
    sums = history(pipeline)
    assert (len(sums), sums[0], sums[-2:]) == (5, 0, [7, 8])
    assert [sum(each.scan().to_arrow()["v"].to_pylist()) for each in opened] == [*range(1, 9)]
