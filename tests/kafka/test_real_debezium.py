"""Debezium's own messages, and ours with `debezium_defaults`, for the same tables."""

import json

import pytest

from tests.kafka.downstream import Downstream
from tests.kafka.real_debezium import debezium_on
from tests.kafka.tables import CHANGES, TABLES, publish_to
from tests.pipeline import assert_equals_source

pytestmark = pytest.mark.jvm
# The values that Debezium itself changes, which docs/from-debezium.md lists.
REPAIRED = """
UPDATE numbers SET y = 1999 WHERE y = 0;
UPDATE numbers SET f = 0.5 WHERE f > 1;
UPDATE moments SET d = '0100-01-01' WHERE d = '0001-01-01';
"""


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
    with debezium_on(pipeline) as (theirs, since):
        pipeline.sync()
        pipeline.run("".join(CHANGES))
        theirs += since()
    pipeline.sync()
    names = [name for (name,) in pipeline.run("SHOW TABLES")]
    for name in names:
        topic = f"{pipeline.database}.{name}"
        own = [(key, value) for to, key, value in theirs if to == f"main.{topic}".encode()]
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
