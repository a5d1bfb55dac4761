"""Querying the lake."""

import logging
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from datetime import datetime

import duckdb
import pyarrow as pa

from cdc_assets.catalog.duckdb import create_views, lists_tables, plan_pruning
from cdc_assets.config.base import suggest
from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import quote
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake, shards
from cdc_assets.model.stream import Table
from cdc_assets.steps.merge import merge_faults
from cdc_assets.tables.as_of import parse_time
from cdc_assets.tables.registry import DERIVED
from cdc_assets.tables.relations import Relation, not_loaded

log = logging.getLogger(__name__)
_MISSING = re.compile(r'Catalog Error: Table with name "?(.+?)"? does not exist')
_VIEWS = "FROM duckdb_views() WHERE NOT internal ORDER BY name"
# DuckDB's own answers leave out every schema but the current one, which is empty here.
_SHOW = {
    "show tables": f"SELECT schema_name || '.' || view_name AS name {_VIEWS}",
    "show databases": f"SELECT DISTINCT schema_name AS name {_VIEWS}",
}


def read(lake: Lake, name: str, as_of: datetime | str | None = None) -> pa.Table:
    """Read all that has an SQL name, as it is or as it was at a time."""
    try:
        tables = lake.tables(only=[name], retired=True)
    except ConfigError:
        database, _, table = name.partition(".")
        if not any(kind.suffix and database.endswith(kind.suffix) for kind in DERIVED):
            raise
        return pa.concat_tables(sql(lake, f"SELECT * FROM {quote(database)}.{quote(table)}", as_of))
    joined = {str(each): each for each in shards.joined(lake, retired=True)}
    if name in joined:
        relation = Relation(joined[name], [each for each in tables if each.schema], joined=True)
    elif len(tables) == 1:
        relation = Relation(tables[0].name, tables)
    else:
        raise ConfigError(f"{name} names several tables: {', '.join(each.id for each in tables)}.")
    with DuckDB(lake) as engine:
        if as_of is None:
            _warn_if_stale(lake, (t for t in tables if not (relation.joined and t.retired)))
            select = relation.current(engine)
        elif not (select := relation.as_of(engine, parse_time(as_of, lake.config.lake.timezone))):
            raise CdcError(f"There was no table {name} at {as_of}. Choose another time.")
        if select is None and all(table.changes_only for table in tables):
            raise CdcError(tables[0].why_no_rows)
        if select is None:
            raise not_loaded(relation)
        return pa.concat_tables(engine.tables(select))


def sql(lake: Lake, query: str, as_of: datetime | str | None = None) -> Iterator[pa.Table]:
    """Yield the result in pieces, of which there is at least one."""
    if not (words := query.lower().replace(";", " ").split()):
        raise ConfigError("The query is empty. To list the tables, give: SHOW TABLES")
    query = _SHOW.get(" ".join(words), query)
    if as_of is None:
        with (
            closing(plan_pruning(lake, query)) as pruning,
            closing(_run(lake, query, None, pruning.skipped)) as pieces,
        ):
            first = next(pieces)
            if pruning.still_holds():
                yield first
                yield from pieces
                return
    yield from _run(lake, query, as_of, frozenset())


def _run(
    lake: Lake, query: str, as_of: datetime | str | None, skipped: frozenset[str]
) -> Generator[pa.Table, None, None]:
    ts = None if as_of is None else parse_time(as_of, lake.config.lake.timezone)
    with DuckDB(lake, queries=True) as engine:
        views = create_views(engine, query, ts, skipped)
        if ts is None:
            _warn_if_stale(lake, views.tables.values())
        elif views.refused and lists_tables(query):
            for (database, name), why in views.refused.items():
                log.warning("%s.%s is left out. %s", database, name, why)
        try:
            yield from engine.tables(query)
        except (duckdb.Error, OSError) as error:
            if not (missing := _MISSING.match(str(error))):
                raise CdcError(str(error)) from None
            for (database, name), why in views.refused.items():
                if missing[1].lower() in (name, f"{database}.{name}"):
                    raise why from None
            if ts is not None:
                raise CdcError(
                    f"There was no table {missing[1]} at {as_of}.",
                    "To list those of that time, give: SHOW TABLES",
                ) from None
            raise CdcError(_no_table(lake, missing[1])) from None


def _no_table(lake: Lake, name: str) -> str:
    tables = {str(table.name).lower(): table for table in lake.tables()}
    database, _, rest = name.lower().partition(".")
    base, _, layer = database.rpartition("_")
    if name.lower() in tables and tables[name.lower()].changes_only:
        fix = tables[name.lower()].why_no_rows
    elif name.lower() in tables:
        fix = f"If `cdc-assets status` shows it as loaded, call it {tables[name.lower()].id}."
    elif layer in ("daily", "history") and (table := tables.get(f"{base}.{rest}")):
        fix = f"Set `{layer}: true` under tables.{table.name}, and run: cdc-assets sync"
    else:
        fix = suggest(name, tables) if tables else "Run: cdc-assets sync"
    return f"The lake has no table {name}. {fix}"


def _warn_if_stale(lake: Lake, tables: Iterable[Table]) -> None:
    unmerged = merge_faults(lake)
    for table in tables:
        retired = table.retired and f"It is retired: {table.retired}."
        if why := table.stale or unmerged.get(table.id) or retired:
            log.warning("%s may not have the source's rows. %s", table.name, why)
