"""`sync --follow` under a steady load: freshness, CPU, memory and the growth of the lake."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import cdc_assets
from benchmarks.harness import Result, Timing, benchmark
from cdc_assets.lake import Lake

TABLES, ROWS, RATE, SECONDS = 4, 500_000, 200, 120
_DIGITS = "CONCAT_WS('-', {})".format
_GROUP = "LPAD(FLOOR(RAND() * 1e11), 11, '0')"
_C, _PAD = _DIGITS(", ".join([_GROUP] * 10)), _DIGITS(", ".join([_GROUP] * 5))


def _load(server, rows):
    """Make tables like sysbench's, each with a procedure for oltp_write_only's transaction."""
    server.sql("CREATE DATABASE sbtest")
    for table in range(TABLES):
        name, some_id = f"sbtest.t{table}", f"1 + FLOOR(RAND() * {rows})"
        server.sql(
            f"""CREATE TABLE {name} (id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60), KEY (k));
            SET cte_max_recursion_depth = {rows};
            INSERT INTO {name} WITH RECURSIVE n (i) AS
              (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
              SELECT i, {some_id}, {_C}, {_PAD} FROM n;
            CREATE PROCEDURE sbtest.write{table}() BEGIN
              SET @a = {some_id}, @b = {some_id}, @c = {some_id};
              START TRANSACTION;
              UPDATE {name} SET k = k + 1 WHERE id = @a;
              UPDATE {name} SET c = {_C} WHERE id = @b;
              DELETE FROM {name} WHERE id = @c;
              INSERT INTO {name} VALUES (@c, {some_id}, {_C}, {_PAD});
              COMMIT;
            END"""
        )


def _write(server, seconds):
    draw, began = random.Random(1), time.monotonic()
    with server.connect() as connection, connection.cursor() as cursor:
        for done in range(RATE * seconds):
            time.sleep(max(0, began + done / RATE - time.monotonic()))
            cursor.execute(f"CALL sbtest.write{draw.randrange(TABLES)}()")


def _size(folder):
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


class _Published:
    """When each version of an Iceberg table appeared, with the last change that it holds."""

    def __init__(self, folder, database, last_seq):
        self._hint = folder / "lake/iceberg" / database / "t0/metadata/version-hint.text"
        self._version, self._last_seq = self._hint.read_text(), last_seq
        self.times, self.seqs = [], []

    def look(self):
        if (version := self._hint.read_text()) != self._version:
            self._version = version
            self.times.append(time.time())
            self.seqs.append(self._last_seq())

    def waits(self, seqs, times):
        return np.array(self.times)[np.searchsorted(self.seqs, seqs)] - times


@benchmark("follow")
def follow(bench):
    seconds = bench.scaled(SECONDS)
    with bench.folder() as folder, bench.mysql(folder / "mysql") as server:
        _load(server, bench.scaled(ROWS))
        bench.configure(folder, server.url, {"include": "sbtest.*"})
        bench.cdc(folder, "sync")
        config = cdc_assets.load_config(folder / "cdc.yaml")
        lake = Lake(config)
        [table] = lake.tables(only=["sbtest.t0"])
        current = _Published(folder, "sbtest", lambda: lake.current(table).seq)
        command = [sys.executable, "-m", "cdc_assets.cli", "sync", "--follow"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as service:
            process = psutil.Process(service.pid)

            def cpu():
                return sum(process.cpu_times()[:2])

            _write(server, 3)
            time.sleep(5)
            size, used, began = _size(folder / "lake"), cpu(), time.time()
            with ThreadPoolExecutor(1) as pool:
                writing = pool.submit(_write, server, seconds)
                while not writing.done():
                    current.look()
                    time.sleep(0.01)
            used, grown = cpu() - used, _size(folder / "lake") - size
            time.sleep(30)
            idle = cpu()
            time.sleep(30)
            idle = (cpu() - idle) / 30
            service.terminate()
            peak = os.wait4(service.pid, 0)[2].ru_maxrss * 1024
        found = cdc_assets.sql(
            "SELECT _cdc_seq AS seq, epoch(_cdc_ts) AS at FROM sbtest_changes.t0"
            f" WHERE epoch(_cdc_ts) > {began} AND _cdc_seq <= {current.seqs[-1]}",
            config,
        )
        assert not any(each.differing or each.fault for each in cdc_assets.verify(config))
    waits = current.waits(found["seq"].to_numpy(), found["at"].to_numpy())
    median, worst = np.percentile(waits, [50, 99])
    work = (
        f"commit to Iceberg table, median (p99 {worst:.2f} s), on {used / seconds:.2f} cores, "
        f"growing by {grown / seconds / 1e6:.1f} MB/s; idle on {idle:.1%} of a core"
    )
    yield Result(work, Timing(median, used, peak, ""), within=0.5)
