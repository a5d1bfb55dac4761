"""What shop.orders, shop_changes.orders, shop_daily.orders and shop_history.orders select."""

from zoneinfo import ZoneInfo

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import string
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.model.days import day_of, to_datetime
from cdc_assets.model.stream import Table
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT, DERIVED
from cdc_assets.tables.relations import Relation, not_loaded


def find(lake: Lake, name: str, source: str | None = None) -> tuple[DerivedTable, list[Table]]:
    """Find the tables of an SQL name or pattern. A table's own name wins over a suffix."""
    try:
        return CURRENT, lake.tables(source, [name], retired=True)
    except ConfigError:
        for kind in DERIVED:
            if (base := without_suffix(name, kind)) != name:
                return kind, lake.tables(source, [base], retired=True)
        raise


def without_suffix(name: str, kind: DerivedTable) -> str:
    database, dot, table = name.partition(".")
    return f"{database.removesuffix(kind.suffix)}{dot}{table}"


def select_of(
    relation: Relation, engine: DuckDB, kind: DerivedTable, ts: int | None = None
) -> str | None:
    """Select one kind of a table's rows, now or at a time. None if there are none of that kind."""
    if kind is CURRENT:
        return relation.current(engine) if ts is None else relation.as_of(engine, ts)
    lake, day = engine.lake, relation.day_column(engine.lake)
    zone = lake.config.lake.timezone
    if kind is CHANGES:
        dt = f"STRFTIME(TIMEZONE({string(zone)}, _cdc_ts), '%Y-%m-%d')"
        select: str | None = f"SELECT *, {dt} AS {day} FROM ({relation.changes(engine)})"
    else:
        select = relation.by_day(engine, kind) if kind.by_day else relation.stored(engine, kind)
    if ts is None or select is None:
        return select
    _require_captured(lake, relation, ts)
    if kind is CHANGES:
        return f"SELECT * FROM ({select}) WHERE EPOCH_US(_cdc_ts) <= {ts}"
    if kind.by_day:
        return f"SELECT * FROM ({select}) WHERE {day} < {string(day_of(ts, zone))}"
    # A version that ended later was still valid then.
    ended = f"CASE WHEN EPOCH_US(_cdc_valid_to) <= {ts} THEN _cdc_valid_to END"
    return (
        f"SELECT * REPLACE ({ended} AS _cdc_valid_to) FROM ({select}) "
        f"WHERE EPOCH_US(_cdc_valid_from) <= {ts}"
    )


def not_built(relation: Relation, kind: DerivedTable) -> CdcError:
    if kind in (CURRENT, CHANGES):
        return not_loaded(relation)
    return CdcError(
        f"The lake has no table {relation.name.database}{kind.suffix}.{relation.name.table}.",
        f"Set `{kind.name}: true` under tables.{relation.name}, and run: cdc-assets sync",
    )


def _require_captured(lake: Lake, relation: Relation, ts: int) -> None:
    sources = {table.source for table in relation.tables if not table.retired}
    known = min((lake.source_by_id(each).checkpoint.watermark for each in sources), default=ts)
    if ts > known:
        until = to_datetime(known).astimezone(ZoneInfo(lake.config.lake.timezone))
        raise CdcError(
            f"The source of {relation.name} has been read only up to {until.isoformat(' ')}.",
            "Choose an earlier time, or run: cdc-assets sync",
        )
