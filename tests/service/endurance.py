"""`sync --follow` under steady writes, DDL, kills, a failover and outages of the store.

    python -m tests.service.endurance --minutes 60

`verify` and `erase` run from another process meanwhile. It fails if lag, memory, the number of
files or the cost of a query grow, or if the lake is wrong at the end.
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pymysql

import cdc_assets
from cdc_assets.demo import shop
from tests.lakes import files_holding
from tests.servers.mysql import start
from tests.servers.replication import catch_up, promote, replicate

CONFIG = """
sources:
  main: {{url: "mysql://root@127.0.0.1:{primary},127.0.0.1:{replica}", include: ["shop.*"]}}
tables:
  shop.customers: {{hash: [email]}}
  shop.orders: {{history: true}}
hash_key: a key that guards nothing but this run
lake: {{keep_replaced: {keep_replaced}s}}
"""
DDL = (
    "ALTER TABLE shop.orders ADD COLUMN channel VARCHAR(9) DEFAULT 'web'",
    "ALTER TABLE shop.products MODIFY price DECIMAL(8, 1) NOT NULL",
    "ALTER TABLE shop.orders DROP COLUMN channel",
    "ALTER TABLE shop.products MODIFY price DECIMAL(8, 2) NOT NULL",
)
WINDOWS, SAMPLE_SECONDS, OUTAGE_SECONDS = 6, 10, 20
# How much larger a measure may be in the last two windows than in the two before them. In the
# first two, the files that are kept after they have been replaced are still piling up.
GROWTH = {"lag, s": 1.5, "memory, MB": 1.15, "files": 1.25, "CPU ms a query": 1.5}
NOTES = ("shop_changes.db/notes", "_cdc/data/shop.db/notes", "_cdc/tables/shop.notes")
QUERY = "SELECT (SELECT SUM(total) FROM shop.orders), (SELECT COUNT(*) FROM shop_changes.orders)"


class Site:
    """Two servers, the writers, a follower and its lake."""

    def __init__(self, folder, primary, replica):
        self.folder, self.config = folder, folder / "cdc.yaml"
        self.server, self._replica = primary, replica
        self.closing = threading.Event()
        self._statements, self._erased = itertools.cycle(DDL), itertools.count(10**6)
        self.faults = []

    def command(self, *words):
        command = [sys.executable, "-m", "cdc_assets.cli", *words]
        with (self.folder / "commands.log").open("ab") as log:
            return psutil.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def follow(self):
        self.service = self.command("sync", "--follow")

    def trade(self):
        while not self.closing.wait(0.2):
            with suppress(pymysql.Error):
                shop.trade(self.server.connect(), self.closing)

    def beat(self):
        while not self.closing.wait(0.1):
            with suppress(pymysql.Error):
                self.server.sql("INSERT INTO shop.beats (sent) VALUES (%s)", time.time())

    def alter(self):
        self.server.sql(next(self._statements))

    def kill(self):
        self.service.kill()
        self.service.wait()
        self.follow()

    def fail_over(self):
        self.server.sql("SET GLOBAL super_read_only = 1")
        catch_up(self._replica, self.server)
        self.server.kill()
        promote(self._replica)
        self.server = self._replica

    def cut_store_off(self):
        """Put a file in the place of the lake's folder, so that every call to it fails."""
        lake, away = self.folder / "lake", self.folder / "away"
        self._unseen(lambda: (lake.rename(away), lake.touch()))
        time.sleep(OUTAGE_SECONDS)
        self._unseen(lambda: (lake.unlink(), away.rename(lake)))

    def _unseen(self, change):
        self.service.suspend()
        children = self.service.children()
        for each in children:
            each.suspend()
        time.sleep(0.2)
        change()
        for each in (*children, self.service):
            each.resume()

    def verify(self):
        self._finish("verify")

    def erase(self):
        id = next(self._erased)
        self.server.sql("INSERT INTO shop.notes VALUES (%s, %s)", id, f"private-{id}")
        time.sleep(2)
        self.server.sql("DELETE FROM shop.notes WHERE id = %s", id)
        time.sleep(2)
        self._finish("erase", "shop.notes", str(id))
        folders = [self.folder / "lake" / each for each in NOTES]
        assert all(each.exists() for each in folders)
        if found := [path for each in folders for path in files_holding(each, f"private-{id}")]:
            self.faults.append(f"erase has left {found}")

    def _finish(self, *words):
        if code := self.command(*words).wait(300):
            self.faults.append(f"{' '.join(words)} exited with {code}")

    def sample(self):
        began = time.time()
        [newest] = cdc_assets.sql("SELECT MAX(sent) AS t FROM shop.beats", self.config)["t"]
        used = time.process_time()
        cdc_assets.sql(QUERY, self.config)
        used = time.process_time() - used
        found = subprocess.run(["find", self.folder / "lake", "-type", "f"], capture_output=True)
        memory = self.service.memory_info().rss / 1e6
        return max(0, began - newest.as_py()), memory, found.stdout.count(b"\n"), 1000 * used


