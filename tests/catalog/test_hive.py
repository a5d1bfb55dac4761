"""The catalog, on servers that speak HiveServer2's protocol."""

import shutil
from collections import Counter
from decimal import Decimal

import pytest

from cdc_assets.catalog import register
from cdc_assets.catalog.check import check_catalog
from cdc_assets.catalog.script import script
from cdc_assets.config import load_config
from cdc_assets.demo.server import free_port
from cdc_assets.hive.hiveserver import HiveSession
from cdc_assets.lake import Lake
from cdc_assets.sources.mysql import session as capture_session
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.forget import forget
from cdc_assets.steps.sync import sync
from cdc_assets.tables import ranges
from tests.lakes import Clock, settle, succeeded

pytestmark = pytest.mark.jvm

EVERY_TYPE = """
CREATE TABLE t (id INT PRIMARY KEY, tiny TINYINT, big BIGINT UNSIGNED, price DECIMAL(38, 10),
  wide DECIMAL(65, 2), f FLOAT, d DOUBLE, `Select` VARCHAR(20), `数据 (x)` TEXT, bin VARBINARY(9),
  day DATE, moment DATETIME(6), whole DATETIME, stamp TIMESTAMP(3) NULL, span TIME, doc JSON,
  dt ENUM('a', 'b'));
SET time_zone = '+00:00', sql_mode = '';
"""
EDGES = """
INSERT INTO t VALUES
  ({0}1, -128, 18446744073709551615, -9999999999999999999999999999.9999999999, 1e50, 0.1, 1e-300,
   'it''s 😀', '', x'00ff', '1000-01-01', '1000-01-01 00:00:00.000001', '1988-04-17 02:30:00',
   '1970-01-01 00:00:01', '-838:59:59', '{{"a": [1]}}', 'b'),
  ({0}2, 127, 0, 0.5, 0, -3e38, 0, '', 'x', '', '9999-12-31', '9999-12-31 23:59:59.999999',
   '0000-00-00', '2038-01-19 03:14:07.999', '00:00:00', 'null', 'a');
INSERT INTO t (id) VALUES ({0}3);
"""


