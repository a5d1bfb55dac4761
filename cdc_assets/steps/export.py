"""Writing tables as plain Parquet files."""

import logging
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from cdc_assets.config.lake import LakeSettings
from cdc_assets.engines import DuckDB
from cdc_assets.errors import CdcError, ConfigError, Fault
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.formats import parquet
from cdc_assets.model.reports import Outcome, stale
from cdc_assets.model.stream import Table
from cdc_assets.steps.merge import merge_faults
from cdc_assets.storage.stores import Store, open_store
from cdc_assets.storage.temporary import TemporaryFolder
from cdc_assets.tables.as_of import parse_time
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT
from cdc_assets.tables.relations import Relation, relations
from cdc_assets.tables.sql_names import find, not_built, select_of, without_suffix

log = logging.getLogger(__name__)


def export_names(
    lake: Lake,
    target: str | Path,
    source: str | None = None,
    names: Collection[str] = (),
    *,
    changes: bool = False,
    as_of: datetime | str | None = None,
) -> list[Outcome]:
    """Write what has these SQL names or matches these patterns, or else every table's rows."""
    chosen: dict[DerivedTable, dict[str, Table]] = {}
    for name in names:
        kind, tables = find(lake, name, source)
        if changes and kind is not CURRENT:
            raise ConfigError(f"{name} does not go with --changes.", "Leave one of the two out.")
        # A pattern such as shop_daily.* means the tables that have daily rows.
        having = [each for each in tables if _has(lake, each, kind)]
        if not having:
            raise ConfigError(str(not_built(Relation(tables[0].name, tables), kind)))
        if without_suffix(name, kind) not in map(str, shards.joined(lake, retired=True)):
            tables = having
        chosen.setdefault(kind, {}).update({each.id: each for each in tables})
    if not names:
        # A table that is retired now may have been there at that time.
        chosen[CURRENT] = {each.id: each for each in lake.tables(source, retired=as_of is not None)}
    return [
        outcome
        for kind, tables_by_id in chosen.items()
        for outcome in export(
            lake, target, tables_by_id.values(), kind=kind, changes=changes, as_of=as_of
        )
    ]


def export(
    lake: Lake,
    target: str | Path,
    tables: Iterable[Table] | None = None,
    *,
    kind: DerivedTable = CURRENT,
    changes: bool = False,
    as_of: datetime | str | None = None,
) -> list[Outcome]:
    """Write these tables, or all that there are or were at that time. Joined shards make one file.

    A stale table is written as it last was, and has a fault.
    """
    store = open_store(LakeSettings(url=str(target)).url, lake.config)
    ts = None if as_of is None else parse_time(as_of, lake.config.lake.timezone)
    chosen = relations(lake, lake.tables(retired=ts is not None) if tables is None else tables)
    uses = Counter(relation.name for relation in chosen)
    unmerged = merge_faults(lake) if kind is CURRENT and not changes else {}
    outcomes = []
    with DuckDB(lake) as engine:
        for relation in chosen:
            log.info("Exporting %s", relation.name)
            first = relation.tables[0]
            outcome = Outcome(replace(first, name=relation.name))
            for each in relation.tables if ts is None else ():
                if why := each.stale or unmerged.get(each.id):
                    outcome.fault = stale(each, why)
            # Two sources may each have a table of one name.
            database, name = first.id.split(".") if uses[relation.name] > 1 else relation.name
            path = f"{_file_name(database + kind.suffix)}/{_file_name(name)}.parquet"
            try:
                if first.schema and (select := _select(engine, relation, kind, changes, ts)):
                    outcome.rows, outcome.bytes = _write(lake, engine.tables(select), store, path)
                elif not outcome.fault:
                    continue
            except CdcError as error:
                outcome.fault = Fault.of(error)
            except OSError as error:
                raise CdcError(
                    f"Cannot write {error.filename or store.url(path)}: {error.strerror}.",
                    "Choose another folder.",
                ) from None
            outcomes.append(outcome)
    return outcomes


def _has(lake: Lake, table: Table, kind: DerivedTable) -> bool:
    if kind in (CURRENT, CHANGES) or kind.enabled(lake.config.table(table.name)):
        return True
    return bool(kind.parts(lake, table))


def _select(
    engine: DuckDB, relation: Relation, kind: DerivedTable, changes: bool, ts: int | None
) -> str | None:
    order = "_cdc_ts, _cdc_seq" if relation.joined else "_cdc_seq"
    if changes:
        until = "" if ts is None else f"WHERE EPOCH_US(_cdc_ts) <= {ts}"
        return f"SELECT * FROM ({relation.changes(engine)}) {until} ORDER BY {order}"
    if select := select_of(relation, engine, kind, ts):
        return f"SELECT * FROM ({select}) ORDER BY {order}" if kind is CHANGES else select
    if kind is CURRENT and ts is not None:
        return None
    raise not_built(relation, kind)


def _file_name(name: str) -> str:
    name = name.replace("%", "%25").replace("/", "%2F")
    return name.replace(".", "%2E") if name in (".", "..") else name


def _write(lake: Lake, tables: Iterable[pa.Table], store: Store, path: str) -> tuple[int, int]:
    """Write a file that appears whole, and count its rows and bytes."""
    pieces = iter(tables)
    first = next(pieces)
    with _draft(lake, store, path) as draft:
        with pa.OSFile(str(draft), "wb") as sink:
            parquet.write(sink, chain([first], pieces), first.schema, "micros")
        written = int(pq.read_metadata(draft).num_rows), draft.stat().st_size
        if store.folder:
            draft.replace(store.folder / path)
        else:
            store.upload(path, draft)
    return written


@contextmanager
def _draft(lake: Lake, store: Store, path: str) -> Iterator[Path]:
    """Name a file on this machine: beside its target if that is here, since TMPDIR may be small."""
    temporary = TemporaryFolder(lake.store.url())
    folder = (store.folder / path).parent if store.folder else Path(temporary.name)
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{secrets.token_hex(8)}"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
        temporary.cleanup()
