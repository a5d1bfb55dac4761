"""One suite for every store, so that the quick one is known to behave like the others."""

import json
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cdc_assets.storage.futures import REMOTE_THREADS
from cdc_assets.storage.log import Log
from cdc_assets.storage.stores.check import check_store
from tests.servers.hadoop_fixtures import REMOTE_STORES
from tests.storage import committer
from tests.storage.round_trips import RoundTrips


@pytest.fixture
def store(anywhere, store_of):
    return store_of(anywhere)


def at_once(action, count=8):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


def test_what_is_missing_is_an_error_only_to_read(store):
    store.write("there/file", b"")
    for action in (store.read, store.size, lambda path: store.copy(path, "copy")):
        for path in ("there/no", "no/no"):
            with pytest.raises(FileNotFoundError):
                action(path)
    store.remove("no/no")
    store.move("no/no", "there/file")
    assert (store.names("no"), store.exists("no"), store.read("there/file")) == ([], False, b"")


def test_names_are_not_taken_for_urls_or_patterns(store):
    names = ["a b", "a+b", "a%2Fb", "a%25", "国=中😀", "a;b&c=d,e", "a}~!$(@)", "_x", ".x"]
    for name in names:
        store.write(f"staged/{name}", memoryview(name.encode()))
        store.move(f"staged/{name}", f"k={name}/{name}")
        assert store.put_if_absent(f"all/{name}", store.read(f"k={name}/{name}"))
        assert store.names(f"k={name}") == [name]
    assert {name: store.read(f"all/{name}").decode() for name in store.names("all")} == {
        name: name for name in names
    }
    assert store.names("staged") == []


def test_removing_a_folder_spares_its_namesakes(store):
    for path in ("t/1/a", "t/1/deep/b", "t/10/c", "t/1.json"):
        store.write(path, b"x")
    assert sorted(store.names("t/1")) == ["a", "deep"]
    store.remove("t/1")
    assert sorted(store.names("t")) == ["1.json", "10"]
    assert "t" in store.names("")


@pytest.mark.parametrize("anywhere", REMOTE_STORES, indirect=True)
def test_a_folders_files_go_at_once_over_connections_that_stay_open(store, monkeypatch):
    at_once(lambda number: store.write(f"t/{number}", b"x"), 12)
    trips = RoundTrips(monkeypatch)
    assert trips.of(lambda: store.remove("t")).in_sequence <= 3 and store.names("t") == []
    assert min(trips.pool_sizes) >= REMOTE_THREADS


def test_only_an_empty_folder_is_removed_as_such(store):
    for path in ("t/full/a", "t/empty/a"):
        store.write(path, b"x")
    store.remove("t/empty/a")
    for folder in ("t/full", "t/empty", "t/missing"):
        store.remove_if_empty(folder)
    assert (store.names("t"), store.read("t/full/a")) == (["full"], b"x")


def test_one_of_many_racing_puts_wins(store):
    for round in range(3):
        path = f"log/{round}"
        won = at_once(lambda writer, path=path: store.put_if_absent(path, b"%d" % writer * 5000))
        assert won.count(True) == 1
        assert store.read(path) == b"%d" % won.index(True) * 5000
        # As when the answer was lost, and the put is sent again.
        assert store.put_if_absent(path, store.read(path))
    assert sorted(store.names("log")) == list("012")


def test_racing_and_repeated_moves_leave_the_whole_file(store):
    for round in range(5):
        store.write("staged", b"%d" % round * 5000)
        at_once(lambda _, round=round: store.move("staged", f"new/{round}/file"))
        store.move("staged", f"new/{round}/file")
        assert store.read(f"new/{round}/file") == b"%d" % round * 5000
        assert not store.exists("staged")


def test_a_reader_never_sees_half_of_a_replacement(store):
    versions = [bytes([number]) * (50_000 + number) for number in range(8)]
    store.replace("head", versions[0])

    def work(worker):
        for version in versions:
            if worker % 2:
                store.replace("head", version)
            else:
                assert store.read("head") in versions

    at_once(work, 4)
    assert store.read("head") == versions[-1]


@pytest.mark.parametrize("anywhere", REMOTE_STORES, indirect=True)
def test_duckdb_reads_parts_of_large_and_small_files(store):
    numbers = random.Random(1).choices(range(2**60), k=400_000)
    for name, count in (("large", len(numbers)), ("small", 10)):
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"n": numbers[:count]}), sink, row_group_size=50_000)
        store.write(f"dt=1/k=a%2Fb/{name}", memoryview(sink.getvalue()).cast("B"))
    store.copy("dt=1/k=a%2Fb/small", "copy")
    filesystem, root = store.filesystem()
    with duckdb.connect(config={"threads": 4}) as connection:
        connection.register_filesystem(filesystem)
        files = [f"{root}/{path}" for path in ("dt=1/k=a%2Fb/large", "copy")]
        query = "SELECT sum(n) FROM read_parquet(?, hive_partitioning = false)"
        assert connection.execute(query, [files]).fetchall() == [(sum(numbers + numbers[:10]),)]


def test_a_large_file_is_uploaded_whole(store, tmp_path):
    data = random.Random(3).randbytes(9 << 20)
    (tmp_path / "file").write_bytes(data)
    store.write("out/file", b"older")
    store.upload("out/file", tmp_path / "file")
    assert store.read("out/file") == data and store.names("out") == ["file"]


def test_killed_and_racing_writers_lose_and_double_nothing(anywhere, store):
    chance, told = random.Random(2), []
    command = [sys.executable, "-m", committer.__name__, json.dumps(anywhere)]
    for _ in range(2):
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        try:
            for writer in writers:
                told.append(int(writer.stdout.readline()))
                time.sleep(chance.uniform(0, 0.3))
                writer.kill()
        finally:
            for writer in writers:
                writer.kill()
                told += map(int, writer.communicate()[0].split())
        # Before anyone has tidied up, all that shows is whole.
        for name in store.names("data"):
            assert store.read(f"data/{name}") == committer.content(int(name.partition("-")[0]))
    log = Log(store, "log", timedelta(0))
    log.finish()
    log.update(committer.add_one)
    numbers = sorted(int(name.partition("-")[0]) for name in store.names("data"))
    assert numbers == [n for n in range(1, log.get(committer.COUNT) + 1) for _ in committer.PARTS]
    assert len(set(told)) == len(told) and max(told) < log.get(committer.COUNT)


def test_doctor_leaves_nothing_behind(store):
    assert store.url() in check_store(store)
    assert set(store.names("")) <= {"_cdc_conditional_put"}


def test_a_commits_last_file_can_wait_for_the_others(store, monkeypatch):
    moved, move_all = [], store.move_all
    monkeypatch.setattr(
        store,
        "move_all",
        lambda moves: move_all(moves) or moved.append(sorted(store.names("data"))),
    )
    with Log(store, "log", timedelta(0)).begin() as commit:
        for name in "ab":
            commit.upload(commit.stage(f"data/{name}"), b"rows")
        commit.upload(commit.stage_last("data/done"), b"")
        commit.commit()
    assert moved[-2:] == [["a", "b"], ["a", "b", "done"]]
