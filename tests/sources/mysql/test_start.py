"""Beginning a new lake's capture at a GTID set, a file and offset, or a time."""

import time
from datetime import UTC, datetime, timedelta

import pytest

import cdc_assets
from cdc_assets import ConfigError
from cdc_assets.config.mysql import FileOffset, MySQLSource
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import log_end
from tests.servers.mysql import start
from tests.servers.replication import purge

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT);\nINSERT INTO t VALUES (1, 1, 1)"
UUID = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
SERVERS = [
    pytest.param(("8.4", True), id="8.4"),
    pytest.param(("5.7", False), id="5.7-offsets"),
    pytest.param(("mariadb", True), id="mariadb", marks=pytest.mark.system),
]


def end(pipeline):
    with connect(MySQLSource(url=pipeline.server.url)) as conn:
        return log_end(conn)


def begin(pipeline, at):
    """Sync a new lake from there, and list the changes of t."""
    folder = f"lake{len(list(pipeline.folder.iterdir()))}"
    pipeline.configure({"start": str(at)}, lake={"url": folder})
    pipeline.check()
    return pipeline.query("SELECT _cdc_op, id FROM {db}_changes.t ORDER BY _cdc_seq")


def refusal(pipeline, at):
    """Give the message, and the start that it suggests."""
    with pytest.raises(ConfigError) as error:
        begin(pipeline, at)
    assert str(error.value)[:25] in str(list(cdc_assets.doctor(pipeline.config_file)))
    return str(error.value), str(error.value).partition("that works is ")[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mysql-bin.000003 : 154", FileOffset("mysql-bin.000003", 154)),
        (f"{UUID}:1-5:7,\\n{UUID}:tag:3\n", f"{UUID}:1-5:7,{UUID}:tag:3"),
        ("0-1-55, 1-2-3", "0-1-55,1-2-3"),
        ("2027-01-31", datetime(2027, 1, 31)),
        ("2027-01-31 14:00:00 UTC", datetime(2027, 1, 31, 14, tzinfo=UTC)),
    ],
)
def test_its_forms(text, expected):
    assert MySQLSource(host="h", start=text).start == expected


@pytest.mark.parametrize("text", ["earliest", "binlog.000003", UUID, f"{UUID}:", 154])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="write it as a GTID set"):
        MySQLSource(host="h", start=text)


@pytest.mark.parametrize("server", SERVERS)
def test_each_form_gives_just_the_changes_since(pipeline_on, server_of, server):
    pipeline = pipeline_on(server_of(*server))
    pipeline.run(TABLE)
    # Some servers log whole seconds.
    time.sleep(1.05)
    position, moment = end(pipeline), datetime.now(UTC)
    pipeline.run("""
        INSERT INTO t VALUES (2, 2, 2), (3, 3, 3);
        FLUSH BINARY LOGS;
        CREATE TABLE IF NOT EXISTS t (id INT);
        DROP TABLE IF EXISTS born;
        CREATE TABLE born (id INT PRIMARY KEY);
        INSERT INTO born VALUES (1);
        ALTER TABLE born ADD later INT DEFAULT 5 FIRST;
        DELETE FROM t WHERE id = 1
    """)
    inside = f"{position.file}:{position.offset + 100}"
    for at in filter(None, [position, inside, position.gtids, moment]):
        assert begin(pipeline, at) == [("insert", 2), ("insert", 3), ("delete", 1)], at
        assert pipeline.query("SELECT id, later FROM {db}_changes.born") == [(1, 5)]
        assert pipeline.lake().source("main").checkpoint.first_ts > moment.timestamp() * 1e6 - 1e6
    pipeline.configure({"start": "binlog.999999:4"})
    assert not pipeline.check("INSERT INTO t VALUES (4, 4, 4)").snapshots
    assert begin(pipeline, end(pipeline)) == []


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE t MODIFY b INT AFTER id",
        "RENAME TABLE t TO gone, twin TO t",
        "DROP TABLE t;\nCREATE TABLE t (id INT PRIMARY KEY, b INT, a INT)",
    ],
)
def test_rows_from_before_a_change_of_definition_are_refused(pipeline, ddl):
    pipeline.run(f"{TABLE};\nCREATE TABLE twin (id INT PRIMARY KEY, b INT, a INT)")
    position = end(pipeline)
    pipeline.run(f"""
        INSERT INTO t VALUES (2, 3, 4);
        {ddl};
        INSERT INTO t (id) VALUES (9)
    """)
    message, earliest = refusal(pipeline, position)
    assert "cannot be decoded for certain" in message
    assert begin(pipeline, earliest) == [("insert", 9)]


def test_a_start_that_the_server_does_not_have_is_refused(pipeline_on, tmp_path):
    with start("8.4", tmp_path) as server:
        pipeline = pipeline_on(server)
        position, moment = end(pipeline), datetime.now(UTC)
        pipeline.run(TABLE)
        purge(server)
        time.sleep(1.05)
        pipeline.run("INSERT INTO t VALUES (2, 2, 2)")
        for at in (position, position.gtids, moment):
            assert begin(pipeline, refusal(pipeline, at)[1]) == [("insert", 2)]
        for at, words in (
            (f"{UUID}:1-5", "lacks"),
            (f"{end(pipeline).file}:999999", "past the end"),
            (moment + timedelta(days=1), "has yet to come"),
        ):
            assert words in refusal(pipeline, at)[0]
