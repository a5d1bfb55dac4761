"""The labels of ENUM and SET columns as the server stores them, which it does not always print.

It prints "?" for a character that utf8mb3 lacks. And CONVERT TO CHARACTER SET keeps a label's
bytes, which may then be no text: such a label is printed cut short, with no sign of that.
"""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.mysql.connection import Connection, ServerError, quote, quote_table
from cdc_assets.mysql.ddl.column_types import character_bytes

_MAX_SET_VALUES = 10_000


def with_stored_labels(
    conn: Connection, name: TableName, column: ColumnDefinition, previous: TableDefinition | None
) -> ColumnDefinition:
    """Correct a described column's labels. Those that cannot be had are marked as unsure."""
    unsure = {*column.unsure_labels, *_suspects(column, previous)}
    stored: dict[int, str] = {}
    # Whatever fails here, as when an ALTER has come between, stays marked as unsure.
    with contextlib.suppress(ServerError):
        if unsure or character_bytes(column.type.charset) > 1:
            stored = _by_number(conn, name, column)
        if not stored and _printed_too_short(conn, name, column):
            unsure = set(range(len(column.type.labels)))
        if unsure and not stored:
            stored = _from_rows(conn, name, column, unsure)
    labels = tuple(stored.get(place, label) for place, label in enumerate(column.type.labels))
    unsure -= stored.keys()
    if column.default and (unsure or labels != column.type.labels):
        if column.implicit and 0 not in unsure:
            column = replace(column, default=labels[0])
        elif column.default not in stored.values():
            column = replace(column, default=None, computed=True, implicit=False)
    kind = replace(column.type, labels=labels)
    return replace(column, type=kind, unsure_labels=tuple(sorted(unsure)))


def _suspects(column: ColumnDefinition, previous: TableDefinition | None) -> Iterator[int]:
    """Yield the places of the labels that may be cut short, by the table's last definition."""
    before = previous.columns if previous else ()
    labels = column.type.labels
    for old in [each for each in before if each.name == column.name] or before:
        for place, (was, label) in enumerate(zip(old.type.labels, labels, strict=False)):
            converted = old.type.charset != column.type.charset and was != label
            if converted or "\ufffd" in was or place in old.unsure_labels:
                yield place


def _printed_too_short(conn: Connection, name: TableName, column: ColumnDefinition) -> bool:
    """Tell whether the column's longest value has more characters than its printed labels give."""
    labels = column.type.labels
    if column.type.charset not in ("utf8mb4", "utf8mb3"):
        return False
    rows = conn.query(
        "SELECT character_maximum_length FROM information_schema.columns"
        " WHERE table_schema = %s AND table_name = %s AND column_name = %s",
        *name,
        column.name,
    )
    longest = max(labels, key=len) if column.type.name == "enum" else ",".join(labels)
    return len(rows) == 1 and rows[0][0] > len(longest)


def _by_number(conn: Connection, name: TableName, column: ColumnDefinition) -> dict[int, str]:
    """Get every label without reading a row, where a recursive query keeps a column's type."""
    if not conn.mariadb and conn.version < (9,):
        return {}
    limit = "max_recursive_iterations" if conn.mariadb else "cte_max_recursion_depth"
    count = len(column.type.labels)
    conn.query(f"SET {limit} = {count + 1000}")
    number = "n" if column.type.name == "enum" else "1 << (n - 1)"
    rows = conn.query(
        f"WITH RECURSIVE c (n, label) AS (SELECT CAST(0 AS UNSIGNED) | 0, t.{quote(column.name)}"
        f" FROM (SELECT 1) one LEFT JOIN {quote_table(name)} t ON FALSE"
        f" UNION ALL SELECT n + 1, IF(n, {number}, 0) | 0 FROM c WHERE n <= {count})"
        " SELECT HEX(label) FROM c WHERE n ORDER BY n"
    )
    # The number 0 stands for no label, unless the server has made the column plain text.
    zero, *values = (value for (value,) in rows)
    if zero != "" or None in values:
        return {}
    # MariaDB gives empty text for the later members of a wide SET.
    if any(label and not value for label, value in zip(column.type.labels, values, strict=False)):
        return {}
    return dict(enumerate(_texts(column, values)))


def _from_rows(
    conn: Connection, name: TableName, column: ColumnDefinition, places: set[int]
) -> dict[int, str]:
    """Get those of the labels at these places that some row holds."""
    enum, value = column.type.name == "enum", quote(column.name)
    number = f"CAST({value} AS UNSIGNED)"
    if enum:
        wanted = f"IN ({', '.join(str(place + 1) for place in places)})"
    else:
        wanted = f"& {sum(1 << place for place in places)}"
    milliseconds = int(conn.source.timeout.total_seconds() * 500)
    rows = conn.query(
        f"SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ DISTINCT {number}, HEX({value})"
        f" FROM {quote_table(name)} WHERE {number} {wanted}"
        f" LIMIT {len(places) if enum else _MAX_SET_VALUES}"
    )
    found = {}
    for (held, _), text in zip(rows, _texts(column, [each for _, each in rows]), strict=True):
        bits = [place for place in range(64) if held >> place & 1]
        if enum:
            found[held - 1] = text
        elif text.count(",") + 1 == len(bits):
            found |= dict(zip(bits, text.split(","), strict=True))
    return found


def _texts(column: ColumnDefinition, values: list[str]) -> list[str]:
    """Decode labels, given in hex, as a snapshot does."""
    labels = [bytes.fromhex(value) for value in values]
    if not labels or column.type.charset in ("utf8mb4", "utf8mb3", "binary"):
        return [label.decode(errors="replace") for label in labels]
    from cdc_assets.mysql.decode.columns import ColumnBuilder, cells_of, text_reading

    builder = ColumnBuilder([column], [text_reading(column.type.charset)])
    rows, _ = builder.build(*cells_of(labels))
    return list(rows.columns[0].to_pylist())
