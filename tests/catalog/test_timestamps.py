"""Choosing the encoding of times, refusing a lake that a server misreads, and rewriting it."""

import io
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cdc_assets
from cdc_assets.catalog import register, trial
from cdc_assets.catalog.check import check_catalog
from cdc_assets.cli import main
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.steps import reencode as reencoding
from cdc_assets.steps.compact import compact
from cdc_assets.steps.merge import merge
from cdc_assets.steps.sync import load, sync
from cdc_assets.tables import ranges
from tests.catalog.spark_samples import ENCODINGS, written_by_spark
from tests.lakes import data_files, succeeded
from tests.released import reading

TABLES = """
SET time_zone = '+00:00';
CREATE TABLE t (id INT PRIMARY KEY, day DATE, at DATETIME(6), stamp TIMESTAMP NULL);
CREATE TABLE u (at DATETIME);
INSERT INTO t VALUES (1, '1000-01-01', '1000-01-01', '2024-03-05 10:20:30');
INSERT INTO u VALUES ('2024-03-05 10:20:30');
"""
LAYERS = [
    f"FROM {{db}}{suffix}.t ORDER BY ALL" for suffix in ("", "_changes", "_daily", "_history")
]


def fill(pipeline, clock, **lake):
    """Make snapshots, fresh and compacted changes, current and daily rows, and history."""
    pipeline.configure(lake=lake, tables={"*.t": {"daily": True, "history": True}})
    pipeline.check(TABLES)
    for id in (2, 3):
        pipeline.check(f"INSERT INTO t VALUES ({id}, '1582-10-10', '0001-01-01', NULL)")
    clock.advance(days=1)
    pipeline.check("UPDATE t SET at = '9999-12-31 23:59:59.999999' WHERE id = 2")
    succeeded(compact(pipeline.lake()))


def encodings(pipeline):
    """How the lake's Parquet files hold the columns `at` and `stamp`."""
    found = set()
    for file in map(pq.ParquetFile, data_files(pipeline)):
        zone = (file.metadata.metadata or {}).get(b"writer.time.zone")
        for column in file.schema:
            if column.name in ("at", "stamp"):
                found.add((column.physical_type, "UTC=true" in str(column.logical_type), zone))
    return found


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_reencode_changes_every_file_and_no_value(pipeline, clock, monkeypatch, capsys, format):
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 4)
    fill(pipeline, clock, format=format)
    assert pipeline.lake().current(pipeline.table("t")).has_deltas
    before = list(map(pipeline.query, LAYERS))
    for timestamps, expected in (
        ("text", ("BYTE_ARRAY", False, None)),
        ("int96_utc", ("INT96", False, b"UTC")),
        ("micros_ntz", ("INT64", False, None)),
    ):
        pipeline.configure(lake={"format": format, "timestamps": timestamps})
        with pytest.raises(ConfigError, match="cdc-assets reencode"):
            pipeline.lake()
        with pytest.raises(SystemExit, match="0"):
            main(["reencode", "--config", str(pipeline.config_file)])
        assert f"holds times as {timestamps}" in capsys.readouterr().out
        assert encodings(pipeline) == {expected}
        assert list(map(pipeline.query, LAYERS)) == before
    assert cdc_assets.reencode(pipeline.config_file).files == 0
    pipeline.check("DELETE FROM t WHERE id = 1")


def test_a_lake_works_while_half_rewritten_and_is_then_finished(pipeline, clock, monkeypatch):
    fill(pipeline, clock)
    pipeline.configure(lake={"timestamps": "text"})
    redact, done = reencoding.redact, []

    def once(lake, table, editor):
        if done:
            raise KeyboardInterrupt
        done.append(table)
        return redact(lake, table, editor)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reencoding, "redact", once)
        cdc_assets.reencode(pipeline.config_file)
    assert len(encodings(pipeline)) > 1
    pipeline.check("INSERT INTO u VALUES ('1000-01-01');\nDELETE FROM t WHERE id = 1")
    assert cdc_assets.reencode(pipeline.config_file).files
    assert encodings(pipeline) == {("BYTE_ARRAY", False, None)}
    pipeline.check()


@pytest.mark.parametrize("step", [load, lambda lake: merge(lake, lake.tables())])
def test_a_run_from_before_commits_no_file_in_the_old_encoding(pipeline, step):
    pipeline.check(TABLES)
    pipeline.run("UPDATE t SET id = 2")
    load(pipeline.lake())
    earlier = pipeline.lake()
    earlier.tables()
    pipeline.configure(lake={"timestamps": "text"})
    cdc_assets.reencode(pipeline.config_file)
    pipeline.run("UPDATE t SET id = 3")
    with suppress(ConfigError):
        step(earlier)
    assert encodings(pipeline) == {("BYTE_ARRAY", False, None)}
    pipeline.check()


def test_a_released_lake_is_reencoded_whole(tmp_path):
    released = Path(reading.__file__).parent
    shutil.unpack_archive(released / "format-1.tar.xz", tmp_path, filter="data")
    expected = json.loads((released / "format-1.json").read_bytes())
    config = cdc_assets.load_config(tmp_path / "cdc.yaml")
    lake = config.lake.model_copy(update={"timestamps": "micros_ntz"})
    assert cdc_assets.reencode(config.model_copy(update={"lake": lake})).files
    assert reading.answers(tmp_path / "cdc.yaml", expected["moment"]) == expected


