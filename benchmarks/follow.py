"""`sync --follow` under sysbench's steady load: freshness, CPU, memory and the growth of the lake.

Marker rows are inserted among sysbench's transactions. Freshness runs from a marker's commit in
MySQL to the commit, or the message, that first shows it.
"""

import itertools
import json
import random
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np
import psutil

import cdc_assets
from benchmarks import sysbench
from benchmarks.harness import HEADINGS, benchmark
from benchmarks.peers import flink, java
from cdc_assets.storage.stores import open_store
from tests.servers.proxy import Proxy

RATE, SECONDS, WARM_SECONDS, IDLE_SECONDS = 200, 40, 10, 60
_MARKERS_A_SECOND = 10
_CALL_SECONDS = 0.03


@dataclass(frozen=True)
class Followed:
    median: float
    p99: float
    cores: float
    peak_bytes: int
    # Bytes a second, where the lake is on the disk.
    growth: float | None

    def __str__(self):
        text = f"median {self.median:.2f} s, p99 {self.p99:.2f} s, {self.cores:.2f} cores"
        text += f", {self.peak_bytes / 1e6:,.0f} MB"
        return text if self.growth is None else f"{text}, growing by {self.growth / 1e6:.2f} MB/s"


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    targets: dict[str, bool]

    def cells(self):
        met = ", ".join(f"{name} {'met' if ok else 'MISSED'}" for name, ok in self.targets.items())
        return tuple(
            ({"Work": self.work, "Peer": self.peer, "Target": met}).get(h, "") for h in HEADINGS
        )


class Load:
    """sysbench on a server, with markers among its transactions."""

    def __init__(self, bench, server):
        self.server, self.rows = server, bench.scaled(sysbench.ROWS)
        self._seconds = max(10, bench.scaled(SECONDS))
        self._ids, self._draw = itertools.count(self.rows + 1), random.Random(1)
        sysbench.load(server, self.rows)

    def run(self, seconds):
        """Write for so long, and list by table each marker's id and the time of its commit."""
        options = (f"--rate={RATE}", f"--time={seconds}", "run")
        command, markers = sysbench.command(self.server, self.rows, *options), defaultdict(list)
        with (
            subprocess.Popen(command, stdout=subprocess.DEVNULL) as writer,
            self.server.connect(database="sbtest") as session,
        ):
            while writer.poll() is None:
                table, id = self._draw.choice(sysbench.TABLES), next(self._ids)
                session.query(f"INSERT INTO {table} VALUES ({id}, 0, 'marker-{id}', '')")
                markers[table].append((id, time.time()))
                time.sleep(self._draw.expovariate(_MARKERS_A_SECOND))
        assert not writer.returncode
        return markers

    def measure(self, pid, visible, folder=None):
        """Measure a process after a warm-up. `visible` gives the times of a table's markers."""
        process = psutil.Process(pid)
        for table, warming in self.run(WARM_SECONDS).items():
            visible(table, [id for id, _ in warming])
        size, used, began = _size(folder), _cpu(process), time.time()
        markers = self.run(self._seconds)
        seconds = time.time() - began
        cores = (_cpu(process) - used) / seconds
        growth = (_size(folder) - size) / seconds if folder else None
        waits = [
            shown - at
            for table, own in markers.items()
            for shown, (_, at) in zip(visible(table, [id for id, _ in own]), own, strict=True)
        ]
        return Followed(*np.percentile(waits, [50, 99]), cores, _peak(pid), growth)

    def marker_ids(self, table):
        query = f"SELECT id FROM sbtest.{table} WHERE id > {self.rows} ORDER BY id"
        return [id for (id,) in self.server.sql(query)]


