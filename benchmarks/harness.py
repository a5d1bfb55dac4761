"""What benchmarks share: prepared data, servers, timed processes and the table of results.

A benchmark is a generator of Results in any module of this package:

    @benchmark("merge", prepare=make_lake)
    def merge(bench):
        ours = bench.cdc(folder, "merge")
        theirs = bench.python("benchmarks.peers.delta_merge", table)
        yield Result("merge", ours, rows, Peer("delta-rs", rows / theirs.seconds), times=2)
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cdc_assets.demo.server import Server
from tests.servers import mysql

ROOT = Path(__file__).parent.parent
GB = 10**9
_LAUNCHER = ROOT / "benchmarks" / "launcher.py"
_SERVICE_SECONDS = 300
SERVER_OPTIONS = (
    # Part of a MariaDB's identity, so it must not follow the port.
    "--server-id=1",
    "--innodb-buffer-pool-size=3G",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-buffer-pool-load-at-startup=OFF",
    "--loose-innodb-redo-log-capacity=256M",
    "--performance-schema=OFF",
    "--default-time-zone=+00:00",
)


@dataclass(frozen=True)
class Benchmark:
    run: Callable
    # Makes its data ahead of time, for `--prepare`.
    prepare: Callable | None
    # Whether it runs when none is named.
    default: bool


BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(name, *, prepare=None, default=True):
    def register(run):
        BENCHMARKS[name] = Benchmark(run, prepare, default)
        return run

    return register


@dataclass(frozen=True)
class Timing:
    """Of a whole process, start-up included."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str

    @property
    def own_rate(self):
        """For a peer whose last line is "ROWS SECONDS": its rate without its start-up."""
        rows, seconds = self.output.splitlines()[-1].split()
        return int(rows) / float(seconds)


def median_run(timings):
    """Of an even number of runs, it is the slower of the two in the middle."""
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


@dataclass(frozen=True)
class Peer:
    name: str
    # Rows a second.
    rate: float


@dataclass(frozen=True)
class Result:
    work: str
    timing: Timing
    rows: int = 0
    peer: Peer | None = None
    # Targets: so many times the peer's rate, at most so many seconds, and so much memory.
    times: float | None = None
    within: float | None = None
    memory: float | None = None

    @property
    def ratio(self):
        return self.rows / self.timing.seconds / self.peer.rate

    def targets(self):
        """Each with whether it is met."""
        if self.times:
            yield f"{self.times:g}×", self.ratio >= self.times
        if self.within:
            yield f"{self.within:g} s", self.timing.seconds <= self.within
        if self.memory:
            yield f"{self.memory / GB:g} GB", self.timing.peak_bytes < self.memory

    def cells(self):
        timing, peer = self.timing, self.peer
        return (
            self.work,
            f"{self.rows:,}" if self.rows else "",
            f"{timing.seconds:.2f}",
            f"{timing.cpu_seconds:.2f}",
            f"{self.rows / timing.seconds:,.0f}" if self.rows else "",
            f"{timing.peak_bytes / 10**6:,.0f}",
            peer.name if peer else "",
            f"{peer.rate:,.0f}" if peer else "",
            f"{self.ratio:.2f}×" if peer else "",
            ", ".join(f"{target} {'met' if met else 'MISSED'}" for target, met in self.targets()),
        )


@dataclass(frozen=True)
class Size:
    """Bytes on disk, beside a peer's. The target is at most so many times as many."""

    work: str
    bytes: int
    peer: str
    peer_bytes: int
    times: float

    def cells(self):
        ratio = self.bytes / self.peer_bytes
        return (
            f"{self.work}: {self.bytes / 10**6:,.0f} MB",
            *[""] * 5,
            f"{self.peer}: {self.peer_bytes / 10**6:,.0f} MB",
            "",
            f"{ratio:.2f}× its size",
            f"{self.times:g}× {'met' if ratio <= self.times else 'MISSED'}",
        )


