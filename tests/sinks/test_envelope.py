"""The NiFi flow's table, read with fastavro."""

import io
import json
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from cdc_assets.errors import CdcError
from cdc_assets.model.gtid import GtidSet
from cdc_assets.sinks import envelope
from cdc_assets.sinks.envelope.rows import cumulative
from cdc_assets.steps.capture import capture
from cdc_assets.steps.publish import check_sink, publish, publish_due
from cdc_assets.steps.sync import sync
from cdc_assets.storage.log import Commit, Log
from tests.servers.mysql import start

COLUMNS = [
    "binlog_gtidset",
    "cdc_sequence_id",
    "database",
    "table_name",
    "type",
    "timestamp",
    "columns",
]


@pytest.fixture(scope="module")
def mysql(tmp_path_factory):
    """Adoption goes by the server's whole GTID set and log, which other tests add to."""
    with start("8.4", tmp_path_factory.mktemp("mysql")) as server:
        yield server


def with_sink(pipeline, **settings):
    pipeline.configure(sinks={"legacy": {"type": "envelope", "url": "binlog", **settings}})
    return pipeline


def files(pipeline):
    return sorted((pipeline.folder / "binlog").glob("dt=*/[!.]*"))


def rows(pipeline):
    found = [
        row | {"dt": file.parent.name}
        for file in files(pipeline)
        for row in fastavro.reader(io.BytesIO(file.read_bytes()))
    ]
    return sorted(found, key=lambda row: row["cdc_sequence_id"])


def events(pipeline):
    return [(row["table_name"], row["type"], json.loads(row["columns"])) for row in rows(pipeline)]


def executed(pipeline):
    return pipeline.run("SELECT @@global.gtid_executed")[0][0]


def nifi_writes(pipeline, name, *inserts):
    """As the flow does: an inferred schema, no compression, and a field that Hive does not know."""
    types = ["string", "int", "string", "string", "string", "long", "string", "long"]
    names = [*COLUMNS, "table_id"]
    fields = [
        {"name": name, "type": [type, "null"]} for name, type in zip(names, types, strict=True)
    ]
    records = [
        dict(
            zip(
                names,
                (gtids, number, pipeline.database, table, "insert", 1000, f'{{"id":{id}}}', 9),
                strict=True,
            )
        )
        for gtids, number, table, id in inserts
    ]
    path = pipeline.folder / "binlog/dt=1970-01-01" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "nifiRecord", "fields": fields}, records)


def test_events_come_in_commit_order_with_the_set_of_their_transaction(pipeline_on, server_of):
    # Later versions log the true time of a commit, whatever the session says.
    pipeline = pipeline_on(server_of("5.7"))
    with_sink(pipeline, timezone="Asia/Shanghai").check("""
        CREATE TABLE a (id INT PRIMARY KEY, note TEXT);
        CREATE TABLE b (id INT);
        INSERT INTO a VALUES (0, 'only in the snapshot');
    """)
    sets = []
    for second, script in (
        (1709654399, "BEGIN;\nINSERT INTO a VALUES (1, 'x');\nINSERT INTO b VALUES (7);\nCOMMIT"),
        (1709654400, "UPDATE a SET note = NULL WHERE id = 1"),
        (1709654401, "UPDATE a SET id = 2 WHERE id = 1"),
        (1709654399, "DELETE FROM b"),
    ):
        pipeline.run(f"SET timestamp = {second}.5;\n{script}")
        sets.append(executed(pipeline))
        if second == 1709654400:
            pipeline.sync()
    pipeline.sync()
    assert events(pipeline) == [
        ("a", "insert", {"id": 1, "note": "x"}),
        ("b", "insert", {"id": 7}),
        ("a", "update", {"id": 1}),
        ("a", "delete", {"id": 1}),
        ("a", "update", {"id": 2}),
        ("b", "delete", {"id": 7}),
    ]
    found = rows(pipeline)
    assert list(found[0]) == [*COLUMNS, "dt"] and found[0]["database"] == pipeline.database
    assert [row["cdc_sequence_id"] for row in found] == list(range(6))
    assert [row["binlog_gtidset"] for row in found] == [sets[n] for n in (0, 0, 1, 2, 2, 3)]
    assert [row["timestamp"] - 1709654399000 for row in found] == [0, 0, 1000, 2000, 2000, 0]
    assert [row["dt"] for row in found] == [f"dt=2024-03-0{day}" for day in "556665"]


