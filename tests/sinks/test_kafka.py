import json
from datetime import UTC, datetime

import confluent_kafka
import pyarrow as pa
import pytest
from confluent_kafka import KafkaError

from cdc_assets.config.kafka import KafkaSinkSettings
from cdc_assets.demo.server import free_port
from cdc_assets.kafka.producer import Transactions
from cdc_assets.kafka.routing import java_hash, topic_of
from cdc_assets.model.definition import TableName
from cdc_assets.steps.publish import publish_due, sink_status
from cdc_assets.steps.sync import load, sync
from tests.kafka.tables import publish_to

TABLE = "CREATE TABLE orders (id INT PRIMARY KEY, region VARCHAR(9));\n"


def sent(mock, topic):
    return [json.loads(each.value() or "null") for each in mock.read(topic)]


def changes(mock, topic):
    return [(each["_cdc_op"], each["id"], each["region"]) for each in sent(mock, topic)]


def sinks(pipeline, mock, **each):
    """Each goes to a topic of its name."""
    common = {"type": "kafka", "url": mock.url, "format": "json", "partition": 0}
    pipeline.configure(sinks={name: common | {"topic": name} | own for name, own in each.items()})


def test_tables_of_one_topic_keep_the_commit_order(pipeline, mock, monkeypatch):
    monkeypatch.setattr("cdc_assets.sinks.kafka.messages._CHUNK_BYTES", 2000)
    sinks(pipeline, mock, all={})
    pipeline.check(TABLE + "CREATE TABLE other LIKE orders;")
    for number in range(9):
        name = ("orders", "other", "other")[number % 3]
        pipeline.run(f"INSERT INTO {name} VALUES ({number}, 'a');\nUPDATE {name} SET region = 'b';")
    pipeline.sync()
    expected = [each for n in range(9) for each in (("insert", n, "a"), ("update", n, "b"))]
    assert changes(mock, "all") == expected
    assert sent(mock, "all")[1]["_cdc_before"] == {"id": 0, "region": "a"}


def test_start_and_snapshot_choose_what_is_sent(pipeline, mock):
    pipeline.check(TABLE + "INSERT INTO orders VALUES (1, 'a');")
    pipeline.check("INSERT INTO orders VALUES (2, 'a');")
    then = datetime.now(UTC).isoformat()
    pipeline.check("DELETE FROM orders WHERE id = 1;")
    whole, late = {"snapshot": True}, {"start": "latest"}
    sinks(pipeline, mock, log={}, whole=whole, late=late, both=whole | late, timed={"start": then})
    pipeline.sync()
    pipeline.check("INSERT INTO orders VALUES (3, 'a');")
    ids = {name: [each["id"] for each in sent(mock, name)] for name in pipeline.settings["sinks"]}
    assert ids == {
        "log": [2, 1, 3],
        "whole": [1, 2, 1, 3],
        "late": [3],
        "both": [2, 3],
        "timed": [1, 3],
    }


def test_later_reset_is_sent_as_the_difference(pipeline, mock, monkeypatch):
    monkeypatch.setattr("cdc_assets.sinks.batches._BATCH_BYTES", 1)
    sinks(pipeline, mock, out={})
    pipeline.check(TABLE + "INSERT INTO orders VALUES (1, 'a'), (2, 'a'), (3, 'a');")
    pipeline.run(
        "SET sql_log_bin = 0;\nDELETE FROM orders WHERE id = 1;\n"
        "REPLACE orders VALUES (2, 'b'), (4, 'c');"
    )
    load(pipeline.lake(), again=True)
    pipeline.sync()
    assert changes(mock, "out") == [("delete", 1, "a"), ("update", 2, "b"), ("insert", 4, "c")]


def test_each_kind_of_message(pipeline, mock):
    debezium = {"format": "debezium-json", "schemas": False}
    sinks(
        pipeline,
        mock,
        two={"updates": "two"},
        upsert={"mode": "upsert"},
        canal={"format": "canal-json"},
        dbz=debezium | {"mode": "upsert"},
    )
    pipeline.check(TABLE + "INSERT INTO orders VALUES (1, NULL);")
    pipeline.check("UPDATE orders SET region = 'b';\nUPDATE orders SET id = 2;")
    assert [op for op, *_ in changes(mock, "two")] == [
        "update_before",
        "update_after",
        "delete",
        "insert",
    ]
    keyed = [(json.loads(each.key())["id"], bool(each.value())) for each in mock.read("upsert")]
    assert keyed == [(1, True), (1, False), (2, True)]
    assert [each["old"] for each in sent(mock, "canal")] == [[{"region": None}], [{"id": "1"}]]
    assert [each and each["op"] for each in sent(mock, "dbz")] == ["u", "d", None, "c"]


