"""The clauses of ALTER TABLE, read without regard to the table."""

from dataclasses import dataclass, field

from cdc_assets.model.definition import TableName
from cdc_assets.mysql.ddl.clauses import PRIMARY, ClauseReader, Clauses, read_encoding
from cdc_assets.mysql.ddl.defaults import Default, read_default
from cdc_assets.mysql.ddl.effects import Dropped, Effect, Rewritten, Truncated, Unknown
from cdc_assets.mysql.ddl.session import DdlSession, Encoding
from cdc_assets.mysql.ddl.tokens import Cursor, NotUnderstood

_HARMLESS = ("FORCE", "WITH VALIDATION", "WITHOUT VALIDATION")
_HARMLESS_TO_THE_END = (
    *("PARTITION BY", "REMOVE PARTITIONING", "UPGRADE PARTITIONING", "ORDER BY"),
    *("ADD PARTITION", "COALESCE PARTITION", "REBUILD PARTITION"),
    *("ANALYZE PARTITION", "CHECK PARTITION", "OPTIMIZE PARTITION"),
    *("SECONDARY_LOAD", "SECONDARY_UNLOAD"),
)
_REWRITING = ("DROP PARTITION", "TRUNCATE PARTITION", "REPAIR PARTITION", "DISCARD", "IMPORT")


@dataclass
class Alteration:
    """The clauses of one ALTER TABLE. The names of what exists already are in lower case."""

    # The columns added or replaced, the new keys and the new options.
    clauses: Clauses
    dropped_columns: set[str] = field(default_factory=set)
    renamed_columns: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Default | None] = field(default_factory=dict)
    # Each is a kind (INDEX, FOREIGN KEY or CONSTRAINT) and a name.
    dropped_keys: set[tuple[str, str]] = field(default_factory=set)
    renamed_indexes: dict[str, str] = field(default_factory=dict)
    convert_to: Encoding | None = None
    # ALTER IGNORE drops the rows that a new key or constraint refuses.
    ignore: bool = False
    # FORCE, ORDER BY or a partitioning clause, which go through all rows.
    rebuilds: bool = False
    # False if the server need not write the table's definition anew, as for a rename alone.
    redefines: bool = True
    new_name: TableName | None = None
    # Those of partition and tablespace operations.
    effects: list[Effect] = field(default_factory=list)

    @property
    def column_names(self) -> dict[str, str]:
        """Map each column that is renamed or replaced to its new name."""
        replaced = {each.was.lower(): each.name for each in self.clauses.columns if each.was}
        return self.renamed_columns | replaced