def test_values_are_right_where_nifi_garbles_them(pipeline):
    with_sink(pipeline, timezone="Asia/Shanghai").check("""
        CREATE TABLE t (id INT PRIMARY KEY, u BIGINT UNSIGNED, cents DECIMAL(2, 2),
          wide DECIMAL(65, 1), f FLOAT, `a"'é` VARCHAR(9) CHARACTER SET gbk, bin BLOB, doc JSON,
          kind ENUM('x', 'y'), bits BIT(3), day DATE, zero DATETIME, span TIME(1), at DATETIME(3),
          stamp TIMESTAMP(6) NULL, whole TIMESTAMP NULL, nothing INT);
    """)
    pipeline.check(r"""
        SET sql_mode = '', time_zone = '+00:00';
        INSERT INTO t VALUES (1, 18446744073709551615, -0.5, 12345678901234567890.1, 0.1,
          '中\n"\\', x'00ff', '{"a": 1}', 'y', b'101', '0999-03-05', 0, '-30:00:00.5',
          '2024-03-05 10:20:30.100', '2024-03-05 10:20:30.000120', '2024-03-05 10:20:30', NULL);
    """)
    [text] = [row["columns"] for row in rows(pipeline)]
    assert '"cents":-0.50,' in text and "中" in text
    assert list(json.loads(text, parse_float=Decimal).items()) == [
        *(("id", 1), ("u", 2**64 - 1), ("cents", Decimal("-0.5"))),
        *(("wide", Decimal("12345678901234567890.1")), ("f", Decimal("0.1"))),
        *(("a\"'é", '中\n"\\'), ("bin", "AP8="), ("doc", '{"a": 1}'), ("kind", "y"), ("bits", 5)),
        *(("day", "0999-03-05"), ("zero", "0000-00-00 00:00:00"), ("span", "-30:00:00.5")),
        *(("at", "2024-03-05 10:20:30.100"), ("stamp", "2024-03-05 18:20:30.00012")),
        ("whole", "2024-03-05 18:20:30.0"),
    ]


def test_a_truncate_arrives_as_deletes_and_no_gtids_as_null(pipeline_on, server_of):
    pipeline = with_sink(pipeline_on(server_of("8.4", False)))
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    pipeline.check("INSERT INTO t VALUES (2);\nTRUNCATE t")
    assert events(pipeline) == [
        ("t", op, {"id": id}) for op, id in (("insert", 2), ("delete", 1), ("delete", 2))
    ]
    assert {row["binlog_gtidset"] for row in rows(pipeline)} == {None}


def test_sets_follow_failovers_holes_and_mariadb():
    sets, now = {}, GtidSet.parse("old:1-9,a:1-3:5-8,b:1-2")
    assert cumulative(
        pa.chunked_array([["a:3", "a:5", None, "a:6", "b:1"]]), sets, now
    ).to_pylist() == [
        *("a:1-3,old:1-9", "a:1-3:5,old:1-9", "a:1-3:5,old:1-9"),
        *("a:1-3:5-6,old:1-9", "a:1-3:5-6,b:1,old:1-9"),
    ]
    assert cumulative(pa.chunked_array([["b:2"]]), sets, now).to_pylist() == [
        "a:1-3:5-6,b:1-2,old:1-9"
    ]
    mariadb = cumulative(pa.chunked_array([["0-1-7", "2-1-1", "0-5-8"]]), {}, GtidSet())
    assert mariadb.to_pylist() == ["0-1-7", "0-1-7,2-1-1", "0-5-8,2-1-1"]


