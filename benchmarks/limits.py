"""Being a good guest: a rate, an application's p99 under `pause_above`, and `plan`'s estimate."""

import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import cdc_assets
from benchmarks import snapshot, sysbench
from benchmarks.capture import warm_up
from benchmarks.harness import benchmark
from benchmarks.workloads import Workload

ORDERS = Workload("limits", 3_000_000)
_SYSBENCH_ROWS = 250_000
_RATES = (50_000, 200_000)
_THREADS, _PAUSE_ABOVE, _LOAD_SECONDS = 32, 8, 8


@dataclass(frozen=True)
class Ratio:
    """A figure beside the one that it should be near."""

    work: str
    found: float
    expected: float
    unit: str
    beside: str
    bounds: tuple[float, float] | None

    def cells(self):
        ratio, target = self.found / self.expected, ""
        if self.bounds:
            least, most = self.bounds
            target = f"{least:g}× to {most:g}×" if least else f"at most {most:g}×"
            target += " met" if least <= ratio <= most else " MISSED"
        return (
            f"{self.work}: {self.found:,.1f} {self.unit}",
            *[""] * 5,
            f"{self.beside}: {self.expected:,.1f} {self.unit}",
            "",
            f"{ratio:.2f}×",
            target,
        )


def prepare(bench):
    def make(folder):
        with bench.mysql(folder) as server:
            ORDERS.create(server)
            ORDERS.load(server, bench.scaled(ORDERS.changes))
            sysbench.load(server, bench.scaled(_SYSBENCH_ROWS))

    return bench.prepared("limits", make)


def _snapshot(bench, server, include, **limits):
    """Give `plan`'s estimate, the timing of the snapshot, and its rows."""
    with bench.folder() as folder:
        bench.configure(folder, server.url, {"include": include, **limits})
        [plan] = cdc_assets.plan(folder / "cdc.yaml")
        timing = bench.cdc(folder, "snapshot")
    rows = re.search(r"in full: ([\d,]+) row", timing.output)[1]
    return plan, timing, int(rows.replace(",", ""))


@contextmanager
def _reading(bench, server, **limits):
    """Have snapshots of the orders taken again and again, as long as the limits let them."""
    loop = "import shutil, cdc_assets\nwhile True: cdc_assets.snapshot(); shutil.rmtree('lake')"
    with bench.folder() as folder:
        bench.configure(folder, server.url, {"include": "shop.*", **limits})
        with subprocess.Popen([sys.executable, "-c", loop], cwd=folder) as process:
            try:
                while not server.sql(
                    "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT `id`%%'"
                ):
                    assert process.poll() is None
                    time.sleep(0.05)
                yield
                assert process.poll() is None
            finally:
                process.kill()


def _p99(bench, server):
    """Saturate the server, and give the transactions' p99 in milliseconds."""
    options = (f"--threads={_THREADS}", f"--time={_LOAD_SECONDS}", "--percentile=99", "run")
    command = sysbench.command(server, bench.scaled(_SYSBENCH_ROWS), *options)
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.search(r"99th percentile: +([\d.]+)", report)[1])


@contextmanager
def _server(bench):
    warm_up(bench)
    with bench.mysql(prepare(bench)) as server:
        snapshot.fill_cache(server)
        for table in sysbench.TABLES:
            server.sql(f"SELECT MAX(pad) FROM sbtest.{table}")
        yield server


@benchmark("limits-plan", prepare=prepare)
def estimates(bench):
    with _server(bench) as server:
        for name, include in (("orders", "shop.*"), ("sysbench's tables", "sbtest.*")):
            runs = [_snapshot(bench, server, include) for _ in range(bench.repeat)]
            seconds = statistics.median(timing.seconds for _, timing, _ in runs)
            plan, _, rows = runs[0]
            work = f"plan's time for {rows:,} rows of {name}"
            yield Ratio(work, plan.seconds, seconds, "s", "their snapshot", (0.5, 2))


@benchmark("limits-rate", prepare=prepare)
def rates(bench):
    with _server(bench) as server:
        for rate, include in zip(map(bench.scaled, _RATES), ("sbtest.*", "shop.*"), strict=True):
            _, timing, rows = _snapshot(bench, server, include, max_rows_per_second=rate)
            work = "snapshot under a rate, start-up included"
            yield Ratio(work, rows / timing.seconds, rate, "rows/s", "its limit", (0.9, 1.1))


@benchmark("limits-p99", prepare=prepare)
def latencies(bench):
    alone, paused = [], []
    with _server(bench) as server:
        for _ in range(bench.repeat):
            alone.append(_p99(bench, server))
            with _reading(bench, server, pause_above=_PAUSE_ABOVE):
                paused.append(_p99(bench, server))
        with _reading(bench, server):
            unlimited = _p99(bench, server)
    usual = statistics.median(alone)
    work = f"p99 of sysbench's {_THREADS} threads beside a snapshot"
    limited = f"{work} with pause_above: {_PAUSE_ABOVE}"
    yield Ratio(limited, statistics.median(paused), usual, "ms", "alone", (0, 1.2))
    yield Ratio(f"{work} with no limit", unlimited, usual, "ms", "alone", None)
