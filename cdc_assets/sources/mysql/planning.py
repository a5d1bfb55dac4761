"""What a sync would read of a server, from its catalog alone."""

import math
import re
from collections.abc import Collection

from cdc_assets.config import Config
from cdc_assets.config.mysql import SYSTEM_DATABASES, MySQLSource
from cdc_assets.model.definition import TableName
from cdc_assets.model.plans import PlannedTable, SourcePlan
from cdc_assets.mysql.catalog import folds_names, list_tables, may_select
from cdc_assets.mysql.connection import Connection, connect
from cdc_assets.mysql.ranges import use_fresh_statistics
from cdc_assets.mysql.requirements import retention
from cdc_assets.privacy import masks
from cdc_assets.sources.mysql.discovery import check_patterns, why_unreadable

# A read over four connections, of rows that are in the server's memory, on two cores.
VALUES_A_SECOND, BYTES_A_SECOND, SECONDS_A_TABLE = 20e6, 250e6, 0.005
_PRIVATE = re.compile(
    r"passw|passphrase|secret|token|email|phone|mobile|birth|passport|iban|credit_?card"
    r"|card_?(no|num)|id_?card|tax_?id|salary|api_?key|(^|_)(pwd|ssn|dob|cvv|pin|salt|address)($|_)"
)
_OWN = f"table_schema NOT IN {tuple(sorted(SYSTEM_DATABASES))}"


def plan_reads(
    config: Config, name: str, settings: MySQLSource, loaded: Collection[TableName]
) -> SourcePlan:
    with connect(settings) as conn:
        check_patterns(conn, settings, loaded)
        if folds_names(conn):
            config, settings = config.with_lake([name], ()), settings.folded()
        sizes, columns, keyed = _catalog(conn)
        plan = SourcePlan(name, [], retention(conn)[0])
        for table in filter(settings.selects, list_tables(conn)):
            if table in loaded or not config.table(table).snapshot:
                continue
            rows, size = sizes.get(table, (0, 0))
            names = columns.get(table, [])
            masked = masks.configured(config, table, names)
            private = [c for c in names if c.lower() not in masked and _PRIVATE.search(c.lower())]
            seconds = _seconds(settings.replica or settings, rows, len(names), size)
            readable = may_select(conn, table) or not why_unreadable(conn, config, table)
            planned = PlannedTable(
                str(table), rows, size, seconds, table in keyed, readable, private
            )
            plan.tables.append(planned)
    return plan


def _seconds(settings: MySQLSource, rows: int, columns: int, size: int) -> float:
    unlimited = SECONDS_A_TABLE + max(rows * columns / VALUES_A_SECOND, size / BYTES_A_SECOND)
    return max(unlimited, rows / (settings.max_rows_per_second or math.inf))


def _catalog(
    conn: Connection,
) -> tuple[dict[TableName, tuple[int, int]], dict[TableName, list[str]], set[TableName]]:
    """Read each table's estimated rows and bytes, its columns, and whether it has a key."""
    use_fresh_statistics(conn)
    sizes = {
        TableName(database, table): (rows or 0, size or 0)
        for database, table, rows, size in conn.query(
            "SELECT table_schema, table_name, table_rows, data_length"
            f" FROM information_schema.tables WHERE {_OWN}"
        )
    }
    columns: dict[TableName, list[str]] = {}
    keyed = set()
    # The server shows a unique key without NULLs as PRI too, where there is no primary key.
    for database, table, column, is_key in conn.query(
        "SELECT table_schema, table_name, column_name, column_key = 'PRI'"
        f" FROM information_schema.columns WHERE {_OWN} ORDER BY ordinal_position"
    ):
        columns.setdefault(TableName(database, table), []).append(column)
        if is_key:
            keyed.add(TableName(database, table))
    return sizes, columns, keyed