class AlterReader(ClauseReader):
    def __init__(self, cursor: Cursor, session: DdlSession, table: TableName) -> None:
        super().__init__(cursor, session, table)
        self.alteration = Alteration(self.clauses)
        # MariaDB's IF EXISTS and IF NOT EXISTS look at the table as it was before the statement.
        before = session.definitions.get(table)
        self._columns = {column.name.lower() for column in before.columns} if before else None
        self._indexes = {index.name.lower() for index in before.indexes} if before else set()
        self._foreign_keys = {key.name.lower() for key in before.foreign_keys} if before else set()

    def read(self) -> Alteration:
        cursor, redefines = self.cursor, False
        while not cursor.done:
            if cursor.accept(",", "ENABLE KEYS", "DISABLE KEYS"):
                continue
            if not cursor.at("RENAME") or cursor.at("RENAME COLUMN", "RENAME INDEX", "RENAME KEY"):
                redefines = True
            if cursor.at("FORCE", *_HARMLESS_TO_THE_END):
                self.alteration.rebuilds = True
            if cursor.at(*_HARMLESS_TO_THE_END):
                if cursor.at("ORDER BY") and any(
                    token.upper == "RENAME" for token in cursor.rest()
                ):
                    raise NotUnderstood("a clause follows ORDER BY")
                break
            if self._partition_operation():
                break
            if not (cursor.accept(*_HARMLESS) or self._clause() or self.table_option()):
                raise NotUnderstood("a clause is not known")
        self.alteration.redefines = redefines
        return self.alteration

    def _clause(self) -> bool:
        readers = {
            "ADD": self._add,
            "DROP": self._drop,
            "CHANGE": lambda: self._replace(renames=True),
            "MODIFY": lambda: self._replace(renames=False),
            "ALTER": self._alter,
            "RENAME": self._rename,
            "CONVERT TO": self._convert,
        }
        verb = self.cursor.accept(*readers)
        if verb:
            if self.cursor.at("SYSTEM VERSIONING", "PERIOD FOR", "PERIOD IF"):
                raise NotUnderstood("it changes a period or system versioning")
            readers[verb]()
        return verb is not None

    def _add(self) -> None:
        cursor = self.cursor
        cursor.accept("COLUMN")
        conditional = bool(cursor.accept("IF NOT EXISTS"))
        if cursor.at("("):
            cursor.listed(lambda: self._add_element(conditional))
        else:
            self._add_element(conditional)

    def _add_element(self, conditional: bool) -> None:
        clauses = self.clauses
        indexes, foreign_keys = len(clauses.indexes), len(clauses.foreign_keys)
        if self.at_key():
            if self.key():
                self.keep_key_if_new(foreign=len(clauses.foreign_keys) > foreign_keys)
            return
        name = self.column().name.lower()
        if conditional:
            if len(clauses.indexes) > indexes:
                raise NotUnderstood("a column with a key is added if it does not exist")
            earlier = (column.name.lower() for column in clauses.columns[:-1])
            if name in (self._columns or ()) or name in earlier:
                clauses.columns.pop()

    def keep_key_if_new(self, foreign: bool = False) -> None:
        """Take back the key just read, if one of its name exists."""
        index = self.clauses.indexes[-1]
        name = (index.name or index.columns[0]).lower()
        if ("FOREIGN KEY" if foreign else "INDEX", name) in self.alteration.dropped_keys:
            raise NotUnderstood("a key is dropped, and added if it does not exist")
        if name in (self._foreign_keys if foreign else self._indexes):
            self.clauses.indexes.pop()
            if foreign:
                self.clauses.foreign_keys.pop()
        elif not foreign:
            self._indexes.add(name)

    def _is_absent(self, conditional: object, column: str) -> bool:
        return (
            bool(conditional) and self._columns is not None and column.lower() not in self._columns
        )

    def _drop(self) -> None:
        cursor, alteration = self.cursor, self.alteration
        if cursor.accept("PRIMARY KEY"):
            alteration.dropped_keys.add(("INDEX", PRIMARY.lower()))
        elif kind := cursor.accept("INDEX", "KEY", "FOREIGN KEY", "CONSTRAINT", "CHECK"):
            self.drop_key("INDEX" if kind == "KEY" else kind)
        else:
            cursor.accept("COLUMN")
            conditional, name = cursor.accept("IF EXISTS"), self.column_name()
            cursor.accept("RESTRICT", "CASCADE")
            if not self._is_absent(conditional, name):
                alteration.dropped_columns.add(name.lower())

    def drop_key(self, kind: str) -> None:
        conditional, name = self.cursor.accept("IF EXISTS"), self.cursor.name().lower()
        known = self._indexes if kind == "INDEX" else self._foreign_keys
        if kind == "CONSTRAINT" and name in known and self.session.server.mariadb:
            # Beside other clauses, it sometimes keeps the key without a word.
            raise NotUnderstood("it drops a foreign key as a constraint")
        if kind == "CONSTRAINT" or (kind != "CHECK" and (name in known or not conditional)):
            self.alteration.dropped_keys.add((kind, name))

    def _replace(self, renames: bool) -> None:
        cursor, indexes = self.cursor, len(self.clauses.indexes)
        cursor.accept("COLUMN")
        conditional = cursor.accept("IF EXISTS")
        was = self.column_name() if renames else None
        column = self.column()
        column.was = was or column.name
        if conditional and len(self.clauses.indexes) > indexes:
            raise NotUnderstood("a column with a key is changed if it exists")
        if self._is_absent(conditional, column.was):
            self.clauses.columns.pop()

    def _alter(self) -> None:
        cursor = self.cursor
        if cursor.accept("INDEX", "KEY", "CHECK", "CONSTRAINT"):
            self.pass_options()
            return
        cursor.accept("COLUMN")
        conditional, name = cursor.accept("IF EXISTS"), self.column_name()
        action = cursor.expect("SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE")
        default = read_default(cursor) if action == "SET DEFAULT" else None
        if "DEFAULT" in action and not self._is_absent(conditional, name):
            self.alteration.defaults[name.lower()] = default

    def _rename(self) -> None:
        cursor, alteration = self.cursor, self.alteration
        kind = cursor.accept("COLUMN", "INDEX", "KEY")
        if not kind:
            cursor.accept("TO", "AS", "=")
            alteration.new_name = self.session.table_name(cursor)
            return
        conditional, old = cursor.accept("IF EXISTS"), cursor.name().lower()
        cursor.expect("TO")
        new = cursor.name()
        if kind == "COLUMN" and not self._is_absent(conditional, old):
            alteration.renamed_columns[old] = new
        elif kind != "COLUMN" and (old in self._indexes or not conditional):
            alteration.renamed_indexes[old] = new

    def _convert(self) -> None:
        charset = read_encoding(self.cursor, Encoding())
        if not charset:
            raise NotUnderstood("expected a character set")
        collation = self.cursor.setting() if self.cursor.accept("COLLATE") else None
        self.alteration.convert_to = Encoding(charset.charset, collation)

    def _partition_operation(self) -> bool:
        """Read a partition operation that moves or removes rows, if one comes next."""
        cursor, session, effects = self.cursor, self.session, self.alteration.effects
        if cursor.accept("TRUNCATE PARTITION ALL"):
            effects.append(Truncated(self.table))
        elif operation := cursor.accept(*_REWRITING):
            effects.append(Rewritten(self.table, f"ALTER TABLE {operation} logs no rows"))
        elif cursor.accept("REORGANIZE PARTITION"):
            # Ranges must stay covered, but the rows of a value that no list keeps are deleted.
            if any(token.upper == "IN" for token in cursor.rest()):
                effects.append(Rewritten(self.table, "REORGANIZE PARTITION logs no rows"))
        elif operation := cursor.accept("EXCHANGE PARTITION", "CONVERT PARTITION"):
            cursor.name()
            cursor.expect("WITH TABLE", "TO TABLE")
            other, reason = session.table_name(cursor), f"{operation} logs no rows"
            exchange = operation.startswith("EXCHANGE")
            effects.append(Rewritten(self.table, reason))
            effects.append(Rewritten(other, reason) if exchange else Unknown(other, reason))
        elif cursor.accept("CONVERT TABLE"):
            effects.append(Rewritten(self.table, "CONVERT TABLE logs no rows"))
            effects.append(Dropped(session.table_name(cursor)))
        else:
            return False
        return True
