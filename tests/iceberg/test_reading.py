"""What other tools read from the Iceberg tables."""

import random
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo

from cdc_assets.catalog.iceberg import missing_tables
from cdc_assets.config import load_config
from cdc_assets.lake.formats import parquet
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import derive
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.status import status
from cdc_assets.tables.registry import CURRENT, HISTORY
from tests.iceberg import samples
from tests.iceberg.readers import (
    READERS,
    assert_iceberg_equal,
    clickhouse,
    in_clickhouse,
    metadata,
    open_table,
    read_with,
)
from tests.lakes import succeeded
from tests.pipeline import assert_equals_source


def check(pipeline, script="", readers=READERS):
    pipeline.check(script)
    assert_iceberg_equal(pipeline.lake(), readers=readers)


def rows(pipeline, name, *columns):
    found = read_with("pyiceberg", pipeline.lake(), name.format(db=pipeline.database))
    return sorted((tuple(row.values()) for row in found.select(columns).to_pylist()), key=repr)


def summary(pipeline, name):
    return metadata(pipeline.lake(), f"{pipeline.database}.{name}")["snapshots"][-1]["summary"]


def test_every_type_and_schema_change_in_every_kind_of_table(pipeline, clock, small_ranges):
    pipeline.configure(tables={"*": {"daily": True, "history": True}})
    pipeline.check(samples.VALUES)
    for script in samples.CHANGES:
        clock.advance(days=1)
        check(pipeline, script)
        for name in samples.TABLES:
            found = read_with("pyiceberg", pipeline.lake(), f"{pipeline.database}.{name}")
            assert_equals_source(found, pipeline.server, pipeline.database, name)
    assert summary(pipeline, "every_type")["total-position-deletes"] == "1"
    assert rows(pipeline, "{db}_changes.altered", "id", "n")[-2:] == [
        (2, Decimal(20)),
        (4, Decimal("0.5")),
    ]
    assert {dt for (dt,) in rows(pipeline, "{db}_daily.every_type", "_cdc_dt")} == {
        f"2020-03-0{day}" for day in (1, 2, 3)
    }


@pytest.mark.parametrize("timestamps", ["text", "micros_ntz"])
def test_other_encodings_of_times(pipeline, timestamps):
    pipeline.configure(lake={"timestamps": timestamps})
    pipeline.check(samples.VALUES)
    check(pipeline, samples.CHANGES[0])


@pytest.mark.parametrize(
    ("lake", "folders", "note"),
    [
        ({"timestamps": "int96"}, [], "no Iceberg tables, since this lake keeps times as int96"),
        (
            {"format": "avro"},
            [""],
            "no Iceberg tables of changes, since this lake keeps changes as",
        ),
    ],
)
def test_what_readers_would_get_wrong_has_no_table(pipeline, lake, folders, note):
    pipeline.configure(lake=lake)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
    check(pipeline, "INSERT INTO t VALUES (1)")
    lake = pipeline.lake()
    assert lake.store.names("iceberg") == [pipeline.database + suffix for suffix in folders]
    [found] = status(lake).notes
    assert note in found


KEYS = {
    "INT": lambda n: n - 50,
    "BIGINT UNSIGNED": lambda n: Decimal(2**63 + 127 * n - 999),
    "DECIMAL(30,4)": lambda n: Decimal(n - 50) * Decimal("0.0064"),
    "VARCHAR(9) COLLATE utf8mb4_bin": lambda n: f"{'aZé😀'[n % 4]}{n}",
    "VARBINARY(4)": lambda n: bytes([2 * n + 40, 0]),
    "DATE": lambda n: date(1920 + n, 1, 2),
    "DATETIME(6)": lambda n: datetime(1920 + n, 1, 2, 3, 4, 5, n),
}


