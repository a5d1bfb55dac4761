"""Plain confluent-kafka loops: `FUNCTION ADDRESS TOPIC [FOLDER [REGISTRY]]`.

Each runs for a few seconds, and prints its messages and the seconds after its start-up.
"""

import json
import sys
import time
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.serialization import SerializationContext

SECONDS = 4
EPOCH = date(1970, 1, 1).toordinal()
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
OPS = {"insert": "c", "update_after": "u", "delete": "d"}
KINDS = {"insert": "INSERT", "update_after": "UPDATE", "delete": "DELETE"}
PARSERS = dict.fromkeys(("int", "bigint", "smallint"), int) | {"decimal": Decimal, "double": float}
PARSERS |= dict.fromkeys(("datetime", "timestamp"), datetime.fromisoformat)


def values(address, topic):
    settings = {"group.id": "peer", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": address, "fetch.queue.backoff.ms": 5, **settings})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while True:
        batch = consumer.consume(2000, 0.05)
        yield [message.value() for message in batch if not message.error()]
        if batch and batch[-1].error():
            return


def read(address, topic):
    """No parsing at all."""
    yield from map(len, values(address, topic))


def parse(address, topic):
    """The parsed messages are thrown away."""
    for batch in values(address, topic):
        for value in batch:
            json.loads(value)
        yield len(batch)


def store(address, topic, folder):
    """Typed row images to Parquet."""
    rows = []
    for number, batch in enumerate(values(address, topic)):
        for message in map(json.loads, batch):
            types = message["mysqlType"] or {}
            if not rows:
                parsers = {name: PARSERS.get(types[name].partition("(")[0], str) for name in types}
            for index, row in enumerate(message["data"] or ()):
                for image in [row | message["old"][index], row] if message["old"] else [row]:
                    typed = {name: text and parsers[name](text) for name, text in image.items()}
                    rows.append(typed | {"_op": message["type"], "_ts": message["es"]})
        if len(rows) > 20_000:
            pq.write_table(pa.Table.from_pylist(rows), Path(folder, f"{number}.parquet"))
            rows = []
        yield len(batch)


def produce(address, topic, batches):
    settings = {"compression.type": "lz4", "linger.ms": 10, "enable.idempotence": True}
    producer = Producer(
        {"bootstrap.servers": address, "queue.buffering.max.messages": 0, **settings}
    )
    for batch in batches:
        for value in batch:
            producer.produce(topic, value)
        while len(producer) > 100_000:
            producer.poll(0.01)
        yield len(batch)
    producer.flush()


def send(address, topic, _):
    """Messages that are ready made."""
    ready = next(batch for batch in values(address, topic) if len(batch) > 1)
    yield from produce(address, f"{topic}-peer", iter(lambda: ready, None))


def build(address, topic, lake):
    """Messages like the topic's, from the lake's change files."""
    model = json.loads(next(batch for batch in values(address, topic) if batch)[-1])

    def batches():
        for path in sorted(Path(lake).glob("*_changes.db/*/*/*.parquet")):
            for rows in pq.ParquetFile(path).iter_batches(2000):
                yield list(messages(rows.to_pylist()))

    def messages(rows, before=None):
        for row in rows:
            data = {
                name: None if row[name] is None else str(row[name]) for name in model["mysqlType"]
            }
            if row["_cdc_op"] == "update_before":
                before = data
                continue
            old = before and [{name: text for name, text in before.items() if text != data[name]}]
            own = {
                "type": KINDS[row["_cdc_op"]],
                "es": int(row["_cdc_source_ts"].timestamp() * 1000),
            }
            yield json.dumps(model | own | {"data": [data], "old": old, "id": row["_cdc_seq"]})
            before = None

    yield from produce(address, f"{topic}-peer", batches())


def registry_client(url):
    from confluent_kafka.schema_registry import SchemaRegistryClient

    return SchemaRegistryClient({"url": url})


def store_avro(address, topic, folder, url):
    """Row images to Parquet. The keys are not decoded."""
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    decode, context = (
        AvroDeserializer(registry_client(url), conf=BY_TOPIC),
        SerializationContext(topic, "value"),
    )
    rows = []
    for number, batch in enumerate(values(address, topic)):
        for value in batch:
            message = decode(value, context)
            own = {"_op": message["op"], "_ts": message["source"]["ts_ms"]}
            rows += [row | own for row in (message["before"], message["after"]) if row]
        if len(rows) > 20_000:
            pq.write_table(pa.Table.from_pylist(rows), Path(folder, f"{number}.parquet"))
            rows = []
        yield len(batch)


def build_avro(address, topic, lake, url):
    """Envelopes like the topic's, from the lake's change files. They get no keys."""
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

    client, context = registry_client(url), SerializationContext(topic, "value")
    sample = next(batch for batch in values(address, topic) if batch)[-1]
    model = AvroDeserializer(client, conf=BY_TOPIC)(sample, context)
    schema = client.get_schema(int.from_bytes(sample[:5])).schema_str
    encode, names = (
        AvroSerializer(client, schema, conf=BY_TOPIC),
        list(model["after"] or model["before"]),
    )

    def batches():
        for path in sorted(Path(lake).glob("*_changes.db/*/*/*.parquet")):
            for rows in pq.ParquetFile(path).iter_batches(2000):
                yield list(messages(rows.to_pylist()))

    def wire(value, like):
        if isinstance(value, datetime):
            return value.isoformat() if isinstance(like, str) else int(value.timestamp() * 1000)
        return value.toordinal() - EPOCH if isinstance(value, date) else value

    def messages(rows, before=None):
        like = model["after"] or model["before"]
        for row in rows:
            data = {name: wire(row[name], like[name]) for name in names}
            if row["_cdc_op"] == "update_before":
                before = data
                continue
            op = OPS[row["_cdc_op"]]
            images = {"before": data if op == "d" else before, "after": None if op == "d" else data}
            source = model["source"] | {"ts_ms": int(row["_cdc_source_ts"].timestamp() * 1000)}
            yield encode(model | images | {"op": op, "source": source}, context)
            before = None

    yield from produce(address, f"{topic}-peer", batches())


if __name__ == "__main__":
    counts = globals()[sys.argv[1]](*sys.argv[2:])
    next(count for count in counts if count)
    total, began = 0, time.perf_counter()
    for count in counts:
        total += count
        if time.perf_counter() > began + SECONDS:
            break
    print(total, time.perf_counter() - began)
