"""Runs DDL on a server, follows it, and compares the outcome with the catalog and with SELECT."""

from collections import Counter
from decimal import Decimal

import pymysql
from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.types import INTEGER_BITS, MOMENTS
from cdc_assets.mysql import catalog
from cdc_assets.mysql.binlog import BinlogReader
from cdc_assets.mysql.connection import connect, quote
from cdc_assets.mysql.ddl import effects, server_traits
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    DatabaseDefault,
    Dropped,
    Renamed,
    Rewritten,
    Truncated,
    Unknown,
)
from cdc_assets.mysql.events import Statement
from cdc_assets.mysql.server import current_position
from tests.scenarios.random_sql import RandomSql


def comparable(value, kind):
    """A selected value or value text, such that a lossless cast in the lake leaves it equal."""
    lake = kind.lake.name
    if value is None:
        return None
    if lake == "binary":
        return bytes.fromhex(value)
    if lake in ("float", "double"):
        return float(value)
    if lake.startswith("int") or lake == "decimal":
        return Decimal(value)
    if lake in MOMENTS:
        return value + "0000-00-00 00:00:00.000000"[len(value) :]
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def selected(column):
    name, kind = quote(column.name), column.type
    if kind.lake.name == "binary":
        return f"HEX({name})"
    if kind.name in ("float", "double"):
        return f"{name} + 0e0"
    if kind.name in (*INTEGER_BITS, "bit", "year", "decimal"):
        return f"CAST({name} + 0 AS CHAR)"
    if kind.labels and kind.charset in ("utf8mb4", "utf8mb3"):
        # A label need not be text, and then no cast takes it.
        return f"CAST({name} AS BINARY)"
    return f"CAST({name} AS CHAR)"


class Follower:
    """One database, with the definitions and the rows that `effects` says it has."""

    def __init__(self, server, database):
        server.sql(f"DROP DATABASE IF EXISTS {database}")
        server.sql(f"CREATE DATABASE {database} CHARACTER SET utf8mb4")
        self.database = database
        self.source = MySQLSource(url=server.url)
        self.conn = connect(self.source)
        self.writer = server.connect(database=database)
        self.traits = server_traits(self.conn)
        self.databases = catalog.database_defaults(self.conn)
        self.definitions = {}
        self.history = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()
        self.conn.query(f"DROP DATABASE IF EXISTS {self.database}")
        self.conn.close()

    @property
    def tables(self):
        return {name.table: table for name, table in self.definitions.items()}

    def execute(self, sql):
        self.writer.query(sql)
        self.history.append(sql)

    def rows(self, name, table):
        columns = ", ".join(map(selected, table.columns))
        rows = self.conn.query(f"SELECT {columns} FROM {self.database}.{quote(name.table)}")
        kinds = [column.type for column in table.columns]
        return Counter(tuple(map(comparable, row, kinds)) for row in rows)

    def logged(self, sql):
        start = current_position(self.conn)
        self.execute(sql)
        events = BinlogReader(lambda _: None).read(self.conn, start, current_position(self.conn))
        return [event for event in events if isinstance(event, Statement)]

    def follow(self, sql):
        """Returns the effects, having checked them."""
        rows = {name: self.rows(name, table) for name, table in self.definitions.items()}
        found, previous = [], dict(self.definitions)
        for statement in self.logged(sql):
            for effect in effects(statement, self.definitions, self.databases, self.traits):
                self.apply(effect, rows)
                found.append(effect)
        names = [name for name in catalog.list_tables(self.conn) if name.database == self.database]
        described = catalog.describe(self.conn, names, previous=previous)
        for name in [name for name, table in self.definitions.items() if table is None]:
            del self.definitions[name]
            self.definitions |= {name: described[name]} if name in described else {}
        assert self.definitions.keys() == described.keys()
        for name, table in described.items():
            assert_agree(self.definitions[name], table)
            if rows.get(name) is not None and "SELECT" not in sql:
                actual = self.rows(name, table)
                assert rows[name] == actual, (rows[name] - actual, actual - rows[name])
        return found

    def apply(self, effect, rows):
        match effect:
            case Created(name, table):
                self.definitions[name], rows[name] = table, Counter()
            case Altered(name, table, lineage, resnapshot_reason):
                before, projected = self.definitions[name], Counter()
                for row, count in (rows[name] or {}).items():
                    values = (
                        row[before.index(each.was)]
                        if each.was
                        else comparable(each.fill, column.type)
                        for each, column in zip(lineage, table.columns, strict=True)
                    )
                    projected[tuple(values)] += count
                self.definitions[name] = table
                rows[name] = None if resnapshot_reason or rows[name] is None else projected
            case Renamed(old, new):
                self.definitions[new], rows[new] = (
                    self.definitions.pop(old, None),
                    rows.pop(old, None),
                )
            case Dropped(name):
                self.definitions.pop(name, None)
            case Truncated(name):
                rows[name] = Counter()
            case Rewritten(name):
                rows |= dict.fromkeys([name] if name else rows)
            case Unknown(name):
                self.definitions[name] = rows[name] = None
            case DatabaseDefault(database, collation):
                self.databases[database] = collation


def assert_agree(followed, described):
    assert [c.name for c in followed.columns] == [c.name for c in described.columns]
    for ours, theirs in zip(followed.columns, described.columns, strict=True):
        if ours.computed or theirs.computed:
            ours = replace(ours, default=theirs.default, computed=theirs.computed)
        if ours.computed or ours.type.name == "timestamp":
            ours = replace(ours, implicit=theirs.implicit)
        if ours.auto_increment:
            ours = replace(ours, nullable=theirs.nullable)
        if ours.unsure_labels or theirs.unsure_labels:
            ours = replace(ours, type=theirs.type, unsure_labels=theirs.unsure_labels)
        # A rename may leave both names, and the server may print a function under another.
        assert set(ours.derives_from) >= set(theirs.derives_from), (ours, theirs)
        ours = replace(ours, derives_from=theirs.derives_from, volatility=theirs.volatility)
        ours = replace(ours, null_tested=theirs.null_tested)
        assert ours == theirs, (ours, theirs)

    def rest(table):
        # The servers make and drop plain indexes for foreign keys by rules of their own.
        indexes = [index for index in table.indexes if index.unique or not table.foreign_keys]
        indexes = {replace(index, implicit=False, prefixes=()) for index in indexes}
        return (
            table.key,
            table.hidden_columns,
            table.engine,
            table.collation,
            table.foreign_keys,
            indexes,
        )

    for ours, theirs in zip(rest(followed), rest(described), strict=True):
        assert ours == theirs, (ours, theirs)
    assert catalog.same_rows(followed, described)


def follow_random(server, seed, statements):
    """Returns each statement that the server took, with its effects."""
    done = []
    with Follower(server, "differential") as follower:
        sql = RandomSql(seed, follower.traits.mariadb)
        while len(done) < statements:
            follower.execute(sql.settings())
            statement = sql.ddl(follower.tables)
            try:
                done.append((statement, follower.follow(statement)))
                for name, table in follower.tables.items():
                    if quote(name) in statement:
                        follower.execute(sql.insert(name, table, 3))
            except pymysql.MySQLError as error:
                if error.args[0] in (0, 2006, 2013):
                    raise
            except AssertionError as error:
                name = statement.split("`")[1] if "`" in statement else ""
                told = [
                    each
                    for each in follower.history[:-2]
                    if f"`{name}`" in each[:40] and "INTO" not in each[:20]
                ]
                error.add_note("\n".join([f"seed {seed}", *told[-3:], *follower.history[-2:]]))
                raise
    return done