@pytest.mark.parametrize("lake_first", [False, True])
def test_adopting_a_table_that_ends_inside_a_transaction(pipeline, lake_first):
    pipeline.run("CREATE TABLE a (id INT PRIMARY KEY);\nCREATE TABLE b (id INT PRIMARY KEY)")
    if lake_first:
        pipeline.sync()
    pipeline.run("INSERT INTO a VALUES (1)")
    first = executed(pipeline)
    pipeline.run("BEGIN;\nINSERT INTO a VALUES (2);\nINSERT INTO b VALUES (3), (4);\nCOMMIT")
    last = executed(pipeline)
    nifi_writes(pipeline, "z", (first, 40, "a", 1), (last, 42, "b", 3))
    nifi_writes(pipeline, "y", (last, 41, "a", 2))
    nifi_writes(pipeline, ".unfinished", (last, 43, "b", 4))
    with_sink(pipeline, adopt=True).run("INSERT INTO a VALUES (5)")
    pipeline.check()
    pipeline.check("INSERT INTO b VALUES (6)")
    assert [row["id"] for _, _, row in events(pipeline)] == [1, 2, 3, 4, 5, 6]
    assert [row["cdc_sequence_id"] for row in rows(pipeline)] == list(range(40, 46))
    assert rows(pipeline)[3]["binlog_gtidset"] == last


def test_adopting_is_refused_if_a_table_was_altered_since(pipeline):
    pipeline.run("CREATE TABLE a (id INT PRIMARY KEY, v INT);\nINSERT INTO a VALUES (1, 0)")
    nifi_writes(pipeline, "z", (executed(pipeline), 40, "a", 1))
    pipeline.run("INSERT INTO a VALUES (2, 7);\nALTER TABLE a MODIFY v INT FIRST")
    with pytest.raises(CdcError, match="cannot be decoded for certain"):
        sync(with_sink(pipeline, adopt=True).lake())


def test_what_would_leave_a_gap_or_a_repeat_is_refused(pipeline):
    pipeline.run("CREATE TABLE a (id INT PRIMARY KEY);\nINSERT INTO a VALUES (1)")
    with pytest.raises(CdcError, match="nothing to adopt"):
        sync(with_sink(pipeline, adopt=True).lake())
    nifi_writes(pipeline, "x", (executed(pipeline), 0, "a", 1))
    with_sink(pipeline).run("INSERT INTO a VALUES (2)")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "rows that this sink did not write" in fault
    with pytest.raises(CdcError, match="changes would be missing"):
        check_sink(with_sink(pipeline, adopt=True).lake(), "legacy")
    assert sync(pipeline.lake()).faults and len(rows(pipeline)) == 1


def test_the_sensor_waits_for_size_or_age_but_publish_does_not(pipeline):
    with_sink(pipeline).check("CREATE TABLE t (id INT PRIMARY KEY)")
    pipeline.run("INSERT INTO t VALUES (1)")
    capture(pipeline.lake(), "main")
    publish(pipeline.lake(), finish=False)
    assert not files(pipeline)
    for rolling in ({"roll_size": "100b"}, {"roll_age": "0s"}):
        assert publish_due(with_sink(pipeline, **rolling).lake(), "legacy")
    publish(with_sink(pipeline).lake())
    assert len(files(pipeline)) == 1


@pytest.mark.parametrize(
    "step", [(Commit, "commit"), (Log, "_finish"), (envelope._EnvelopeRun, "_register")]
)
def test_a_crash_around_the_commit_loses_and_doubles_nothing(pipeline, monkeypatch, step):
    with_sink(pipeline).check("CREATE TABLE t (id INT PRIMARY KEY)")
    pipeline.run("INSERT INTO t VALUES (1), (2)")
    capture(pipeline.lake(), "main")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        publish(pipeline.lake())
    pipeline.check("INSERT INTO t VALUES (3)")
    assert [row["id"] for _, _, row in events(pipeline)] == [1, 2, 3]
    assert [row["cdc_sequence_id"] for row in rows(pipeline)] == [0, 1, 2]


def test_a_folder_that_lost_its_log_is_not_begun_again(pipeline):
    with_sink(pipeline, url="volume").check("CREATE TABLE t (id INT PRIMARY KEY)")
    (pipeline.folder / "volume").rename(pipeline.folder / "unmounted")
    pipeline.run("INSERT INTO t VALUES (1)")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "not the folder that this sink has written to" in fault


def test_tagged_gtids_are_written_as_mysql_does():
    gtids, executed = pa.chunked_array([["u:4", "u:t:1", "u:5"]]), GtidSet.parse("u:1-5:t:1")
    assert cumulative(gtids, {}, executed).to_pylist() == ["u:1-4", "u:1-4:t:1", str(executed)]
