"""Merging 100,000 updates into the large table, beside delta-rs on the same rows and changes."""

import os
import shutil
from functools import partial

import pyarrow.parquet as pq

from benchmarks.capture import MEMORY, configure
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.snapshot import ORDERS, loaded, readings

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
    yield from _reading_patches(bench, prepared)


def _reading_patches(bench, prepared):
    with bench.folder(prepared / "spread") as folder:
        shutil.copy(prepared / "cdc.yaml", folder)
        bench.cdc(folder, "merge")
        patched = readings(bench, folder)
        rows = pq.read_metadata(folder / "out/shop/orders.parquet").num_rows
        yield Result("writing the patched ranges whole", bench.cdc(folder, "ddl"), rows)
        for work, whole in readings(bench, folder).items():
            peer = Peer("the same with no patches", rows / whole.seconds)
            yield Result(f"{work}, with patches", patched[work], rows, peer, times=0.67)
