"""Random schemas, writes, DDL, cascades, snapshots under load and kills, compared with SELECT.

A seed fixes the statements and the disturbances, but not how threads interleave.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pymysql

from cdc_assets.config import load_config
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.mysql import catalog
from cdc_assets.mysql.connection import connect
from cdc_assets.sources.mysql import snapshot
from cdc_assets.steps.capture import capture
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import load, sync
from cdc_assets.steps.verify import verify
from cdc_assets.tables import ranges
from tests.pipeline import Pipeline
from tests.scenarios.random_sql import RandomSql
from tests.servers.mysql import start

DATABASE = "soak"
SERVERS = {
    "8.4": ("8.4", True),
    "5.7-no-gtids": ("5.7", False),
    "mariadb": ("mariadb", True),
    "8.4-no-gtids": ("8.4", False),
    "9": ("9", True),
    "5.7": ("5.7", True),
}
SECONDS_ON_A_SERVER = 300
SECONDS_FOR_A_SEED = 900
FAMILY = (
    "CREATE TABLE t1 (id INT PRIMARY KEY, v VARCHAR(9))",
    "CREATE TABLE t2 (id INT PRIMARY KEY, ref INT, v INT,"
    " FOREIGN KEY (ref) REFERENCES t1 (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE t3 (id INT, ref INT, v INT, PRIMARY KEY (ref, id),"
    " FOREIGN KEY (ref) REFERENCES t2 (id) ON DELETE CASCADE ON UPDATE CASCADE)",
)
LOST = (0, 2003, 2006, 2013)


class Workload:
    """One session's random statements, kept in `history` for whoever reads a failure."""

    def __init__(self, session, conn, seed):
        self.session, self.conn = session, conn
        self.sql = RandomSql(seed, self.conn.mariadb)
        self.random = self.sql.random
        self.ddl_share = self.sql.pick((0.03, 0.15, 0.5))
        self.history, self.tables = [], {}
        for statement in FAMILY[: self.sql.pick((0, 2, 3))]:
            self.define(statement)
        for _ in range(4):
            self.define(self.sql.ddl(self.tables))

    def run(self, statement):
        try:
            self.session.query(statement)
        except pymysql.MySQLError as error:
            if error.args[0] in LOST:
                raise
            self.history.append(f"-- refused ({error.args[0]}): {statement}")
        else:
            self.history.append(f"{statement};")

    def define(self, statement):
        self.run(statement)
        names = [name for name in catalog.list_tables(self.conn) if name.database == DATABASE]
        described = catalog.describe(self.conn, names, exact=False)
        self.tables = {name.table: table for name, table in described.items()}

    def step(self):
        sql, choice = self.sql, self.random.random()
        if not self.tables or self.random.random() < self.ddl_share:
            self.run(sql.settings())
            self.define(sql.ddl(self.tables))
        elif choice < 0.08:
            self.run(f"SET binlog_row_image = {sql.pick(('FULL', 'FULL', 'MINIMAL', 'NOBLOB'))}")
        elif choice < 0.1:
            self.run(f"SET binlog_transaction_compression = {sql.pick(('ON', 'OFF'))}")
        elif choice < 0.11:
            self.run("FLUSH BINARY LOGS")
        elif choice < 0.115:
            self.writes("SET binlog_format = STATEMENT", 1, "SET binlog_format = ROW")
        elif choice < 0.2:
            end = sql.pick(("COMMIT", "COMMIT", "ROLLBACK"))
            self.writes("BEGIN", 2, "SAVEPOINT s", 2, *sql.pick(((), ("ROLLBACK TO s",))), 1, end)
        elif choice < 0.24:
            end = sql.pick(("COMMIT", "COMMIT", "ROLLBACK"))
            self.writes("XA START 'x'", 3, "XA END 'x'", "XA PREPARE 'x'", f"XA {end} 'x'")
        else:
            self.writes(1)

    def writes(self, *plan):
        """A number in the plan stands for so many random writes."""
        for item in plan:
            for statement in [item] if isinstance(item, str) else [None] * item:
                self.run(statement or self.sql.dml(self.tables))

    @contextmanager
    def in_background(self, steps):
        def work():
            for _ in range(steps):
                self.step()
                time.sleep(0.01)

        with ThreadPoolExecutor() as pool:
            working = pool.submit(work)
            yield
            working.result()


@contextmanager
def small_pieces():
    with (
        mock.patch.object(snapshot, "CHUNK_ROWS", 5),
        mock.patch.multiple(ranges, RANGE_ROWS=8, DELTA_MIN_BYTES=0, DELTA_SHARE=2),
    ):
        yield


