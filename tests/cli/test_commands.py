import csv
import io
import json
import subprocess
import sys
from decimal import Decimal
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
from dotenv import dotenv_values

import cdc_assets
from cdc_assets.cli import main
from cdc_assets.demo.server import free_port
from tests.jobs.jobs import step, write
from tests.servers import spark

PASSWORD = "p@ss'w\\o%41rd #${X}"
ROWS = """
CREATE TABLE t (id INT PRIMARY KEY, name TEXT, price DECIMAL(30, 2), raw BLOB);
INSERT INTO t VALUES (1, 'a,"b"\\n\\Z茶', 1234567890123456789012.50, 0x00ff), (2, NULL, NULL, NULL);
"""


@pytest.fixture
def cdc(capsys):
    """Runs a command, and gives what it printed: its output, or if it must fail, its error."""

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as done:
            main([str(each) for each in arguments])
        out, err = capsys.readouterr()
        assert done.value.code == code, out + err
        assert "Traceback" not in err and "CDC_ASSETS_DEBUG" not in err
        assert PASSWORD not in out + err
        return out + err if code else out

    return run


@pytest.fixture
def shop(pipeline, monkeypatch):
    monkeypatch.chdir(pipeline.folder)
    pipeline.run(ROWS)
    return pipeline


@pytest.fixture
def account(mysql, shop):
    """The url of an account with these grants, and no others."""

    def create(grants="SELECT, REPLICATION SLAVE, REPLICATION CLIENT"):
        user = f"user_{shop.database}"
        mysql.sql(f"CREATE USER {user} IDENTIFIED BY %s; GRANT {grants} ON *.* TO {user}", PASSWORD)
        return f"mysql://{user}:{quote(PASSWORD)}@127.0.0.1:{mysql.port}/{shop.database}"

    return create


def test_init_and_sync_need_only_three_grants(cdc, shop, account):
    shop.config_file.unlink()
    assert f"Tables: 1 in {shop.database}" in cdc("init", account())
    assert ":${CDC_MAIN_PASSWORD}@" in shop.config_file.read_text()
    assert (shop.folder / ".env").stat().st_mode & 0o077 == 0
    assert "fault" not in cdc("doctor")
    assert "Read 1 table in full: 2 rows" in cdc("sync")
    shop.assert_equal()
    assert "exists already" in cdc("init", shop.server.url, code=2)


def test_init_writes_nothing_for_an_account_that_cannot_work(cdc, shop, account):
    shop.config_file.unlink()
    url = account("SELECT")
    assert "GRANT SELECT, REPLICATION SLAVE" in cdc("init", url, code=1)
    assert "Check the user and the password" in cdc("init", url.replace("p%40", "x"), code=1)
    assert "mysql://user:password@host" in cdc("init", "localhost", code=2)
    assert "matches no table" in cdc("init", shop.server.url, "--include", "no.such", code=2)
    assert list(shop.folder.iterdir()) == []


def test_second_init_keeps_the_first_password_and_git_ignores_both(cdc, shop, account):
    shop.config_file.unlink()
    (shop.folder / ".env").write_text("CDC_MAIN_PASSWORD=first")
    (shop.folder / ".gitignore").write_text("*.log")
    assert "NOT_SET is not set" in cdc("init", "mysql://cdc:${NOT_SET}@127.0.0.1", code=2)
    cdc("init", account())
    assert dotenv_values(".env", interpolate=False) == {
        "CDC_MAIN_PASSWORD": "first",
        "CDC_MAIN_PASSWORD_2": PASSWORD,
    }
    assert (shop.folder / ".gitignore").read_text().split()[:2] == ["*.log", ".env"]
    assert "fault" not in cdc("doctor")


def test_doctor_names_each_pattern_that_matches_nothing(cdc, shop):
    db = shop.database
    shop.configure(
        {"exclude": f"{db}.x*"},
        tables={f"{db}.tt": {"history": True}, f"{db}.t": {"daily": True}},
        sinks={"out": {"type": "hudi", "url": "hudi", "include": f"{db}.u"}},
    )
    cdc("sync")
    said = cdc("doctor", code=1)
    for slip in (f"{db}.x*, under exclude", f"{db}.tt, under tables", f"{db}.u, under include"):
        assert f"{slip}, matches no table. Did you mean '{db}.t'" in said
    assert said.count("matches no table") == 3


def test_doctor_tries_the_engine_and_a_hudi_folder(cdc, shop):
    sinks = {"good": "hudi", "bad": "cdc.yaml/hudi"}
    shop.configure(
        engine={"url": f"hive://127.0.0.1:{free_port()}"},
        sinks={name: {"type": "hudi", "url": url} for name, url in sinks.items()},
    )
    said = cdc("doctor", code=1)
    assert "ok       sink good" in said and "fault    sink bad" in said
    assert "fault    engine" in said
    assert [path for path in shop.folder.rglob("*") if path.is_file()] == [shop.config_file]


