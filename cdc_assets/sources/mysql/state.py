"""What capture keeps of a MySQL source, besides its checkpoint and tables."""

from msgspec import Struct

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


STATE = Key("mysql", MySQLState)


def load_state(source: SourceLog) -> MySQLState:
    return source.log.get(STATE) or MySQLState()


def selection(settings: MySQLSource) -> tuple[tuple[str, ...], ...]:
    return settings.include, settings.exclude