def sync_until_killed(config, writes):
    """Dies as by SIGKILL from outside, before its so-manieth change to the file system."""
    count = itertools.count(1)

    def watch(event, arguments):
        writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changing = writing or event in ("os.link", "os.rename", "os.remove", "os.mkdir")
        if changing and next(count) == writes:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    with small_pieces():
        sync(open_lake(load_config(config), create=True))


def kill_sync(config, writes):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.scenarios.soak"])
    process = processes.Process(target=sync_until_killed, args=(config, writes))
    process.start()
    process.join(300)
    code = process.exitcode
    process.kill()
    assert code in (0, -signal.SIGKILL), f"sync exited with {code}"


def sync_twice(pipeline):
    with ThreadPoolExecutor() as pool:
        list(pool.map(sync, [pipeline.lake(), pipeline.lake()]))


def verify_finds_nothing(lake):
    for verdict in verify(lake, lake.tables()).verdicts:
        assert not verdict.differing, (verdict.table.name, verdict.examples)


def run_seed(server, seed, folder, rounds=5):
    """Raises if the lake ever differs from the server, or a quiet sync reports a fault."""
    rng = random.Random(seed)
    server.sql(f"DROP DATABASE IF EXISTS {DATABASE}")
    source = {"exclude": rng.choice(([], [], [], ["*.t1"]))}
    with (
        Pipeline(server, folder, DATABASE, source) as pipeline,
        connect(MySQLSource(url=server.url)) as conn,
        small_pieces(),
    ):
        workload = Workload(pipeline.session, conn, seed)
        disturbances = {
            "nothing": lambda: None,
            "capture": lambda: capture(pipeline.lake(), "main"),
            "sync": lambda: sync(pipeline.lake()),
            "snapshot again": lambda: load(pipeline.lake(), again=True),
            "verify": lambda: verify_finds_nothing(pipeline.lake()),
            "two syncs": lambda: sync_twice(pipeline),
            "kill": lambda: kill_sync(pipeline.config_file, rng.randint(1, 80)),
        }
        try:
            for _ in range(rounds):
                for name in rng.choices(list(disturbances), k=rng.randint(1, 2)):
                    for _ in range(rng.randint(5, 40)):
                        workload.step()
                    workload.history.append(f"-- {name} begins")
                    with workload.in_background(rng.choice((0, 10, 40))):
                        disturbances[name]()
                        workload.history.append(f"-- {name} ends")
                workload.history.append("-- sync")
                pipeline.check()
        finally:
            (folder / "history.sql").write_text("\n".join(workload.history) + "\n")


def run_on_server(label, seeds, until):
    """Returns how many seeds ran and how many failed."""
    version, gtids = SERVERS[label]
    ran = failed = 0
    with tempfile.TemporaryDirectory() as data, start(version, data, gtids) as server:
        for seed in seeds:
            folder = Path(tempfile.mkdtemp(prefix=f"soak-{label}-{seed}-"))
            try:
                signal.alarm(SECONDS_FOR_A_SEED)
                run_seed(server, seed, folder)
            except Exception:
                if not is_up(server):
                    print(
                        f"{label} seed {seed}: the server itself crashed; see {folder}", flush=True
                    )
                    break
                failed += 1
                print(f"FAILED --server {label} --seed {seed}; see {folder}")
                print(traceback.format_exc(limit=-4)[-2500:], flush=True)
            else:
                shutil.rmtree(folder)
            ran += 1
            if time.monotonic() > until:
                break
    print(f"{time.strftime('%H:%M')} {label}: {ran} seeds, {failed} failed", flush=True)
    return ran, failed


def is_up(server):
    try:
        return bool(server.sql("SELECT 1"))
    except pymysql.MySQLError:
        return False


def hung(*_):
    raise AssertionError("the seed hangs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=0, help="left out: one seed")
    parser.add_argument("--server", choices=SERVERS, help="left out: each in turn")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first")
    args = parser.parse_args()
    seeds, end = itertools.count(args.seed), time.monotonic() + 60 * args.minutes
    signal.signal(signal.SIGALRM, hung)
    totals = []
    for label in itertools.cycle([args.server] if args.server else SERVERS):
        totals.append(run_on_server(label, seeds, min(end, time.monotonic() + SECONDS_ON_A_SERVER)))
        if time.monotonic() > end:
            break
    ran, failed = map(sum, zip(*totals, strict=True))
    print(f"{ran} seeds from {args.seed}, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
