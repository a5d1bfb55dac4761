"""What Hudi's reader finds in the sink's tables."""

import random
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hudi import HudiQueryType, HudiReadOptions

from cdc_assets.sinks.hudi import files, follow
from cdc_assets.steps.sync import sync
from cdc_assets.storage.stores import open_store
from tests import scenarios as scenario_package
from tests.scenarios.cases import STEPS
from tests.scenarios.test_scenarios import Scenario
from tests.servers import hdfs
from tests.sinks.hudi_readers import (
    SINK,
    assert_hudi_equal,
    check,
    commits,
    folder_of,
    last_written,
    read_hudi,
)

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(300), n INT);\n"


def insert(ids, land="'a'"):
    return f"INSERT INTO t VALUES {', '.join(f'({id}, {land}, 0)' for id in ids)};\n"


@pytest.fixture
def by_land(sink):
    sink.configure(tables={f"{sink.database}.t": {"partition_by": ["land"]}})
    return sink


@pytest.mark.parametrize("timestamps", ["int96", "text"])
def test_awkward_keys_values_and_ddl_equal_mysql(sink, timestamps):
    sink.configure(lake={"timestamps": timestamps})
    for step in STEPS:
        check(sink, step)


def test_every_scenario_equals_mysql(sink):
    every = map(Scenario, sorted(Path(*scenario_package.__path__, "rows").glob("*.sql")))
    scenarios = [each for each in every if "8.4" in (each.header("servers") or ["8.4"])]
    include = []
    for each in scenarios:
        sink.server.sql(f"DROP DATABASE IF EXISTS {each.database}")
        sink.server.sql(f"CREATE DATABASE {each.database} CHARACTER SET utf8mb4")
        include += [f"{each.database}.{name}" for name in each.header("include") or "*"]
    sink.configure({"include": include})
    for step in range(max(len(each.steps) for each in scenarios)):
        for each in scenarios:
            if step < len(each.steps):
                each.run(sink.server, step)
        check(sink)
    for each in scenarios:
        for session in each.sessions.values():
            session.close()
        sink.server.sql(f"DROP DATABASE IF EXISTS {each.database}")


def test_keys_that_hudi_would_write_alike_stay_two_rows(sink):
    check(
        sink,
        r"""
        CREATE TABLE t (a VARCHAR(20), b VARCHAR(20), n INT, PRIMARY KEY (a, b));
        INSERT INTO t VALUES ('x,b:y', 'z', 1), ('x', 'y,b:z', 2), ('x\\', 'y', 3), ('7', 'eu', 4);
        """,
    )
    check(sink, "DELETE FROM t WHERE n = 1")
    assert "a:7,b:eu" in read_hudi(folder_of(sink, "t"))["_hoodie_record_key"].to_pylist()


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_random_writes_move_rows_between_keys_and_partitions(by_land, image):
    rng = random.Random(image)
    lands = ["'a'", "'b/c'", "'d=%2F é'", "''", "NULL", "'__HIVE_DEFAULT_PARTITION__'"]
    check(by_land, f"{TABLE}{insert(range(0, 60, 2))}SET binlog_row_image = {image}")
    for _ in range(6):
        for _ in range(12):
            low, land = rng.randrange(-20, 120), rng.choice(lands)
            some = f"WHERE id BETWEEN {low} AND {low + rng.randrange(12)}"
            statements = [
                f"REPLACE INTO t VALUES ({low}, {land}, 1), ({low + 1}, {land}, 2)",
                f"UPDATE t SET land = {land} {some}",
                f"UPDATE t SET n = n + 1 {some}",
                f"UPDATE IGNORE t SET id = id + {rng.randrange(-30, 30)} {some}",
                f"DELETE FROM t {some} LIMIT 4",
            ]
            by_land.run(rng.choice(statements))
        check(by_land)
    assert {each["operationType"] for each in commits(folder_of(by_land, "t")).values()} == {
        "UPSERT"
    }


