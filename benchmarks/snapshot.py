"""A large table: its snapshot beside connectorx, and the commands that read it from the lake."""

import json
import shutil
from contextlib import contextmanager

from benchmarks.capture import MEMORY, configure, warm_up
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.workloads import Workload

ORDERS = Workload("orders", 10_000_000)
_TENFOLD = Workload("tenfold", 10 * ORDERS.changes)


def prepare(bench, workload=ORDERS):
    def make(folder):
        with bench.mysql(folder) as server:
            workload.create(server)
            rows = workload.load(server, bench.scaled(workload.changes))
        (folder / "rows.json").write_text(json.dumps(rows))

    return bench.prepared(f"table-{workload.name}", make)


@contextmanager
def loaded(bench, workload=ORDERS):
    """A running server, and the rows of its table."""
    folder = prepare(bench, workload)
    with bench.mysql(folder) as server:
        yield server, json.loads((folder / "rows.json").read_text())


def fill_cache(server):
    server.sql("SELECT MAX(customer_id) FROM shop.orders")


def connectorx(bench, server, rows, partitioned=True):
    def once():
        with bench.folder() as folder:
            arguments = server.url, folder / "orders.parquet", *(["id"] if partitioned else [])
            return bench.python("benchmarks.peers.connectorx_snapshot", *arguments)

    timing = bench.median(once)
    assert int(timing.output) == rows
    return Peer("connectorx to Parquet", rows / timing.seconds)


def snapshot(bench, folder, server, workload, rows):
    def once():
        shutil.rmtree(folder / "lake", ignore_errors=True)
        return bench.cdc(folder, "snapshot")

    configure(bench, folder, server, workload)
    timing = bench.median(once)
    manifests = (folder / "lake").rglob("manifest.json")
    files = [file for each in manifests for file in json.loads(each.read_text())["body"]["files"]]
    assert sum(file["rows"] for file in files) == rows
    return timing


def readings(bench, folder):
    """The timing of each way to read the table from the lake."""
    query = "SELECT status, SUM(amount) FROM shop.orders GROUP BY 1"
    return {
        "sql, a sum by group": bench.median(lambda: bench.cdc(folder, "sql", query)),
        "export": bench.median(lambda: bench.cdc(folder, "export", "out")),
        "read, in Python": bench.median(lambda: bench.call(folder, "read('shop.orders')")),
    }


@benchmark("snapshot", prepare=prepare)
def orders(bench):
    warm_up(bench)
    with loaded(bench) as (server, rows), bench.folder() as folder:
        fill_cache(server)
        ours = snapshot(bench, folder, server, ORDERS, rows)
        peer = connectorx(bench, server, rows)
        yield Result("snapshot", ours, rows, peer, times=2, memory=MEMORY)
        yield Result("first merge, after the snapshot", bench.cdc(folder, "merge"), rows)
        peer = Peer("its snapshot", rows / ours.seconds)
        verify = bench.median(lambda: bench.cdc(folder, "verify"))
        yield Result("verify, nothing changed", verify, rows, peer, times=1)
        yield Result("status", bench.cdc(folder, "status"), within=1)
        for work, timing in readings(bench, folder).items():
            yield Result(work, timing, rows)


@benchmark("tenfold-table", prepare=lambda bench: prepare(bench, _TENFOLD), default=False)
def tenfold(bench):
    warm_up(bench)
    with loaded(bench, _TENFOLD) as (server, rows), bench.folder() as folder:
        configure(bench, folder, server, _TENFOLD)
        yield Result(
            "first sync, ten times the table", bench.cdc(folder, "sync"), rows, memory=MEMORY
        )
