"""How a table's rows are split into key ranges."""

from collections.abc import Callable, Sequence

from cdc_assets.engines.base import Engine, Output
from cdc_assets.engines.bounds import bounds_from, bounds_items
from cdc_assets.engines.sql import as_text, ascending, at_least, names, quote
from cdc_assets.model.schema import SEQ, TEXT, Field, TableSchema
from cdc_assets.model.stream import Bounds, DataFile, FileKind, Range
from cdc_assets.storage.log import Commit

RANGE_ROWS = 250_000
_RANGE_BYTES = 16 << 20
# A large table has larger ranges, so that it does not have more of them than about this.
_RANGES = 1000
_MAX_GROWTH = 8
# Every read pays for delete and delta files, so they may hold only this share of a range's rows
# and so many rows in all. A range below this size is as quickly written whole.
DELTA_SHARE, _DELTA_ROWS, DELTA_MIN_BYTES = 1 / 10, 1_000_000, 1 << 20
# A delta file below this size is as quickly written again as given a delete file.
SMALL_DELTA_BYTES = 64 << 10
_HASH = Field(0, "_cdc_hash", TEXT)
# Every engine gives these the same text.
_HASHED_TYPES = ("int8", "int16", "int32", "int64", "text")


def order(schema: TableSchema) -> list[Field]:
    return schema.key_fields or [_HASH]


def order_ids(schema: TableSchema) -> tuple[int, ...]:
    """List the ids of the fields that ranges go by. Other ones make the ranges void."""
    return tuple(field.id for field in schema.key_fields or [_HASH, *_hashed(schema)])


def bounded(schema: TableSchema) -> list[Field]:
    """List the fields whose bounds a file of rows notes. A masked value is never a bound."""
    key = (column.value for column in schema.key if column.value and not column.mask)
    return [*(field for field in key if field.type.name not in ("float", "double")), SEQ]


def measure(engine: Engine, select: str, fields: Sequence[Field]) -> tuple[Bounds, ...]:
    """Find the bounds of a file that was written without them, given a SELECT of it."""
    [found] = engine.rows(f"SELECT {', '.join(bounds_items(fields))} FROM ({select}) AS measured")
    return bounds_from(fields, found)


def ordered(select: str, schema: TableSchema) -> str:
    """Add the fields of `order` to a SELECT."""
    if schema.key:
        return select
    texts = ", ".join(["''", *map(as_text, _hashed(schema))])
    return f"SELECT *, MD5(CONCAT_WS(',', {texts})) AS {_HASH.name} FROM ({select}) AS unhashed"


def numbered(select: str, schema: TableSchema, ranges: Sequence[Range]) -> str:
    """Add `_cdc_range`, the index of each row's range, to a SELECT."""

    def search(first: int, end: int) -> str:
        if end - first <= 1:
            return str(first)
        middle = (first + end) // 2
        beyond = at_least(order(schema), ranges[middle].low)
        return f"CASE WHEN {beyond} THEN {search(middle, end)} ELSE {search(first, middle)} END"

    index = search(0, len(ranges))
    return f"SELECT *, {index} AS _cdc_range FROM ({ordered(select, schema)}) AS keyed"


def rows_each(files: Sequence[DataFile]) -> int:
    """Choose the size of a range, for a table that these files make up."""
    rows, size = sum(file.rows for file in files), sum(file.size for file in files)
    each = max(1, min(RANGE_ROWS, _RANGE_BYTES * rows // max(size, 1)))
    return min(max(each, rows // _RANGES), each * _MAX_GROWTH)


def worth_a_delta(old: Range, changed: int, ranges: int) -> bool:
    """Tell whether so many more changed keys are better written beside a range."""
    base = [file for file in old.files if file.kind is FileKind.DATA]
    delta_rows = sum(file.rows for file in old.files if file not in base) + 2 * changed
    allowed = min(DELTA_SHARE * sum(file.rows for file in base), _DELTA_ROWS / ranges)
    return sum(file.size for file in base) >= DELTA_MIN_BYTES and delta_rows <= allowed


def staying_deltas(deltas: Sequence[DataFile], added: int) -> Sequence[DataFile]:
    """Pick the oldest of a range's delta files, which are not folded into one with `added` rows.

    Each stays only while it is more than twice all later ones, so a range has few of them.
    """
    while deltas and (deltas[-1].rows <= 2 * added or deltas[-1].size < SMALL_DELTA_BYTES):
        deltas, added = deltas[:-1], added + deltas[-1].rows
    return deltas


def as_ranges(
    engine: Engine, files: Sequence[DataFile], selects: Sequence[str], schema: TableSchema
) -> list[Range] | None:
    """Take files as ranges, given a SELECT of each. None if their keys overlap."""
    if len(files) < 2:
        return [Range((), (file,)) for file in files]
    if not schema.key:
        return None
    key = schema.key_fields
    descending = ", ".join(f"{quote(field.name)} DESC NULLS LAST" for field in key)
    ends = [
        f"SELECT * FROM (SELECT {index} AS _cdc_range, {names(key)} FROM ({select}) AS part "
        f"ORDER BY {way} LIMIT 1) AS edge"
        for index, select in enumerate(selects)
        for way in (ascending(key), descending)
    ]
    kept = [
        engine.materialize(" UNION ALL ".join(ends[at : at + 100]))
        for at in range(0, len(ends), 100)
    ]
    edges = " UNION ALL ".join(f"SELECT * FROM {name}" for name in kept)
    texts = ", ".join(f"{as_text(field)} AS _cdc_{at}" for at, field in enumerate(key))
    found = engine.rows(
        f"SELECT _cdc_range, {texts} FROM ({edges}) AS edges ORDER BY {ascending(key)}"
    )
    lows, highs = found[::2], found[1::2]
    apart = all(low[0] == high[0] for low, high in zip(lows, highs, strict=True))
    # A key that moved during the read can end one file and begin the next.
    if not apart or any(high[1:] == low[1:] for high, low in zip(highs, lows[1:], strict=False)):
        return None
    return [Range(tuple(low), (files[index],)) for index, *low in lows]


class RangeWriter:
    """Writes rows, which begin with the fields `own`, as ranges that appear with a commit."""

    def __init__(
        self,
        engine: Engine,
        commit: Commit,
        schema: TableSchema,
        own: Sequence[Field],
        folder: Callable[[], str],
        rows_each: int,
    ) -> None:
        self._engine, self._schema, self._rows_each = engine, schema, rows_each
        fields = [*own, *schema.stored_fields]
        self.output = Output(commit, fields, schema.version, folder, bounded=bounded(schema))

    def split(self, rows: str) -> list[Range]:
        """Sort the rows into new ranges."""
        rows = ordered(rows, self._schema)
        return self._engine.write_sorted(rows, order(self._schema), self._rows_each, self.output)

    def rewrite(self, old: Range, rows: str, at_most: int) -> list[Range]:
        """Write the rows that replace a range, which is split once it may have doubled."""
        if at_most > 2 * self._rows_each:
            return self.split(rows)
        files = self._engine.write(rows, self.output)
        return [Range(old.low, files)] if files else []


def _hashed(schema: TableSchema) -> list[Field]:
    fields = (column.value for column in sorted(schema.columns, key=lambda column: column.id))
    return [field for field in fields if field and field.type.name in _HASHED_TYPES]
