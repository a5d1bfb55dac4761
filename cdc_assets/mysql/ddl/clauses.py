"""The clauses that CREATE TABLE and ALTER TABLE share: columns, keys and table options."""

from dataclasses import dataclass, field

from cdc_assets.model.definition import ForeignKey, Index, TableName
from cdc_assets.model.types import GEOMETRY
from cdc_assets.mysql.ddl.column_types import (
    BLOB_BYTES,
    KNOWN,
    DeclaredType,
    read_type,
    read_type_attribute,
)
from cdc_assets.mysql.ddl.defaults import Default, read_default
from cdc_assets.mysql.ddl.expressions import Expression, summarize
from cdc_assets.mysql.ddl.session import DdlSession, Encoding
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, NotUnderstood, SqlMode

PRIMARY = "PRIMARY"
MAX_COLUMNS = 4096
_ENGINES = {"heap": "memory", "merge": "mrg_myisam", "innobase": "innodb", "maria": "aria"}
_WITHOUT_LITERALS = frozenset({*BLOB_BYTES, *GEOMETRY, "json"})
_CONSTRAINTS = ("PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK")
_INDEXES = ("INDEX", "KEY", "FULLTEXT", "SPATIAL", "VECTOR INDEX", "VECTOR KEY")


@dataclass
class ColumnClause:
    name: str
    declared: DeclaredType
    # None if the clause says neither NULL nor NOT NULL.
    nullable: bool | None = None
    default: Default | None = None
    on_update: bool = False
    generated: str | None = None
    expression: Expression = field(default_factory=Expression)
    auto_increment: bool = False
    # The column that it replaces.
    was: str | None = None
    # The column that it goes after; "" for FIRST.
    after: str | None = None


@dataclass
class Clauses:
    """What a statement declares. A key is named "" until the server names it."""

    columns: list[ColumnClause] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    encoding: Encoding | None = None
    engine: str | None = None
    versioned: bool = False
    has_check: bool = False
    # As the ALGORITHM option gives it.
    algorithm: str = "default"


