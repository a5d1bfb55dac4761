"""Flink CDC, embedded, keeping sysbench's tables in Paimon. It needs MySQL before 8.4.

with Flink(server, folder, tables, checkpoint_seconds=0.25) as flink:
    flink.loaded(rows)
    ...  # Insert a row with an id of its own, and watch flink.pid and flink.warehouse.
    times = flink.visible("sbtest1", [that_id])
"""

import json
import subprocess
import time
from contextlib import suppress

import fastavro
import psutil
import pyarrow.parquet as pq

from benchmarks.harness import Timing
from benchmarks.peers import java

MYSQL = "8.0.33"
_WAIT_SECONDS = 900
_COLUMNS = "id INT NOT NULL, k INT, c STRING, pad STRING"
_ADDRESSES = (
    *("rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host"),
    *("taskmanager.host", "taskmanager.bind-host"),
)


class Flink:
    """One job, which goes on from the savepoint in its folder if there is one."""

    def __init__(self, server, folder, tables, checkpoint_seconds=5):
        self.warehouse = folder / "warehouse"
        self._savepoints = folder / "savepoints"
        self._log = folder / "flink.log"
        self._tables = {name: _Table(self.warehouse / "sbtest.db" / name) for name in tables}
        (folder / "job.sql").write_text("\n\n".join(_statements(server, self.warehouse, tables)))
        settings = {
            "parallelism.default": 2,
            "pipeline.object-reuse": "true",
            "table.exec.sink.upsert-materialize": "NONE",
            "execution.checkpointing.interval": f"{round(checkpoint_seconds * 1000)}ms",
            "execution.checkpointing.dir": (folder / "checkpoints").as_uri(),
            "restart-strategy.type": "none",
            "io.tmp.dirs": folder,
            **dict.fromkeys(_ADDRESSES, "127.0.0.1"),
        }
        for savepoint in self._savepoints.glob("savepoint-*"):
            settings["execution.state-recovery.path"] = savepoint.as_uri()
        command = [*java.flink(), "job.sql", *(f"{key}={value}" for key, value in settings.items())]
        self.began = time.time()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True
            )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def loaded(self, rows):
        """Wait until every table has so many rows, and return the time of that commit."""

        def reached(table):
            return next((at for at, total in table.totals() if total >= rows), None)

        times = [self._until(reached, table) for table in self._tables.values()]
        sockets = psutil.Process(self.pid).net_connections()
        listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening <= {"127.0.0.1"}, f"Flink listens on {listening}"
        return max(times)

    def visible(self, table, ids):
        """Wait for rows with these new ids, and list the time of the commit that added each."""
        return self._until(lambda each: each.first_commits(ids), self._tables[table])

    def timing(self, until):
        """Measure the process from its start. CPU and memory count up to now."""
        process = psutil.Process(self.pid)
        cpu = sum(process.cpu_times()[:2])
        return Timing(until - self.began, cpu, process.memory_info().rss, "")

    def live_bytes(self):
        """Add up the data files of the tables' latest snapshots."""
        return sum(table.live_bytes() for table in self._tables.values())

    def stop_with_savepoint(self):
        self._process.stdin.write(self._savepoints.as_uri())
        self._process.stdin.close()
        self._process.stdin = None
        assert not self._process.wait(_WAIT_SECONDS), self._log.read_text()[-3000:]

    def _until(self, find, table):
        deadline = time.monotonic() + _WAIT_SECONDS
        while (found := find(table)) is None:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Flink failed or stalled:\n{self._log.read_text()[-6000:]}")
            time.sleep(0.2)
        return found


