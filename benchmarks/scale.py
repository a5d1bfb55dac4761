"""A lake that is wide or old, a day's compaction, and the time from a commit to a query."""

import shutil
import time
from datetime import UTC, datetime
from unittest.mock import patch

from benchmarks.harness import GB, Peer, Result, Timing, benchmark, median_run
from benchmarks.workloads import Workload
from cdc_assets import api
from cdc_assets.config import load_config
from cdc_assets.demo.deployment import dagster_dev
from cdc_assets.demo.server import free_port
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.days import to_micros
from cdc_assets.sources.mysql import session
from cdc_assets.steps.capture import capture
from cdc_assets.steps.open import open_lake

_ORDERS = Workload("orders", 0)
_SHOP = {"include": "shop.*"}
_CHANGED = 10
_ROWS_EACH = 100
# A capture a minute.
_BATCHES, _BATCH_ROWS = 1440, 3000
_MINUTE = 60 * 10**6


def _lake(folder):
    return open_lake(load_config(folder / "cdc.yaml"), create=True)


def _append(server, table, count):
    [(first,)] = server.sql(f"SELECT COALESCE(MAX(id) + 1, 0) FROM shop.{table}")
    server.sql(_ORDERS.insert(table, first, count))


def prepare_day(bench):
    def make(folder):
        clock = to_micros(datetime(2020, 1, 1, tzinfo=UTC))
        batches = bench.scaled(_BATCHES)
        # No change is given a later time than the server's clock, so these fill one past day.
        with bench.mysql(folder / "mysql") as server, patch.object(session, "server_clock") as now:
            _ORDERS.create(server)
            bench.configure(folder, server.url, _SHOP)
            now.return_value = clock
            api.sync(folder / "cdc.yaml")
            for batch in range(batches):
                server.sql(_ORDERS.insert("orders", batch * _BATCH_ROWS, _BATCH_ROWS))
                now.return_value = clock + batch * _BATCHES // batches * _MINUTE
                capture(_lake(folder), "main")
            now.return_value = clock + _BATCHES * _MINUTE
            capture(_lake(folder), "main")
        shutil.rmtree(folder / "mysql")

    return bench.prepared("day", make)


@benchmark("compact", prepare=prepare_day)
def compact(bench):
    prepared = prepare_day(bench)
    with bench.folder(prepared / "lake") as folder:
        shutil.copy(prepared / "cdc.yaml", folder)
        files = folder / "lake/shop_changes.db/orders/*/*.parquet"
        theirs = bench.python("benchmarks.peers.duckdb_rewrite", files, folder / "rewritten")
        ours = bench.cdc(folder, "compact")
    rows = int(theirs.output)
    peer = Peer("DuckDB's rewrite", rows / theirs.seconds)
    yield Result("compact a day", ours, rows, peer, times=round(1 / 1.5, 2), memory=GB)


def prepare_wide(bench):
    """One server, a lake of all its tables, and a lake of ten of them."""

    def make(folder):
        workload = Workload("wide", 0, tables=max(_CHANGED, bench.scaled(2000)))
        with bench.mysql(folder / "mysql") as server:
            workload.create(server)
            for name, source in _wide_sources().items():
                (folder / name).mkdir()
                bench.configure(folder / name, server.url, source)
                bench.cdc(folder / name, "sync")

    return bench.prepared("wide", make)


def _wide_sources():
    return {"all": _SHOP, "ten": {"include": ["shop.orders", "shop.orders_?"]}}


def ten_changed(bench, run):
    """The rows changed, and the timings of `run(folder)` with ten tables in all and with many."""
    prepared, timings = prepare_wide(bench), {"all": [], "ten": []}
    with bench.mysql(prepared / "mysql") as server:
        for _ in range(3):
            for table in Workload("ten", 0, tables=_CHANGED).names:
                _append(server, table, _ROWS_EACH)
            for name, source in _wide_sources().items():
                bench.configure(prepared / name, server.url, source)
                timings[name].append(run(prepared / name))
    return _CHANGED * _ROWS_EACH, median_run(timings["ten"]), median_run(timings["all"])


@benchmark("many-tables", prepare=prepare_wide)
def many_tables(bench):
    rows, ten, many = ten_changed(bench, lambda folder: bench.cdc(folder, "sync"))
    peer = Peer("the same with ten tables in all", rows / ten.seconds)
    work = f"sync of ten changed tables among {max(_CHANGED, bench.scaled(2000)):,}"
    yield Result(work, many, rows, peer, times=0.5)


def prepare_old(bench):
    """Each commit adds an entry to the table's stream, as a capture does, but no file of rows."""

    def make(folder):
        with bench.mysql(folder / "mysql") as server, patch("os.fsync"):
            _ORDERS.create(server)
            for name, commits in (("old", bench.scaled(50_000)), ("new", 10)):
                (folder / name).mkdir()
                bench.configure(folder / name, server.url, _SHOP)
                api.sync(folder / name / "cdc.yaml")
                lake = _lake(folder / name)
                source, [table] = lake.source("main"), lake.tables()
                for _ in range(commits):
                    with StreamWriter(lake, source) as writer:
                        writer.repaired(table.name, writer.watermark)
                        writer.commit()

    return bench.prepared("old", make)


@benchmark("many-commits", prepare=prepare_old)
def many_commits(bench):
    prepared, timings = prepare_old(bench), {"old": [], "new": []}
    with bench.mysql(prepared / "mysql") as server:
        for _ in range(4):
            _append(server, "orders", _ROWS_EACH)
            for name, each in timings.items():
                bench.configure(prepared / name, server.url, _SHOP)
                each.append(bench.cdc(prepared / name, "capture"))
    peer = Peer("the same after ten", _ROWS_EACH / median_run(timings["new"]).seconds)
    work = f"capture after {bench.scaled(50_000):,} commits"
    # A tenth is the noise of so short a run.
    yield Result(work, median_run(timings["old"]), _ROWS_EACH, peer, times=0.9)


@benchmark("freshness")
def freshness(bench):
    """Under Dagster's sensors, at the shortest interval. The slowest of three commits counts."""
    with bench.folder() as folder, bench.mysql(folder / "mysql") as server:
        _ORDERS.create(server)
        bench.configure(folder, server.url, _SHOP | {"interval": "1s"})
        bench.cdc(folder, "sync")
        with (
            (folder / "dev.log").open("wb") as log,
            dagster_dev(folder / "cdc.yaml", free_port(), log=log) as dev,
        ):
            # The first one waits for the sensors to start.
            waits = [_wait_for_row(folder, server, dev, rows) for rows in range(1, 5)][1:]
    yield Result("a commit is queryable", Timing(max(waits), 0, 0, ""), within=15)


def _wait_for_row(folder, server, dev, rows):
    _append(server, "orders", 1)
    began = time.perf_counter()
    lake = _lake(folder)
    [table] = lake.tables()
    while sum(file.rows for file in lake.current(table).files) < rows:
        if dev.poll() is not None or time.perf_counter() - began > 180:
            raise RuntimeError(f"The row never came:\n{(folder / 'dev.log').read_text()[-3000:]}")
        time.sleep(0.1)
    return time.perf_counter() - began
