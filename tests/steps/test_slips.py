"""A slip in cdc.yaml, or a lost file, destroys nothing and is not passed over in silence."""

import shutil
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

import cdc_assets
from cdc_assets.cli import main
from cdc_assets.errors import CdcError
from cdc_assets.steps.sync import sync
from tests.lakes import data_files

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (1, 0), (2, 0);\n"
HUDI = {"type": "hudi", "hive_sync": False}


def faults(pipeline):
    return [each.text for each in cdc_assets.doctor(pipeline.config_file) if each.level == "fault"]


def test_deleted_rows_outlive_a_missing_line_until_remove_is_written(pipeline, caplog):
    name = f"{pipeline.database}.t"
    pipeline.configure(tables={name: {"deletes": "keep"}})
    pipeline.run(TABLE)
    pipeline.sync()
    pipeline.configure(tables={f"{name}x": {"deletes": "keep"}})
    pipeline.run("DELETE FROM t WHERE id = 1")
    pipeline.sync()
    assert "under tables, matches no table" in caplog.text
    assert pipeline.query("SELECT id, _cdc_deleted FROM {db}.t ORDER BY 1") == [
        (1, True),
        (2, False),
    ]
    pipeline.configure(tables={name: {"deletes": "remove"}})
    pipeline.check()
    pipeline.configure(tables={})
    pipeline.check("UPDATE t SET v = 1")


def test_changes_that_a_narrowed_include_skipped_are_a_gap(pipeline):
    db = pipeline.database
    pipeline.check(f"{TABLE}CREATE TABLE other (id INT)")
    pipeline.configure({"include": [f"{db}.other"]})
    pipeline.run("UPDATE t SET v = 1")
    pipeline.sync()
    meanwhile = datetime.now(UTC)
    [source] = cdc_assets.status(pipeline.config_file).sources
    assert [f"{db}.t" in gap.reason for gap in source.gaps] == [True]
    pipeline.configure({"include": [f"{db}.*"]})
    pipeline.check()
    [gap] = cdc_assets.status(pipeline.config_file).sources[0].gaps
    assert gap.since < meanwhile < gap.until
    with pytest.raises(CdcError, match="skipped"):
        cdc_assets.read(f"{db}.t", pipeline.config_file, as_of=meanwhile)


@pytest.mark.parametrize(
    ("entry", "settings", "message"),
    [
        ("t", {"drop": "vv"}, "has none of that name"),
        ("t", {"hash": "v"}, "needs a secret"),
        ("t", {"partition_by": "nothing"}, "partition_by names nothing"),
        ("absent", {"daily": True}, "matches no table"),
    ],
)
def test_doctor_refuses_before_there_is_a_lake(pipeline, entry, settings, message):
    pipeline.run(TABLE)
    pipeline.configure(tables={f"{pipeline.database}.{entry}": settings})
    [fault] = faults(pipeline)
    assert message in fault
    assert not (pipeline.folder / "lake" / "_cdc" / "lake").exists()


def test_doctor_knows_a_table_that_is_newer_than_the_last_sync(pipeline):
    pipeline.check("CREATE TABLE first (id INT)")
    pipeline.configure(tables={f"{pipeline.database}.t": {"daily": True}})
    assert len(faults(pipeline)) == 1
    pipeline.run(TABLE)
    assert faults(pipeline) == []


def test_sink_that_starts_before_the_lake_is_told_the_earliest_time(pipeline):
    pipeline.run(TABLE)
    sink = HUDI | {"url": "hudi", "start": "2001-01-01T00:00:00Z"}
    pipeline.configure(sinks={"h": sink})
    assert "earliest time that works" in faults(pipeline)[0]
    [fault] = sync(pipeline.lake()).faults
    earliest = fault.fix.split("works is ")[1].partition(". ")[0]
    pipeline.configure(sinks={"h": sink | {"start": earliest}})
    pipeline.sync()


@pytest.mark.parametrize("sink", [HUDI, {"type": "envelope"}], ids=["hudi", "envelope"])
def test_sink_with_a_new_url_is_filled(pipeline, sink):
    pipeline.check("CREATE TABLE first (id INT)")
    pipeline.run(TABLE)
    rows = []
    for url in ("one", "two"):
        pipeline.configure(sinks={"s": sink | {"url": url}})
        rows.append(sum(pipeline.sync().published.rows["s"].values()))
    assert rows == [2, 2]


def test_hudi_table_whose_folder_was_removed_is_loaded_again(pipeline):
    pipeline.configure(sinks={"h": HUDI | {"url": "hudi"}})
    pipeline.check(TABLE)
    shutil.rmtree(pipeline.folder / "hudi" / pipeline.database / "t")
    assert list(pipeline.sync().published.rows["h"].values()) == [2]


@pytest.mark.parametrize("retention", [None, "1d"])
@pytest.mark.parametrize("layer", ["history", "daily"])
def test_lost_file_is_rebuilt_from_the_stream(pipeline, clock, layer, retention):
    db = pipeline.database
    pipeline.configure(tables={f"{db}.t": {layer: True, "retention": retention}})
    pipeline.check(TABLE)
    for _ in range(3):
        clock.advance(days=1)
        pipeline.check("UPDATE t SET v = v + 1")
    cdc_assets.compact(pipeline.config_file)
    query = f"SELECT id, v FROM {{db}}_{layer}.t ORDER BY ALL"
    before = pipeline.query(query)
    max(data_files(pipeline, f"**/{db}_{layer}.db/**/*.parquet"), key=_newest).unlink()
    cdc_assets.snapshot(pipeline.config_file, again=True)
    pipeline.sync()
    assert pipeline.query(query) == before


def _newest(path):
    """Rank the files of valid versions, and of the last day, highest."""
    return pq.read_table(path, partitioning=None)["v"][0].as_py()


def test_names_and_values_cannot_steer_the_terminal(pipeline, capsys):
    pipeline.check("CREATE TABLE `a\x1b[31m` (id INT PRIMARY KEY);\nCREATE TABLE b (note TEXT)")
    pipeline.run("SET sql_log_bin = 0;\nINSERT INTO b VALUES ('private')")
    with pytest.raises(SystemExit):
        main(["verify", "--config", str(pipeline.config_file)])
    pipeline.configure({"exclude": ["*.a*"]})
    with pytest.raises(SystemExit, match="0"):
        main(["sync", "--config", str(pipeline.config_file)])
    printed = "".join(capsys.readouterr())
    assert "a row: missing from the lake" in printed and r"a\x1b[31m is no longer" in printed
    assert "\x1b" not in printed and "private" not in printed