def test_upsert_reads_and_rewrites_only_the_groups_that_it_touches(by_land, monkeypatch):
    check(by_land, TABLE + insert(range(0, 80, 2)) + insert(range(1, 80, 2), "'b'"))
    opened = []

    def spy(real, table, group, *rest):
        opened.append(group.id)
        return real(table, group, *rest)

    for name in ("read", "read_keys"):
        monkeypatch.setattr(files, name, partial(spy, getattr(files, name)))
    check(
        by_land, "UPDATE t SET n = 1 WHERE id = 10;\nDELETE FROM t WHERE id = 51;\n" + insert([100])
    )
    written = last_written(folder_of(by_land, "t"))
    assert sorted(opened) == sorted(each["fileId"] for each in written)
    counts = [(each["numInserts"], each["numUpdateWrites"], each["numDeletes"]) for each in written]
    assert sorted(counts) == [(0, 0, 1), (0, 1, 0), (1, 0, 0)]


def test_file_groups_split_as_the_table_grows(sink):
    check(sink, TABLE + insert([1]))
    check(sink, insert(range(2, 42)))
    sizes = [each["numWrites"] for each in last_written(folder_of(sink, "t"))]
    assert sum(sizes) == 41 and max(sizes) <= SINK["file_rows"]


def test_incremental_query_and_time_travel_see_what_each_commit_changed(sink):
    folder = folder_of(sink, "t")
    check(sink, TABLE + insert(range(8)))
    check(sink, "UPDATE t SET n = 1 WHERE id = 2")
    first, second = commits(folder)
    since = HudiReadOptions().with_query_type(HudiQueryType.Incremental).with_start_timestamp(first)
    assert read_hudi(folder, since.with_end_timestamp(second))["id"].to_pylist() == [2]
    assert (
        read_hudi(folder, HudiReadOptions().with_as_of_timestamp(first))["n"].to_pylist() == [0] * 8
    )


def test_column_added_without_a_default_rewrites_nothing(sink):
    check(sink, TABLE + insert(range(8)))
    sink.run("ALTER TABLE t ADD extra DECIMAL(9,2) FIRST")
    sink.sync()
    assert last_written(folder_of(sink, "t")) == []
    check(sink, "UPDATE t SET extra = 1.5 WHERE id = 0")
    assert len(last_written(folder_of(sink, "t"))) == 1


def test_truncate_empties_the_table_and_drop_keeps_it(sink):
    check(sink, TABLE + insert(range(8)))
    check(sink, "TRUNCATE t")
    check(sink, insert([1, 2]))
    sink.run("DELETE FROM t WHERE id = 1;\nDROP TABLE t")
    sink.sync()
    assert read_hudi(folder_of(sink, "t"))["id"].to_pylist() == [2]
    check(sink, "CREATE TABLE t (other TEXT);\nINSERT INTO t VALUES ('new')")


def test_masked_values_reach_no_file(sink):
    masks = {"hash": ["id"], "drop": ["land"]}
    sink.configure(hash_key="k" * 32, tables={f"{sink.database}.t": masks})
    for script in (TABLE + insert([123454321], "'secret'"), "UPDATE t SET n = 7"):
        sink.run(script)
        sink.sync()
    assert read_hudi(folder_of(sink, "t"))["n"].to_pylist() == [7]
    stored = b"".join(path.read_bytes() for path in sink.folder.glob("hudi/**/*") if path.is_file())
    assert b"secret" not in stored and b"123454321" not in stored


def test_backlog_is_applied_in_bounded_upserts(sink, monkeypatch):
    check(sink, TABLE + insert(range(8)))
    sink.configure(sinks={})
    for turn in range(3):
        sink.run(f"UPDATE t SET n = {turn + 1} WHERE id < 2")
        sink.sync()
    monkeypatch.setattr(follow, "UPSERT_ROWS", 8)
    sink.configure(sinks={"hudi": SINK})
    check(sink)
    assert len(commits(folder_of(sink, "t"))) == 3
    check(sink, insert(range(100, 200)))
    assert [*commits(folder_of(sink, "t")).values()][-1][
        "operationType"
    ] == "INSERT_OVERWRITE_TABLE"


