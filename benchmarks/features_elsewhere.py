"""The features that need a further server: Google's and Azure's stores, and Kafka's formats."""

import json
from functools import partial

import cdc_assets
from benchmarks.features import (
    ORDERS,
    growths,
    prepare,
    querying,
    scatter,
    shops,
    syncing,
    tailing,
)
from benchmarks.harness import benchmark
from cdc_assets.storage.stores import open_store

# The workload's only update adds one to the customer.
_MAXWELL = """
SELECT '{{"database":"shop","table":"orders","type":"' || split_part(_cdc_op, '_', 1)
    || '","ts":' || epoch(_cdc_ts)::BIGINT || ',"xid":' || _cdc_seq
    || ',"commit":true,"position":"binlog.000001:' || _cdc_seq
    || '","data":' || to_json(struct_pack({columns}))::TEXT
    || IF(_cdc_op = 'update_after', ',"old":{{"customer_id":' || customer_id - 1 || '}}}}', '}}')
FROM (SELECT * REPLACE (updated_at::TIMESTAMP AS updated_at) FROM shop_changes.orders)
WHERE _cdc_op <> 'update_before' ORDER BY _cdc_seq
"""


def _on_store(name, server, shop):
    on_it = {"sections": {"lake": server.lake()}}

    def empty():
        config = cdc_assets.load_config(shop.config)
        store = open_store(config.lake.url, config)
        for each in store.names(""):
            store.remove(each)

    def equals_mysql(output):
        shop.equals_mysql()(output)

    yield syncing(f"{name}: first `sync`", None, equals_mysql, before=empty, **on_it)
    yield querying(f"{name}: `sql`", None, shop.totals(), **on_it)
    rows, existing = shop.totals()[0], (("--existing",), "existing=True")
    yield tailing(f"{name}: `tail --existing`", None, rows, *existing, **on_it)
    work, changing = f"{name}: `sync` of scattered updates", partial(scatter, shop)
    yield syncing(work, None, equals_mysql, before=changing, dagster=("cdc_capture_main",), **on_it)


@benchmark("features-stores", prepare=prepare, default=False)
def stores(bench):
    from tests.servers.object_stores import Azurite, FakeGcs

    with shops(bench) as opened:
        for name, start in (("gs://", FakeGcs), ("abfss://", Azurite)):
            with bench.folder() as home, start(home) as server:
                yield from growths(opened, partial(_on_store, name, server))


def _send_as_maxwell(config, address, topic):
    """Send the lake's changes in the form that Maxwell would, after the table's CREATE."""
    from benchmarks.peers.kafka_loops import produce

    columns = [column for column, _ in (ORDERS.key, *ORDERS.columns)]
    create = f"CREATE TABLE orders ({', '.join(columns)}, PRIMARY KEY (id))"
    ddl = {"type": "table-create", "database": "shop", "table": "orders", "ts": 1, "sql": create}
    query = _MAXWELL.format(columns=", ".join(column.split()[0] for column in columns))

    def batches():
        yield [json.dumps(ddl)]
        for piece in cdc_assets.sql_batches(query, config):
            yield piece[0].to_pylist()

    return sum(produce(address, topic, batches()))


def _from_kafka(broker, registry, shop):
    avro = {"format": "debezium-avro", "schema_registry": registry.url}
    topics = {"debezium-avro": broker.topic(), "maxwell-json": broker.topic()}
    sink = {"type": "kafka", "url": broker.url, "topic": topics["debezium-avro"], **avro}
    shop.begin("day", sinks={"out": sink})
    cdc_assets.publish(shop.config)
    _send_as_maxwell(shop.config, broker.address, topics["maxwell-json"])
    for settings in (avro, {"format": "maxwell-json"}):
        name = settings["format"]
        source = {"url": broker.url, "topics": topics[name], **settings}
        # A Dagster run makes no lake, so it is made from a topic that is still empty.
        shop.begin(None, source=source | {"topics": broker.topic()})
        cdc_assets.sync(shop.config)
        shop.save("no messages")
        if shop.facts["rows"] <= shop.bench.scaled(ORDERS.changes):
            # This compiles the format's kernels, and warms the broker's JVM.
            shop.begin("no messages", source=source)
            cdc_assets.capture(shop.config)
        work = f"`sync` of the day as {name}"
        yield syncing(work, "no messages", shop.equals_mysql(), source=source)


@benchmark("features-kafka", prepare=prepare, default=False)
def kafka(bench):
    from tests.servers.kafka import Broker
    from tests.servers.registry import SchemaRegistry

    with (
        shops(bench) as opened,
        bench.folder() as home,
        Broker(home / "broker", jvm=("-Xmx1g", "-XX:+UseParallelGC")) as broker,
        SchemaRegistry() as registry,
    ):
        yield from growths(opened, partial(_from_kafka, broker, registry))
