"""Input past a limit is refused for its table alone, and taken in once the limit allows it."""

import subprocess
import sys

import pytest

from cdc_assets.errors import ConfigError
from cdc_assets.sources.mysql import state
from cdc_assets.steps.sync import sync
from tests.pipeline import assert_equals_source
from tests.servers.mysql import start

# Once all is loaded, a sync may take 150 MB more. Holding one of the rows would take far more.
CAPPED = """
import resource, sys
from pathlib import Path
from cdc_assets.config import load_config
from cdc_assets.steps import snapshot
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import load

def lake():
    return open_lake(load_config(Path(sys.argv[1])))

load(lake(), again=True)
print(flush=True)
input()
[used] = [int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData")]
resource.setrlimit(resource.RLIMIT_DATA, ((used << 10) + (150 << 20),) * 2)
print(*load(lake()).faults, sep="\\n")
"""
TABLES = """
    CREATE TABLE small (id INT PRIMARY KEY);
    CREATE TABLE big (id INT PRIMARY KEY, body LONGBLOB);
    INSERT INTO small VALUES (1);
"""


def capped_faults(pipeline, script):
    command = [sys.executable, "-c", CAPPED, pipeline.config_file]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        process.stdout.readline()
        pipeline.run(script)
        faults = process.communicate("\n", timeout=300)[0].splitlines()
    assert process.returncode == 0
    return faults


def assert_equal(pipeline, name):
    assert_equals_source(pipeline.read(name), pipeline.server, pipeline.database, name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_huge_rows_are_passed_over_under_a_cap_on_memory(pipeline_on, tmp_path):
    with start("8.4", tmp_path, options=["--max-allowed-packet=1G"]) as server:
        pipeline = pipeline_on(server, source={"max_row_size": "4MiB", "exclude": ["*.other*"]})
        pipeline.check(f"{TABLES}\nCREATE TABLE other (body LONGBLOB) ENGINE=BLACKHOLE")
        huge = "REPEAT('x', 100000000)"
        [fault] = capped_faults(
            pipeline,
            f"""
            INSERT INTO other VALUES ({huge});
            SET binlog_transaction_compression = ON;
            BEGIN;
            INSERT INTO small VALUES (2);
            INSERT INTO big VALUES (1, {huge});
            INSERT INTO small VALUES (3);
            COMMIT;
            """,
        )
        assert "big is stale" in fault
        assert "a row of more than 4.0MiB. Raise the source's max_row_size" in fault
        assert pipeline.query("SELECT id FROM {db}_changes.small ORDER BY 1") == [(2,), (3,)]


@pytest.mark.parametrize("server", ["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def test_a_refused_row_is_read_once_the_limit_is_raised(pipeline_on, server_of, server):
    pipeline = pipeline_on(server_of(server), source={"max_row_size": "4MiB"})
    pipeline.check(TABLES)
    fits = "INSERT INTO big VALUES (1, REPEAT('x', 4000000));\nUPDATE big SET id = 2"
    assert not pipeline.check(fits).snapshots
    compress = "SET GLOBAL log_bin_compress = {};\n" if server == "mariadb" else ""
    try:
        pipeline.run(f"{compress.format(1)}INSERT INTO big VALUES (3, REPEAT('x', 9000000))")
    finally:
        pipeline.run(f"{compress.format(0)}INSERT INTO small VALUES (2)")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "max_row_size" in fault
    assert_equal(pipeline, "small")
    pipeline.configure({"max_row_size": "16MiB"})
    pipeline.check()


@pytest.mark.parametrize(
    "value", ["'" + "x" * 9_000_000 + "'", "(" * 300 + "1" + ")" * 300], ids=["long", "deep"]
)
def test_a_statement_past_the_limits_has_its_tables_read_again(pipeline, value):
    pipeline.configure({"max_row_size": "4MiB"})
    pipeline.check(TABLES)
    script = f"ALTER TABLE small ADD n INT AS (LENGTH({value}))"
    if len(value) > 1000:
        script = f"SET binlog_format = STATEMENT;\nINSERT INTO small VALUES (LENGTH({value}))"
    assert pipeline.check(script).snapshots


def test_tables_past_the_limit_wait_and_the_others_go_on(pipeline, monkeypatch):
    pipeline.check(TABLES)
    with monkeypatch.context() as patch:
        patch.setattr(state, "MAX_TABLES", 2)
        pipeline.run("CREATE TABLE more (id INT);\nINSERT INTO more VALUES (1)")
        pipeline.run("INSERT INTO small VALUES (2)")
        [fault] = map(str, sync(pipeline.lake()).faults)
    assert "more than 2 tables, so 1 new ones are not captured" in fault
    assert_equal(pipeline, "small")
    pipeline.check("CREATE TABLE IF NOT EXISTS more (id INT)")


def test_an_exclude_in_the_wrong_letter_case_captures_nothing(pipeline):
    pipeline.configure({"exclude": ["*.Big"]})
    with pytest.raises(ConfigError, match=r"big would be captured"):
        pipeline.check(TABLES)
    assert not pipeline.lake().tables()
