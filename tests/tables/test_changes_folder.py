"""What a plain Parquet reader gets from the lake's folders, while compaction replaces files."""

import itertools
import random
import shutil
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import cdc_assets
from cdc_assets.catalog import register
from cdc_assets.config import load_config
from cdc_assets.model.stream import ChangeSet, DataFile
from cdc_assets.steps.capture import capture
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import compact, compact_open_days
from cdc_assets.steps.derive import history
from cdc_assets.steps.feed import feed
from cdc_assets.steps.merge import merge
from cdc_assets.steps.open import open_lake
from cdc_assets.storage.stores.local import LocalStore
from cdc_assets.tables import compaction
from cdc_assets.tables.changes import join_small_files
from tests.iceberg.readers import assert_iceberg_equal, metadata, open_table
from tests.lakes import data_files, end_grace, files_holding, succeeded
from tests.tables.test_compaction import delivered, stream_of

CREATE = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, kind CHAR(3), v TEXT)"


def commits(pipeline, count, value="x"):
    lake = pipeline.lake()
    for at in range(count):
        pipeline.run(f"INSERT INTO t (kind, v) VALUES ('{'ab'[at % 2]} c', '{value}')")
        capture(lake, "main")


def seqs_in(folder):
    files = f"read_parquet('{folder}/**/*.parquet', union_by_name = true)"
    return [seq for (seq,) in duckdb.sql(f"SELECT _cdc_seq FROM {files} ORDER BY 1").fetchall()]


def assert_each_change_once(pipeline):
    expected = [seq for (seq,) in pipeline.query("SELECT _cdc_seq FROM {db}_changes.t ORDER BY 1")]
    assert seqs_in(pipeline.folder / f"lake/{pipeline.database}_changes.db/t") == expected
    return expected


def join(pipeline):
    outcomes = succeeded(compact_open_days(pipeline.lake()))
    assert register(pipeline.lake()) == {}
    return outcomes


def files_of(stream):
    return [file for e in stream.entries() if isinstance(e, ChangeSet) for file in e.files]


def test_the_open_day_shrinks_and_its_folder_has_each_change_once(pipeline, clock, monkeypatch):
    monkeypatch.setattr(compaction, "GROWTH", 2)
    pipeline.configure(tables={"*": {"partition_by": "kind"}})
    pipeline.check(CREATE)
    commits(pipeline, 10)
    pipeline.sync()
    name = f"{pipeline.database}_changes.t"
    early, before = stream_of(pipeline), open_table(pipeline.lake(), name)
    rows = delivered(stream_of(pipeline))
    commits(pipeline, 1)
    lake = pipeline.lake()
    succeeded(merge(lake, lake.tables()))
    assert join(pipeline) and not join(pipeline)
    # Readers that began earlier go on, and get no later row.
    assert delivered(early) == rows and len(before.scan().to_arrow()) == 10
    assert len(files_of(stream_of(pipeline))) == 2
    summaries = [each["summary"] for each in metadata(pipeline.lake(), name)["snapshots"][-2:]]
    found = [(each["operation"], int(each["total-data-files"])) for each in summaries]
    assert found == [("append", 11), ("replace", 2)]
    assert len(assert_each_change_once(pipeline)) == 11

    end_grace(monkeypatch)
    for _ in range(3):
        commits(pipeline, 9)
        join(pipeline)
        seqs = assert_each_change_once(pipeline)
    pipeline.check()
    assert_iceberg_equal(pipeline.lake())
    assert len(data_files(pipeline, "*_changes.db/t/**/*.parquet")) < 20
    fed = feed(pipeline.lake(), (), seqs[4], existing=False, wait=False)
    runs = (run for each in fed for run in each.runs())
    assert [seq for run in runs for seq in run["_cdc_seq"].to_pylist()] == seqs[5:]

    clock.advance(days=1)
    pipeline.check()
    succeeded(compact(pipeline.lake()))
    for _ in range(4):
        assert assert_each_change_once(pipeline) == seqs
        succeeded(clean(pipeline.lake()))
    assert_iceberg_equal(pipeline.lake())
    assert len(data_files(pipeline, "**/*_changes.db/t/**/*.*")) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_joined_a_few_times_and_few_files_remain(seed):
    rng, sets, written, total, most = random.Random(seed), [], 0, 0, 0
    for seq in range(1, 20_000):
        rows = rng.choice([1, 1, 5, 50, 5000 if seed else 50])
        sets.append(ChangeSet(seq, 0, seq, 0, "", (DataFile("", rows, 0, 1),)))
        total += rows
        if rng.random() < 0.1 and (tier := compaction._latest_tier(sets)):
            rows = sum(each.rows for each in tier)
            sets[-len(tier) :] = [ChangeSet(seq, 0, seq, 0, "", (DataFile("", rows, 0, 1),))]
            written, most = written + rows, max(most, len(sets))
    assert written < 6 * total and most < 100


