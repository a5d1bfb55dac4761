"""Loading Dagster's definitions, and a capture as a Dagster run, with ten tables and with 2,000.

A run's time is that of a whole process which loads the definitions, records the run in SQLite and
executes it. The daemon's tick and queue come on top, and `latency` measures all of it.
"""

import random
import statistics
import time
from itertools import accumulate

from benchmarks.capture import warm_up
from benchmarks.harness import Peer, Result, Timing, benchmark
from benchmarks.scale import prepare_wide, ten_changed
from cdc_assets.config import load_config
from cdc_assets.demo.deployment import dagster_dev
from cdc_assets.demo.server import free_port
from cdc_assets.lake import Lake

PROCESS = "benchmarks.peers.dagster_process"
_TICK_SECONDS = 5


@benchmark("dagster", prepare=prepare_wide)
def dagster(bench):
    warm_up(bench)
    with bench.folder() as home:
        rows, ten, many = ten_changed(
            bench, lambda folder: bench.python(PROCESS, folder / "cdc.yaml", home)
        )
    tables = f"{bench.scaled(2000):,}"
    load = bench.python(PROCESS, prepare_wide(bench) / "all" / "cdc.yaml")
    yield Result(f"definitions of {tables} tables", load, within=5)
    yield Result("capture of a few rows, as a Dagster run", ten, within=3)
    peer = Peer("the same with ten tables in all", rows / ten.seconds)
    yield Result(f"Dagster run with ten changed tables among {tables}", many, rows, peer, times=0.5)


@benchmark("latency")
def latency(bench):
    """From a commit to the current table, under `cdc-assets dev` at an `interval` of 0."""
    with bench.folder() as folder, bench.mysql(folder / "mysql") as server:
        server.sql("CREATE DATABASE shop; CREATE TABLE shop.beats (id SERIAL PRIMARY KEY)")
        bench.configure(folder, server.url, {"include": "shop.*", "interval": 0})
        bench.cdc(folder, "sync")
        config, count = folder / "cdc.yaml", bench.scaled(10)
        with (folder / "dev.log").open("wb") as log, dagster_dev(config, free_port(), log=log):
            # The first waits for the sensors to start.
            _waits(config, server, [0])
            # Each falls at another point between two ticks, long after the last run has ended.
            gaps = [0] + [(3 + 1 / count) * _TICK_SECONDS] * (count - 1)
            lone = _waits(config, server, gaps)
            draw = random.Random(1)
            busy = _waits(config, server, [draw.expovariate(2) for _ in range(10 * count)])
    for name, waits in (("lone commits", lone), ("two commits a second", busy)):
        work = f"commit to current table, median of {len(waits)} (worst {max(waits):.1f} s): {name}"
        yield Result(work, Timing(statistics.median(waits), 0, 0, ""), within=7)


def _waits(config, server, gaps):
    """Commit a row after each of these gaps, and time how long each takes to be merged."""
    lake = Lake(load_config(config))
    [table] = lake.tables()
    before, committed, waits = lake.current(table).rows, [], []
    began = time.perf_counter()
    due = [began + gap for gap in accumulate(gaps)]
    while len(waits) < len(due):
        if len(committed) < len(due) and time.perf_counter() >= due[len(committed)]:
            server.sql("INSERT INTO shop.beats VALUES ()")
            committed.append(time.perf_counter())
        arrived = lake.current(table).rows - before
        waits += [time.perf_counter() - each for each in committed[len(waits) : arrived]]
        if time.perf_counter() > due[-1] + 180:
            raise RuntimeError(
                f"A row never came:\n{config.with_name('dev.log').read_text()[-3000:]}"
            )
        time.sleep(0.05)
    return waits