def endure(site, minutes, rng):
    """Returns what was done, and the measures of each window."""
    began, done, samples = time.time(), Counter(), [[] for _ in range(WINDOWS)]
    # With the shares of the run at which each happens. The last kill leaves memory time to grow.
    events = {
        "DDL statements": (site.alter, [rng.random() for _ in range(20)]),
        "kills": (site.kill, [rng.uniform(0, 0.3) for _ in range(8)]),
        "failovers": (site.fail_over, [0.4]),
        "outages of the store": (site.cut_store_off, [0.2, 0.6]),
        "verify runs": (site.verify, [0.1, 0.5, 0.9]),
        "erase runs": (site.erase, [0.15, 0.55, 0.85]),
    }
    plan = sorted((at, name) for name, (_, shares) in events.items() for at in shares)
    while (share := (time.time() - began) / (minutes * 60)) < 1:
        samples[int(share * WINDOWS)].append(site.sample())
        while plan and plan[0][0] <= share:
            name = plan.pop(0)[1]
            events[name][0]()
            done[name] += 1
        time.sleep(SAMPLE_SECONDS)
    medians = (map(statistics.median, zip(*window, strict=True)) for window in samples)
    return done, [dict(zip(GROWTH, each, strict=True)) for each in medians]


def wrong_at_the_end(site):
    site.service.terminate()
    if code := site.service.wait():
        yield f"the follower exited with {code}"
    ids = site.server.sql("SELECT id FROM shop.beats ORDER BY id")
    for name, wanted in (("shop", ids), ("shop_changes", ids[1:])):
        found = cdc_assets.sql(f"SELECT id FROM {name}.beats ORDER BY id", site.config)["id"]
        if [(id,) for id in found.to_pylist()] != wanted:
            yield f"{name}.beats does not have each row exactly once"
    for verdict in cdc_assets.verify(site.config):
        if verdict.differing or verdict.fault:
            yield f"{verdict.table.name}: {verdict.fault or verdict.examples}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="endurance-"))
    print(f"The lake and the commands' log are in {folder}", flush=True)
    with start("8.4", folder / "primary") as primary, start("8.4", folder / "replica") as replica:
        replicate(replica, primary)
        shop.open_shop(primary)
        primary.sql("CREATE TABLE shop.notes (id INT PRIMARY KEY, note TEXT)")
        primary.sql("INSERT INTO shop.notes VALUES (1, %s)", "this one stays")
        primary.sql("CREATE TABLE shop.beats (id SERIAL, sent DOUBLE)")
        primary.sql("INSERT INTO shop.beats (sent) VALUES (%s)", time.time())
        site = Site(folder, primary, replica)
        # In a run of an hour, that is the default.
        keep = round(arguments.minutes * 15)
        site.config.write_text(
            CONFIG.format(primary=primary.port, replica=replica.port, keep_replaced=keep)
        )
        cdc_assets.sync(site.config)
        writers = [threading.Thread(target=work) for work in (site.trade, site.beat)]
        site.follow()
        try:
            for writer in writers:
                writer.start()
            done, windows = endure(site, arguments.minutes, random.Random(arguments.seed))
        except BaseException:
            site.service.kill()
            raise
        finally:
            site.closing.set()
            for writer in writers:
                writer.join()
        faults = [*site.faults, *wrong_at_the_end(site)]
    print(", ".join(f"{count} {name}" for name, count in done.items()))
    for name, limit in GROWTH.items():
        values = [window[name] for window in windows]
        print(f"{name:15}", *(f"{value:9.2f}" for value in values))
        if min(values[-2:]) > limit * max(values[2:4]):
            faults.append(f"{name} has grown")
    print("\n".join(faults) or "Clean.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
