"""Whether a lake that follows a producer equals MySQL, or else says that it may not."""

from cdc_assets.errors import CdcError
from cdc_assets.model.definition import TableName
from cdc_assets.steps.read import read
from tests.pipeline import assert_equals_source


def verdicts(downstream, server, databases):
    """Judge each table of MySQL's or the lake's: equal, flagged, absent, or how it is wrong."""
    lake, found = downstream.lake(), {}
    tables = {table.name: table for table in lake.tables() if table.name.database in databases}
    for database in databases:
        for name, kind in server.sql(f"SHOW FULL TABLES FROM {database}"):
            if kind != "VIEW":
                found[TableName(database, name)] = "absent"
    for name, table in tables.items():
        if table.incomplete or table.stale:
            found[name] = "flagged"
            print(name, table.incomplete or table.stale)
        elif name not in found:
            found[name] = "wrong: MySQL has no such table"
        else:
            try:
                assert_equals_source(read(lake, str(name)), server, *name)
                found[name] = "equal"
            except (AssertionError, CdcError, ValueError, ArithmeticError) as error:
                found[name] = f"wrong: {error}"
    return {str(name): verdict for name, verdict in found.items()}


def wrong(found):
    return {name: each for name, each in found.items() if each not in ("equal", "flagged")}