@pytest.fixture(params=["spark_utc", "spark_east", "hive_east", "hive3_east", "hive4_east"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def registered(pipeline, spark_utc):
    """A table with a change and current rows, in the catalog."""
    pipeline.configure(**spark_utc.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v TEXT);\nINSERT INTO t VALUES (1, 'a');")
    pipeline.check("INSERT INTO t VALUES (2, 'b');")
    return pipeline


@pytest.fixture
def statements(monkeypatch):
    """Every statement sent from here on."""
    sent, execute = [], HiveSession.execute
    monkeypatch.setattr(
        HiveSession, "execute", lambda self, sql: sent.append(sql) or execute(self, sql)
    )
    return sent


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_values_and_schema_changes_read_as_in_mysql(pipeline, server, format):
    pipeline.configure(lake={"format": format}, **server.sections)
    pipeline.check(EVERY_TYPE + EDGES.format(1))
    pipeline.check(EDGES.format(2))
    server.assert_equal(pipeline)
    changes = f"{pipeline.database}_changes.t"
    assert server.sql(
        "SELECT id, CAST(big AS string), price, `select`, hex(bin), "
        f"CAST(day AS string), CAST(moment AS string), f > 0 FROM {changes} WHERE id = 21"
    ) == [
        (
            *(21, "18446744073709551615", Decimal(f"-{'9' * 38}e-10"), "it's 😀"),
            *("00FF", "1000-01-01", "1000-01-01 00:00:00.000001", True),
        )
    ]
    pipeline.check("""
        ALTER TABLE t ADD added INT DEFAULT 7 FIRST, MODIFY tiny BIGINT, DROP span,
          RENAME COLUMN f TO g;
        INSERT INTO t (id, tiny, added) VALUES (31, 1099511627776, 8);
    """)
    server.assert_equal(pipeline)
    # One partition now has files of both schemas.
    assert sorted(server.sql(f"SELECT id, added, tiny FROM {changes} WHERE id IN (22, 31)")) == [
        (22, None, 127),
        (31, 8, None),
    ]


def test_partitions_keep_awkward_values_apart(pipeline, server, monkeypatch):
    values = ["a/b", "a%2Fb", "it's \\ ${env:HOME};", "中", "a", "a ", "A", "x=y:#", "~", "", None]
    values += ["__HIVE_DEFAULT_PARTITION__", "bell\a"]
    tables = {f"{pipeline.database}.t": {"partition_by": ["v", "n"]}}
    pipeline.configure(tables=tables, **server.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v TEXT, n INT);")
    with pipeline.session.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (%s, %s, 5)", list(enumerate(values)))
    pipeline.sync()
    with monkeypatch.context() as patch:
        patch.setattr("cdc_assets.catalog.hive.HiveCatalog.drop", lambda *_: pytest.fail("It fits"))
        assert register(pipeline.lake(), again=True) == {}
    changes = f"{pipeline.database}_changes.t"
    assert sorted(server.sql(f"SELECT id, v FROM {changes}")) == list(enumerate(values))
    assert server.sql(f"SELECT id FROM {changes} WHERE by_v = 'a/b' AND by_n = 5") == [(0,)]

    pipeline.configure(tables={f"{pipeline.database}.t": {"partition_by": ["n"]}})
    pipeline.sync()
    assert sorted(server.sql(f"SELECT id, v FROM {changes} WHERE by_n = 5")) == [*enumerate(values)]
    assert len(server.sql(f"SHOW PARTITIONS {changes}")) == 1


def test_readers_see_all_ranges_of_a_merge_or_none(pipeline, spark_utc, statements, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 2)
    pipeline.configure(**spark_utc.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, n INT);")
    pipeline.check(f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(10))};")
    assert len(pipeline.lake().current(pipeline.table("t")).ranges) > 2
    seen, execute = [], HiveSession.execute

    def watched(session, sql):
        rows = execute(session, sql)
        if sql.startswith("ALTER"):
            seen.extend(spark_utc.sql(f"SELECT count(*), sum(n) FROM {pipeline.database}.t"))
        return rows

    monkeypatch.setattr(HiveSession, "execute", watched)
    pipeline.check("UPDATE t SET n = 1 WHERE id IN (0, 9);")
    assert seen == [(10, 0), (10, 2)]
    pipeline.check("TRUNCATE t;")
    assert seen[-1] == (0, None)


@pytest.mark.parametrize("server", ["spark_utc", "hive_east", "hive4_east"], indirect=True)
def test_compacted_days_daily_history_shards_and_forget(pipeline, server, no_grace, monkeypatch):
    clock, db = Clock(), pipeline.database
    monkeypatch.setattr(capture_session, "server_clock", lambda _: clock.ts)
    joined = {"from": f"{db}.t?", "daily": True, "history": True}
    pipeline.configure(tables={f"{db}.both": joined}, **server.sections)
    pipeline.check(
        "CREATE TABLE t1 (id INT PRIMARY KEY);\nCREATE TABLE t2 (id BIGINT PRIMARY KEY, v INT)"
    )
    pipeline.check("INSERT INTO t1 VALUES (1);\nINSERT INTO t2 VALUES (1, 5)")
    pipeline.check("UPDATE t1 SET id = 2")
    clock.advance(days=1)
    pipeline.check("INSERT INTO t1 VALUES (3)")
    for step in (compact, daily, history, clean):
        succeeded(step(pipeline.lake()))
    assert register(pipeline.lake()) == {}
    settle(pipeline)
    assert len(list((pipeline.folder / "lake").glob("**/*_changes.db/t1/**/dt=2020-03-01/*"))) == 1
    assert sorted(server.sql(f"SELECT dt, id FROM {db}_changes.t1")) == [
        *(("2020-03-01", id) for id in (1, 1, 2)),
        ("2020-03-02", 3),
    ]
    assert server.sql(f"SELECT dt, id FROM {db}_daily.t1") == [("2020-03-01", 2)]
    assert server.sql(f"SELECT id FROM {db}_history.t1 WHERE `_cdc_valid_to` IS NOT NULL") == [(1,)]
    if server.url != "hive://localhost":
        assert sorted(server.sql(f"SELECT * FROM {db}.`both`")) == [
            (1, 5, f"main:{db}.t2"),
            *((id, None, f"main:{db}.t1") for id in (2, 3)),
        ]
        counts = (
            f"(SELECT count(*) FROM {db}_{kind}.`both`)" for kind in ("changes", "daily", "history")
        )
        assert server.sql(f"SELECT {', '.join(counts)}") == [(5, 2, 4)]
    pipeline.check("DROP TABLE t2")
    forget(pipeline.lake(), f"{db}.t2")
    for database, left in ((db, {"t1", "_cdc_t1", "both"}), (f"{db}_changes", {"t1", "both"})):
        assert {
            row[1] if len(row) > 1 else row[0] for row in server.sql(f"SHOW TABLES IN {database}")
        } == left


def test_calls_follow_the_tables_that_changed(registered, statements):
    registered.check("".join(f"CREATE TABLE quiet{n} (id INT PRIMARY KEY);\n" for n in range(4)))
    statements.clear()
    registered.check()
    assert {sql.split()[0] for sql in statements} <= {"SET", "SHOW"} and len(statements) <= 4
    statements.clear()
    registered.check("INSERT INTO t VALUES (3, 'c');")
    assert len(statements) <= 8 and not any("quiet" in sql for sql in statements)


def test_capture_goes_on_without_the_catalog_which_then_catches_up(registered, spark_utc, no_grace):
    registered.configure(catalog={"url": f"hive://etl:secret@127.0.0.1:{free_port()}?tls=false"})
    for change in (
        "ALTER TABLE t ADD w INT",
        "UPDATE t SET w = 1",
        "UPDATE t SET w = 2",
        "DELETE FROM t LIMIT 1",
    ):
        registered.run(change)
        [fault] = map(str, sync(registered.lake()).faults)
        assert "Could not connect to Hive" in fault and "secret" not in fault
    registered.assert_equal()
    # The folders that the view still names were spared.
    assert sorted(spark_utc.sql(f"SELECT * FROM {registered.database}.t")) == [(1, "a"), (2, "b")]
    port = spark_utc.url.rpartition(":")[2].partition("?")[0]
    both = spark_utc.url.replace(f"localhost:{port}", f"127.0.0.1:{free_port()},localhost:{port}")
    registered.configure(catalog={"url": both})
    registered.sync()
    spark_utc.assert_equal(registered)
    # With the folders, their partitions go.
    registered.check("UPDATE t SET w = 3;")
    registered.check("UPDATE t SET w = 4;")
    assert len(spark_utc.sql(f"SHOW PARTITIONS {registered.database}._cdc_t")) == 2


def test_a_wiped_catalog_is_rebuilt_though_nothing_changed(registered, spark_utc):
    database = registered.database
    for wipe in (
        [f"DROP DATABASE {database} CASCADE", f"DROP DATABASE {database}_changes CASCADE"],
        [f"DROP TABLE {database}._cdc_t", f"DROP TABLE {database}_changes.t"],
    ):
        spark_utc.sql(*wipe)
        registered.sync()
        spark_utc.assert_equal(registered)
        assert spark_utc.sql(f"SELECT id FROM {database}_changes.t") == [(2,)]


@pytest.mark.parametrize("server", ["spark_utc", "hive_east", "hive4_east"], indirect=True)
def test_a_new_lake_at_the_same_url_replaces_tables_that_do_not_fit(pipeline, server):
    for format, kind in (("parquet", "INT"), ("parquet", "TEXT"), ("avro", "TEXT")):
        shutil.rmtree(pipeline.folder / "lake", ignore_errors=True)
        pipeline.configure(lake={"format": format, "timestamps": "text"}, **server.sections)
        pipeline.check(f"DROP TABLE IF EXISTS t;\nCREATE TABLE t (id INT PRIMARY KEY, v {kind})")
        pipeline.check("INSERT INTO t VALUES (1, 7)")
        for database in (pipeline.database, f"{pipeline.database}_changes"):
            assert server.sql(f"SELECT v FROM {database}.t") == [(7 if kind == "INT" else "7",)]


def test_someone_elses_view_is_left_alone(pipeline, spark_utc):
    database = pipeline.database
    spark_utc.sql(
        f"CREATE DATABASE {database}", f"CREATE VIEW {database}.t AS SELECT 'theirs' AS x"
    )
    pipeline.configure(**spark_utc.sections)
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1);")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "not this lake's" in fault and "catalog.prefix" in fault
    pipeline.configure(catalog={"url": spark_utc.url, "prefix": "cdc_"})
    pipeline.sync()
    assert spark_utc.sql(f"SELECT * FROM {database}.t, cdc_{database}.t") == [("theirs", 1)]