def test_no_file_is_joined_across_a_readers_position(pipeline, monkeypatch):
    monkeypatch.setattr(compaction, "GROWTH", 2)
    pipeline.check(CREATE)
    commits(pipeline, 5)
    pipeline.sync()
    merged = pipeline.table("t").seq
    commits(pipeline, 4)
    assert join(pipeline)
    assert [file.rows for file in files_of(stream_of(pipeline))] == [5, 4]
    assert stream_of(pipeline).entries(merged)[0].first_seq == merged + 1


def test_a_killed_switch_leaves_the_rows_or_an_error(pipeline, monkeypatch, tmp_path):
    end_grace(monkeypatch)
    pipeline.check(CREATE)
    commits(pipeline, 9)
    join(pipeline)
    register(pipeline.lake(), again=True)
    seqs, lake = assert_each_change_once(pipeline), pipeline.folder / "lake"
    shutil.copytree(lake, tmp_path / "saved")
    errors = 0
    for survived in (0, 1, 2, 6, 11):
        steps = itertools.count()

        def dying(action, steps=steps, survived=survived):
            def step(store, *paths):
                if "_changes.db/t/dt=" in paths[-1] and next(steps) >= survived:
                    raise KeyboardInterrupt
                action(store, *paths)

            return step

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("move", "remove"):
                patch.setattr(LocalStore, name, dying(getattr(LocalStore, name)))
            clean(pipeline.lake())
        try:
            assert assert_each_change_once(pipeline) == seqs
        except duckdb.Error as error:
            errors += "READ_AGAIN" in str(error)
        succeeded(clean(pipeline.lake()))
        assert assert_each_change_once(pipeline) == seqs
        assert len(data_files(pipeline, "*_changes.db/t/*/*")) == 1
        shutil.rmtree(lake)
        shutil.copytree(tmp_path / "saved", lake)
    assert errors == 4


def test_erase_and_new_partitions_reach_the_replaced_files(pipeline):
    pipeline.check(CREATE)
    commits(pipeline, 1, "erase-me")
    commits(pipeline, 9)
    pipeline.check("DELETE FROM t WHERE id = 1")
    assert join(pipeline)
    cdc_assets.erase(f"{pipeline.database}.t", "1", pipeline.config_file)
    assert files_holding(pipeline.folder / "lake", "erase-me") == []
    assert len(assert_each_change_once(pipeline)) == 9
    commits(pipeline, 9)
    assert join(pipeline)
    pipeline.configure(tables={"*": {"partition_by": "kind"}})
    pipeline.check()
    assert len(assert_each_change_once(pipeline)) == 18
    assert not data_files(pipeline, "*_changes.db/t/*/*.parquet")
    assert_iceberg_equal(pipeline.lake())


def test_a_catalogs_partitions_have_each_change_once(pipeline, s3, clock, monkeypatch):
    end_grace(monkeypatch)
    monkeypatch.setattr(compaction, "GROWTH", 2)
    pipeline.configure(lake={"url": s3.bucket()}, catalog={"url": "glue://us-east-1"})
    pipeline.run(CREATE)
    pipeline.sync()
    store, glue = pipeline.lake().store, s3.client("glue")

    def listed():
        found = glue.get_partitions(DatabaseName=f"{pipeline.database}_changes", TableName="t")
        [location] = (each["StorageDescriptor"]["Location"] for each in found["Partitions"])
        folder = location.removeprefix(store.url())
        files = [f"{folder}/{name}" for name in store.names(folder)]
        assert sum(pq.read_metadata(BytesIO(store.read(each))).num_rows for each in files) == 2
        return folder.startswith("_cdc"), len(files)

    commits(pipeline, 2)
    assert join_small_files(pipeline.lake(), pipeline.table("t"))
    succeeded(clean(pipeline.lake()))
    assert listed() == (False, 2)
    clock.advance(days=1)
    capture(pipeline.lake(), "main")
    succeeded(compact(pipeline.lake()))
    assert listed() == (True, 1)
    for _ in range(2):
        succeeded(clean(pipeline.lake()))
    assert listed() == (False, 1)


def test_the_ranges_of_a_lake_of_format_1_leave_their_folders(tmp_path, monkeypatch):
    released = Path(__file__).parents[1] / "released/format-1.tar.xz"
    shutil.unpack_archive(released, tmp_path, filter="data")
    config, lake = tmp_path / "cdc.yaml", tmp_path / "lake"
    cdc_assets.merge(config)
    succeeded(history(open_lake(load_config(config))))
    queries = [f"FROM {name} ORDER BY ALL" for name in ("shop.patched", "shop_history.orders")]
    before = [cdc_assets.sql(query, config) for query in queries]
    end_grace(monkeypatch)
    for _ in range(3):
        cdc_assets.compact(config)
    assert [cdc_assets.sql(query, config) for query in queries] == before
    for folder in (*lake.glob("shop.db/*"), *lake.glob("shop_history.db/*")):
        assert {path.name[:16] for path in folder.rglob("*.parquet")} == {"READ_THE_ICEBERG"}
