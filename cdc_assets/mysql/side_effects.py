"""Whether a write that was logged as a statement can have changed more than the tables it names.

The answers are today's. They hold for an earlier write unless a trigger, view, function or table
has been dropped or replaced since, which the caller must watch the binlog for.
"""

from functools import cached_property

from cdc_assets.model.definition import TableName
from cdc_assets.mysql.catalog import global_grant, tables_with_triggers
from cdc_assets.mysql.connection import Connection, ServerError
from cdc_assets.mysql.ddl.effects import UNREADABLE_WRITE, StatementWrite


class SideEffects:
    """Asks the catalog, and remembers its answers."""

    def __init__(self, conn: Connection) -> None:
        self._conn = conn
        self._engines: dict[TableName, str | None] = {}

    def possible(self, write: StatementWrite) -> str | None:
        """Say why the write may have changed other tables, or return None if it cannot have."""
        if write == UNREADABLE_WRITE:
            return "the tables that it wrote are not known"
        for name in write.targets:
            if self.engine(name) in (None, "mrg_myisam"):
                return f"{name} is no plain table that {self._conn.source.user} can see"
            if self._triggered is None:
                return f"{self._conn.source.user} cannot see whether {name} has a trigger"
            if name in self._triggered:
                return f"{name} has a trigger"
        functions = self._functions
        if write.calls and (functions is None or functions & write.calls):
            return "it may call a stored function"
        views = [name for name in write.reads if not self.engine(name)]
        if views and functions != set():
            return f"{views[0]} may be a view that calls a stored function"
        return None

    def engine(self, name: TableName) -> str | None:
        """Get a table's engine. A view has none."""
        if name not in self._engines:
            rows = self._conn.query(
                "SELECT table_schema, table_name, LOWER(engine) FROM information_schema.tables"
                " WHERE table_schema = %s AND table_name = %s",
                *name,
            )
            self._engines[name] = next((row[2] for row in rows if row[:2] == name), None)
        return self._engines[name]

    @cached_property
    def _triggered(self) -> set[TableName] | None:
        return tables_with_triggers(self._conn)

    @cached_property
    def _functions(self) -> set[str] | None:
        """Get the lower-case names of the stored functions, if the account can see them all."""
        conn = self._conn
        if conn.mariadb or conn.version < (8,):
            sql = "SELECT name, type FROM mysql.proc WHERE db <> 'sys' AND type <> 'PROCEDURE'"
        elif global_grant(conn, "SELECT"):
            sql = (
                "SELECT routine_name, routine_type FROM information_schema.routines"
                " WHERE routine_schema <> 'sys' AND routine_type = 'FUNCTION'"
            )
        else:
            return None
        try:
            rows = conn.query(sql)
        except ServerError:
            return None
        # A package hides its functions' names, and the server matches names without accents.
        if any(kind != "FUNCTION" or not name.isascii() for name, kind in rows):
            return None
        return {name.lower() for name, _ in rows}