def test_the_printed_statements_make_the_same_tables(pipeline, spark_utc):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1);")
    for change in ("INSERT INTO t VALUES (2);", "DELETE FROM t WHERE id = 1;"):
        pipeline.check(change)
        lake = pipeline.lake()
        spark_utc.sql(*script(lake, lake.tables(), "spark"))
        spark_utc.assert_equal(pipeline)
    ops = spark_utc.sql(f"SELECT _cdc_op FROM {pipeline.database}_changes.t")
    assert Counter(ops) == {("insert",): 1, ("delete",): 1}


def test_a_server_that_would_shift_times_is_not_given_the_lake(pipeline, spark_east):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);")
    pipeline.configure(**spark_east.sections)
    assert "as 2001-02-03 12:05:06" in str(register(pipeline.lake())["catalog"])
    pipeline.configure(lake={"timestamps": "micros"})
    assert register(pipeline.lake()) == {}


def test_doctor_registers_reads_and_tidies_up_before_there_is_a_lake(pipeline, server):
    pipeline.configure(lake={"format": "avro"}, **server.sections)
    lake = Lake(load_config(pipeline.config_file))
    assert "trial table" in check_catalog(lake)
    assert not lake.store.names("") and not server.sql("SHOW TABLES IN default")


def test_a_wrong_login_names_the_fix(registered, spark_utc, spark_east):
    port = spark_utc.url.rpartition(":")[2].partition("?")[0]
    for url, words in (
        (f"hive://etl:wrong-secret@localhost:{port}?tls=false", "Check the user and password"),
        (spark_east.url, "?auth=kerberos"),
        (f"{spark_east.url}?auth=nosasl&timeout=2s", "?auth=kerberos"),
    ):
        registered.configure(catalog={"url": url})
        fault = str(register(registered.lake())["catalog"])
        assert words in fault and "wrong-secret" not in fault
    registered.configure(
        catalog={"url": f"{spark_east.url}?service=other"}, kerberos=spark_east.kerberos
    )
    assert "does not know that service" in str(register(registered.lake())["catalog"])
