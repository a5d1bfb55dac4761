"""Writing tables as plain Parquet files."""

import logging
import secrets
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from cdc_assets.engines import DuckDB
from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.lake.formats import parquet
from cdc_assets.model.reports import Outcome, stale
from cdc_assets.model.stream import Table
from cdc_assets.steps.merge import merge_faults
from cdc_assets.tables.as_of import parse_time
from cdc_assets.tables.relations import Relation, not_loaded, relations

log = logging.getLogger(__name__)


def export(
    lake: Lake,
    folder: Path,
    tables: Iterable[Table] | None = None,
    *,
    changes: bool = False,
    as_of: datetime | str | None = None,
) -> list[Outcome]:
    """Write these tables, or all that there are or were at that time. Joined shards make one file.

    A stale table is written as it last was, and has a fault.
    """
    ts = None if as_of is None else parse_time(as_of, lake.config.lake.timezone)
    chosen = relations(lake, lake.tables(retired=ts is not None) if tables is None else tables)
    uses = Counter(relation.name for relation in chosen)
    unmerged = {} if changes else merge_faults(lake)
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
            path = folder / _file_name(database) / f"{_file_name(name)}.parquet"
            try:
                if first.schema and (select := _select(engine, relation, changes, ts)):
                    outcome.rows = _write(engine.tables(select), path)
                    outcome.bytes = path.stat().st_size
                elif not outcome.fault:
                    continue
            except CdcError as error:
                outcome.fault = Fault.of(error)
            except OSError as error:
                raise CdcError(
                    f"Cannot write {path}: {error.strerror}. Choose another folder."
                ) from None
            outcomes.append(outcome)
    return outcomes


def _select(engine: DuckDB, relation: Relation, changes: bool, ts: int | None) -> str | None:
    if changes:
        until = "" if ts is None else f"WHERE EPOCH_US(_cdc_ts) <= {ts}"
        order = "_cdc_ts, _cdc_seq" if relation.joined else "_cdc_seq"
        return f"SELECT * FROM ({relation.changes(engine)}) {until} ORDER BY {order}"
    if ts is not None:
        return relation.as_of(engine, ts)
    if select := relation.current(engine):
        return select
    raise not_loaded(relation)


def _file_name(name: str) -> str:
    name = name.replace("%", "%25").replace("/", "%2F")
    return name.replace(".", "%2E") if name in (".", "..") else name


def _write(tables: Iterable[pa.Table], path: Path) -> int:
    pieces = iter(tables)
    first = next(pieces)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        with pa.OSFile(str(draft), "wb") as sink:
            parquet.write(sink, chain([first], pieces), first.schema, "micros")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    # Arrow takes a relative path with a colon in it for a url.
    return int(pq.read_metadata(path.absolute()).num_rows)
