"""Random schemas, writes, features, overlapping commands and kills, compared with SELECT."""

import argparse
import itertools
import logging
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pymysql

from tests.scenarios.soak.scenario import FEATURES, Scenario, draw_features
from tests.scenarios.soak.servers import ReplicaBroke, Servers
from tests.servers.kafka import Broker
from tests.servers.mysql import start

# The version, whether it has GTIDs, and whether the lake reads a replica.
SERVERS = {
    "8.4": ("8.4", True, False),
    "5.7-no-gtids": ("5.7", False, False),
    "mariadb": ("mariadb", True, False),
    "8.4-replica": ("8.4", True, True),
    "8.4-no-gtids": ("8.4", False, False),
    "9": ("9", True, False),
    "mariadb-replica": ("mariadb", True, True),
    "5.7": ("5.7", True, False),
}
SECONDS_ON_A_SERVER = 300
SECONDS_FOR_A_SEED = 900


def run_on_server(label, broker, seeds, until, args):
    """Count the seeds that passed, that failed, and that the server itself did not survive."""
    version, gtids, replicated = SERVERS[label]
    counts = Counter()
    with ExitStack() as exits:
        data = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        names = ("primary", "replica") if replicated else ("primary",)
        servers = Servers(*(exits.enter_context(start(version, data / n, gtids)) for n in names))
        for seed in seeds:
            counts[outcome := run_seed(label, servers, broker, seed, args)] += 1
            if outcome == "void" or time.monotonic() > until:
                break
    print(f"{time.strftime('%H:%M')} {label}: {dict(counts)}", flush=True)
    return counts


def run_seed(label, servers, broker, seed, args):
    folder = Path(tempfile.mkdtemp(prefix=f"soak-{label}-{seed}-"))
    features = draw_features(seed, servers, args.without)
    log = logging.FileHandler(folder / "log.txt")
    log.setFormatter(logging.Formatter("%(asctime)s %(threadName)s %(message)s"))
    logging.basicConfig(handlers=[log], level=logging.INFO, force=True)
    try:
        signal.alarm(SECONDS_FOR_A_SEED)
        Scenario(servers, seed, folder, features, broker).run(args.rounds)
    except Exception as error:
        if isinstance(error, ReplicaBroke) or not is_up(servers):
            print(f"{label} seed {seed}: MySQL crashed or stopped replicating: {error!r:.300}")
            return "void"
        print(f"FAILED --server {label} --seed {seed}; see {folder}; {sorted(features)}")
        print(traceback.format_exc(limit=-5)[-2500:], flush=True)
        (folder / "error.txt").write_text(traceback.format_exc())
        return "failed"
    shutil.rmtree(folder)
    return "passed"


def is_up(servers):
    try:
        return all(server.sql("SELECT 1") for server in (servers.primary, servers.source))
    except pymysql.MySQLError:
        return False


def hung(*_):
    raise AssertionError("the seed hangs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=0, help="left out: one seed")
    parser.add_argument("--server", choices=SERVERS, nargs="+", default=list(SERVERS))
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first")
    parser.add_argument("--rounds", type=int, default=5, help="of each seed")
    parser.add_argument(
        "--without",
        choices=[*FEATURES, "changes", "replica"],
        nargs="+",
        default=(),
        help="to narrow a failure down",
    )
    args = parser.parse_args()
    seeds, end = itertools.count(args.seed), time.monotonic() + 60 * args.minutes
    signal.signal(signal.SIGALRM, hung)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    counts, turn = Counter(), min(SECONDS_ON_A_SERVER, 60 * args.minutes / len(args.server))
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        for label in itertools.cycle(args.server):
            counts += run_on_server(label, broker, seeds, min(end, time.monotonic() + turn), args)
            if time.monotonic() > end:
                break
    print(f"{counts.total()} seeds from {args.seed}: {dict(counts)}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
