"""Change rows as the NiFi flow's events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import json_object, quote, string
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.schema import TEXT, Column, Field
from cdc_assets.model.types import LakeType
from cdc_assets.sinks.batches import Part

_LONG = LakeType("int64")
FIELDS = (
    Field(1, "binlog_gtidset", TEXT),
    Field(2, "cdc_sequence_id", _LONG),
    Field(3, "database", TEXT),
    Field(4, "table_name", TEXT),
    Field(5, "type", TEXT),
    Field(6, "timestamp", _LONG),
    Field(7, "columns", TEXT),
)
_MYSQL_GTID = r"^(?P<origin>.+):(?P<number>\d{1,18})$"
_MARIADB_GTID = r"^(?P<origin>\d+)-\d+-\d+$"


def events(engine: DuckDB, part: Part, zone: str) -> pa.Table:
    """Make events, with `seq` and `gtid` first, and `extra` for a row that NiFi has not.

    An update has only its new row. If it changed the key, a delete of the old row comes first.
    """
    members = {each.name: json_sql(each, zone) for each in part.schema.columns if each.value}
    ops = part.rows["_cdc_op"]
    before = pc.equal(ops, "update_before").to_numpy()
    keep = ~before
    if (images := np.flatnonzero(before)).size:
        for field in part.schema.key_fields:
            old, new = (part.rows[field.name].take(rows) for rows in (images, images + 1))
            differs = pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null()))
            keep[images] |= differs.to_numpy()
    select = f"""
        SELECT _cdc_seq AS seq, _cdc_gtid AS gtid, _cdc_op = 'update_before' AS extra,
            {string(part.table.name.database)} AS "database",
            {string(part.table.name.table)} AS table_name,
            CASE _cdc_op WHEN 'update_before' THEN 'delete' WHEN 'update_after' THEN 'update'
                ELSE _cdc_op END AS "type",
            EPOCH_US(COALESCE(_cdc_source_ts, _cdc_ts)) // 1000000 * 1000 AS "timestamp",
            {json_object(members, nulls=False)} AS "columns"
        FROM part"""
    engine.connection.register("part", part.rows.filter(keep))
    return engine.connection.sql(select).to_arrow_table()


def split_gtids(gtids: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Split each GTID into server and number. They are null for any that is not MySQL's."""
    origin, number = pc.extract_regex(gtids.combine_chunks(), _MYSQL_GTID).flatten()
    return origin, number.cast(pa.int64())


def cumulative(gtids: pa.ChunkedArray, sets: dict[str, str], executed: GtidSet) -> pa.Array:
    """Give each row every GTID up to its own. `sets` has each server's share, and moves on.

    `executed` is where capture is. It tells what the rows do not: a server's first number, and
    the servers that wrote before these rows.
    """
    origins, numbers = split_gtids(gtids)
    domains = pc.extract_regex(gtids.combine_chunks(), _MARIADB_GTID).flatten()[0]
    origins = pc.coalesce(origins, domains)
    present = origins.drop_null().unique().to_pylist()
    if not sets:
        earlier = {origin: runs for origin, runs in executed.runs.items() if origin not in present}
        sets |= {origin: str(GtidSet({origin: runs})) for origin, runs in earlier.items()}
    shares: dict[str, pa.Array] = {}
    for origin in sorted({*sets, *present}):
        if origin not in present:
            shares[origin] = pa.repeat(sets[origin], len(gtids))
            continue
        own = gtids.combine_chunks() if origin.isdigit() else _up_to(origin, numbers, executed)
        share = pc.fill_null_forward(pc.if_else(pc.equal(origins, origin), own, None))
        shares[origin] = share.fill_null(sets[origin]) if origin in sets else share
        sets[origin] = share[-1].as_py()
    # MySQL names a server once, and then each of its tags.
    servers: dict[str, pa.Array] = {}
    for origin, share in shares.items():
        uuid = origin.partition(":")[0]
        if uuid in servers:
            tagged = pc.utf8_slice_codeunits(share, len(uuid))
            share = pc.coalesce(
                pc.binary_join_element_wise(servers[uuid], tagged, ""), servers[uuid], share
            )
        servers[uuid] = share
    joined = pa.nulls(len(gtids), pa.string())
    for share in servers.values():
        joined = pc.coalesce(pc.binary_join_element_wise(joined, share, ","), joined, share)
    return joined


def _up_to(origin: str, numbers: pa.Array, executed: GtidSet) -> pa.Array:
    runs = executed.runs.get(origin) or [(1, 1)]
    firsts, values = np.array([first for first, _ in runs]), numbers.fill_null(0).to_numpy()
    run = np.maximum(np.searchsorted(firsts, values, side="right") - 1, 0)
    # For each run, the text before its last number: as a run of one, and as a longer one.
    heads = [
        f"{GtidSet({origin: runs[:index]})}:{opening}"
        for index, first in enumerate(firsts)
        for opening in ("", f"{first}-")
    ]
    head = pa.array(heads).take(2 * run + (values > firsts[run]))
    return pc.binary_join_element_wise(head, numbers.cast(pa.string()), "")


def json_sql(column: Column, zone: str) -> str:
    """Build SQL for the value as JSON text, or NULL."""
    assert column.value
    value, kind = quote(column.stored), column.value.type.name
    if column.type.name == "decimal" and not column.mask:
        # DuckDB leaves the zero out of 0.5 if the type has no room for it.
        return f"REGEXP_REPLACE(CAST({value} AS TEXT), '^(-?)[.]', '\\10.')"
    if kind == "text":
        return f"CAST(TO_JSON({value}) AS TEXT)"
    if kind == "binary":
        text = f"TO_BASE64({value})"
    elif kind == "date":
        text = f"STRFTIME({value}, '%Y-%m-%d')"
    elif kind == "datetime":
        digits = column.type.scale or 0
        length = 20 + digits if digits else 19
        text = f"LEFT(STRFTIME({value}, '%Y-%m-%d %H:%M:%S.%f'), {length})"
    elif kind == "timestamp":
        # As Java prints it: no trailing zeros, but at least one digit.
        local = f"STRFTIME(TIMEZONE({string(zone)}, {value}), '%Y-%m-%d %H:%M:%S.%f')"
        text = f"REGEXP_REPLACE({local}, '0{{1,5}}$', '')"
    else:
        return f"CAST({value} AS TEXT)"
    if column.raw:
        text = f"COALESCE({text}, {quote(column.raw.name)})"
    return f"""'"' || {text} || '"'"""
