"""Capture of a backlog, beside other readers of the same binlog.

The product's whole process is timed, up to its commit of Parquet files. The peers throw their rows
away. The slow ones read for a few seconds only, and their start-up is left out of their rate.
"""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

from benchmarks.harness import GB, Peer, Result, benchmark
from benchmarks.peers import java
from benchmarks.workloads import OTHER_COLUMNS, Workload
from cdc_assets.config import load_config
from cdc_assets.demo.server import Server
from cdc_assets.lake import Lake

MEMORY = 1.5 * GB
BULK = Workload("bulk", 10_000_000)
SINGLE = Workload("single-row", 3_000_000, batch=1)
_OTHER = Workload("other-types", BULK.changes, OTHER_COLUMNS)
_HUGE = Workload("5gb-transaction", 60_000_000)
_FEW = Workload(
    "few-rows",
    25,
    batch=20,
    columns=(
        ("customer_id INT", "n"),
        ("body JSON", "JSON_OBJECT('n', n)"),
        ("name VARCHAR(9) CHARACTER SET latin1", "'é'"),
    ),
)


@dataclass
class Backlog:
    """A running server, and a lake that has yet to read its log."""

    workload: Workload
    server: Server
    lake: Path
    changes: int
    # Where the changes begin.
    file: str
    offset: int

    def peer(self, bench, name, *arguments):
        place = self.server.port, self.file, self.offset
        return bench.python(f"benchmarks.peers.{name}", *place, *arguments)


def configure(bench, folder, server, workload):
    captured = workload.names[: workload.captured] if workload.captured else ["*"]
    source = {"include": [f"shop.{name}" for name in captured], **workload.source}
    bench.configure(folder, server.url, source, **workload.sections)


def prepare(bench, workload):
    def make(folder):
        with bench.mysql(folder, workload.server) as server:
            workload.create(server)
            configure(bench, folder, server, workload)
            bench.cdc(folder, "sync")
            file, offset = server.sql("SHOW BINARY LOGS")[-1][:2]
            changes = workload.changes if workload is _FEW else bench.scaled(workload.changes)
            if workload is _HUGE:
                changes = round(changes, -4)
                server.sql(workload.insert("orders", 0, changes))
            elif workload.batch == 1:
                changes = workload.write_row_by_row(server, changes)
            else:
                changes = workload.write_in_bulk(server, changes)
            server.sql("ANALYZE LOCAL TABLE shop.orders")
        (folder / "backlog.json").write_text(json.dumps([changes, file, offset]))

    return bench.prepared(f"log-{workload.name}", make)


@contextmanager
def backlog(bench, workload):
    folder = prepare(bench, workload)
    facts = json.loads((folder / "backlog.json").read_text())
    with bench.mysql(folder, workload.server) as server:
        yield Backlog(workload, server, folder / "lake", *facts)


def capture(bench, log, interface="command"):
    return bench.median(lambda: _capture_once(bench, log, interface))


def _capture_once(bench, log, interface):
    with bench.folder(log.lake) as folder:
        configure(bench, folder, log.server, log.workload)
        if interface == "Dagster":
            timing = bench.python("benchmarks.peers.dagster_process", folder / "cdc.yaml", folder)
        elif interface == "Python":
            timing = bench.call(folder, "capture()")
        else:
            timing = bench.cdc(folder, "capture")
        # An update has two images. The mix has one in every 6.25 changes.
        lake = Lake(load_config(folder / "cdc.yaml"))
        images = sum(table.changes for table in lake.tables())
        updates = 0 if log.workload is _HUGE else log.changes * 4 // 25
        assert images == log.changes + updates, f"the lake has {images} row images"
        return timing


def other_interfaces(bench, log, work):
    for interface in ("Python", "Dagster"):
        yield Result(f"{work}, through {interface}", capture(bench, log, interface), log.changes)


@cache
def warm_up(bench):
    """Have every kernel compiled, which happens once after an install."""
    with backlog(bench, _FEW) as log, bench.folder(log.lake) as folder:
        configure(bench, folder, log.server, _FEW)
        bench.cdc(folder, "sync")
        bench.cdc(folder, "snapshot", "--again")


def sending_rate(bench, log):
    """How fast the server sends the log. Asking also brings its files into the page cache."""
    seconds = median(float(log.peer(bench, "dump").output) for _ in range(bench.repeat))
    return Peer("the server's sending rate", log.changes / seconds)


def python_reader(bench, log):
    captured = log.workload.names[: log.workload.captured] if log.workload.captured else []
    rate = median(log.peer(bench, "replication", *captured).own_rate for _ in range(bench.repeat))
    return Peer("mysql-replication", rate)


def java_reader(bench, log):
    command = [*java.parser(), log.server.port, log.file, log.offset]
    timing = bench.median(lambda: bench.run(command))
    assert int(timing.output) == log.changes
    return Peer("mysql-binlog-connector-java", log.changes / timing.seconds)


def _prepare(workload):
    return lambda bench: (prepare(bench, _FEW), prepare(bench, workload))


def _beside_python_reader(workload, work, times, bench):
    warm_up(bench)
    with backlog(bench, workload) as log:
        sending = sending_rate(bench, log)
        ours = work, capture(bench, log), log.changes
        yield Result(*ours, python_reader(bench, log), times=times, memory=MEMORY)
        yield Result(*ours, sending)


def _beside_java_reader(workload, work, bench):
    warm_up(bench)
    with backlog(bench, workload) as log:
        sending_rate(bench, log)
        yield Result(work, capture(bench, log), log.changes, java_reader(bench, log), times=2)
        yield from other_interfaces(bench, log, work)


for _name, _workload, _work, _times in (
    ("bulk", BULK, "capture, bulk transactions", 100),
    ("single", SINGLE, "capture, single-row transactions", 60),
    ("other-types", _OTHER, "capture, bulk transactions on other column types", 100),
):
    _register = partial(benchmark, prepare=_prepare(_workload))
    _register(f"capture-{_name}")(partial(_beside_python_reader, _workload, _work, _times))
    if _workload is not _OTHER:
        _register(f"interfaces-{_name}")(partial(_beside_java_reader, _workload, _work))


@benchmark("small", prepare=lambda bench: prepare(bench, _FEW))
def small(bench):
    def first_capture(log):
        with bench.folder(log.lake) as folder:
            configure(bench, folder, log.server, _FEW)
            return bench.cdc(folder, "capture")

    warm_up(bench)
    with backlog(bench, _FEW) as log, bench.folder(log.lake) as folder:
        configure(bench, folder, log.server, _FEW)
        yield Result("capture of a few rows", bench.median(lambda: first_capture(log)), within=1)
        bench.cdc(folder, "sync")
        idle = bench.median(lambda: bench.cdc(folder, "sync"))
        yield Result("sync with nothing to do", idle, within=1)


@benchmark("5gb-transaction", prepare=lambda bench: prepare(bench, _HUGE), default=False)
def huge_transaction(bench):
    warm_up(bench)
    with backlog(bench, _HUGE) as log:
        size = max(int(size) for _, size, *_ in log.server.sql("SHOW BINARY LOGS"))
        work = f"capture, one transaction of {size / GB:.1f} GB"
        yield Result(work, capture(bench, log), log.changes, memory=MEMORY)