def test_a_look_up_by_any_kind_of_key_opens_one_range(pipeline, small_ranges):
    for at, kind in enumerate(KEYS):
        pipeline.run(f"CREATE TABLE t{at} (k {kind} PRIMARY KEY, n INT, v INT)")
    pipeline.sync()
    for at, key in enumerate(KEYS.values()):
        with pipeline.session.cursor() as cursor:
            values = [(key(n), n, 0) for n in range(100)]
            cursor.executemany(f"INSERT INTO t{at} VALUES (%s, %s, %s)", values)
    pipeline.sync()
    check(
        pipeline, "".join(f"UPDATE t{at} SET v = 1 WHERE n % 9 = 0;\n" for at in range(len(KEYS)))
    )
    lake = pipeline.lake()
    for at, key in enumerate(KEYS.values()):
        table = open_table(lake, f"{pipeline.database}.t{at}")
        for n in (0, 19, 20, 54, 99):
            scan = table.scan(row_filter=EqualTo("k", key(n)), selected_fields=("n", "v"))
            assert scan.to_arrow().to_pylist() == [{"n": n, "v": int(n % 9 == 0)}]
            assert len(scan.plan_files()) <= 2
    select = f"SELECT n, v FROM {in_clickhouse(lake, f'{pipeline.database}.t2')} WHERE k = -0.0320"
    assert clickhouse(select).to_pylist() == [{"n": 45, "v": 1}]


def test_a_snapshots_files_get_bounds_and_masked_keys_none(pipeline, monkeypatch):
    monkeypatch.setattr("cdc_assets.sources.mysql.snapshot.CHUNK_ROWS", 20)
    pipeline.configure(tables={f"{pipeline.database}.hidden": {"hash": "k"}}, hash_key="pepper" * 6)
    for name in ("plain", "hidden"):
        pipeline.run(f"CREATE TABLE {name} (k INT, v INT, PRIMARY KEY (k, v))")
        pipeline.run(f"INSERT INTO {name} VALUES {', '.join(f'({n}, 0)' for n in range(100))}")
    pipeline.sync()
    assert_iceberg_equal(pipeline.lake())
    plain, hidden = (pipeline.lake().current(pipeline.table(name)) for name in ("plain", "hidden"))
    assert len(plain.files) > 1
    assert all({each.field_id for each in file.bounds} >= {1, 2} for file in plain.files)
    assert all(each.field_id != 1 for file in hidden.files for each in file.bounds)


