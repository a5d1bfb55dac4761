"""The real producers' messages, and ours with `debezium_defaults`, for the same tables."""

import json
import re

import pytest

from tests.kafka.downstream import Downstream, following
from tests.kafka.tables import CHANGES, DDL, EDGES, TABLES, edge_tables, publish_to
from tests.kafka.verdicts import verdicts, wrong
from tests.pipeline import assert_equals_source
from tests.servers.debezium import Debezium, avro
from tests.servers.maxwell import Maxwell

pytestmark = pytest.mark.jvm
# The values that Debezium itself changes, which docs/from-debezium.md lists.
REPAIRED = """
UPDATE numbers SET y = 1999 WHERE y = 0;
UPDATE numbers SET f = 0.5 WHERE f > 1;
UPDATE moments SET d = '0100-01-01' WHERE d = '0001-01-01';
"""
ADJUSTED = {"field.name.adjustment.mode": "avro"}


def comparable(key, value):
    if value is None:
        return key, None
    message = json.loads(value)
    payload = message["payload"]
    for row in filter(None, (payload["before"], payload["after"])):
        if "j" in row:
            row["j"] = row["j"] and json.loads(row["j"])
            row["e"] = row["e"] and row["e"].replace("\\,", ",").replace("\\\\", "\\")
    kept = ("name", "db", "table", "row", *(("gtid", "file", "pos") * (payload["op"] != "r")))
    payload["source"] = dict.fromkeys(payload["source"]) | {
        name: payload["source"][name] for name in kept
    }
    return key, message["schema"], payload | dict.fromkeys(("ts_ms", "ts_us", "ts_ns"))


def test_its_messages_load_and_ours_match_them(pipeline, mock):
    publish_to(pipeline, mock, "debezium-json", debezium_defaults=True, partition=0)
    pipeline.run(TABLES + REPAIRED)
    with Debezium(pipeline) as debezium:
        theirs = debezium.records()["json"]
        pipeline.sync()
        pipeline.run("".join(CHANGES))
        theirs += debezium.records()["json"]
    pipeline.sync()
    names = [name for (name,) in pipeline.run("SHOW TABLES")]
    for name in names:
        topic = f"{pipeline.database}.{name}"
        own = [(key, value) for to, key, value in theirs if to == f"main.{topic}"]
        expected = [comparable(key, value) for key, value in own if key or value]
        actual = [comparable(each.key(), each.value()) for each in mock.read(topic)]
        if name in ("ticks", "pairs"):
            # A snapshot's order is the server's own.
            actual.sort(key=repr), expected.sort(key=repr)
        assert actual == expected

    downstream = Downstream(mock, pipeline.folder / "downstream", "debezium-json")
    downstream.sync(*(value for *_, value in theirs), keys=[key for _, key, _ in theirs])
    pipeline.run("UPDATE moments SET needed = '1970-01-01' WHERE needed = 0;")
    for name in names:
        rows = downstream.read(f"{pipeline.database}.{name}")
        assert_equals_source(rows, pipeline.server, pipeline.database, name)


def test_our_avro_has_the_rows_and_row_schemas_of_its_own(pipeline, mock, registry):
    own = {"debezium_defaults": True, "partition": 0, "schema_registry": registry.url}
    publish_to(pipeline, mock, "debezium-avro", **own)
    pipeline.run(TABLES + REPAIRED)
    with Debezium(pipeline, encodings={"avro": avro(registry)}, settings=ADJUSTED) as debezium:
        theirs = debezium.records()["avro"]
        pipeline.sync()
        pipeline.run("".join(CHANGES))
        theirs += debezium.records()["avro"]
    pipeline.sync()

    def comparable(key, value):
        if value is None:
            return registry.decoded(key)[1], None
        schema, message = registry.decoded(value)
        rows = [message[part] for part in ("before", "after", "op")]
        return registry.decoded(key)[1], rows, schema["fields"][0]["type"][1]["fields"]

    for name in ("numbers", "moments", "seats"):
        topic = f"{pipeline.database}.{name}"
        expected = [comparable(key, value) for to, key, value in theirs if to == f"main.{topic}"]
        assert [comparable(each.key(), each.value()) for each in mock.read(topic)] == expected


@pytest.mark.parametrize("positions", ["true", "false"])
def test_maxwells_rows_bootstraps_and_ddl(pipeline_on, server_of, mock, positions):
    pipeline = pipeline_on(server_of("5.7"))
    pipeline.run(
        "CREATE TABLE older (id INT PRIMARY KEY, s TEXT);\nINSERT INTO older VALUES (1, 'a');"
    )
    keys = {f"{pipeline.database}.older": {"key": "id"}}
    lake = following(mock, pipeline.folder / "lake2", "maxwell-json", top={"tables": keys})
    with Maxwell(pipeline, output_ddl="true", output_binlog_position=positions) as maxwell:
        records = maxwell.bootstrap("older")
        pipeline.run(TABLES + "".join(CHANGES))
        pipeline.run(DDL.replace("TRUNCATE n", "DELETE FROM n"))
        pipeline.run("RENAME TABLE n TO tmp, seats TO n, tmp TO seats;")
        lake.deliver(records + maxwell.records())
    lake.sync()
    found = verdicts(lake, pipeline.server, [pipeline.database])
    assert found.pop(f"{pipeline.database}.zz") == "flagged"
    flagged = {name.split(".")[1] for name, verdict in found.items() if verdict != "equal"}
    assert (flagged, wrong(found)) == ({"numbers", "moments", "texts"}, {})


def test_each_value_that_maxwell_changes_is_equal_or_flagged(pipeline_on, server_of, mock):
    pipeline = pipeline_on(server_of("5.7"))
    lake = following(mock, pipeline.folder / "lake2", "maxwell-json")
    with Maxwell(pipeline, output_ddl="true", output_binlog_position="true") as maxwell:
        pipeline.run(edge_tables("logged") + edge_tables("read"))
        # Its bootstrap stops at these values.
        pipeline.run("DELETE FROM read_time;\nDELETE FROM read_zero_month;")
        records = maxwell.records()
        records = [
            each for each in records if not re.search(rb'read_\w+","type":"[id]', each.value)
        ]
        for name in EDGES:
            records += maxwell.bootstrap(f"read_{name}")
        lake.deliver(records)
    lake.sync()
    found = verdicts(lake, pipeline.server, [pipeline.database])
    # In a column that may be NULL, nothing tells JSON's null from that.
    assert {name.split(".")[1] for name in wrong(found)} == {
        "logged_json_null",
        "read_json_null",
    }, wrong(found)
    assert found[f"{pipeline.database}.logged_float"] == "equal"