class _Table:
    """A Paimon table, read from its files. A commit's time is that of its snapshot file."""

    def __init__(self, folder):
        self._folder, self._since = folder, time.time()
        self._snapshots = {}
        # By snapshot, the files that it added, each with its greatest id.
        self._added = {}

    def totals(self):
        return [(at, snapshot["totalRecordCount"]) for at, snapshot in self._commits()]

    def first_commits(self, ids):
        """None until all are there. It is quick if the ids are above those of the other rows."""
        times, least = {}, min(ids)
        for at, snapshot in self._commits():
            if at < self._since:
                continue
            for path, greatest in self._appended(snapshot):
                if greatest >= least:
                    rows = pq.read_table(path, columns=["id"], filters=[("id", ">=", least)])
                    times = dict.fromkeys(rows["id"].to_pylist(), at) | times
        return [times[each] for each in ids] if times.keys() >= set(ids) else None

    def live_bytes(self):
        _, snapshot = self._commits()[-1]
        entries = self._entries(snapshot["baseManifestList"], snapshot["deltaManifestList"])
        # An entry of kind 1 removes its file.
        return sum(each["_FILE"]["_FILE_SIZE"] * (-1 if each["_KIND"] else 1) for each in entries)

    def _commits(self):
        # In prepared data that is over an hour old, Paimon removes the first ones.
        for path in self._folder.glob("snapshot/snapshot-*"):
            if (number := int(path.name.partition("-")[2])) not in self._snapshots:
                with suppress(FileNotFoundError):
                    self._snapshots[number] = path.stat().st_mtime, json.loads(path.read_text())
        return [commit for _, commit in sorted(self._snapshots.items())]

    def _appended(self, snapshot):
        if snapshot["commitKind"] != "APPEND":
            return []
        if snapshot["id"] not in self._added:
            paths = [
                self._folder / f"bucket-{each['_BUCKET']}" / each["_FILE"]["_FILE_NAME"]
                for each in self._entries(snapshot["deltaManifestList"])
            ]
            self._added[snapshot["id"]] = [(path, _greatest_id(path)) for path in paths]
        return self._added[snapshot["id"]]

    def _entries(self, *manifest_lists):
        for manifest_list in manifest_lists:
            for manifest in self._records(manifest_list):
                yield from self._records(manifest["_FILE_NAME"])

    def _records(self, name):
        with (self._folder / "manifest" / name).open("rb") as file:
            return list(fastavro.reader(file))


def _greatest_id(path):
    footer = pq.read_metadata(path)
    column = footer.schema.names.index("id")
    groups = map(footer.row_group, range(footer.num_row_groups))
    return max(group.column(column).statistics.max for group in groups)


def _statements(server, warehouse, tables):
    yield f"CREATE CATALOG lake WITH ('type' = 'paimon', 'warehouse' = '{warehouse.as_uri()}')"
    yield "CREATE DATABASE IF NOT EXISTS lake.sbtest"
    for name in tables:
        yield (
            f"CREATE TABLE IF NOT EXISTS lake.sbtest.{name}"
            f" ({_COLUMNS}, PRIMARY KEY (id) NOT ENFORCED)"
            " WITH ('bucket' = '2', 'write-buffer-size' = '128mb')"
        )
    # One source serves all tables, so that the binlog is read once.
    yield f"""CREATE TABLE source (
        origin STRING METADATA FROM 'table_name' VIRTUAL, {_COLUMNS}, PRIMARY KEY (id) NOT ENFORCED
    ) WITH (
        'connector' = 'mysql-cdc', 'hostname' = '127.0.0.1', 'port' = '{server.port}',
        'username' = 'root', 'password' = '', 'server-id' = '5400-5403', 'server-time-zone' = 'UTC',
        'database-name' = 'sbtest', 'table-name' = '({"|".join(tables)})',
        'scan.incremental.snapshot.chunk.size' = '50000',
        'scan.incremental.snapshot.backfill.skip' = 'true',
        'debezium.poll.interval.ms' = '20'
    )"""
    inserts = "".join(
        f" INSERT INTO lake.sbtest.{name} SELECT id, k, c, pad FROM source WHERE origin = '{name}';"
        for name in tables
    )
    yield f"EXECUTE STATEMENT SET BEGIN{inserts} END"
