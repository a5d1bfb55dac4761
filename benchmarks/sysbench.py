"""sysbench's oltp_write_only, from MySQL to tables that can be queried, beside Flink CDC.

Both are timed from the start of their process to the commit that completes the last table.
"""

import shutil
import subprocess
from contextlib import contextmanager

import cdc_assets
from benchmarks.capture import MEMORY, warm_up
from benchmarks.harness import Peer, Result, Size, benchmark, median_run
from benchmarks.peers import flink

TABLES = tuple(f"sbtest{number}" for number in range(1, 5))
ROWS = 500_000
# Each updates two rows, deletes one and inserts one.
_TRANSACTIONS = 250_000
_PEER = "Flink CDC with Paimon"


def command(server, rows, *arguments):
    """Make the command line for tables of so many rows. The last argument is prepare or run."""
    assert shutil.which("sysbench"), "Install sysbench: apt-get install sysbench"
    return [
        *("sysbench", "oltp_write_only", "--db-driver=mysql", "--mysql-host=127.0.0.1"),
        *(f"--mysql-port={server.port}", "--mysql-user=root", "--mysql-db=sbtest"),
        *(f"--tables={len(TABLES)}", f"--table-size={rows}", "--rand-seed=1", *arguments),
    ]


def _run(server, rows, *arguments):
    done = subprocess.run(command(server, rows, *arguments), capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def load(server, rows):
    """Make the database sbtest, whose tables have the ids from 1 to `rows`."""
    server.sql("CREATE DATABASE sbtest")
    _run(server, rows, "prepare")
    server.sql(f"ANALYZE LOCAL TABLE {', '.join(f'sbtest.{name}' for name in TABLES)}")


def insert_marker(server, table, id):
    """Insert a row to be watched for. Its id must be above those of sysbench's rows."""
    server.sql(f"INSERT INTO sbtest.{table} VALUES ({id}, 0, 'marker', '')")


def configure(bench, folder, server):
    bench.configure(folder, server.url, {"include": "sbtest.*"})


def prepare(bench):
    """Make a server with a backlog, and a lake and a warehouse from just before that."""
    rows = bench.scaled(ROWS)

    def make(folder):
        (folder / "flink").mkdir()
        with bench.mysql(folder, flink.MYSQL) as server:
            load(server, rows)
            configure(bench, folder, server)
            bench.cdc(folder, "sync")
            with flink.Flink(server, folder / "flink", TABLES) as job:
                job.loaded(rows)
                # Once this has arrived, the job has gone over from its snapshot to the binlog.
                insert_marker(server, TABLES[0], rows + 1)
                job.visible(TABLES[0], [rows + 1])
                job.stop_with_savepoint()
            _run(server, rows, f"--events={bench.scaled(_TRANSACTIONS)}", "--time=0", "run")
            for name in TABLES:
                insert_marker(server, name, rows + 2)

    return bench.prepared("sysbench", make)


@contextmanager
def _server(bench):
    warm_up(bench)
    prepared = prepare(bench)
    with bench.mysql(prepared) as server:
        # This also fills the server's cache.
        sums = {name: server.sql(_totals(name))[0] for name in TABLES}
        yield prepared, server, sums


def _totals(table):
    return f"SELECT COUNT(*), SUM(k), SUM(ASCII(c)), MIN(c), MAX(pad) FROM sbtest.{table}"


def _sync(bench, server, sums, lake=None):
    """Time a sync, and measure the lake. It must then answer a query as MySQL does."""
    with bench.folder(lake) as folder:
        configure(bench, folder, server)
        timing = bench.cdc(folder, "sync")
        config = cdc_assets.load_config(folder / "cdc.yaml")
        for name, expected in sums.items():
            [found] = cdc_assets.sql(_totals(name), config).to_pylist()
            assert tuple(found.values()) == expected, f"{name} has {found}, not {expected}"
        return timing, _disk_bytes(folder / "lake")


def _disk_bytes(folder):
    """Add up the files in a folder. One with several names counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values())


def _compared(work, rows, ours, theirs, times):
    peer = median_run(theirs)
    name = f"{_PEER}: {peer.seconds:.1f} s, {peer.cpu_seconds:.0f} CPU s"
    name += f", {peer.peak_bytes / 10**6:,.0f} MB"
    beside = Peer(name, rows / peer.seconds)
    return Result(work, median_run(ours), rows, beside, times=times, memory=MEMORY)


@benchmark("sysbench-load", prepare=prepare)
def first_load(bench):
    ours, theirs = [], []
    with _server(bench) as (_, server, sums):
        for _ in range(bench.repeat):
            timing, size = _sync(bench, server, sums)
            ours.append(timing)
            with bench.folder() as folder, flink.Flink(server, folder, TABLES) as job:
                theirs.append(job.timing(job.loaded(bench.scaled(ROWS))))
                peer_size = job.live_bytes()
    rows = sum(count for count, *_ in sums.values())
    yield _compared("sysbench, first load until queryable", rows, ours, theirs, 12)
    yield Size("the lake after that", size, "Paimon's live data files", peer_size, 1.1)


@benchmark("sysbench-backlog", prepare=prepare)
def backlog(bench):
    ours, theirs, marker = [], [], bench.scaled(ROWS) + 2
    with _server(bench) as (prepared, server, sums):
        for _ in range(bench.repeat):
            ours.append(_sync(bench, server, sums, prepared / "lake")[0])
            with bench.folder() as folder:
                for name in ("warehouse", "savepoints"):
                    shutil.copytree(prepared / "flink" / name, folder / name)
                with flink.Flink(server, folder, TABLES) as job:
                    times = [job.visible(name, [marker])[0] for name in TABLES]
                    theirs.append(job.timing(max(times)))
    changes = 4 * bench.scaled(_TRANSACTIONS)
    yield _compared("sysbench, a backlog until queryable", changes, ours, theirs, 10)
