"""The embedded catalog. Its views are made from the commit logs whenever they are asked for."""

import re
from collections import Counter
from collections.abc import Iterator

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import quote, string
from cdc_assets.lake import Lake, shards
from cdc_assets.model.stream import Table
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT, DERIVED
from cdc_assets.tables.relations import Relation

_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|pg_catalog)\b", re.IGNORECASE)


def create_views(engine: DuckDB, query: str | None = None) -> list[Table]:
    """Give the engine a view of every table, or of those that a query may name. Returns these."""
    text = None if query is None or _LISTS_TABLES.search(query) else query.lower()
    used: dict[str, Table] = {}
    for database, name, relation in _names(engine.lake):
        for kind in DERIVED if _mentions(text, name) else ():
            if not _mentions(text, database + kind.suffix):
                continue
            used |= {
                each.id: each for each in relation.tables if not (relation.joined and each.retired)
            }
            if select := _select(relation, engine, kind):
                schema = f"memory.{quote(database + kind.suffix)}"
                engine.rows(
                    f"CREATE SCHEMA IF NOT EXISTS {schema}; "
                    f"CREATE VIEW IF NOT EXISTS {schema}.{quote(name)} AS {select}"
                )
    return list(used.values())


def _mentions(text: str | None, name: str) -> bool:
    word = name.lower().replace('"', '""')
    return text is None or (
        word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))
    )


def _names(lake: Lake) -> Iterator[tuple[str, str, Relation]]:
    """Each table goes by its id, and also by its own name where SQL can tell that from others."""
    joined = shards.joined(lake, retired=True)
    by_id = {
        each.id: Relation(each.name, [each]) for each in lake.tables(retired=True) if each.schema
    }
    # A joined table has the name, also if one of its shards had it.
    by_id |= {shards.joined_id(name): Relation(name, each, True) for name, each in joined.items()}
    uses = Counter(name for key, each in by_id.items() for name in {key, str(each.name).lower()})
    for key, relation in by_id.items():
        database, name = key.split(".")
        yield database, name, relation
    # After the ids, which win if a database is named like another's changes, days or history.
    for key, relation in by_id.items():
        own = str(relation.name).lower()
        if own != key and uses[own] == 1:
            yield *relation.name, relation


def _changes_by_day(relation: Relation, engine: DuckDB) -> str:
    day = f"STRFTIME(TIMEZONE({string(engine.lake.config.lake.timezone)}, _cdc_ts), '%Y-%m-%d')"
    name = relation.day_column(engine.lake)
    return f"SELECT *, {day} AS {name} FROM ({relation.changes(engine)})"


def _select(relation: Relation, engine: DuckDB, kind: DerivedTable) -> str | None:
    if kind is CHANGES:
        return _changes_by_day(relation, engine)
    if kind is CURRENT:
        return relation.current(engine)
    return relation.by_day(engine, kind) if kind.by_day else relation.stored(engine, kind)