def test_masked_values_never_reach_the_topic(pipeline, mock):
    pipeline.configure(
        hash_key="k" * 32, tables={f"{pipeline.database}.t": {"hash": "id", "drop": "b"}}
    )
    sinks(
        pipeline,
        mock,
        a={"format": "canal-json", "snapshot": True},
        b={"format": "debezium-json", "snapshot": True},
    )
    pipeline.run(
        "CREATE TABLE t (id INT PRIMARY KEY, b TEXT);\nINSERT INTO t VALUES (1, 'hunter2');"
    )
    pipeline.sync()
    for row in (sent(mock, "a")[-1]["data"][0], sent(mock, "b")[-1]["payload"]["after"]):
        assert list(row) == ["id"] and len(row["id"]) == 64


def test_partitioning(pipeline, mock):
    rules = [{"match": "/.*\\.nope/", "number": 1}, {"match": "*.orders", "number": 2}]
    routed = {
        "key": "key",
        "table": "table",
        "robin": "round-robin",
        "rules": rules,
        "columns": {"columns": ["REGION"]},
        "template": "{table}/{region}",
    }
    canal = {
        "format": "canal-json",
        "canal": {"partition_hash": ".*\\\\..*:$pk$", "database_hash": False},
    }
    sinks(pipeline, mock, canal=canal, **{name: {"partition": how} for name, how in routed.items()})
    pipeline.check(TABLE)
    pipeline.check("INSERT INTO orders VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, 'b');")

    def places(topic):
        found = [each for each in mock.read(topic) if b'"isDdl":true' not in each.value()]
        found.sort(key=lambda each: json.loads(each.value())["id"])
        return [each.partition() for each in found]

    def spread(*texts):
        return [abs(int(each)) % 4 for each in java_hash(pa.array(texts))]

    assert places("key") == [confluent_kafka.murmur2(b'{"id":%d}' % n, 4) for n in (1, 2, 3, 4)]
    assert places("table") == spread(f"{pipeline.database}.orders") * 4
    assert sorted(places("robin")) == [0, 1, 2, 3]
    assert places("rules") == [2] * 4
    assert places("columns") == [1, 1, 2, 2]
    assert places("template") == spread("orders/a", "orders/a", "orders/b", "orders/b")
    assert places("canal") == [1, 2, 3, 0]


def test_hash_is_javas():
    texts = pa.array(["skipped", "orders", "", "😀", "é订", "polygenelubricants"])[1:]
    assert java_hash(texts).tolist() == [-1008770331, 0, 1772899, 42969, -(2**31)]


@pytest.mark.parametrize(
    ("settings", "topic"),
    [
        ({}, "Shop.Orders"),
        ({"topic": "{source}-{database}"}, "main-Shop"),
        (
            {
                "topics": [
                    {"match": "crm.*", "topic": "a"},
                    {"match": "Shop.*", "topic": "b.{table}"},
                ]
            },
            "b.Orders",
        ),
        ({"canal": {"dynamic_topic": ".*"}}, "shop"),
        ({"canal": {"dynamic_topic": "shop,shop\\..*"}}, "shop_orders"),
        ({"canal": {"dynamic_topic": "crm;sales:shop.orders"}}, "sales"),
        ({"canal": {"dynamic_topic": "crm"}, "topic": "rest"}, "rest"),
    ],
)
def test_topic_rules(settings, topic):
    sink = KafkaSinkSettings(type="kafka", url="kafka://b:9092", **settings)
    assert topic_of(sink, "main", TableName("Shop", "Orders"))[0] == topic


def test_broker_that_is_down_holds_up_neither_capture_nor_other_sinks(pipeline, mock):
    sinks(pipeline, mock, down={"url": f"kafka://127.0.0.1:{free_port()}", "timeout": "1s"}, up={})
    pipeline.run(TABLE)
    load(pipeline.lake())
    pipeline.run("INSERT INTO orders VALUES (1, 'a');")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "Connection refused" in fault and changes(mock, "up") == [("insert", 1, "a")]
    pipeline.assert_equal()
    status = sink_status(pipeline.lake(), "down")
    assert status.pending_rows == 1 and status.faults and publish_due(pipeline.lake(), "down")
    sinks(pipeline, mock, down={})
    pipeline.sync()
    assert changes(mock, "down") == [("insert", 1, "a")]
    assert not sink_status(pipeline.lake(), "down").faults and not publish_due(
        pipeline.lake(), "down"
    )


def test_unknown_partition_column_is_named(pipeline, mock):
    publish_to(pipeline, mock, "json", partition={"columns": "regoin"})
    pipeline.run(TABLE + "INSERT INTO orders VALUES (1, 'a');")
    assert "Did you mean 'region'" in str(sync(pipeline.lake()).faults[0])


def test_run_that_is_fenced_off_waits_for_the_other_and_sends_nothing_twice(
    pipeline, mock, monkeypatch
):
    publish_to(pipeline, mock, "json", partition=0)
    pipeline.run("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1);")
    enter = Transactions.__enter__

    def fenced(transactions):
        monkeypatch.setattr(Transactions, "__enter__", enter)
        pipeline.sync()
        raise transactions._cluster.fault(KafkaError(KafkaError._FENCED))

    monkeypatch.setattr(Transactions, "__enter__", fenced)
    pipeline.sync()
    assert len(mock.read(f"{pipeline.database}.t")) == 1
