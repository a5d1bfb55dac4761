import resource
import shutil
import subprocess
import sys

import pytest

from cdc_assets.config import load_config
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.steps.export import export
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.status import status
from cdc_assets.steps.sync import load, sync


@pytest.fixture
def two_tables(pipeline):
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMBLOB);
        CREATE TABLE other (id INT PRIMARY KEY);
        INSERT INTO t VALUES (1, 'first');
    """)
    pipeline.check("INSERT INTO t VALUES (2, 'second')")
    return pipeline


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def states(pipeline):
    return {each.name.partition(".")[2]: each.state for each in status(pipeline.lake()).tables}


def test_a_disk_that_takes_no_more_loses_nothing(two_tables):
    two_tables.run("INSERT INTO t VALUES (3, CONCAT(%s))" % ", ".join(["RANDOM_BYTES(1024)"] * 200))  # noqa: UP031

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [sys.executable, "-c", "from cdc_assets.cli import main; main()"]
    command += ["sync", "--config", two_tables.config_file]
    done = subprocess.run(command, preexec_fn=small_files_only, capture_output=True, text=True)
    assert done.returncode == 1
    assert "disk is full" in done.stderr and "Traceback" not in done.stderr
    two_tables.check()
    assert two_tables.query("SELECT id FROM {db}_changes.t ORDER BY _cdc_seq") == [(2,), (3,)]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.unlink()])
@pytest.mark.parametrize("then", ["", "INSERT INTO t VALUES (3, 'third')"])
def test_damaged_current_rows_are_named_and_built_again(two_tables, damage, then):
    lake = two_tables.lake()
    [file] = lake.current(two_tables.table("t")).files
    damage(lake.store.folder / file.path)
    with pytest.raises(CdcError, match="snapshot --again") as raised:
        two_tables.read("t")
    assert file.path in str(raised.value)
    if not then:
        load(lake, again=True)
    assert not two_tables.check(then).snapshots


def test_a_damaged_change_file_stops_its_table_alone(two_tables):
    two_tables.run("INSERT INTO t VALUES (3, 'third');\nINSERT INTO other VALUES (1)")
    lake = two_tables.lake()
    [capture] = load(lake).captures
    [file] = next(
        day.table.recent[-1].files for day in capture.days.values() if day.table.name.table == "t"
    )
    flip_a_bit(lake.store.folder / file.path)
    [fault] = map(str, sync(lake).faults)
    assert file.path in fault and "snapshot --again" in fault
    assert states(two_tables) == {"other": "ok", "t": "stale"}
    assert two_tables.read("other").num_rows == 1
    [stale] = [str(each.fault) for each in export(lake, two_tables.folder / "out") if each.fault]
    assert file.path in stale
    load(lake, only=[f"{two_tables.database}.t"], again=True)
    two_tables.check()
    assert states(two_tables) == {"other": "ok", "t": "ok"}


def test_the_newest_commit_record_can_be_lost(two_tables):
    max((two_tables.folder / "lake/_cdc/sources/main").glob("*.json")).unlink()
    two_tables.check("INSERT INTO t VALUES (3, 'third')")
    assert two_tables.query("SELECT id FROM {db}_changes.t ORDER BY _cdc_seq") == [(2,), (3,)]


def test_a_scheduled_run_never_makes_a_lake(two_tables):
    shutil.rmtree(two_tables.folder / "lake")
    with pytest.raises(CdcError, match="volume is mounted"):
        open_lake(load_config(two_tables.config_file))
    assert not (two_tables.folder / "lake").exists()


def test_a_changed_time_zone_stops_the_run(two_tables):
    two_tables.configure(lake={"timezone": "Asia/Shanghai"})
    with pytest.raises(ConfigError, match=r"made with UTC.*Set it back"):
        two_tables.sync()


def test_a_renamed_source_keeps_its_checkpoint(two_tables):
    two_tables.configure(sources={"primary": two_tables.settings["sources"]["main"]})
    two_tables.run("INSERT INTO t VALUES (3, 'third')")
    assert not two_tables.sync().snapshots
    assert two_tables.query("SELECT id FROM {db}_changes.t ORDER BY _cdc_seq") == [(2,), (3,)]


def test_a_dropped_or_excluded_table_keeps_its_rows(two_tables):
    two_tables.check("INSERT INTO other VALUES (1)")
    two_tables.configure({"exclude": ["*.other"]})
    two_tables.check(
        "INSERT INTO t VALUES (3, 'third');\nDROP TABLE t;\nINSERT INTO other VALUES (2)"
    )
    assert states(two_tables) == {"other": "retired", "t": "retired"}
    assert (two_tables.read("t").num_rows, two_tables.read("other").num_rows) == (3, 1)
    two_tables.configure({"exclude": []})
    two_tables.check()


def test_a_pattern_that_matches_nothing_suggests_one_that_does(two_tables):
    two_tables.configure({"include": [f"{two_tables.database}.otter"]})
    with pytest.raises(ConfigError, match=r"matches no table.*Did you mean '.*\.other'"):
        two_tables.sync()


def test_a_table_that_its_settings_do_not_fit_stops_no_other(two_tables):
    two_tables.configure(tables={"*.new": {"partition_by": ["nope"]}})
    two_tables.run("CREATE TABLE new (id INT PRIMARY KEY);\nINSERT INTO other VALUES (1)")
    [fault] = map(str, sync(two_tables.lake()).faults)
    assert "partition_by names nope" in fault
    assert two_tables.read("other").num_rows == 1
    two_tables.configure(tables={})
    two_tables.check()


def test_a_new_snapshot_gets_past_a_damaged_segment(two_tables):
    two_tables.run("ALTER TABLE t ADD w INT;\nALTER TABLE t DROP w;\n" * 5)
    load(two_tables.lake())
    lake = two_tables.lake()
    flip_a_bit(lake.store.folder / two_tables.table("t").earlier)
    two_tables.run("ALTER TABLE t ADD w INT;\nALTER TABLE t DROP w;\n" * 5)
    [fault] = map(str, sync(lake).faults)
    assert "snapshot --again" in fault
    load(two_tables.lake(), again=True)
    two_tables.check()


def test_an_export_that_a_new_column_overtakes(two_tables):
    opened = two_tables.lake()
    tables = opened.tables()
    two_tables.check("ALTER TABLE t ADD w INT DEFAULT 1")
    outcomes = export(opened, two_tables.folder / "out", tables)
    assert sorted((each.rows, each.fault) for each in outcomes) == [(0, None), (2, None)]
