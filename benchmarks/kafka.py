"""Messages out of the lake and into it, beside plain loops on the same client and messages.

The product's whole process is timed. The peers run for a few seconds, without their start-up.
"""

import json
import shutil

from benchmarks import capture
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.workloads import Workload
from cdc_assets.config import load_config
from cdc_assets.lake import Lake
from tests.servers.kafka import Broker
from tests.servers.registry import SchemaRegistry

ORDERS = Workload("kafka", 3_000_000)
# For each direction, what is compared with and the target.
PUBLISHING = (
    ("build", "a loop with json", 5),
    ("send", "the client, with ready-made messages", 0.8),
)
READING = (
    ("store", "a loop with json and pyarrow", 5),
    ("parse", "a loop with json, rows discarded", None),
    ("read", "the client, with no parsing", 0.8),
)
PUBLISHING_AVRO = (("build_avro", "a loop with confluent-kafka's AvroSerializer", 5),)
READING_AVRO = (
    ("store_avro", "a loop with confluent-kafka's AvroDeserializer and pyarrow", 5),
    ("read", "the client, with no parsing", None),
)


def prepare(bench):
    def make(folder):
        with capture.backlog(bench, ORDERS) as log, bench.folder(log.lake) as copy:
            capture.configure(bench, copy, log.server, ORDERS)
            bench.cdc(copy, "capture")
            shutil.copytree(copy / "lake", folder / "lake")
            (folder / "changes.json").write_text(json.dumps(log.changes))

    return bench.prepared("kafka-lake", make)


@benchmark("kafka", prepare=prepare)
def kafka(bench):
    """Of each direction's two targets, one is to be met."""
    yield from both_ways(bench, "canal-json", PUBLISHING, READING, {})


@benchmark("kafka-avro", prepare=prepare)
def kafka_avro(bench):
    with SchemaRegistry() as registry:
        own = {"schema_registry": registry.url}
        yield from both_ways(bench, "debezium-avro", PUBLISHING_AVRO, READING_AVRO, own)


def both_ways(bench, format, publishing, reading, settings):
    prepared = prepare(bench)
    count = json.loads((prepared / "changes.json").read_text())
    with (
        bench.folder(prepared / "lake") as first,
        bench.folder() as second,
        Broker(second / "broker", jvm=("-Xmx1g", "-XX:+UseParallelGC")) as broker,
    ):

        def compared(work, timing, peers, folder):
            for loop, name, times in peers:
                arguments = [] if loop in ("read", "parse") else [folder, *settings.values()]
                peer = bench.python(
                    "benchmarks.peers.kafka_loops", loop, broker.address, topic, *arguments
                )
                yield Result(
                    work, timing, count, Peer(name, peer.own_rate), times, memory=capture.MEMORY
                )

        topic = broker.topic()
        broker.topic(name=f"{topic}-peer")
        sink = {"type": "kafka", "url": broker.url, "format": format, "partition": 0} | settings
        # A first run warms the broker's JVM, as one in production is, and compiles the kernels.
        sinks = {"warm": sink | {"topic": "warm"}, "out": sink | {"topic": topic}}
        for name in sinks:
            bench.configure(first, "mysql://unused", sinks={name: sinks[name]})
            timing = bench.cdc(first, "publish")
        yield from compared(f"publish {format}", timing, publishing, first / "lake")

        for folder, name in ((first / "compiling", "warm"), (second, topic)):
            folder.mkdir(exist_ok=True)
            bench.configure(folder, broker.url, {"topics": name, "format": format} | settings)
            timing = bench.cdc(folder, "capture")
        lakes = (Lake(load_config(folder / "cdc.yaml")) for folder in (first, second))
        assert len({table.changes for lake in lakes for table in lake.tables()}) == 1
        yield from compared(f"capture {format}", timing, reading, second)
