import re

from cdc_assets.lake import layout


def test_names_that_hive_cannot_take_or_tell_apart_stay_apart(pipeline):
    names = ["order", "ORDER", "a b", "a_b", "_hidden", "订单", "明细", "in/out", "1st"]
    for number, name in enumerate(names):
        pipeline.run(f"CREATE TABLE `{name}` (dt INT, `名` INT, `a b` INT, a_b INT, `_x` INT)")
        pipeline.run(f"INSERT INTO `{name}` VALUES ({number}, 1, 2, 3, 4)")
    pipeline.check()
    lake = pipeline.lake()
    ids = [table.id for table in lake.tables()]
    assert len(set(ids)) == len(names)
    assert all(re.fullmatch(r"\w+\.[a-z][a-z0-9_]*", each, re.ASCII) for each in ids)
    table = pipeline.table("订单", lake)
    stored = [column.stored for column in lake.source("main").schema(table).columns]
    assert stored == ["dt_1", "x_2", "a_b", "a_b_4", "_x"]
    assert pipeline.query('SELECT dt, "名" FROM {db}."订单"') == [(5, 1)]


def test_a_source_column_named_as_ours_keeps_its_values(pipeline):
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, _cdc_op INT)")
    pipeline.sync()
    pipeline.run("INSERT INTO t VALUES (1, 7)")
    pipeline.sync()
    assert pipeline.query("SELECT _cdc_op_2, _cdc_op FROM {db}_changes.t") == [(7, "insert")]


def test_partition_values_stay_inside_their_folder(pipeline):
    pipeline.configure(tables={"*.t": {"partition_by": ["place"]}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, place TEXT)")
    pipeline.check("INSERT INTO t VALUES (1, '../x'), (2, NULL), (3, ''), (4, REPEAT('é', 300))")
    lake = pipeline.lake()
    [day] = (lake.store.folder / layout.data_folder(pipeline.table("t"), "_changes")).iterdir()
    folders = sorted(folder.name[:18] for folder in day.iterdir())
    assert [name[:13] for name in folders] == ["place=..%2Fx", "place=__HIVE_", "place=__LONG_"]


def test_a_database_named_like_the_changes_of_another(pipeline):
    other = f"{pipeline.database}_changes"
    pipeline.run(f"CREATE DATABASE {other};\nCREATE TABLE {other}.t (id INT)")
    pipeline.check("CREATE TABLE t (id INT)")
    pipeline.configure({"include": [f"{pipeline.database}.*", f"{other}.*"]})
    pipeline.check("INSERT INTO t VALUES (1)")
    assert pipeline.query("SELECT id, _cdc_op FROM {db}_changes.t") == [(1, "insert")]
