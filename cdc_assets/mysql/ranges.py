"""Cutting a table into ranges of its key, in the server's own order."""

from itertools import takewhile

from msgspec.structs import replace

from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.model.types import INTEGER_BITS, ColumnType
from cdc_assets.mysql.connection import Connection, quote, quote_table
from cdc_assets.mysql.decode import Mismatch
from cdc_assets.mysql.tables import literals, select
from cdc_assets.mysql.throttle import bulk_read, wait_for_calm

# SQL literals for the first columns of the key. An empty one is the table's start or its end.
Bound = tuple[str, ...]

# An integer key with no more values than this for each row is cut by arithmetic alone.
_DENSE = 4
# An index serves no range of a SET, and loses rows at the limits of a FLOAT(M,D).
_UNCUT = ("set", "float", "double")
_ENUM_NUMBER = ColumnType("bigint", unsigned=True)


class KeyRanges:
    """Finds each range from the end of the last, so that every query is short.

    The ranges cover the table exactly once, whatever is written meanwhile. The server's
    statistics only decide their size.
    """

    def __init__(
        self,
        conn: Connection,
        name: TableName,
        definition: TableDefinition,
        rows_each: int,
        bytes_each: int | None = None,
    ) -> None:
        self._table = quote_table(name)
        self._key = [definition.columns[definition.index(part)] for part in definition.key]
        self._rows_each = rows_each
        self._steps: range | None = None
        self._sorted = self._key
        self._before: dict[Bound, Bound] = {}
        rows, row_bytes = _statistics(conn, name)
        self.estimated_rows = rows
        if not self._key:
            return
        if bytes_each and row_bytes:
            self._rows_each = max(1, min(rows_each, bytes_each // row_bytes))
        self._sorted = self._sorted_columns(conn)
        if len(self._key) == len(self._sorted) == 1 and self._key[0].type.name in INTEGER_BITS:
            column = quote(self._key[0].name)
            [(least, most)] = conn.query(f"SELECT MIN({column}), MAX({column}) FROM {self._table}")
            if least is not None and most - least < _DENSE * max(rows, self._rows_each):
                step = self._rows_each * (most - least + 1) // max(rows, 1)
                step = min(max(step, self._rows_each), _DENSE * self._rows_each)
                self._steps = range(least - 1, most, step)

    def after(self, conn: Connection, low: Bound) -> Bound:
        """Find the last key of the range that follows `low`."""
        if self._steps is not None:
            high = max(int(low[0]), self._steps.start) if low else self._steps.start
            high += self._steps.step
            return (str(high),) if high < self._steps.stop else ()
        if not self._sorted:
            return ()
        columns = [_as_ordered(column) for column in self._sorted]
        sql = self._probe(self._sorted, low)
        wait_for_calm(conn)
        for rows in list(select(conn, sql, columns)):
            bound = tuple(
                literals(column.type, rows.columns[index], rows.raw.get(index))[0]
                for index, column in enumerate(columns)
            )
            # As when an ALTER has given it another character set. The ranges would never end.
            if bound == low or self._before.setdefault(bound, low) != low:
                raise Mismatch("its key does not sort as its type says")
            return bound
        return ()

    def where(self, low: Bound, high: Bound) -> str:
        """Build the condition for the keys above `low`, up to and with `high`."""
        sides = ((low, ">", ">"), (high, "<", "<="))
        return " AND ".join(self._beyond(*side) for side in sides if side[0])

    def _beyond(self, bound: Bound, strictly: str, at_last: str) -> str:
        # The server uses no index for (a, b) > (1, 2).
        *leading, last = zip(self._key, bound, strict=False)
        condition = _compare(*last, at_last)
        for column, value in reversed(leading):
            tied = f"{_compare(column, value, '=')} AND {condition}"
            condition = f"({_compare(column, value, strictly)} OR {tied})"
        return condition

    def _probe(self, columns: list[ColumnDefinition], low: Bound) -> str:
        names = [quote(column.name) for column in columns]
        values = [
            f"{name} | 0" if column.type.name == "enum" else name
            for name, column in zip(names, columns, strict=True)
        ]
        return (
            f"SELECT {', '.join(values)} FROM {self._table} WHERE {self.where(low, ()) or 'TRUE'}"
            f" ORDER BY {', '.join(names)} LIMIT 1 OFFSET {self._rows_each - 1}"
        )

    def _sorted_columns(self, conn: Connection) -> list[ColumnDefinition]:
        """List the first key columns that an index gives in order: no prefix, and no hash."""
        columns = list(takewhile(lambda column: column.type.name not in _UNCUT, self._key))
        # MySQL's explain_format may ask for a tree, which words a sort otherwise.
        explain = "EXPLAIN" if conn.mariadb else "EXPLAIN FORMAT=TRADITIONAL"
        while columns:
            names = ", ".join(quote(column.name) for column in columns)
            plan = conn.query(f"{explain} SELECT 1 FROM {self._table} ORDER BY {names} LIMIT 1")
            if "filesort" not in str(plan[0][-1]):
                break
            columns = columns[:-1]
        return columns


def key_ranges(
    conn: Connection, name: TableName, definition: TableDefinition, rows_each: int
) -> list[str]:
    """List conditions for `read_rows` that together cover the table."""
    ranges = KeyRanges(conn, name, definition, rows_each)
    conditions: list[str] = []
    low: Bound = ()
    while low or not conditions:
        # All the bounds are found at once, which takes a scan of the key.
        with bulk_read(conn) as pace:
            high = ranges.after(conn, low)
            pace.owe(rows_each if high else 0)
        conditions.append(ranges.where(low, high))
        low = high
    return conditions


def use_fresh_statistics(conn: Connection) -> None:
    """Have this session pass over the table sizes that MySQL 8 keeps for a day."""
    if not conn.mariadb and conn.version >= (8,):
        conn.query("SET information_schema_stats_expiry = 0")


def _statistics(conn: Connection, name: TableName) -> tuple[int, int]:
    """Get the server's estimate of the number of rows, and of the size of one."""
    use_fresh_statistics(conn)
    found = conn.query(
        "SELECT table_rows, avg_row_length FROM information_schema.tables"
        " WHERE table_schema = %s AND table_name = %s",
        *name,
    )
    rows, row_bytes = found[0] if found else (0, 0)
    return rows or 0, row_bytes or 0


def _as_ordered(column: ColumnDefinition) -> ColumnDefinition:
    return replace(column, type=_ENUM_NUMBER) if column.type.name == "enum" else column


def _compare(column: ColumnDefinition, value: str, operator: str) -> str:
    if column.type.name != "enum" or operator == "=":
        return f"{quote(column.name)} {operator} {value}"
    # An ENUM sorts by its number, but its index serves only equality.
    if operator == ">":
        numbers = range(int(value) + 1, len(column.type.labels) + 1)
    else:
        numbers = range(int(value) + 1 if operator == "<=" else int(value))
    return f"{quote(column.name)} IN ({', '.join(map(str, numbers))})" if numbers else "FALSE"
