"""The first release leaves lakes in every state, and this one reads and continues them.

    pytest tests/released/upgrade.py

It takes that release from git's history and compiles its kernels, so `make test` leaves it out.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import cdc_assets
from cdc_assets.jobs.api import run_job
from tests.jobs.jobs import step, write
from tests.kafka.downstream import canal, ddl
from tests.lakes import data_files, end_grace, files_holding
from tests.sinks.hudi_readers import SINK, assert_hudi_equal
from tests.sinks.test_envelope import rows as envelope_rows
from tests.tables.test_changes_folder import assert_each_change_once, seqs_in

RELEASE = "ad2251e"
DAYS_AGO = (
    "import time, cdc_assets.steps.capture.session as session; "
    "session.server_clock = lambda _: int((time.time() - {} * 86400) * 1e6); "
    "cdc_assets.sync(config)"
)
FAMILY = """
    CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
    CREATE TABLE child (id INT PRIMARY KEY, t INT, v TEXT,
      FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
    INSERT INTO t VALUES (1, 'a'), (2, 'b');
    INSERT INTO child VALUES (1, 1, 'erase-me'), (2, 2, 'd');
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory, s3):
    """Runs Python in the old release, with `config` set. Asserts its exit code."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, "cdc_assets"])
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("old_release.py")],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(owner, code="cdc_assets.sync(config)", exits=0):
            print(f"config = '{owner.config_file}'; {code}", file=process.stdin, flush=True)
            assert int(process.stdout.readline()) == exits

        yield run


def go_on(pipeline):
    cdc_assets.status(pipeline.config_file)
    report = pipeline.check("INSERT INTO t (id) VALUES (9)")
    cdc_assets.compact(pipeline.config_file)
    assert cdc_assets.status(pipeline.config_file).faults == []
    return report


@pytest.mark.parametrize(
    "script",
    [
        "RENAME TABLE child TO kid",
        "ALTER TABLE t MODIFY v BLOB",
        "SET binlog_format = STATEMENT;\nDELETE FROM child;\nSET binlog_format = ROW",
    ],
)
def test_waiting_for_a_snapshot(old, pipeline, script):
    pipeline.run(FAMILY)
    old(pipeline)
    pipeline.run(script)
    old(pipeline, "cdc_assets.capture(config)")
    assert any(table.snapshot_request for table in pipeline.lake().tables())
    go_on(pipeline)


def test_a_snapshot_that_is_read_but_not_published(old, pipeline):
    pipeline.run(FAMILY)
    old(pipeline, "cdc_assets.capture(config)")
    old(
        pipeline,
        "from cdc_assets.steps.snapshot import snapshot; from cdc_assets.api import _open; "
        "lake = _open(config); snapshot(lake, lake.tables())",
    )
    fetched = pipeline.rows_fetched()
    pipeline.sync()
    assert pipeline.rows_fetched() == fetched
    go_on(pipeline)


@pytest.mark.parametrize("erase", [False, True])
def test_repairs_pending(old, pipeline, erase):
    pipeline.run(FAMILY)
    old(pipeline)
    pipeline.run("DELETE FROM t WHERE id = 1")
    old(pipeline, "die_at('os.rename', 'sources/main/head'); cdc_assets.capture(config)", exits=9)
    assert pipeline.table("child").repairs
    if erase:
        cdc_assets.erase(f"{pipeline.database}.child", "1", pipeline.config_file)
    assert go_on(pipeline).snapshots == []
    assert bool(files_holding(pipeline.folder, "erase-me")) != erase
    pipeline.configure({"exclude": ["*.child"]})
    pipeline.sync()
    cdc_assets.forget(f"{pipeline.database}.child", pipeline.config_file)
    assert not list(pipeline.folder.glob("lake/**/*child*"))


@pytest.mark.parametrize("part", ["_changes.db", ".db/t/"])
def test_an_unfinished_record(old, pipeline, part):
    pipeline.run(FAMILY)
    old(pipeline)
    pipeline.run("INSERT INTO t VALUES (3, 'c')")
    old(pipeline, f"die_at('os.rename', '{part}'); cdc_assets.sync(config)", exits=9)
    assert len(cdc_assets.read(f"{pipeline.database}.t", pipeline.config_file)) in (2, 3)
    go_on(pipeline)
    assert pipeline.query("SELECT id FROM {db}_changes.t ORDER BY _cdc_seq") == [(3,), (9,)]


def test_a_retention_horizon_with_daily_rows_and_history(old, pipeline, mysql):
    settings = {"retention": "2d", "daily": True, "history": True, "partition_by": "v"}
    pipeline.configure(tables={f"{pipeline.database}.t": settings})
    pipeline.run(FAMILY)
    for ago in (6, 5, 4, 1, 0):
        pipeline.run(
            f"INSERT INTO t VALUES ({10 + ago}, 'x');\nDELETE FROM t WHERE id = {11 + ago}"
        )
        old(pipeline, DAYS_AGO.format(ago))
    old(pipeline, "assert cdc_assets.compact(config)['expired']")
    queries = [
        f"FROM {pipeline.database}{suffix}.t" for suffix in ("_changes", "_daily", "_history")
    ]
    saved = pipeline.folder / "saved"
    for query in queries:
        rows = f"cdc_assets.sql('{query} ORDER BY ALL', config).to_pylist()"
        old(pipeline, f"print({rows}, file=open('{saved}', 'w'), flush=True)")
        rows = cdc_assets.sql(f"{query} ORDER BY ALL", pipeline.config_file).to_pylist()
        assert rows and str(rows) == saved.read_text().strip()
    pipeline.configure(sinks={"hudi": SINK})
    go_on(pipeline)
    assert_hudi_equal(pipeline)
    assert cdc_assets.erase(f"{pipeline.database}.t", "16", pipeline.config_file).rows


def test_compacted_days_come_back_into_the_changes_folder(old, pipeline, monkeypatch):
    pipeline.run(FAMILY)
    for id, ago in enumerate((2, 2, 2, 1, 1, 0), 10):
        pipeline.run(f"INSERT INTO t VALUES ({id}, 'x')")
        old(pipeline, DAYS_AGO.format(ago))
    old(pipeline, "assert cdc_assets.compact(config)['compacted']")
    folder = pipeline.folder / f"lake/{pipeline.database}_changes.db/t"
    pipeline.check()
    for each in (folder, folder.with_suffix(".compacted")):
        with pytest.raises(duckdb.Error, match="READ_THE_ICEBERG"):
            seqs_in(each)
    end_grace(monkeypatch)
    for _ in range(4):
        cdc_assets.compact(pipeline.config_file)
    assert len(assert_each_change_once(pipeline)) == 5
    assert not data_files(pipeline, "*/t.compacted/**/*.parquet")


def test_sinks_a_job_and_a_catalog(old, pipeline, mock, s3):
    topic = mock.topic()
    sinks = {
        "hudi": SINK,
        "legacy": {"type": "envelope", "url": "binlog"},
        "bus": {"type": "kafka", "url": mock.url, "format": "json", "topic": topic},
    }
    pipeline.configure(sinks=sinks, catalog={"url": "glue://us-east-1"}, jobs=["job.json"])
    source = step("LakeChanges", "t", table=f"{pipeline.database}.t")
    job = write(pipeline.folder, [source], [], [step("FileSink", path="out.json")])
    pipeline.run(FAMILY)
    old(pipeline)
    pipeline.run("INSERT INTO t VALUES (3, 'c')")
    old(pipeline)
    old(pipeline, f"from cdc_assets.jobs.api import run_job; run_job('{job}', config)")
    pipeline.run("INSERT INTO t VALUES (4, 'd');\nALTER TABLE t ADD n INT")
    old(pipeline, "cdc_assets.capture(config)")
    go_on(pipeline)
    run_job(job, pipeline.config_file)
    assert_hudi_equal(pipeline)
    assert sorted(json.loads(each.value())["id"] for each in mock.read(topic)) == [3, 4, 9]
    assert [row["type"] for row in envelope_rows(pipeline)].count("insert") == 3
    lines = "".join(
        path.read_text() for path in pipeline.folder.glob("out.json/*.json")
    ).splitlines()
    written = [json.loads(line)["id"] for line in lines]
    assert sorted(written) == [1, 2, 3, 4, 9]
    table = s3.client("glue").get_table(DatabaseName=pipeline.database, Name="t")["Table"]
    assert table["StorageDescriptor"]["Columns"][-1]["Name"] == "n"


def test_masks_that_wait_for_their_table(old, pipeline):
    pipeline.configure(tables={f"{pipeline.database}.t": {"hash": "v"}}, hash_key="short")
    pipeline.run(FAMILY)
    old(pipeline)
    pipeline.run("CREATE TABLE copy LIKE t;\nRENAME TABLE t TO renamed")
    old(pipeline, "cdc_assets.capture(config)")
    pipeline.run(
        "INSERT INTO copy VALUES (5, 'private');\nINSERT INTO renamed VALUES (5, 'private')"
    )
    pipeline.sync()
    assert pipeline.query("SELECT id FROM {db}.renamed ORDER BY id") == [(1,), (2,), (5,)]
    assert files_holding(pipeline.folder, "private") == []


def test_kafka_with_dead_letters_and_a_partial_table(old, source):
    lake = source("canal-json", key="id")
    lake.send(
        canal("INSERT", {"id": 1, "a": 1}),
        ddl("ALTER TABLE items CHANGE a b INT", at=1),
        canal("INSERT", {"n": 2}, table="keyless", at=2),
        "erase-me",
    )
    old(lake, exits=1)
    assert lake.rows() == [(1, 1)]
    assert lake.table().incomplete
    assert len(lake.reasons()) == 2
    lake.sync(
        canal("INSERT", {"id": 2, "a": 2}), canal("INSERT", {"id": 3, "b": 3}, at=3), faults=1
    )
    assert lake.rows() == [(1, 1), (2, 2), (3, 3)]
    lake.configure({"tables": {"shop.keyless": {"key": "n"}}})
    cdc_assets.unreadable(lake.config_file, action="replay")
    cdc_assets.unreadable(lake.config_file, action="discard")
    lake.sync()
    assert lake.rows("shop.keyless") == [(2,)]
