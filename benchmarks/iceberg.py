"""What publishing adds to a sync, and how other tools read a table after many merges."""

import random
import sys
from dataclasses import replace
from datetime import timedelta

import cdc_assets
from benchmarks.capture import configure
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.workloads import Workload
from cdc_assets.catalog import register
from cdc_assets.steps.merge import fold
from cdc_assets.steps.open import open_lake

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
        _require_one_range(aged, rng.randrange(1, rows))
        yield from _scans(bench, aged, fresh, rows, f"after {merges:,} merges")
        lake = open_lake(cdc_assets.load_config(aged / "cdc.yaml"))
        while fold(lake, lake.tables(), quiet=timedelta(0)):
            pass
        register(lake)
        yield from _scans(bench, aged, fresh, rows, "once the table is quiet and folded")


def _scans(bench, aged, fresh, rows, when):
    for reader in ("PyIceberg", "ClickHouse"):
        after, new = (_scan(bench, reader, folder) for folder in (aged, fresh))
        timing = replace(after, seconds=rows / after.own_rate)
        peer = Peer("a fresh load", new.own_rate)
        yield Result(f"{reader}, {when}", timing, rows, peer, times=0.77)


def _require_one_range(folder, key):
    """Check that a look-up opens one range's file, beside the small files of later rows."""
    from pyiceberg.table import StaticTable

    table = StaticTable.from_metadata(f"file://{folder}/lake/iceberg/shop/orders")
    scan = table.scan(row_filter=f"id = {key}")
    sizes = sorted(task.file.record_count for task in scan.plan_files())
    print(f"A look-up opens files of {sizes} rows.", file=sys.stderr)
    assert len(scan.to_arrow()) == 1 and sum(sizes[:-1]) < sizes[-1] / 4


def _publishing(sync, when):
    seconds, cpu_seconds = map(float, sync.output.splitlines()[-1].split())
    yield Result(f"sync of {_KEYS_EACH} scattered keys, {when}", sync)
    publishing = replace(sync, seconds=seconds, cpu_seconds=cpu_seconds)
    yield Result("publishing, of that", publishing, within=round((sync.seconds - seconds) / 10, 3))


def _scan(bench, reader, folder):
    table = folder / "lake/iceberg/shop/orders"
    return bench.python("benchmarks.peers.iceberg_scan", reader, table)