class ClauseReader:
    def __init__(self, cursor: Cursor, session: DdlSession, table: TableName) -> None:
        self.cursor = cursor
        self.session = session
        self.table = table
        self.clauses = Clauses()
        if session.mode(SqlMode.MAXDB) or (session.server.mariadb and session.mode(SqlMode.ORACLE)):
            raise NotUnderstood("its sql_mode changes what types mean")

    def element(self) -> None:
        if self.at_key():
            self.key()
        else:
            self.column()

    def at_key(self) -> bool:
        return self.cursor.at("CONSTRAINT", "PERIOD FOR", *_CONSTRAINTS, *_INDEXES)

    def column_name(self) -> str:
        name = self.cursor.name()
        while self.cursor.accept("."):
            name = self.cursor.name()
        return name

    def column(self) -> ColumnClause:
        cursor, session = self.cursor, self.session
        if len(self.clauses.columns) >= MAX_COLUMNS:
            raise NotUnderstood("it has too many columns")
        name = self.column_name()
        declared = read_type(
            cursor,
            real_as_float=session.mode(SqlMode.REAL_AS_FLOAT),
            mariadb=session.server.mariadb,
        )
        if declared.type.name not in KNOWN and not session.printed:
            raise NotUnderstood("a column type is not known")
        column = ColumnClause(name, declared)
        keys: set[str] = set()
        if declared.serial:
            column.nullable, column.auto_increment = False, True
            keys.add("UNIQUE")
        while not (cursor.done or cursor.at(",", ")", "PARTITION BY", "REMOVE PARTITIONING")):
            if key := cursor.accept("PRIMARY KEY", "KEY", "UNIQUE KEY", "UNIQUE"):
                keys.add("UNIQUE" if "UNIQUE" in key else PRIMARY)
            elif cursor.accept("SERIAL DEFAULT VALUE"):
                column.nullable, column.auto_increment = False, True
                keys.add("UNIQUE")
            elif not (read_type_attribute(cursor, declared) or self._attribute(column)):
                self._pass_attribute()
        if PRIMARY in keys:
            self.clauses.indexes.append(Index(PRIMARY, (name,), unique=True))
        if "UNIQUE" in keys and not (PRIMARY in keys and session.server.mariadb):
            self.clauses.indexes.append(Index("", (name,), unique=True))
        self.clauses.columns.append(column)
        return column

    def _attribute(self, column: ColumnClause) -> bool:
        cursor, server = self.cursor, self.session.server
        if word := cursor.accept("NOT NULL", "NULL"):
            column.nullable = word == "NULL"
        elif cursor.accept("DEFAULT"):
            # Outside strict mode MySQL takes DEFAULT '' for these types, and ignores it.
            ignored = column.declared.type.name in _WITHOUT_LITERALS and not cursor.at("(")
            default = read_default(cursor)
            column.default = None if ignored and not server.mariadb else default
        elif cursor.accept("ON UPDATE"):
            read_default(cursor)
            column.on_update = True
        elif cursor.accept("AUTO_INCREMENT"):
            column.nullable, column.auto_increment = False, True
        elif cursor.accept("GENERATED ALWAYS AS", "AS"):
            if cursor.accept("ROW START", "ROW END"):
                column.generated, column.nullable = "row", False
            else:
                start = cursor.position
                cursor.skip()
                column.generated, column.expression = "virtual", summarize(cursor.since(start))
        elif cursor.accept("STORED", "PERSISTENT"):
            column.generated = "stored"
        elif cursor.accept("WITH SYSTEM VERSIONING"):
            self.clauses.versioned = True
        elif cursor.accept("FIRST"):
            column.after = ""
        elif cursor.accept("AFTER"):
            column.after = cursor.name()
        elif cursor.at("CONSTRAINT", "REFERENCES"):
            name = self._constraint_name()
            if cursor.at("REFERENCES"):
                # MySQL before 9 takes this clause, and ignores it.
                self._references(
                    name, "", (column.name,), server.mariadb or server.version >= 90000
                )
        else:
            return False
        return True

    def _pass_attribute(self) -> None:
        """Skip a column attribute that has no bearing on rows."""
        cursor = self.cursor
        if cursor.accept("CHECK"):
            self.clauses.has_check = True
            cursor.skip()
        elif cursor.accept(
            *("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID"),
            *("ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"),
        ):
            cursor.setting()
        elif not cursor.accept(
            *("VIRTUAL", "VISIBLE", "INVISIBLE", "ENFORCED", "NOT ENFORCED", "NOT SECONDARY"),
            "WITHOUT SYSTEM VERSIONING",
        ):
            if not self.session.printed:
                raise NotUnderstood("a column attribute is not known")
            cursor.skip()

    def _constraint_name(self) -> str:
        cursor = self.cursor
        if not cursor.accept("CONSTRAINT"):
            return ""
        cursor.accept("IF NOT EXISTS")
        return "" if cursor.at("REFERENCES", *_CONSTRAINTS) else cursor.name()

    def key(self) -> bool:
        """Read an index or a constraint. Return whether it is only made IF NOT EXISTS."""
        cursor = self.cursor
        constraint = self._constraint_name()
        kind = cursor.expect("PERIOD FOR", *_CONSTRAINTS, *_INDEXES)
        if kind in ("CHECK", "PERIOD FOR"):
            self.clauses.has_check = True
            self.pass_options()
            return False
        cursor.accept("INDEX", "KEY")
        conditional = bool(cursor.accept("IF NOT EXISTS"))
        name = "" if cursor.at("(", "USING") else cursor.name()
        if kind == "FOREIGN KEY":
            columns = tuple(cursor.listed(self._key_part))
            # MariaDB names the constraint after the index; MySQL makes a name up.
            given = constraint or (name if self.session.server.mariadb else "")
            self._references(given, constraint or name, tuple(name for name, _ in columns))
        elif kind == "PRIMARY KEY":
            self.index(PRIMARY, unique=True)
        else:
            self.index(name or constraint, unique=kind == "UNIQUE")
        return conditional

    def index(self, name: str, unique: bool, hashed: bool = False) -> None:
        """Read what follows an index's name."""
        cursor = self.cursor
        if cursor.accept("USING", "TYPE"):
            hashed = cursor.setting() == "hash"
        columns, prefixes = zip(*cursor.listed(self._key_part), strict=True)
        hashed = "HASH" in self.pass_options() or hashed
        self.clauses.indexes.append(Index(name, columns, unique, prefixes, hashed))

    def pass_options(self) -> set[str]:
        cursor, words = self.cursor, set()
        while not (cursor.done or cursor.at(",", ")", "PARTITION BY", "REMOVE PARTITIONING")):
            words.add(cursor.peek().upper)
            cursor.skip()
        return words

    def _key_part(self) -> tuple[str, int]:
        cursor = self.cursor
        name, prefix = "", 0
        if cursor.at("("):
            cursor.skip()
        else:
            name = cursor.name()
            prefix = cursor.listed(cursor.integer)[0] if cursor.at("(") else 0
        if cursor.accept("WITHOUT OVERLAPS"):
            # MariaDB's period: the key goes on with two columns that are not named here.
            prefix = 1
        cursor.accept("ASC", "DESC")
        return name, prefix

    def _references(
        self, name: str, index: str, columns: tuple[str, ...], real: bool = True
    ) -> None:
        cursor = self.cursor
        cursor.expect("REFERENCES")
        parent = self.session.table_name(cursor, self.table.database)
        if cursor.at("("):
            parent_columns = tuple(name for name, _ in cursor.listed(self._key_part))
        elif self.session.server.mariadb or not real:
            parent_columns = columns
        elif parent in self.session.definitions:
            parent_columns = self.session.definitions[parent].key
        else:
            raise NotUnderstood("the key of a referenced table is not known")
        if cursor.accept("MATCH"):
            cursor.take()
        reaches = {}
        while event := cursor.accept("ON DELETE", "ON UPDATE"):
            action = cursor.expect("CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION")
            reaches[event] = action in ("CASCADE", "SET NULL")
        if real:
            on_delete, on_update = reaches.get("ON DELETE", False), reaches.get("ON UPDATE", False)
            key = ForeignKey(name, columns, parent, parent_columns, on_delete, on_update)
            self.clauses.foreign_keys.append(key)
            self.clauses.indexes.append(Index(index, columns, implicit=True))

    def table_option(self) -> bool:
        """Read a table option, if one comes next."""
        cursor, clauses = self.cursor, self.clauses
        if encoding := read_encoding(cursor, clauses.encoding or Encoding()):
            clauses.encoding = encoding
        elif cursor.accept("ENGINE", "STORAGE ENGINE"):
            engine = cursor.setting()
            clauses.engine = _ENGINES.get(engine, engine)
        elif cursor.accept("WITH SYSTEM VERSIONING"):
            clauses.versioned = True
        elif cursor.accept("ALGORITHM"):
            clauses.algorithm = cursor.setting()
        elif cursor.accept(*_PLAIN_OPTIONS):
            cursor.accept("=")
            cursor.skip()
        elif cursor.peek().kind in (Kind.WORD, Kind.QUOTED) and cursor.peek(1).upper == "=":
            # An engine's own option, such as PAGE_COMPRESSED.
            cursor.take()
            cursor.setting()
        else:
            return False
        return True


