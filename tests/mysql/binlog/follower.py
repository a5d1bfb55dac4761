"""The least consumer of the binlog reader: tables as multisets of rows, in memory."""

import secrets
from collections import Counter, defaultdict

import msgspec

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.rows import INSERT, UPDATE_AFTER, Block
from cdc_assets.mysql.binlog import BinlogReader
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.events import Boundary, Rewind, Statement, Undecodable
from cdc_assets.mysql.server import current_position, log_end


class Follower:
    """Follows a new database that has the table `t`, and any others that are made before use."""

    def __init__(self, server, tail=None, **settings):
        self.server, self.tail = server, tail
        self.database = f"binlog_{secrets.token_hex(4)}"
        self.source = MySQLSource(**{"url": server.url, **settings})
        server.sql(f"CREATE DATABASE {self.database} CHARACTER SET utf8mb4")
        self.sql("CREATE TABLE t (id INT PRIMARY KEY, note LONGTEXT)")
        self.rows = defaultdict(Counter)
        self.rewinds = 0
        self._definitions = {}
        self.skip_to_end()

    def skip_to_end(self):
        with connect(self.source) as conn:
            self.position = current_position(conn)

    def sql(self, text, *args):
        return self.server.sql(f"USE {self.database}; {text}", *args)

    def session(self, **options):
        return self.server.connect(database=self.database, **options)

    def insert(self, ids, size=10, table="t"):
        values = ", ".join(f"({id}, REPEAT('{id % 10}', {size}))" for id in ids)
        return f"INSERT INTO {table} VALUES {values};"

    def definition_of(self, name):
        if name.database != self.database or name.table.startswith("unwanted"):
            return None
        if name not in self._definitions:
            with connect(self.source) as conn:
                self._definitions |= describe(conn, [name])
        return self._definitions[name]

    def read(self):
        """Read to the end, as one run of capture. Gives all that was yielded for good."""
        with connect(self.source) as conn:
            return self._read(conn, log_end(conn))

    def _read(self, conn, until):
        reader = BinlogReader(self.definition_of, self.tail)
        self.items = []
        while True:
            pending = []
            try:
                for item in reader.read(conn, self.position, until):
                    pending.append(item)
                    if isinstance(item, Boundary):
                        self._commit(pending)
                        pending = []
            except Rewind:
                self.rewinds += 1
            else:
                assert not pending
                assert self.position.covers(until)
                return self.items

    def _commit(self, items):
        self.items += items
        for table, op, row, *_ in images(items):
            self.rows[table][row] += 1 if op in (INSERT, UPDATE_AFTER) else -1
        stored = msgspec.json.encode(items[-1].position)
        self.position = msgspec.json.decode(stored, type=BinlogPosition)

    def check(self, *tables):
        """Read, and expect the log alone to have given each change exactly once."""
        items = self.read()
        assert not [item for item in items if isinstance(item, Undecodable)]
        for table in tables or ["t"]:
            assert self.rows[table] == Counter(self.sql(f"SELECT * FROM {table}"))
        return items

    def statements(self):
        return [item for item in self.read() if isinstance(item, Statement)]


def images(items):
    """Table, operation, row, GTID, time and file of each image, in commit order."""
    for block in (item for item in items if isinstance(item, Block)):
        gtids, files = block.gtid.to_pylist(), block.file.to_pylist()
        found = {}
        for changes in block.tables:
            rows = zip(*(column.to_pylist() for column in changes.rows.columns), strict=True)
            for ordinal, op, row, at in zip(
                changes.ordinal, changes.op, rows, changes.event, strict=True
            ):
                origin = gtids[at], int(block.source_ts[at]), files[at]
                found[ordinal] = (changes.table.table, op, row, *origin)
        assert sorted(found) == list(range(block.count))
        yield from (found[ordinal] for ordinal in range(block.count))