HEADINGS = (
    *("Work", "Rows", "Seconds", "CPU seconds", "Rows/s", "Peak MB"),
    *("Peer", "Peer's rows/s", "Ratio", "Target"),
)


class Bench:
    def __init__(self, scale, kept, scratch, repeat=1):
        self.scale = scale
        self.repeat = repeat
        self._kept = kept
        self._scratch = scratch

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def median(self, timed):
        """Time something several times, and return the median run."""
        return median_run([timed() for _ in range(self.repeat)])

    def prepared(self, name, make):
        """A folder that `make` fills once. With `--keep`, later runs find it again."""
        folder = self._kept / f"{name}-x{self.scale:g}"
        if not (folder / "done").exists():
            print(f"Preparing {name}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / "done").touch()
        return folder

    @contextmanager
    def folder(self, lake=None):
        """An empty folder for one measurement, or one with a copy of that lake."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            if lake:
                # No file of a lake is changed in place, so links are as good as copies.
                shutil.copytree(lake, Path(name) / "lake", copy_function=os.link)
            yield Path(name)

    @contextmanager
    def mysql(self, folder, version="8.4"):
        """A server on the data in this folder, which is made if it is not there."""
        command = folder / "server.json"
        if command.exists():
            program, *options = json.loads(command.read_text())
            server = Server(Path(program), folder / "data", options)
        else:
            server = mysql.start(version, folder, options=SERVER_OPTIONS)
            [(base,)] = server.sql("SELECT @@basedir")
            if version == "mariadb":
                found = [f"{base}/sbin/mariadbd", *mysql.SMALL_MARIADB]
            else:
                found = [f"{base}/bin/mysqld", *mysql.GTIDS]
            command.write_text(json.dumps([*found, *SERVER_OPTIONS]))
        try:
            yield server
        finally:
            server.stop()

    def configure(self, folder, url, source=None, **sections):
        """Write a cdc.yaml with one source, and its lake beside it."""
        sources = {"main": {"url": url, **(source or {})}}
        config = {"sources": sources, "lake": {"url": "lake"}, **sections}
        (folder / "cdc.yaml").write_text(json.dumps(config))

    def cdc(self, folder, *arguments):
        return self.run([sys.executable, "-m", "cdc_assets.cli", *arguments], folder)

    def call(self, folder, expression):
        """Time a call of the Python interface, such as "read('shop.orders')"."""
        program = f"import cdc_assets; cdc_assets.{expression}"
        return self.run([sys.executable, "-c", program], folder)

    def python(self, module, *arguments):
        return self.run([sys.executable, "-m", module, *arguments])

    def run(self, command, folder=None, until=None):
        """With `until`, the process is a service: it is timed until that call gives true."""
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with ExitStack() as stack:
            output, errors, report = (
                stack.enter_context(tempfile.NamedTemporaryFile("w+")) for _ in range(3)
            )
            process = subprocess.Popen(
                [sys.executable, "-IS", _LAUNCHER, report.name, *map(str, command)],
                cwd=folder or self._scratch,
                env=os.environ | {"PYTHONPATH": path},
                stdout=output,
                stderr=errors,
            )
            reached = until and _stop_when(process, until)
            process.wait()
            output.seek(0)
            errors.seek(0)
            if not reached and (until or process.returncode):
                said = (output.read() + errors.read())[-3000:]
                raise RuntimeError(f"{command} exited with {process.returncode}:\n{said}")
            began, ended, cpu, peak = json.load(report)
            return Timing((reached or ended) - began, cpu, peak, output.read())


def _stop_when(process, until):
    """Give the time at which `until` held, or None if the process ended or took too long."""
    deadline = time.perf_counter() + _SERVICE_SECONDS
    try:
        while process.poll() is None and time.perf_counter() < deadline:
            if until():
                return time.perf_counter()
            time.sleep(0.05)
        return None
    finally:
        process.terminate()
