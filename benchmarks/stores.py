"""Capture as Avro, and to S3 and HDFS. The servers share the machine with the product."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from msgspec.structs import replace

from benchmarks import capture
from benchmarks.harness import Peer, Result, benchmark
from cdc_assets.config import load_config
from cdc_assets.lake import Lake
from cdc_assets.lake.lake import SETTINGS
from cdc_assets.storage.stores import open_store

WORKLOAD = capture.BULK


def prepare(bench):
    capture.prepare(bench, WORKLOAD)


def lake_in(bench, folder, log, format="parquet", **settings):
    """The prepared lake, which has no changes yet, in any store and format."""
    file = folder / "cdc.yaml"
    capture.configure(bench, folder, log.server, WORKLOAD)
    config = json.loads(file.read_text())
    config["lake"] |= {"format": format, **settings}
    file.write_text(json.dumps(config))
    config = load_config(file)
    store = open_store(config.lake.url, config)
    for path in filter(lambda path: path.is_file(), log.lake.rglob("*")):
        store.write(path.relative_to(log.lake).as_posix(), path.read_bytes())
    lake = Lake(config, store)
    lake.root.update(lambda commit: commit.set(SETTINGS, replace(lake.settings, format=format)))
    return lake


def timed_capture(bench, folder, log, lake):
    timing = bench.cdc(folder, "capture")
    lake.refresh()
    assert sum(table.changes for table in lake.tables()) > log.changes
    return timing


def upload_seconds(store, files):
    """How long the store takes to be sent these files, four at a time."""
    began = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: store.write(f"plain/{file.name}", file.read_bytes()), files))
    seconds = time.perf_counter() - began
    store.remove("plain")
    return seconds


def against_local(bench, log, name, **settings):
    with bench.folder() as local, bench.folder() as folder:
        local_seconds = timed_capture(bench, local, log, lake_in(bench, local, log)).seconds
        files = list(local.glob("lake/*_changes.db/**/*.parquet"))
        lake = lake_in(bench, folder, log, **settings)
        # The first time warms the server up.
        upload = median(upload_seconds(lake.store, files) for _ in range(bench.repeat))
        limits = {"half the local rate": 2 * local_seconds, "the store's upload rate": upload}
        lower = max(limits, key=limits.get)
        peer = Peer(lower, log.changes / limits[lower])
        timing = timed_capture(bench, folder, log, lake)
        return Result(f"capture to {name}", timing, log.changes, peer, times=1)


@benchmark("stores-avro", prepare=prepare)
def avro(bench):
    capture.warm_up(bench)
    with capture.backlog(bench, WORKLOAD) as log, bench.folder() as folder:
        lake = lake_in(bench, folder, log, "avro")
        compile_kernels()
        capture.sending_rate(bench, log)
        timing = timed_capture(bench, folder, log, lake)
        peer = Peer("mysql-replication with fastavro", log.peer(bench, "replication_avro").own_rate)
        yield Result("capture as Avro", timing, log.changes, peer, times=10)


def compile_kernels():
    import pyarrow as pa

    from cdc_assets.lake.formats import avro
    from cdc_assets.model.schema import SEQ

    avro.encode([pa.table([[1]], [SEQ.name])], [SEQ], "micros")


@benchmark("stores-s3", prepare=prepare)
def on_s3(bench):
    from tests.servers import s3

    capture.warm_up(bench)
    with capture.backlog(bench, WORKLOAD) as log, bench.folder() as home, s3.start(home) as server:
        account = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}
        settings = {"endpoint_url": server.endpoint, **account}
        yield against_local(bench, log, "S3 (moto)", url=server.bucket(), s3=settings)


@benchmark("stores-hdfs", prepare=prepare)
def on_hdfs(bench):
    from tests.servers import hdfs

    capture.warm_up(bench)
    with (
        capture.backlog(bench, WORKLOAD) as log,
        bench.folder() as home,
        hdfs.start(home) as server,
    ):
        settings = {"conf_dir": str(server.conf_dir), "user": "etl"}
        yield against_local(bench, log, "HDFS", url=server.home(), hdfs=settings)
