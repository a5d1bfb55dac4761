"""What capture keeps of a MySQL source, besides its checkpoint and tables."""

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.storage.log import Key

# The source's very first position.
BEGAN = Key("began", BinlogPosition)
MAX_TABLES = 50_000


class LostLog(Struct, frozen=True):
    """A stretch of time whose changes were gone before they could be read."""

    since: int
    until: int
    reason: str


class Assumptions(Struct, frozen=True, omit_defaults=True):
    """The repairs that one commit was spared on the catalog's word, since `seq` and `ts`."""

    seq: int
    ts: int
    # The end of the log when the catalog had last been asked. None until the next commit.
    until: BinlogPosition | None = None
    # The tables that it was asked about.
    named: frozenset[TableName] = frozenset()
    spared: frozenset[TableName] = frozenset()
    any_table: bool = False


class MySQLState(Struct, frozen=True, omit_defaults=True):
    # `include` and `exclude`, once every table that they select is known.
    selection: tuple[tuple[str, ...], ...] | None = None
    # How many of those are left out, since the source has too many.
    refused: int = 0
    # Each database's default collation.
    databases: dict[str, str] = {}
    # Tables that are not captured, but whose changes cascade into one that is, or that are about
    # to take one's place.
    watched: tuple[tuple[TableName, TableDefinition], ...] = ()
    # Tables whose definitions follow from DDL, and that the catalog has yet to confirm.
    altered: frozenset[TableName] = frozenset()
    lost: tuple[LostLog, ...] = ()
    # The last `selection` that was settled, and a digest of the account's grants at that time.
    last_selection: tuple[tuple[str, ...], ...] | None = None
    grants: str | None = None
    # Captured tables that the account can no longer see. Their changes are still taken in.
    hidden: frozenset[TableName] = frozenset()
    assumptions: tuple[Assumptions, ...] = ()
    # False while MariaDB is known to have no stored function that may run a REPLACE.
    functions_may_replace: bool = True
    # Seconds since 1970. Each comparison for a write in statement format moves it further on.
    compared_ahead: float = 0


STATE = Key("mysql", MySQLState)


def load_state(source: SourceLog) -> MySQLState:
    state = source.log.get(STATE) or MySQLState()
    return replace(state, last_selection=state.selection or state.last_selection)


def selection(settings: MySQLSource) -> tuple[tuple[str, ...], ...]:
    return settings.include, settings.exclude