def _cpu(process):
    """Count the process with its children, also those that have ended."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def _peak(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def _size(folder):
    if folder is None:
        return 0
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


@contextmanager
def _watching(look):
    """Call `look` in a thread until the block ends. It gives when each marker id was first seen."""
    seen, done = {}, Event()

    def watch():
        while not done.is_set():
            for id in look():
                seen.setdefault(id, time.time())

    def visible(_table, ids):
        deadline = time.monotonic() + 120
        while not seen.keys() >= set(ids):
            assert time.monotonic() < deadline and not watcher.done(), (
                watcher.done() and watcher.result()
            )
            time.sleep(0.1)
        return [seen[id] for id in ids]

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield visible
        finally:
            done.set()


def _in_iceberg(load, store):
    """Watch the Iceberg tables. sysbench keeps the number of rows, so the rest are markers."""
    versions = {}

    def look():
        time.sleep(0.01 if store.folder else 0.05)
        for table in sysbench.TABLES:
            folder = f"iceberg/sbtest/{table}/metadata"
            version = int(store.read(f"{folder}/version-hint.text"))
            if version != versions.get(table):
                versions[table] = version
                metadata = json.loads(store.read(f"{folder}/v{version}.metadata.json"))
                totals = metadata["snapshots"][-1]["summary"]
                count = int(totals["total-records"]) - int(totals["total-position-deletes"])
                yield from ((table, nth) for nth in range(count - load.rows))

    @contextmanager
    def watching():
        with _watching(look) as visible:

            def by_id(table, ids):
                places = {id: nth for nth, id in enumerate(load.marker_ids(table))}
                return visible(table, [(table, places[id]) for id in ids])

            yield by_id

    return watching()


@contextmanager
def _in_topic(broker, topic):
    import confluent_kafka

    settings = {"bootstrap.servers": broker.address, "group.id": topic, "fetch.wait.max.ms": 10}
    with closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])

        def look():
            values = (each.value() or b"" for each in consumer.consume(1000, 0.005))
            return [int(id) for value in values for id in re.findall(rb'"marker-(\d+)"', value)]

        with _watching(look) as visible:
            yield visible


@contextmanager
def _process(command, folder):
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _service(folder, *options):
    quiet = ["sh", "-c", 'exec "$@" 2>service.log', "sh"]
    return _process(
        [*quiet, sys.executable, "-m", "cdc_assets.cli", "sync", "--follow", *options], folder
    )


@contextmanager
def _lake(bench, load, **sections):
    """Load a new lake, which must equal MySQL when the block ends."""
    with bench.folder() as folder:
        bench.configure(folder, load.server.url, {"include": "sbtest.*"}, **sections)
        bench.cdc(folder, "sync")
        config = cdc_assets.load_config(folder / "cdc.yaml")
        yield folder, config
        assert not any(each.differing or each.fault for each in cdc_assets.verify(config))


def on_disk(bench, load):
    with (
        bench.folder() as folder,
        flink.Flink(load.server, folder, sysbench.TABLES, checkpoint_seconds=0.25) as job,
    ):
        job.loaded(load.rows)
        theirs = load.measure(job.pid, job.visible, job.warehouse)
    with _lake(bench, load) as (folder, config):
        store = open_store(config.lake.url, config)
        with _service(folder) as service, _in_iceberg(load, store) as visible:
            ours = load.measure(service.pid, visible, store.folder)
    targets = {
        "0.5 s and 1 s": ours.median <= 0.5 and ours.p99 <= 1,
        "as fresh": ours.median <= theirs.median and ours.p99 <= theirs.p99,
        "half its CPU": ours.cores <= theirs.cores / 2,
        "a quarter of its memory": ours.peak_bytes <= theirs.peak_bytes / 4,
        "1 MB/s": ours.growth <= 1e6,
    }
    yield Row(f"to Iceberg, each 250 ms: {ours}", f"Flink CDC with Paimon: {theirs}", targets)


def idle(bench, load):
    with _lake(bench, load) as (folder, _), _service(folder) as service:
        load.run(2)
        # By then the steps that follow a change, and those of the start, have ended.
        time.sleep(WARM_SECONDS)
        used = _cpu(psutil.Process(service.pid))
        time.sleep(IDLE_SECONDS)
        share = (_cpu(psutil.Process(service.pid)) - used) / IDLE_SECONDS
    yield Row(f"an idle source: {share:.1%} of a core", "", {"1%": share <= 0.01})


def to_kafka(bench, load):
    from tests.servers.kafka import Broker

    with bench.folder() as home, Broker(home, jvm=("-Xmx1g", "-XX:+UseParallelGC")) as broker:
        topic = broker.topic()
        command = [*java.debezium("DebeziumToKafka"), str(load.server.port), broker.address, topic]
        with _process(command, home) as peer, _in_topic(broker, topic) as visible:
            dumps = "SELECT 1 FROM information_schema.processlist WHERE command LIKE 'Binlog%%'"
            load.run(2)
            while not load.server.sql(dumps):
                assert peer.poll() is None, "Debezium has stopped"
                time.sleep(0.2)
            theirs = load.measure(peer.pid, visible)
        sinks = {"out": {"type": "kafka", "url": broker.url, "topic": (topic := broker.topic())}}
        with (
            _lake(bench, load, sinks=sinks) as (folder, _),
            _service(folder) as service,
            _in_topic(broker, topic) as visible,
        ):
            ours = load.measure(service.pid, visible)
    targets = {"no later": ours.median <= theirs.median}
    yield Row(
        f"to a Kafka sink, beside the tables: {ours}", f"embedded Debezium: {theirs}", targets
    )


def to_s3(bench, load):
    from tests.servers.object_stores import Minio

    calls = Counter()

    def delay(data):
        if found := re.match(rb"(GET|PUT|HEAD|POST|DELETE) (\S*)", data):
            calls["LIST" if b"list-type=" in found[2] else found[1].decode()] += 1
            time.sleep(_CALL_SECONDS)

    with ExitStack() as stack:
        server = stack.enter_context(Minio(stack.enter_context(bench.folder())))
        proxy = stack.enter_context(Proxy(int(server.endpoint.rpartition(":")[2]), delay))
        folder, config = stack.enter_context(_lake(bench, load, lake=(lake := server.lake())))
        lake["s3"]["endpoint_url"] = f"http://127.0.0.1:{proxy.port}"
        bench.configure(folder, load.server.url, {"include": "sbtest.*"}, lake=lake)
        visible = stack.enter_context(_in_iceberg(load, open_store(config.lake.url, config)))
        service, began = stack.enter_context(_service(folder, "--every", "1s")), time.monotonic()
        ours = load.measure(service.pid, visible)
        rates = {kind: count / (time.monotonic() - began) for kind, count in sorted(calls.items())}
    made = ", ".join(f"{rate:.0f} {kind}" for kind, rate in rates.items())
    work = f"to Iceberg on S3 with 30 ms a call, each second: {ours}; a second, {made}"
    yield Row(work, "", {"2 s": ours.median <= 2})


def _register(name, part):
    @benchmark(f"follow-{name}")
    def run(bench):
        with bench.folder() as folder, bench.mysql(folder, flink.MYSQL) as server:
            yield from part(bench, Load(bench, server))


for _name, _part in (("disk", on_disk), ("idle", idle), ("kafka", to_kafka), ("s3", to_s3)):
    _register(_name, _part)
