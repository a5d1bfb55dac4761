"""A stand-in for Canal: runs statements on MySQL, and sends what they logged to a topic."""

import re
import time

from tests.kafka.downstream import canal
from tests.pipeline import quote


class CanalRelay:
    """Every table has the key `id`. DDL is sent in the binlog's own words, as Canal sends it."""

    def __init__(self, server):
        self.server, self.session = server, server.connect()
        self.messages = []

    def run(self, database, statement):
        self.session.select_db(database)
        before = {name: self._rows(name) for (name,) in self.select("SHOW TABLES")}
        file, offset, *_ = self.select("SHOW BINARY LOGS")[-1]
        self.select(statement)
        written = set()
        for *_, kind, _, _, info in self.select(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}"):
            if kind == "Query" and info.startswith("use "):
                self._add(database, "QUERY", isDdl=True, sql=info.partition("; ")[2])
            elif kind == "Table_map":
                written.add(re.search(rf"\({database}\.(.*)\)", info)[1])
        for name in sorted(written):
            self._add_rows(database, name, before.get(name, {}), self._rows(name))

    def flush(self, downstream):
        messages, self.messages = self.messages, []
        downstream.send(*messages)

    def close(self):
        self.session.close()

    def _add_rows(self, database, name, old, new):
        types = {row[0]: row[1] for row in self.select(f"SHOW COLUMNS FROM {quote(name)}")}
        for key in sorted(old.keys() | new.keys()):
            if key not in new:
                self._add(database, "DELETE", old[key], table=name, types=types)
            elif key not in old:
                self._add(database, "INSERT", new[key], table=name, types=types)
            elif changed := {c: value for c, value in old[key].items() if new[key][c] != value}:
                was = {c: None if value is None else str(value) for c, value in changed.items()}
                self._add(database, "UPDATE", new[key], old=[was], table=name, types=types)

    def _add(self, database, kind, *rows, **fields):
        # Canal has the binlog's time, which is in whole seconds.
        times = {"es": int(time.time()) * 1000, "ts": int(time.time() * 1000)}
        self.messages.append(canal(kind, *rows, **fields) | {"database": database, **times})

    def _rows(self, name):
        with self.session.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {quote(name)}")
            columns = [each[0] for each in cursor.description]
            rows = [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
        return {row["id"]: row for row in rows}

    def select(self, statement):
        with self.session.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall()