def test_files_with_no_field_ids_as_spark_writes_them(pipeline, monkeypatch, small_ranges):
    def without_ids(fields):
        return pa.schema(field.remove_metadata() for field in arrow_schema(fields))

    monkeypatch.setattr(parquet, "arrow_schema", without_ids)
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT, gone DATE);
        INSERT INTO t VALUES (1, 'a', 'b', NULL), (2, 'c', 'd', '2020-01-02'), (3, '', '', NULL);
    """)
    swap = "ALTER TABLE t CHANGE a b TEXT, CHANGE b a TEXT, DROP gone, ADD gone INT"
    check(pipeline, f"DELETE FROM t WHERE id = 1;\n{swap}")


def test_deletes_rewrite_leaves_no_delete_file(pipeline, small_ranges):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2), (3), (4)")
    check(pipeline, "DELETE FROM t WHERE id = 1")
    assert summary(pipeline, "t")["total-delete-files"] == "1"
    pipeline.configure(lake={"iceberg": {"deletes": "rewrite"}})
    for script in ("", "DELETE FROM t WHERE id = 2"):
        check(pipeline, script)
        assert summary(pipeline, "t")["total-delete-files"] == "0"


def test_kept_deletes_are_flagged_and_no_other_row_is_null(pipeline):
    def keep(setting, script=""):
        pipeline.configure(tables={"*": {"deletes": setting}})
        pipeline.run(script)
        pipeline.sync()
        assert_iceberg_equal(pipeline.lake(), readers=READERS)

    keep("keep", "CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2)")
    assert rows(pipeline, "{db}.t", "id", "_cdc_deleted") == [(1, False), (2, False)]
    keep("keep", "DELETE FROM t WHERE id = 1")
    assert rows(pipeline, "{db}.t", "id", "_cdc_deleted") == [(1, True), (2, False)]
    keep("remove")
    assert rows(pipeline, "{db}.t", "id") == [(2,)]
    keep("keep")
    assert rows(pipeline, "{db}.t", "id", "_cdc_deleted") == [(2, False)]


def test_changes_through_partitions_compaction_and_retention(pipeline, clock):
    name, rng = f"{pipeline.database}_changes.t", random.Random(1)
    pipeline.configure(lake={"keep_replaced": "0s", "timezone": "Asia/Shanghai"})
    pipeline.check("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, kind VARCHAR(9))")
    for settings in ({}, {"partition_by": "kind"}, {"partition_by": "kind", "retention": "1d"}):
        pipeline.configure(tables={"*": settings})
        for _ in range(2):
            kinds = rng.sample(["'a/b'", "'é %41'", "''", "NULL", "'x=y'"], 4)
            pipeline.check(f"INSERT INTO t (kind) VALUES ({'), ('.join(kinds)}), ('a/b')")
        clock.advance(days=1)
        check(pipeline)
        succeeded(compact(pipeline.lake()))
        assert metadata(pipeline.lake(), name)["snapshots"][-1]["summary"]["operation"] == "replace"
        succeeded(clean(pipeline.lake()))
        assert_iceberg_equal(pipeline.lake(), readers=READERS)
    table = open_table(pipeline.lake(), name)
    every = table.scan().to_arrow()
    assert every["dt"].unique().to_pylist() == ["2020-03-03"]
    for column in ("kind", "_cdc_seq", "_cdc_ts", "dt"):
        for value in every[column].unique().drop_null():
            found = table.scan(row_filter=EqualTo(column, value.as_py())).to_arrow()
            assert len(found) == len(every.filter(pc.equal(every[column], value)))


def test_shards_are_one_table_while_their_columns_agree(pipeline, clock):
    db, joined = pipeline.database, {"daily": True, "history": True}
    pipeline.configure(tables={"crm.users": {"from": f"{db}.u_*", **joined}})
    for shard in "12":
        pipeline.run(f"CREATE TABLE u_{shard} (id INT PRIMARY KEY, a INT)")
        pipeline.run(f"INSERT INTO u_{shard} VALUES (1, {shard})")
    pipeline.sync()
    clock.advance(days=1)
    check(pipeline, "ALTER TABLE u_1 ADD b INT;\nUPDATE u_1 SET b = 5")
    assert rows(pipeline, "crm.users", "_cdc_origin", "a", "b") == [
        (f"main:{db}.u_1", 1, 5),
        (f"main:{db}.u_2", 2, None),
    ]
    assert len(rows(pipeline, "crm_daily.users", "dt")) == 2
    assert status(pipeline.lake()).notes == []

    # The other shard's new column has the same id.
    check(pipeline, "ALTER TABLE u_2 ADD c INT;\nUPDATE u_2 SET c = 6", ["pyiceberg"])
    assert not list((pipeline.folder / "lake/iceberg").glob("crm*/*"))
    note = "crm.users has no Iceberg table, since its shards' columns differ"
    assert status(pipeline.lake()).notes[0].startswith(note)
    check(pipeline, "DROP TABLE u_2", ["pyiceberg"])
    assert rows(pipeline, "crm.users", "a", "b") == [(1, 5)]


def test_a_plain_reader_of_a_folder_of_ranges_gets_an_error(pipeline):
    pipeline.configure(tables={"*": {"history": True}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2)")
    pipeline.check("DELETE FROM t WHERE id = 1")
    for suffix in ("", "_history"):
        folder = pipeline.folder / f"lake/{pipeline.database}{suffix}.db/t"
        for read in (
            pq.read_table,
            polars.read_parquet,
            lambda folder: duckdb.sql(f"FROM '{folder}/*/*.parquet'").fetchall(),
            lambda folder: duckdb.sql(f"SELECT count(*) FROM '{folder}/**/*.parquet'").fetchall(),
            lambda folder: clickhouse(f"SELECT count() FROM file('{folder}/**/*.parquet')"),
        ):
            with pytest.raises(Exception, match=r"READ_THE_ICEBERG|PAR1"):
                read(folder)


def test_a_moved_lake_names_no_file_in_its_old_place(pipeline, small_ranges):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2), (3)")
    pipeline.check("DELETE FROM t WHERE id = 1")
    (pipeline.folder / "lake").rename(pipeline.folder / "moved")
    pipeline.configure(lake={"url": "moved"})
    check(pipeline)


def test_a_format_1_lake_gets_its_tables_with_no_source(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-1.tar.xz", tmp_path)
    lake = open_lake(load_config(tmp_path / "cdc.yaml"), create=True)
    succeeded(derive(CURRENT, lake))
    assert_iceberg_equal(lake, readers=READERS)
    assert len(read_with("pyiceberg", lake, "shop.patched"))
    # Its past versions lack a retyped column, until they are converted.
    assert any("shop_history.orders has no" in note for note in missing_tables(lake))
    succeeded(derive(HISTORY, lake))
    assert_iceberg_equal(lake)
    assert len(read_with("pyiceberg", lake, "shop_history.orders"))