@pytest.mark.jvm
def test_doctor_has_spark_write_to_a_lake_that_is_yet_to_be_made(cdc, shop, tmp_path):
    (tmp_path / "spark").mkdir()
    with spark.start(tmp_path / "spark") as server:
        shop.configure(engine={"url": server.url})
        assert "engine: Spark 3.5" in cdc("doctor")
        assert not [path for path in shop.folder.glob("lake/**/*") if path.is_file()]
        cdc("sync")
        assert "engine: Spark 3.5" in cdc("doctor")


def test_status_and_doctor_follow_a_job(cdc, shop):
    def job(sql, path="out.json"):
        source = step("LakeTable", "t", table=f"{shop.database}.t")
        write(shop.folder, [source], [step("Sql", "u", sql=sql)], [step("FileSink", path=path)])

    def state(code=0):
        said = cdc("status", "--json", code=code)
        return json.JSONDecoder().raw_decode(said)[0]["jobs"][0]["state"]

    shop.configure(jobs="*.json")
    assert "jobs: No file matches" in cdc("doctor")
    shop.configure(jobs="job.json")
    job("SELECT id FROM t")
    assert "once there is a lake" in cdc("doctor")
    cdc("sync")
    assert "ok       job job" in cdc("doctor")
    assert state() == "waiting"
    cdc("job", "run", "job.json")
    assert state() == "ok"
    job("SELECT nothing FROM t")
    assert "nothing" in cdc("doctor", code=1)
    cdc("job", "run", "job.json", code=2)
    assert state(code=1) == "failing"
    job("SELECT name FROM t")
    cdc("job", "run", "job.json")
    assert "Last run" in cdc("status")


def test_doctor_goes_on_after_a_fault_and_makes_no_lake(cdc, shop, account):
    shop.configure(
        sources={
            "down": {"url": f"mysql://root@127.0.0.1:{free_port()}"},
            "weak": {"url": account("SELECT")},
            "typo": {"url": shop.server.url, "include": f"{shop.database}.tt"},
        }
    )
    said = cdc("doctor", code=1)
    assert "source down: Cannot connect" in said
    assert "lacks REPLICATION CLIENT and REPLICATION SLAVE" in said
    assert f"Did you mean '{shop.database}.t'" in said
    assert "Found 3 faults" in said
    assert "There is no lake" in cdc("status", code=1)


def test_steps_one_at_a_time_reach_the_same_rows(cdc, shop):
    assert "Read 1 table" in cdc("snapshot")
    shop.run("UPDATE t SET name = 'x' WHERE id = 2")
    assert "captured 2 change rows" in cdc("capture")
    assert "unmerged" in cdc("status")
    assert "Merged 1 table" in cdc("merge")
    shop.assert_equal()
    assert "--again" in cdc("snapshot")
    assert "Read 1 table" in cdc("snapshot", "--again", "--table", f"{shop.database}.*")
    assert "Nothing to compact" in cdc("compact")
    assert "no sinks" in cdc("publish")
    assert "CREATE EXTERNAL TABLE" in cdc("ddl")
    cdc("export", "out", "--changes")
    assert pq.read_table(f"out/{shop.database}/t.parquet")["name"].to_pylist() == [None, "x"]


def test_sql_loses_nothing_in_any_format(cdc, shop):
    cdc("sync")
    query = f"SELECT * FROM {shop.database}.t ORDER BY id"
    name, price = 'a,"b"\n\x1a茶', "1234567890123456789012.50"
    assert json.loads(cdc("sql", query, "--format", "JSON"), parse_float=Decimal) == [
        {"id": 1, "name": name, "price": Decimal(price), "raw": "00ff"},
        {"id": 2, "name": None, "price": None, "raw": None},
    ]
    lines = list(csv.reader(io.StringIO(cdc("sql", query, "--format", "csv"))))
    assert lines == [["id", "name", "price", "raw"], ["1", name, price, "00ff"], ["2", "", "", ""]]
    assert f'a,"b"\\n\\x1a茶  {price}' in cdc("sql", query)
    assert json.loads(cdc("sql", query + " LIMIT 0", "-f", "json")) == []
    assert "1,001 rows, of which the first 1,000" in cdc("sql", "FROM range(1001)")
    assert "Use AS" in cdc("sql", "SELECT 1 a, 2 a", "-f", "json", code=2)
    odd = "SELECT 1.1::FLOAT f, TIMESTAMP '2027-01-31 12:00:00.5' t, DATE '0000-01-01' d"
    assert json.loads(cdc("sql", odd, "-f", "json")) == [
        {"f": 1.1, "t": "2027-01-31T12:00:00.500000", "d": "0000-01-01"}
    ]