def assert_layers_right(pipeline, reader):
    reader.assert_equal(pipeline)
    for suffix in ("_changes", "_daily", "_history"):
        select = f"SELECT id, `day`, `at` FROM {pipeline.database}{suffix}.t"
        shown = [tuple(map(moment, row)) for row in reader.sql(select)]
        own = [tuple(map(moment, row)) for row in pipeline.query(select.replace("`", '"'))]
        assert own and sorted(shown) == sorted(own)


def moment(value):
    return str(value).removesuffix(".000000")


@pytest.mark.jvm
@pytest.mark.parametrize(
    ("version", "old", "format", "words", "new"),
    [
        ("3.1.3", "int96", "parquet", "04:05:06.789012 as 2001-02-03 12:05", "int96_utc"),
        ("3.1.3", "micros", "avro", "cannot read a DATETIME", "int96_utc"),
        ("4.0.1", "int96", "parquet", "the DATETIME 1000-01-02 04:05:06.789012 as", "micros_ntz"),
        ("4.0.1", "micros", "avro", "the TIMESTAMP 2001-02-03 04:05:06.789012 as", "micros_ntz"),
    ],
)
def test_a_misread_lake_fails_until_it_is_rewritten(
    pipeline, hive_of, clock, version, old, format, words, new
):
    reader = hive_of(version)
    # It is registered without the check, as an earlier release would have.
    pipeline.configure(catalog={"url": reader.url, "check_timestamps": False})
    fill(pipeline, clock, timestamps=old, format=format)
    pipeline.configure(**reader.sections)
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert (
        words in fault and "take lake.timestamps out of cdc.yaml and run `cdc-assets reen" in fault
    )
    pipeline.configure(lake={"format": format})
    with pytest.raises(CdcError, match="To fix it, run `cdc-assets reencode`"):
        check_catalog(pipeline.lake())
    assert cdc_assets.reencode(pipeline.config_file).timestamps == new
    assert_layers_right(pipeline, reader)
    pipeline.check("UPDATE t SET id = 4 WHERE id = 1")
    assert_layers_right(pipeline, reader)
    assert not [name for name in pipeline.lake().store.names("") if "trial" in name]


@pytest.mark.jvm
def test_a_lake_that_is_read_right_is_left_as_it_is(pipeline, hive_of, clock):
    reader = hive_of("3.1.3", "UTC")
    fill(pipeline, clock, timestamps="int96")
    pipeline.configure(**reader.sections)
    pipeline.sync()
    assert_layers_right(pipeline, reader)
    assert cdc_assets.reencode(pipeline.config_file).files == 0
    pipeline.configure(**hive_of("3.1.3").sections)
    assert "cdc-assets reencode" in str(register(pipeline.lake())["catalog"])


@pytest.mark.jvm
def test_other_runs_do_not_register_a_half_rewritten_lake(pipeline, hive4_east, clock, monkeypatch):
    fill(pipeline, clock)
    pipeline.configure(**hive4_east.sections)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reencoding, "redact", lambda *_: 1 / 0)
        cdc_assets.reencode(pipeline.config_file)
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "finish it with: cdc-assets reencode" in fault


@pytest.mark.jvm
@pytest.mark.parametrize("timestamps", ENCODINGS)
def test_the_samples_are_what_spark_writes(spark_utc, tmp_path, timestamps):
    def described(data):
        file = pq.ParquetFile(io.BytesIO(data), coerce_int96_timestamp_unit="us")
        types = [(each.physical_type, str(each.logical_type)) for each in file.schema]
        writer = file.metadata.created_by.split()[0]
        return writer, sorted(file.metadata.metadata), types, file.read().sort_by("word")

    written = written_by_spark(spark_utc.url, tmp_path, timestamps)
    assert described(written) == described(trial.spark_sample(timestamps))


@pytest.mark.jvm
@pytest.mark.parametrize("version", ["3.1.3", "4.0.1"])
def test_hive_reads_sparks_files_right(pipeline, hive_of, spark_utc, clock, version):
    reader = hive_of(version)
    pipeline.configure(engine={"url": spark_utc.url, "min_size": 0}, **reader.sections)
    fill(pipeline, clock)
    assert all(file.crc32 is None for file in pipeline.lake().current(pipeline.table("t")).files)
    assert_layers_right(pipeline, reader)


@pytest.mark.jvm
def test_sparks_files_count_also_once_the_engine_is_gone(pipeline, hive3_east, spark_utc):
    pipeline.configure(**hive3_east.sections)
    pipeline.check(TABLES)
    pipeline.run("UPDATE t SET id = 2")
    for engine in ({"url": spark_utc.url, "min_size": 0}, None):
        pipeline.configure(engine=engine)
        [fault] = map(str, sync(pipeline.lake()).faults)
        assert "the files that Spark writes" in fault
    assert cdc_assets.reencode(pipeline.config_file).timestamps == "int96_utc"
    pipeline.sync()
    hive3_east.assert_equal(pipeline)
