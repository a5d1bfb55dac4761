"""The embedded catalog. Its views are made from the commit logs whenever they are asked for."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import duckdb

from cdc_assets.catalog.pruning import Pruning, create_view, may_prune
from cdc_assets.engines import DuckDB
from cdc_assets.engines.columns_only import ColumnsOnly
from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.lake import Lake, layout, shards
from cdc_assets.model.stream import Table
from cdc_assets.tables.registry import DERIVED
from cdc_assets.tables.relations import Relation
from cdc_assets.tables.sql_names import select_of

_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|pg_catalog)\b", re.IGNORECASE)
_DESCRIBES = re.compile(r"\s*(show|describe|desc)\b", re.IGNORECASE)


@dataclass
class Views:
    # The tables whose rows the views give, by id.
    tables: dict[str, Table] = field(default_factory=dict)
    # Why there is no view at the time that was asked for, by database and name in lower case.
    refused: dict[tuple[str, str], CdcError] = field(default_factory=dict)


def plan_pruning(lake: Lake, query: str) -> Pruning:
    """Find the files that a query's filters leave out. Close the result."""
    pruning, text = Pruning(lake, query), query.lower()
    if may_prune(query) and not lists_tables(query):
        with ColumnsOnly(lake) as columns_only:
            for database, name, relation in _names(lake):
                for kind in DERIVED if _mentions(text, name) else ():
                    schema = database + kind.suffix
                    if _mentions(text, schema) and (
                        columns := select_of(relation, columns_only, kind)
                    ):
                        pruning.add_view(schema, name, columns, relation, kind)
        pruning.plan()
    return pruning


def create_views(
    engine: DuckDB,
    query: str | None = None,
    ts: int | None = None,
    skipped: frozenset[str] = frozenset(),
) -> Views:
    """Give the engine a view of every table, or of those that a query may name, now or at a time.

    A table that the query only lists or describes gets a view of its columns, which reads no file.
    The views leave out the `skipped` files.
    """
    views, text = Views(), query and query.lower()
    lists, describes = lists_tables(query or ""), _only_describes(query or "")
    lake, names = engine.lake, list(_names(engine.lake))
    with ColumnsOnly(lake) as columns_only, lake.logs.holding(_logs(lake, names, text, lists)):
        for database, name, whole in names:
            relation = replace(whole, skipped=skipped)
            for kind in DERIVED if lists or _mentions(text, name) else ():
                schema = database + kind.suffix
                named = _mentions(text, name) and _mentions(text, schema)
                if not (named or lists):
                    continue
                reads = named and not describes
                if reads:
                    live = (t for t in relation.tables if not (relation.joined and t.retired))
                    views.tables |= {each.id: each for each in live}
                try:
                    select = select_of(relation, engine if reads else columns_only, kind, ts)
                except CdcError as error:
                    if ts is None or isinstance(error, DamagedFile):
                        raise
                    # The query may have these words without meaning this table.
                    views.refused[schema.lower(), name.lower()] = error
                    continue
                if select:
                    engine.rows(create_view(schema, name, select))
    return views


def _logs(
    lake: Lake, names: list[tuple[str, str, Relation]], text: str | None, lists: bool
) -> set[str]:
    """List the logs that the views need, so that a remote store is asked for them at once."""
    return {
        layout.table_log(table, kind.name)
        for database, name, relation in ([] if lake.store.folder else names)
        for kind in DERIVED
        if lists or (_mentions(text, name) and _mentions(text, database + kind.suffix))
        for table in relation.tables
    }


def lists_tables(query: str) -> bool:
    """Tell whether a query may ask which tables there are."""
    if not _LISTS_TABLES.search(query):
        return False
    # The places of tokens are counted in bytes.
    data, texts = query.encode(), (duckdb.token_type.string_const, duckdb.token_type.comment)
    tokens = duckdb.tokenize(query)
    ends = [*(start for start, _ in tokens[1:]), len(data)]
    return any(
        kind not in texts and _LISTS_TABLES.search(data[start:end].decode(errors="replace"))
        for (start, kind), end in zip(tokens, ends, strict=False)
    )


def _only_describes(query: str) -> bool:
    return bool(_DESCRIBES.match(query)) and ";" not in query.strip().rstrip(";")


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
