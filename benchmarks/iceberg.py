"""What publishing adds to a sync, and how other tools read a table after many merges."""

import random
import sys
from dataclasses import replace

import cdc_assets
from benchmarks.capture import configure
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.workloads import Workload

ORDERS = Workload("orders", 2_000_000)
_MERGES, _KEYS_EACH = 1000, 100


@benchmark("iceberg", default=False)
def iceberg(bench):
    rng, merges = random.Random(1), bench.scaled(_MERGES)
    with bench.folder() as aged, bench.folder() as fresh, bench.mysql(aged) as server:
        ORDERS.create(server)
        # The table keeps its size at any scale, since small ranges get no delete files.
        rows = ORDERS.load(server, ORDERS.changes)
        for folder in (aged, fresh):
            configure(bench, folder, server, ORDERS)

        def scatter():
            keys = ", ".join(map(str, rng.sample(range(1, rows), _KEYS_EACH)))
            server.sql(f"UPDATE shop.orders SET {ORDERS.change} WHERE id IN ({keys})")

        def sync():
            scatter()
            return bench.run([sys.executable, "-m", "benchmarks.peers.iceberg_sync"], aged)

        bench.cdc(aged, "sync")
        yield from _publishing(bench.median(sync), "a new table")
        for _ in range(merges):
            scatter()
            cdc_assets.sync(aged / "cdc.yaml")
        yield from _publishing(bench.median(sync), f"after {merges:,} merges")
        bench.cdc(fresh, "sync")
        for reader in ("PyIceberg", "ClickHouse"):
            after, new = (_scan(bench, reader, folder) for folder in (aged, fresh))
            timing = replace(after, seconds=rows / after.own_rate)
            peer = Peer("a fresh load", new.own_rate)
            yield Result(f"{reader}, after {merges:,} merges", timing, rows, peer, times=0.77)


def _publishing(sync, when):
    seconds, cpu_seconds = map(float, sync.output.splitlines()[-1].split())
    yield Result(f"sync of {_KEYS_EACH} scattered keys, {when}", sync)
    publishing = replace(sync, seconds=seconds, cpu_seconds=cpu_seconds)
    yield Result("publishing, of that", publishing, within=round((sync.seconds - seconds) / 10, 3))


def _scan(bench, reader, folder):
    table = folder / "lake/iceberg/shop/orders"
    return bench.python("benchmarks.peers.iceberg_scan", reader, table)