def test_sql_helps_to_find_a_table(cdc, shop):
    cdc("sync")
    db = shop.database
    assert cdc("sql", "show tables;").split()[2:4] == [f"{db}.t", f"{db}_changes.t"]
    assert f"Did you mean '{db}.t'" in cdc("sql", f"SELECT * FROM {db}.tt", code=1)
    assert f"{db}.t" in cdc("sql", "SELECT * FROM t", code=1)
    assert "Set `daily: true`" in cdc("sql", f"SELECT * FROM {db}_daily.t", code=1)
    assert "SHOW TABLES" in cdc("sql", " ", code=2)


def test_export_takes_any_local_folder_and_no_broken_url(cdc, shop):
    cdc("sync")
    assert "is no URL" in cdc("export", "s3:/bucket/out", code=2)
    assert "2 rows" in cdc("export", "at:12")


def test_export_of_one_source_at_a_time_has_the_tables_dropped_since(cdc, shop):
    cdc("sync")
    shop.run("INSERT INTO t (id) VALUES (3)")
    cdc("sync")
    [then] = cdc_assets.sql(f"SELECT max(_cdc_ts) FROM {shop.database}_changes.t")[0].to_pylist()
    shop.run("DROP TABLE t")
    cdc("sync")
    assert "1 table to out: 3 rows" in cdc("export", "out", "-s", "main", "--as-of", then)


def test_verify_exits_1_until_the_difference_is_repaired(cdc, shop):
    cdc("sync")
    assert "equal, in 2 rows" in cdc("verify")
    shop.run("SET sql_log_bin = 0;\nUPDATE t SET name = 'unlogged' WHERE id = 2;")
    assert "1 row wrong" in cdc("verify", code=1)
    assert "1 row repaired" in cdc("verify", "--repair")
    shop.assert_equal()


def test_status_tells_a_monitor_of_a_source_that_is_down(cdc, shop):
    cdc("sync")
    status = json.loads(cdc("status", "--json"))
    assert (status["healthy"], status["tables"][0]["rows"]) == (True, 2)
    shop.configure({"url": f"mysql://root@127.0.0.1:{free_port()}"})
    assert '"healthy": false' in cdc("status", "--json", code=1)


def test_removing_data_takes_an_exact_command(cdc, shop):
    cdc("sync")
    name = f"{shop.database}.t"
    shop.run("DELETE FROM t WHERE id = 1")
    cdc("sync")
    assert "Nothing was erased" in cdc("erase", name, "99", code=1)
    assert "Erased 2 rows" in cdc("erase", name, "1")
    shop.configure(tables={name: {"drop": "name"}})
    assert "confirm-masks" in cdc("sync", code=2)
    assert f"{name} has its new masks" in cdc("confirm-masks")
    assert "still followed" in cdc("forget", name, code=1)
    shop.run("DROP TABLE t")
    cdc("sync")
    assert f"Forgot {name}" in cdc("forget", name)


def test_bad_usage_exits_2_with_the_nearest_name(cdc, shop):
    assert "Did you mean 'main'" in cdc("sync", "--source", "mian", code=2)
    assert not (shop.folder / "lake").exists()
    cdc("sync")
    assert f"Did you mean '{shop.database}.t'" in cdc("merge", "-t", f"{shop.database}.u", code=2)
    assert "There is no sink 'bus'" in cdc("publish", "--sink", "bus", code=2)
    assert "cdc-assets init" in cdc("sync", "--config", "other.yaml", code=2)
    assert "Is a directory" in cdc("sync", "--config", ".", code=2)
    shop.config_file.rename("cdc.yml")
    assert "Rename cdc.yml" in cdc("sync", code=2)
    assert "No such command" in cdc("synk", code=2)


def test_python_functions_take_one_name_as_well_as_many(shop):
    name = f"{shop.database}.t"
    assert len(cdc_assets.sync(shop.config_file, tables=name).merges) == 1
    assert sorted(cdc_assets.read(name).to_pandas()["id"]) == [1, 2]
    assert "_cdc_op" in cdc_assets.read(f"{shop.database}_changes.t").column_names
    assert all(getattr(cdc_assets, each) for each in cdc_assets.__all__)


def test_sync_with_nothing_to_do_imports_nothing_heavy(cdc, shop):
    cdc("sync")
    command = [sys.executable, "-X", "importtime", "-m", "cdc_assets.cli", "sync"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert loaded & {"dagster", "duckdb", "numba", "pandas", "sqlglot", "rich"} == set()
