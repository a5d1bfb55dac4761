"""Merging 100,000 updates into the large table, beside delta-rs on the same rows and changes."""

import os
import random
import shutil
import time
from functools import partial

import psutil
import pyarrow.parquet as pq

from benchmarks.capture import MEMORY, configure
from benchmarks.harness import Peer, Result, Timing, benchmark
from benchmarks.snapshot import ORDERS, loaded, readings
from benchmarks.workloads import Workload
from cdc_assets.config import load_config
from cdc_assets.steps.capture import capture
from cdc_assets.steps.merge import merge as merge_tables
from cdc_assets.steps.open import open_lake

_SMALL_MERGES, _SMALL_KEYS = 1000, 50
_DELTA = "benchmarks.peers.delta_merge"
# A hundredth of the rows, from the newest twentieth or from all of them.
_KEYS = {"recent": "id >= {rows} * 0.95 AND id % 5 = 0", "spread": "id % 100 = 1"}


def prepare(bench):
    """For each choice of keys, a lake that has captured the updates, and the updated rows."""

    def make(folder):
        with loaded(bench) as (server, rows):
            configure(bench, folder, server, ORDERS)
            bench.cdc(folder, "sync")
            bench.cdc(folder, "export", "rows")
            exported = folder / "rows/shop/orders.parquet"
            bench.python(_DELTA, "create", folder / "delta", exported)
            for name, keys in _KEYS.items():
                where = keys.format(rows=rows)
                server.sql(f"UPDATE shop.orders SET {ORDERS.change} WHERE {where}")
                bench.cdc(folder, "capture")
                shutil.copytree(folder / "lake", folder / name, copy_function=os.link)
                bench.cdc(folder, "merge")
                bench.cdc(folder, "export", "rows")
                bench.python(_DELTA, "select", exported, where, folder / f"{name}.parquet")
        shutil.rmtree(folder / "rows")

    return bench.prepared("merge", make)


@benchmark("merge", prepare=prepare)
def merge(bench):
    prepared = prepare(bench)

    def ours(name):
        with bench.folder(prepared / name) as folder:
            shutil.copy(prepared / "cdc.yaml", folder)
            return bench.cdc(folder, "merge")

    def theirs(name):
        with bench.folder(prepared / "delta") as folder:
            return bench.python(_DELTA, "merge", folder / "lake", prepared / f"{name}.parquet")

    for name in _KEYS:
        timing, delta = (bench.median(partial(side, name)) for side in (ours, theirs))
        rows = int(delta.output)
        peer = Peer("delta-rs", rows / delta.seconds)
        yield Result(f"merge, {name} keys", timing, rows, peer, times=2, memory=MEMORY)
    yield from _reading_deltas(bench, prepared)


@benchmark("merge-small")
def small_merges(bench):
    """Merge as a following service does: again and again, in one process."""
    rng, merges, table = random.Random(1), bench.scaled(_SMALL_MERGES), Workload("orders", 500_000)
    seconds = cpu_seconds = written = 0
    with bench.folder() as folder, bench.mysql(folder) as server:
        table.create(server)
        rows = table.load(server, table.changes)
        configure(bench, folder, server, table)
        bench.cdc(folder, "sync")
        config = load_config(folder / "cdc.yaml")
        for _ in range(merges):
            keys = ", ".join(map(str, rng.sample(range(1, rows), _SMALL_KEYS)))
            server.sql(f"UPDATE shop.orders SET {table.change} WHERE id IN ({keys})")
            capture(open_lake(config), "main")
            lake = open_lake(config)
            tables, began, cpu_began = lake.tables(), time.perf_counter(), time.process_time()
            [outcome] = merge_tables(lake, tables)
            seconds += time.perf_counter() - began
            cpu_seconds += time.process_time() - cpu_began
            written += outcome.written
    each = written // merges // 1000
    work = f"{merges:,} merges of {_SMALL_KEYS} spread keys, each writing {each} kB"
    timing = Timing(seconds, cpu_seconds, psutil.Process().memory_info().rss, "")
    yield Result(work, timing, merges * _SMALL_KEYS)


def _reading_deltas(bench, prepared):
    with bench.folder(prepared / "spread") as folder:
        shutil.copy(prepared / "cdc.yaml", folder)
        bench.cdc(folder, "merge")
        with_deltas = readings(bench, folder)
        rows = pq.read_metadata(folder / "out/shop/orders.parquet").num_rows
        yield Result("writing the ranges with delta files whole", bench.cdc(folder, "ddl"), rows)
        for work, whole in readings(bench, folder).items():
            peer = Peer("the same with no delta files", rows / whole.seconds)
            yield Result(f"{work}, with delta files", with_deltas[work], rows, peer, times=0.67)
