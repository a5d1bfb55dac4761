"""Writes whose rows the binlog does not hold: which tables to compare with MySQL, and how often.

The catalog can show that a write in statement format reached no captured table. But it shows
today's triggers, views and functions. So its answer is kept as an assumption until capture has read
the log up to the moment of asking, and is given up if that stretch drops or replaces one of them.
"""

import logging
import math
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.errors import Fault, FaultKind
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.stream import RepairRequest
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.ddl.effects import Rewritten, StatementWrite
from cdc_assets.mysql.events import Statement
from cdc_assets.mysql.server import log_end
from cdc_assets.mysql.side_effects import SideEffects
from cdc_assets.sources.mysql.state import Assumptions
from cdc_assets.sources.mysql.tables import BinlogTables

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block

logger = logging.getLogger(__name__)
# Comparisons may take a tenth of the time, after a first half minute of them.
_PAUSE_FACTOR = 10
_BURST_SECONDS = 30
_ROUTINE = re.compile(r"\b(function|package)\b|\bprocedure\b.*\breplace\b", re.I | re.S)
_FIX = "Set binlog_format to ROW in the session that writes"


def on_statement_write(tables: BinlogTables, effect: Rewritten, catalog: SideEffects) -> None:
    """Ask for a comparison of each table that a write in statement format may have changed."""
    write = effect.write
    assert write
    targets = (effect.name,) if effect.name else write.targets
    written = " and ".join(map(str, targets))
    reason = f"a write to {written or 'some table'} was logged as a statement"
    tables.request_comparison(targets, f"{reason}. {_FIX}")
    if effect.name or _declared_harmless(tables, write):
        return
    if why := catalog.possible(write):
        declare = f", or if it changes no other table, put {written} under harmless_writes"
        fix = _FIX + declare if written else _FIX
        tables.request_comparison(None, f"{reason}, and {why}. {fix}")
    else:
        assume(tables, named=(*write.targets, *write.reads), any_table=True)


def on_skipped_rows(tables: BinlogTables, name: TableName, engine: str | None) -> None:
    """Ask to repair the tables that the rows of one which is not followed may have reached."""
    tables.cascades.repair_children(name, f"changes of {name} could not be followed")
    if engine == "mrg_myisam":
        parts = [each for each in tables if tables[each].engine == "myisam"]
        tables.request_comparison(parts, f"{name}, a MERGE table, was written to")


def on_mariadb_rows(tables: BinlogTables, block: "Block") -> None:
    """Note the partial images, which the reader trusts while no stored function runs a REPLACE."""
    partial = [each.table for each in block.tables if each.missing is not None]
    if partial and tables.state.functions_may_replace:
        assume(tables, spared=partial)


def may_create_replacing_function(statement: Statement) -> bool:
    """Tell whether a function may run a REPLACE after this statement, although none did before."""
    return _ROUTINE.search(statement.sql) is not None


def _declared_harmless(tables: BinlogTables, write: StatementWrite) -> bool:
    patterns, matches = tables.settings.harmless_writes, tables.settings.matches
    declared = (any(matches(each, name) for each in patterns) for name in write.targets)
    return bool(write.targets) and all(declared)


def assume(
    tables: BinlogTables,
    named: Iterable[TableName] = (),
    spared: Iterable[TableName] = (),
    any_table: bool = False,
) -> None:
    """Note that the catalog's word on the `named` tables, or on routines, has spared a repair."""
    earlier = list(tables.state.assumptions)
    old = Assumptions(tables.writer.seq, tables.writer.watermark)
    if earlier and earlier[-1].until is None:
        old = earlier.pop()
    new = replace(
        old,
        named=old.named.union(named),
        spared=old.spared.union(spared),
        any_table=old.any_table or any_table,
    )
    tables.state = replace(tables.state, assumptions=(*earlier, new))


def give_up_assumptions(tables: BinlogTables) -> None:
    """Ask for the comparisons that were spared, since the catalog no longer showed what ran."""
    reason = "a trigger, view or routine was dropped before its writes had been read"
    for assumed in tables.state.assumptions:
        request = RepairRequest(assumed.seq, assumed.ts, reason)
        tables.add_comparisons(tables if assumed.any_table else assumed.spared, request)
    tables.state = replace(tables.state, assumptions=())


def settle_assumptions(tables: BinlogTables, conn: Connection, position: BinlogPosition) -> None:
    """Before a commit, note how far its assumptions reach, and drop those that are passed."""
    left = []
    for assumed in tables.state.assumptions:
        until = assumed.until or log_end(conn)
        if not position.covers(until):
            left.append(replace(assumed, until=until))
    tables.state = replace(tables.state, assumptions=tuple(left))


def seconds_until_comparison(tables: BinlogTables) -> float:
    """Tell how long MySQL is still to be left in peace, after the earlier comparisons."""
    return max(0, tables.state.compared_ahead - time.time() - _BURST_SECONDS * _PAUSE_FACTOR)


def comparisons_due(tables: BinlogTables) -> set[str]:
    """List the ids of the deferrable requests that may be answered now."""
    if seconds_until_comparison(tables):
        return set()
    return {each.id for table in tables.live() for each in table.repairs if each.deferrable}


def charge_comparison(tables: BinlogTables, seconds: float) -> None:
    """Put the next comparison off, in proportion to the time that one has taken."""
    ahead = max(tables.state.compared_ahead, time.time()) + seconds * _PAUSE_FACTOR
    tables.state = replace(tables.state, compared_ahead=ahead)


def report_waiting(tables: BinlogTables, postponed: bool) -> list[Fault]:
    """Tell of the comparisons that are left: as a fault if none was made, else as a warning."""
    waiting = [
        (table.name, request.reason)
        for table in tables.live()
        for request in table.repairs
        if request.deferrable and not table.snapshot_request
    ]
    if not waiting:
        return []
    (name, reason), count = waiting[-1], len(dict(waiting))
    others = f" and {count - 1:,} more" if count > 1 else ""
    text = f"{name}{others} must be compared with MySQL again: {reason}."
    if not postponed:
        logger.warning("%s", text)
        return []
    minutes = math.ceil(seconds_until_comparison(tables) / 60)
    return [Fault(FaultKind.FAILED, text, f"To spare the server, that waits for {minutes} min.")]
