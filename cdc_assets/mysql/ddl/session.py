"""The settings under which a statement ran."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, NotUnderstood, SqlMode, Token, tokenize
from cdc_assets.mysql.ddl.traits import ServerTraits, modern_name
from cdc_assets.mysql.events import Statement

# Their ASCII characters take more than one byte.
WIDE = frozenset({"ucs2", "utf16", "utf16le", "utf32"})


@dataclass(frozen=True)
class Encoding:
    """A character set and a collation as a statement gives them: either may be left out."""

    charset: str | None = None
    collation: str | None = None


def charset_of(collation: str) -> str:
    return collation.partition("_")[0]


@dataclass(frozen=True)
class DdlSession:
    statement: Statement
    server: ServerTraits
    definitions: Mapping[TableName, TableDefinition] = field(default_factory=dict)
    databases: Mapping[str, str] = field(default_factory=dict)
    # The tables whose foreign keys may refer to a table.
    children: Callable[[TableName], Iterable[TableName]] = lambda _: ()
    # The server printed the statement, which rounds a FLOAT and puts "?" for some characters.
    printed: bool = False

    def cursor(self) -> Cursor:
        statement, server = self.statement, self.server
        tokens = tokenize(statement.sql, statement.sql_mode, server.version, server.mariadb)
        return Cursor(map(self._as_received, tokens))

    def _as_received(self, token: Token) -> Token:
        """Put U+FFFD for each character of a literal that the server may have read otherwise."""
        if token.kind is not Kind.STRING:
            return token
        client, connection = self.statement.client_charset, self.statement.connection_charset
        if {client, connection} & {*WIDE, "swe7"}:
            # Even plain letters have other bytes there.
            return token._replace(text=token.text + "\ufffd")
        if client == "binary" or connection not in (client, "utf8mb4", "utf8mb3"):
            return token._replace(text=re.sub(r"[^\0-\x7f]", "\ufffd", token.text))
        if "utf8mb3" in (client, connection):
            return token._replace(text=re.sub(r"[^\0-\uffff]", "\ufffd", token.text))
        return token

    def mode(self, flags: SqlMode) -> bool:
        return bool(self.statement.sql_mode & flags)

    @property
    def explicit_timestamp_defaults(self) -> bool:
        logged = self.statement.explicit_timestamp_defaults
        return self.server.explicit_timestamp_defaults if logged is None else logged

    def database(self, name: str) -> str:
        fold = self.server.fold
        if self.server.lower_case_table_names == 2:
            return next((known for known in self.databases if fold(known) == fold(name)), name)
        return fold(name) if self.server.folds_names else name

    def table_name(self, cursor: Cursor, database: str | None = None) -> TableName:
        """Read a table's name, in the letter case of the server's catalog."""
        cursor.accept(".")
        database, table = database or self.statement.database, cursor.name()
        if cursor.accept("."):
            database, table = table, cursor.name()
        fold = self.server.fold
        if self.server.lower_case_table_names == 1:
            table = fold(table)
        name = TableName(self.database(database), table)
        if self.server.lower_case_table_names == 2:
            for known in self.definitions:
                if (known.database, fold(known.table)) == (name.database, fold(table)):
                    return known
        return name

    def collation(self, given: Encoding, inherited: str | None) -> str | None:
        """Resolve a collation. Return None if it is inherited from one that is not known."""
        charset = given.charset and modern_name(given.charset)
        if given.collation and given.collation != "default":
            if not given.collation.startswith("uca1400"):
                return modern_name(given.collation)
            # MariaDB's collations that go with any Unicode character set.
            charset = charset or (inherited and charset_of(inherited))
            return charset and f"{charset}_{given.collation}"
        if not charset or charset == "default":
            return inherited
        chosen = self.server.collations.get(self.statement.utf8mb4_collation or 0)
        if charset == "utf8mb4" and chosen:
            return chosen
        if charset not in self.server.default_collations:
            raise NotUnderstood("a character set is not known")
        return self.server.default_collations[charset]

    def zone(self, near: datetime) -> tzinfo | None:
        """Get the session's time zone around that time, if it is known."""
        name, server = self.statement.time_zone or "", self.server
        if name.upper() == "SYSTEM":
            if server.system_offset is None or near < server.system_offset_since:
                return None
            return timezone(timedelta(seconds=server.system_offset))
        if offset := re.fullmatch(r"([+-])([01]?[0-9]):([0-5][0-9])", name):
            east = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            return timezone(-east if offset[1] == "-" else east)
        try:
            return UTC if name == "UTC" else ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            return None