_PLAIN_OPTIONS = (
    *("AUTO_INCREMENT", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH", "CHECKSUM", "TABLE_CHECKSUM"),
    *("COMMENT", "COMPRESSION", "CONNECTION", "DATA DIRECTORY", "INDEX DIRECTORY", "ENCRYPTION"),
    *("DELAY_KEY_WRITE", "ENGINE_ATTRIBUTE", "INSERT_METHOD", "KEY_BLOCK_SIZE", "MAX_ROWS"),
    *("MIN_ROWS", "PACK_KEYS", "PAGE_CHECKSUM", "PASSWORD", "ROW_FORMAT", "SECONDARY_ENGINE"),
    *("SECONDARY_ENGINE_ATTRIBUTE", "STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES"),
    *("STORAGE", "TABLESPACE", "TRANSACTIONAL", "UNION", "LOCK"),
)


def read_encoding(cursor: Cursor, so_far: Encoding) -> Encoding | None:
    """Read a table's or a database's CHARACTER SET or COLLATE option, if one comes next."""
    if cursor.accept("DEFAULT COLLATE", "COLLATE"):
        return Encoding(so_far.charset, cursor.setting())
    if cursor.accept(
        *("DEFAULT CHARACTER SET", "DEFAULT CHAR SET", "DEFAULT CHARSET"),
        *("CHARACTER SET", "CHAR SET", "CHARSET"),
    ):
        return Encoding(cursor.setting(), so_far.collation)
    return None
