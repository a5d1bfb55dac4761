"""The views over delta and tombstone files, on real servers with their default joins."""

from collections import Counter
from dataclasses import replace

import pytest

from cdc_assets.catalog import hive_ddl, register
from cdc_assets.catalog.relations import wanted
from cdc_assets.tables import current, ranges
from cdc_assets.tables.history import HISTORY
from tests.catalog.readers import Reader
from tests.catalog.test_hive import EDGES, EVERY_TYPE
from tests.servers import hive

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(300)]

# Neighbours are values that a server might take for equal.
KEYS = {
    "s VARCHAR(9) COLLATE utf8mb4_0900_bin": [
        *("'a'", "'A'", "'a '", "'a\\0'", "''", "'\\\\N'", "'😀'", "'😁'", "'1'", "'01'")
    ],
    "b VARBINARY(9)": ["x'00'", "x''", "x'0000'", "x'fe'", "x'ff'", "x'efbfbd'"],
    "n DECIMAL(38, 10)": ["0", f"{'9' * 28}.0000000001", f"{'9' * 28}.0000000002", "0.1", "1"],
    "m DECIMAL(9, 2)": ["0", "0.01", "1", "100"],
    "u BIGINT UNSIGNED": ["0", "18446744073709551615", "18446744073709551614"],
    "d DATE": [
        *("'2020-01-01'", "'0000-00-00'", "'2020-00-00'", "'1582-10-05'", "'1582-10-15'"),
        *("'1582-10-14'", "'1582-10-24'", "'1000-01-01'", "'1000-01-06'", "'1970-01-01'"),
    ],
    "w DATETIME(6)": [
        *("'2020-01-01'", "'2020-01-01 00:00:00.000001'", "'0000-00-00'", "'1582-10-05'"),
        *("'1582-10-15'", "'1988-04-17 02:30:00'", "'1988-04-17 03:30:00'", "'1000-01-01'"),
        *("'1900-01-01'", "'1970-01-01'", "'9999-12-31 23:59:59.999999'"),
    ],
    "z TIMESTAMP": ["'2020-01-01'", "'1988-09-10 16:30:00'", "'1988-09-10 17:30:00'", "0"],
}
QUERIES = (
    "SELECT count(*) FROM u1",
    "SELECT * FROM u1 WHERE id IN (4, 5, 6)",
    "SELECT folder, count(*) FROM u1 WHERE key_0 IS NULL GROUP BY folder",
    "SELECT a.id, b.key_0 FROM u1 a JOIN u1 b ON a.folder = b.id",
    "SELECT a.id, b.folder FROM u2 a LEFT JOIN u1 b ON a.id = b.id WHERE a.id < 10",
    "SELECT id FROM u2 WHERE id NOT IN (SELECT id FROM u1)",
    "SELECT id, folder FROM u2 EXCEPT SELECT id, folder FROM u1",
    "SELECT id FROM u2 WHERE folder = (SELECT min(folder) FROM u1 WHERE id = 0)",
)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(current, "HIVE_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "SMALL_DELTA_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 10)


@pytest.fixture(scope="module")
def hive3_tez(tmp_path_factory):
    with hive.start_on_tez(tmp_path_factory.mktemp("hive"), "3.1.3", "Asia/Shanghai") as started:
        yield Reader(started.url)


@pytest.fixture(scope="module")
def hive4_tez(tmp_path_factory):
    with hive.start_on_tez(tmp_path_factory.mktemp("hive"), "4.0.1", "Asia/Shanghai") as started:
        yield Reader(started.url)


@pytest.fixture(params=["spark_utc", "hive3_east", "hive4_east", "hive3_tez", "hive4_tez"])
def server(request):
    return request.getfixturevalue(request.param)


def has_tombstones(pipeline, name, kind=current.CURRENT):
    return any(file.tombstones for file in kind.rows(pipeline.lake(), pipeline.table(name)).files)


def keyed_table(name, columns):
    """Make a table whose rows each differ from the first in one column of the key."""
    firsts = [KEYS[column][0] for column in columns]
    keys = [firsts]
    for at, column in enumerate(columns):
        keys += [[*firsts[:at], value, *firsts[at + 1 :]] for value in KEYS[column][1:]]
    rows = ", ".join(f"({', '.join(key)}, {at}, 0)" for at, key in enumerate(keys))
    key = ", ".join(column.split()[0] for column in columns)
    return (
        f"CREATE TABLE {name} ({', '.join(columns)}, i INT, v INT, PRIMARY KEY ({key}));\n"
        f"INSERT INTO {name} VALUES {rows};\n"
    )


