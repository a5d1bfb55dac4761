"""Partitions whose values a location, a metastore or a store cannot take as they are."""

import random
from functools import partial

import duckdb
import pytest

from cdc_assets.catalog import register
from cdc_assets.catalog.script import script
from cdc_assets.lake import layout
from cdc_assets.model.definition import TableName
from cdc_assets.model.stream import Table
from cdc_assets.steps.compact import compact
from cdc_assets.steps.sync import sync
from tests.lakes import data_files, settle, succeeded

NOT_URIS = ["United States", "a+b c", "<a>|}`", "全\u3000角", "a\xa0b", "50%", "plain"]


def insert(pipeline, values, columns=1):
    """Add a row for each value, in a capture of its own."""
    rows = [[value] * columns for value in values]
    with pipeline.session.cursor() as cursor:
        cursor.executemany(f"INSERT INTO t VALUES (NULL{', %s' * columns})", rows)
    return sync(pipeline.lake()).faults


def create(pipeline, *columns, **sections):
    pipeline.configure(tables={"*.t": {"partition_by": columns}}, **sections)
    texts = ", ".join(f"{column} TEXT" for column in columns)
    pipeline.check(f"CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, {texts})")


def seal_and_compact(pipeline, clock, meanwhile=None):
    clock.advance(days=1)
    pipeline.sync()
    succeeded(compact(pipeline.lake()))
    if meanwhile:
        meanwhile()
    settle(pipeline)
    pipeline.sync()
    assert not data_files(pipeline, "**/_cdc/data/*_changes.db/t/**/*.parquet")


def assert_changes_equal(pipeline, reader):
    shown = reader.sql(f"SELECT id, v FROM {pipeline.database}_changes.t")
    assert sorted(shown) == pipeline.run("SELECT id, v FROM t ORDER BY id")


def test_folder_names_are_distinct_and_fit_what_is_asked():
    rng, names, table = random.Random(1), {}, Table("d.t", "main", TableName("d", "t"))
    for _ in range(2000):
        value = "".join(rng.choices("a %2/é€北😀\u3000`\x85", k=rng.choice([1, 2, 3, 90])))
        for charset, codec in (("latin1", "cp1252"), ("utf8mb4", "utf-8")):
            fresh = layout.below_day("d_changes.db/t/dt=1", ["v"], [value], charset)
            folder = layout.compacted_folder(table, "1", f"{fresh}/file", for_hive=True)
            assert names.setdefault((charset, folder), value) == value
            assert folder.encode(codec) and not layout.NOT_IN_URI.search(folder)
            assert len(folder.rpartition("/")[2].encode()) <= 255


def test_a_reader_that_goes_by_paths_gets_the_values_of_a_compacted_day(pipeline, clock, no_grace):
    create(pipeline, "v")
    assert insert(pipeline, NOT_URIS) == insert(pipeline, NOT_URIS) == []
    seal_and_compact(pipeline, clock)
    files = f"{pipeline.folder}/lake/*_changes.db/t/**/*.parquet"
    rows = duckdb.sql(f"SELECT id, v FROM read_parquet('{files}', hive_partitioning = true)")
    assert sorted(rows.fetchall()) == pipeline.run("SELECT id, v FROM t ORDER BY id")


def test_long_values_on_s3_stay_in_one_location_each(pipeline, s3, clock):
    create(pipeline, *"vwxy", lake={"url": s3.bucket()}, catalog={"url": "glue://us-east-1"})
    values = ["a" * length for length in range(233, 246, 2)]
    for _ in range(2):
        assert insert(pipeline, values, columns=4) == []
    pipeline.assert_equal()
    store, glue = pipeline.lake().store, s3.client("glue")
    found = glue.get_partitions(DatabaseName=f"{pipeline.database}_changes", TableName="t")
    assert len(found["Partitions"]) == len(values)
    for partition in found["Partitions"]:
        prefix = partition["StorageDescriptor"]["Location"].split("/", 3)[3]
        listed = store.client.list_objects_v2(Bucket=store.authority, Prefix=f"{prefix}/")
        assert [len(each["Key"]) <= 1024 for each in listed["Contents"]] == [True, True]


@pytest.mark.jvm
@pytest.mark.parametrize("version", ["3.1.3", "4.0.1"])
@pytest.mark.parametrize("case", ["new", "compacted by format 1", "lake with a space"])
def test_compacted_days_move(pipeline, hive_of, clock, no_grace, monkeypatch, version, case):
    reader = hive_of(version)
    if case == "compacted by format 1":
        plain = partial(layout.compacted_folder, for_hive=False)
        monkeypatch.setattr(layout, "compacted_folder", lambda *place, for_hive: plain(*place))
    lake = {"url": "my lake" if case == "lake with a space" else "lake"}
    create(pipeline, "v", lake=lake, **reader.sections)
    assert insert(pipeline, NOT_URIS) == insert(pipeline, NOT_URIS) == []
    seal_and_compact(pipeline, clock, partial(assert_changes_equal, pipeline, reader))
    files = list((pipeline.folder / lake["url"]).glob("**/*_changes.db/t/**/*.parquet"))
    assert len(files) == len(NOT_URIS)
    assert_changes_equal(pipeline, reader)
    one = f"SELECT v FROM {pipeline.database}_changes.t WHERE by_v = 'United States'"
    assert reader.sql(one) == [("United States",)] * 2
    with monkeypatch.context() as patch:
        patch.setattr("cdc_assets.catalog.hive_ddl.replace_partition", pytest.fail)
        assert register(pipeline.lake(), again=True) == {}
    lake = pipeline.lake()
    statements = (each for each in script(lake, lake.tables()) if not each.startswith("--"))
    reader.sql(*(each.removesuffix(";") for each in statements))
    assert_changes_equal(pipeline, reader)


@pytest.mark.jvm
def test_many_long_values_fit_a_partitions_name(pipeline, hive4_east):
    create(pipeline, *"vwxy", **hive4_east.sections)
    assert insert(pipeline, ["a" * 199, "/" * 80, "b" * 182], columns=4) == []
    assert_changes_equal(pipeline, hive4_east)
    assert hive4_east.sql(
        f"SELECT id FROM {pipeline.database}_changes.t WHERE by_y LIKE 'bb%'"
    ) == [(3,)]


@pytest.mark.parametrize(("charset", "unchanged"), [("latin1", 2), ("utf8mb3", 3)])
def test_partitions_follow_the_metastores_charset(pipeline, s3, monkeypatch, charset, unchanged):
    values = ["Zürich", "5 €", "北京", "😀"]
    # These folders are named with no regard to the metastore, as those of format 1 are.
    create(pipeline, "v", lake={"url": s3.bucket()}, catalog={"url": "glue://us-east-1"})
    assert insert(pipeline, values) == []
    monkeypatch.setattr("cdc_assets.catalog.check.metastore_charset", lambda _: charset)
    assert insert(pipeline, values) == []
    store, name = pipeline.lake().store, f"{pipeline.database}_changes"
    found = s3.client("glue").get_partitions(DatabaseName=name, TableName="t")["Partitions"]
    locations = {each["Values"][1]: each["StorageDescriptor"]["Location"] for each in found}
    assert len(locations) == len(values)
    assert [value for value in values if value in locations] == values[:unchanged]
    for location in locations.values():
        assert not layout.OUTSIDE[charset].search(location)
        assert len(store.names(location.removeprefix(store.url()))) == 2