def test_start_latest_leaves_out_the_earlier_rows(pipeline):
    pipeline.check(TABLE + insert(range(8)))
    pipeline.configure(sinks={"hudi": SINK | {"start": "latest"}})
    pipeline.sync()
    pipeline.check("UPDATE t SET n = 1 WHERE id = 3")
    assert read_hudi(folder_of(pipeline, "t"))["id"].to_pylist() == [3]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "CREATE TABLE t (id INT PRIMARY KEY, land DECIMAL(3,1))",
            "by land, which is a decimal(3,1)",
        ),
        (TABLE + insert([1], "REPEAT('/', 85)"), "A value of land is too long"),
    ],
)
def test_partition_that_hudi_cannot_hold_is_refused_and_other_tables_go_on(sink, script, message):
    sink.run("CREATE TABLE other (id INT PRIMARY KEY);\nINSERT INTO other VALUES (1);\n" + script)
    sink.configure(tables={f"{sink.database}.t": {"partition_by": ["land"]}})
    [fault] = map(str, sync(sink.lake()).faults)
    assert f"{sink.database}.t" in fault and message in fault
    assert len(read_hudi(folder_of(sink, "other"))) == 1


def test_table_on_s3(sink, s3):
    url = s3.bucket()
    sink.configure(sinks={"hudi": SINK | {"url": url}})
    storage = {name.lower(): value for name, value in s3.env.items()} | {"aws_allow_http": "true"}
    move_rows(sink, lambda path: read_hudi(f"{url}/{path}", storage=storage))


@pytest.mark.jvm
def test_table_on_hdfs(sink, tmp_path):
    with hdfs.start(tmp_path / "hdfs") as server:
        url = server.home()
        lake = {"hdfs": {"conf_dir": str(server.conf_dir), "user": "etl"}}
        sink.configure(lake=lake, sinks={"hudi": SINK | {"url": url}})
        store = open_store(url, sink.lake().config)

        def read(path):
            # The package cannot read HDFS.
            copy = Path(tempfile.mkdtemp(dir=tmp_path))
            for folder in ("", ".hoodie", *(name for name in store.names(path) if "=" in name)):
                (copy / folder).mkdir(exist_ok=True)
                for name in store.names(f"{path}/{folder}"):
                    if "=" not in name and name not in (".hoodie", ".cdc-assets"):
                        (copy / folder / name).write_bytes(store.read(f"{path}/{folder}/{name}"))
            return read_hudi(copy)

        move_rows(sink, read)


def move_rows(pipeline, read):
    pipeline.configure(tables={f"{pipeline.database}.t": {"partition_by": ["land"]}})
    for script in (
        TABLE + insert(range(6)),
        "SET binlog_row_image = MINIMAL;\nUPDATE t SET land = 'b' WHERE id < 2",
        "ALTER TABLE t ADD extra INT DEFAULT 1",
        "DELETE FROM t WHERE id = 0",
    ):
        pipeline.run(script)
        pipeline.sync()
        assert_hudi_equal(pipeline, read)


def test_first_zero_date_brings_a_column_for_its_original(sink):
    check(sink, "CREATE TABLE t (id INT PRIMARY KEY, day DATE);\nINSERT INTO t VALUES (1, NULL);")
    assert "_cdc_raw_day" not in read_hudi(folder_of(sink, "t")).column_names
    for id in (2, 3):
        check(sink, f"SET sql_mode = '';\nINSERT INTO t VALUES ({id}, '202{id}-00-10');")
    rows = read_hudi(folder_of(sink, "t")).sort_by("id")
    assert rows["_cdc_raw_day"].to_pylist() == [None, "2022-00-10", "2023-00-10"]