@pytest.mark.parametrize("timestamps", [None, "text"])
def test_every_kind_of_key_and_value_reads_as_in_mysql(pipeline, server, timestamps):
    pipeline.configure(lake={"timestamps": timestamps}, **server.sections)
    undated = [column for column in KEYS if column != "d DATE"]
    tables = {"plain": list(KEYS)[:-3], "mixed": undated, "times": list(KEYS)[-3:]}
    script = "".join(keyed_table(*each) for each in tables.items())
    pipeline.check(EVERY_TYPE + EDGES.format(1) + EDGES.format(2) + script)
    for change in ("UPDATE {} SET v = 1 WHERE i % 2", "DELETE FROM {} WHERE i % 3 = 1"):
        script = "".join(f"{change.format(name)};\n" for name in tables)
        pipeline.check(f"{script}UPDATE t SET d = d + 1 WHERE id IN (21, 22)")
    dates_join = pipeline.lake().timestamps != "int96_utc"
    nulls_join = pipeline.lake().root.get(current.OLD_SERVER) is None
    joined = [has_tombstones(pipeline, name) for name in (*tables, "t")]
    assert joined == [True, nulls_join, nulls_join and dates_join, dates_join]
    server.assert_equal(pipeline)


def test_a_view_can_name_a_thousand_folders(pipeline, server):
    pipeline.configure(**server.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    [table] = (each.describe(0) for each in wanted(pipeline.lake()) if each.ranged)
    folders = dict.fromkeys(map(str, range(1000)), "") | table.folders
    assert server.sql(hive_ddl.select_ranges(replace(table, folders=folders))) == [(1,)]


def test_queries_on_views_with_tombstones_answer_as_mysql_does(pipeline, server, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 20)
    monkeypatch.setattr(ranges, "RECENT_SHARE", 1 / 50)
    db = pipeline.database
    tables = {f"{db}.t": {"history": True, "deletes": "keep"}, f"{db}.all_u": {"from": f"{db}.u?"}}
    pipeline.configure(tables=tables, **server.sections)
    rows = ", ".join(f"({n}, {n % 7}, NULL)" for n in range(60))
    # The view's own aliases are names of columns too.
    columns = "(id INT PRIMARY KEY, folder INT, key_0 TEXT)"
    create = f"CREATE TABLE {{0}} {columns};\nINSERT INTO {{0}} VALUES {rows};\n"
    pipeline.check("".join(map(create.format, ("t", "u1", "u2"))))
    for change in (
        "UPDATE {} SET folder = folder + 1 WHERE id % 4 = 0",
        "ALTER TABLE {} ADD `stored` INT",
        "UPDATE {} SET key_0 = 'x', `stored` = 1 WHERE id IN (4, 5, 50)",
        "DELETE FROM {} WHERE id IN (4, 8, 9)",
    ):
        pipeline.run("".join(f"{change.format(name)};\n" for name in ("t", "u1")))
        pipeline.sync()
    assert has_tombstones(pipeline, "t") and has_tombstones(pipeline, "t", HISTORY)
    files = pipeline.lake().current(pipeline.table("u1")).files
    assert sum(bool(file.tombstones) for file in files) > 1

    def mysql(select):
        return Counter(pipeline.run(select))

    with server.session() as session:
        session.execute(f"USE {db}")

        def lake(select):
            return Counter(session.execute(select))

        for select in QUERIES:
            assert lake(select) == mysql(select), select
        values, live = "SELECT id, folder, key_0, `stored` FROM", mysql("SELECT * FROM t")
        assert lake(f"{values} t WHERE NOT `_cdc_deleted`") == live
        assert lake("SELECT id FROM t WHERE `_cdc_deleted`") == Counter([(4,), (8,), (9,)])
        versions = lake(f"SELECT * FROM {db}_history.t")
        assert Counter(row[:4] for row in versions.elements() if row[-1] is None) == live
        assert versions.total() == 60 + 15 + 3
        both = mysql("SELECT id, folder FROM u1 UNION ALL SELECT id, folder FROM u2")
        assert lake("SELECT id, folder FROM all_u") == both

        # Until the next merge, the files still have the deleted rows.
        pipeline.configure(tables=tables | {f"{db}.t": {"history": True, "deletes": "remove"}})
        assert register(pipeline.lake()) == {}
        assert lake("SELECT * FROM t") == live


def test_views_with_tombstones_follow_ddl(pipeline, server):
    pipeline.configure(**server.sections)
    pipeline.check(f"""
        CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, v INT, gone TEXT);
        INSERT INTO t VALUES {", ".join(f"({n}, {n % 3}, 0, 'x')" for n in range(20))};
    """)
    for change in (
        "RENAME COLUMN id TO renamed, DROP gone, ADD later DECIMAL(5, 2) FIRST",
        "MODIFY renamed BIGINT, DROP PRIMARY KEY, ADD PRIMARY KEY (n, renamed)",
        "MODIFY v DECIMAL(9, 1), ADD filled INT DEFAULT 7",
    ):
        pipeline.check("UPDATE t SET v = v + 1 WHERE n = 0")
        pipeline.check(f"ALTER TABLE t {change}")
        pipeline.check("UPDATE t SET v = v + 1, later = v, renamed = renamed + 100 WHERE n = 1")
        assert has_tombstones(pipeline, "t")
        server.assert_equal(pipeline)


def test_hive_2_gets_whole_ranges(pipeline, hive_east):
    pipeline.configure(**hive_east.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    pipeline.check("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    pipeline.check("UPDATE t SET v = 1 WHERE id = 2")
    assert not pipeline.lake().current(pipeline.table("t")).has_deltas
    hive_east.assert_equal(pipeline)
