"""What only a real broker shows."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import confluent_kafka
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.kafka.producer import Transactions
from cdc_assets.sources import source_of
from cdc_assets.steps.publish import check_sink
from cdc_assets.steps.sync import sync
from tests.kafka.downstream import Downstream, canal
from tests.kafka.tables import CHANGES, TABLES, follow, publish_to
from tests.kafka.test_round_trip import FORMATS, assert_mirrored
from tests.servers.kafka import PASSWORD, USER

pytestmark = pytest.mark.jvm


@pytest.fixture
def lake(broker, tmp_path):
    return Downstream(broker, tmp_path / "downstream", "json", table="shop.items")


def kill(config, function, call):
    command = [
        sys.executable,
        "-m",
        "tests.kafka.killed",
        config,
        f"cdc_assets.{function}",
        str(call),
    ]
    assert subprocess.run(command, check=False).returncode == -9


@pytest.mark.parametrize("format", FORMATS)
def test_kills_on_either_side_lose_and_double_nothing(pipeline, broker, format):
    downstream = follow(pipeline, broker, format, partitions=3)
    pipeline.run(
        TABLES + "CREATE TABLE a_lot (n INT);\nSET cte_max_recursion_depth = 9000;\n"
        "INSERT INTO a_lot WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c"
        " WHERE n < 7000) SELECT n DIV 2 FROM c;"
    )
    # With messages sent, then with the transaction committed but not yet noted in the lake.
    kill(pipeline.config_file, "kafka.producer.Transactions.mark", 2)
    kill(pipeline.config_file, "sinks.kafka._settle", 1)
    kill(downstream.config_file, "lake.writer.StreamWriter.commit", 2)
    pipeline.run(CHANGES[0])
    pipeline.sync()
    kill(downstream.config_file, "kafka.consumer.TopicReader.mirror", 1)
    pipeline.run(CHANGES[1])
    assert_mirrored(pipeline, downstream)
    assert downstream.table(f"{pipeline.database}.a_lot").changes == 7000


def test_broker_that_dies_inside_a_transaction_costs_nothing(pipeline, broker, monkeypatch):
    downstream = follow(pipeline, broker, "canal-json", timeout="3s")
    pipeline.run("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1), (1);")
    mark = Transactions.mark
    with monkeypatch.context() as patch:
        patch.setattr(Transactions, "mark", lambda *given: (mark(*given), broker.stop()))
        [fault] = map(str, sync(pipeline.lake()).faults)
    broker.start()
    assert "Nothing is lost" in fault
    publish_to(pipeline, broker, "canal-json")
    assert_mirrored(pipeline, downstream)


def test_oversized_message_stops_the_sink_until_the_topic_takes_it(pipeline, broker):
    downstream = follow(pipeline, broker, "canal-json", properties={"compression.type": "none"})
    pipeline.run("CREATE TABLE t (b LONGTEXT);\nINSERT INTO t VALUES ('a'), (REPEAT('x', 17e6));")
    [fault] = map(str, sync(pipeline.lake()).faults)
    topic = f"{pipeline.database}.t"
    assert "A message of 17,000," in fault and topic in fault and "max.message.bytes" in fault
    assert broker.read(topic) == []
    limit = ConfigEntry(
        "max.message.bytes", "20000000", incremental_operation=AlterConfigOpType.SET
    )
    change = ConfigResource("topic", topic, incremental_configs=[limit])
    broker.admin.incremental_alter_configs([change])[change].result()
    assert_mirrored(pipeline, downstream)


def test_aborted_and_open_transactions_are_not_read(lake, broker):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": broker.address, "transactional.id": lake.topic}
    )
    producer.init_transactions()
    for number, end in enumerate((producer.commit_transaction, producer.abort_transaction, None)):
        producer.begin_transaction()
        producer.produce(lake.topic, json.dumps({"n": number}))
        producer.flush()
        end and end()
    lake.sync()
    assert lake.rows() == [(0,)]
    producer.commit_transaction()
    broker.read(lake.topic)
    while lake.sync() and len(lake.rows()) < 2:
        time.sleep(0.1)
    assert lake.rows() == [(0,), (2,)]


def test_added_partition_is_read_whole_and_the_group_shows_the_offsets(broker, tmp_path):
    lake = Downstream(broker, tmp_path / "downstream", "canal-json", start="latest", group="watch")
    lake.sync()
    lake.send(canal("INSERT", {"id": 1, "n": 1}))
    broker.admin.create_partitions([NewPartitions(lake.topic, 2)])[lake.topic].result()
    lake.sync(canal("UPDATE", {"id": 1, "n": 2}, old=[{"n": "1"}]), partition=1)
    assert lake.rows() == [(1, 2)]
    asked = broker.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions("watch")])
    assert [each.offset for each in asked["watch"].result().topic_partitions] == [1, 1]


def test_start_at_a_time(lake):
    lake.send({"n": 1})
    time.sleep(0.01)
    lake.configure(start=datetime.now(UTC).isoformat())
    lake.sync({"n": 2})
    assert lake.rows() == [(2,)]


def test_offsets_lost_to_retention_are_an_error_until_confirmed(lake, broker):
    lake.sync({"n": 1})
    lake.send({"n": 2}, {"n": 3})
    for answer in broker.admin.delete_records([TopicPartition(lake.topic, 0, 2)]).values():
        answer.result()
    with pytest.raises(CdcError, match="Retention removed offsets 1 to 1") as raised:
        lake.sync()
    lake.configure(confirm_loss=str(raised.value).rpartition(" ")[2])
    lake.sync()
    assert lake.rows() == [(1,), (3,)] and "lost" in str(lake.table().incomplete)


def test_topic_that_was_made_again_is_not_taken_for_the_old_one(lake, broker):
    lake.sync({"n": 1})
    broker.admin.delete_topics([lake.topic])[lake.topic].result()
    broker.topic(name=lake.topic)
    with pytest.raises(CdcError, match="deleted and made again"):
        lake.sync({"n": 2}, {"n": 3})


def test_sasl_over_tls_on_both_sides(pipeline, broker):
    secure = {"url": broker.secure_url, "tls": {"ca": str(broker.ca)}}
    secure["sasl"] = {"user": USER, "password": PASSWORD}
    downstream = follow(pipeline, broker, "canal-json", **secure)
    downstream.configure(**secure)
    pipeline.run("CREATE TABLE t (n INT);\nINSERT INTO t VALUES (1);")
    assert_mirrored(pipeline, downstream)
    check_sink(pipeline.lake(), "bus")
    list(source_of(config := downstream.lake().config, "bus").check(config))

    downstream.configure(sasl={"user": USER, "password": "wrong-secret"})
    with pytest.raises(CdcError, match="Check the user, password and mechanism") as raised:
        downstream.sync()
    assert "wrong-secret" not in str(raised.value)
    downstream.configure(tls=True)
    with pytest.raises(CdcError, match=r"certificate verify failed.*Check the files under tls"):
        downstream.sync()
    publish_to(pipeline, broker, "json", properties={"no.such.thing": "1"})
    with pytest.raises(ConfigError, match=r"no\.such\.thing"):
        check_sink(pipeline.lake(), "bus")


def test_pause_longer_than_a_compacted_topic_keeps_tombstones_marks_its_tables(broker, tmp_path):
    quick = {"delete_retention_ms": "100", "segment_ms": "100", "min_cleanable_dirty_ratio": "0"}
    topic = broker.topic(cleanup_policy="compact", **quick)
    lake = Downstream(broker, tmp_path / "lake", "json", topics=topic, table="shop.items", key="id")
    lake.sync({"id": 1}, keys=["1"])
    time.sleep(0.2)
    lake.sync({"id": 2}, keys=["2"])
    assert not lake.table().incomplete
    lake.send(None, keys=["1"])
    deadline = time.monotonic() + 120
    while any(each.key() == b"1" for each in broker.read(topic)):
        assert time.monotonic() < deadline
        lake.send({"id": 3}, keys=["3"])
        time.sleep(0.3)
    lake.sync()
    assert "delete.retention.ms" in str(lake.table().incomplete)
