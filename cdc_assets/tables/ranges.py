"""How a table's rows are split into key ranges."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, takewhile

from cdc_assets.engines.base import Engine, Output
from cdc_assets.engines.bounds import bounds_from, bounds_items
from cdc_assets.engines.sql import as_text, ascending, at_least, names, quote
from cdc_assets.model.schema import SEQ, TEXT, Field, TableSchema
from cdc_assets.model.stream import Bounds, DataFile, FileKind, Range, RowSet
from cdc_assets.storage.log import Commit

RANGE_ROWS = 250_000
# As stored, and in memory.
_RANGE_BYTES, _RANGE_MEMORY = 16 << 20, 48 << 20
# A large table has larger ranges, so that it does not have more of them than about this.
_RANGES = 1000
_MAX_GROWTH = 8
# Where each change rewrites its range, even a small table has so many, of at least this size.
_FINE_RANGES, _FINE_BYTES = 32, 256 << 10
# Every read pays for delete and delta files, so together they may hold only this share of a range's
# rows and so many rows in all. A range below this size is as quickly written whole.
DELTA_SHARE, _DELTA_ROWS, DELTA_MIN_BYTES = 1 / 2, 4_000_000, 128 << 10
# A query in Hive may hold all tombstones in memory, so there are fewer of them.
_HIVE_DELTA_ROWS = 500_000
# Up to this part of either number, it is not divided among the ranges.
_UNSHARED = 1 / 8
# A delta file below this size is as quickly written again as given deletes.
SMALL_DELTA_BYTES = 8 << 10
# So many delta files of like size become one. More are slower to read, and fewer to write.
RANGE_FAN_IN, RECENT_FAN_IN = 3, 5
# The recent files may hold this part of what all delete and delta files may, and no more than this.
RECENT_SHARE, _RECENT_ROWS, _RECENT_BYTES = 1 / 16, 32_768, 8 << 20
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


def rows_each(
    files: Sequence[DataFile], more_rows: int = 0, more_memory: int = 0, *, deltas: bool = True
) -> int:
    """Choose the size of a range, for a table of these files and of more rows in memory."""
    files = [file for file in files if not file.deletes_from]
    rows = sum(file.rows for file in files) + more_rows
    # Rows in memory shrink at least this much when they are stored.
    size = sum(file.size for file in files) + more_memory * _RANGE_BYTES // _RANGE_MEMORY
    memory = sum(file.decoded_size for file in files) + more_memory
    fitting = min(_RANGE_BYTES * rows // max(size, 1), _RANGE_MEMORY * rows // max(memory, 1))
    if not deltas:
        fitting = min(fitting, max(rows // _FINE_RANGES, _FINE_BYTES * rows // max(size, 1)))
    each = max(1, min(RANGE_ROWS, fitting))
    return min(max(each, rows // _RANGES), each * _MAX_GROWTH)


def delta_allowance(ranges: Sequence[Range], more: int = 0, *, for_hive: bool = False) -> float:
    """Give how many delta rows and deletes each range may have, once the table has `more`."""
    budget = _HIVE_DELTA_ROWS if for_hive else _DELTA_ROWS
    # Changes often go to a few ranges, which need not stop at an equal share while there is room.
    has_room = sum(map(_delta_rows, ranges)) + more <= budget * _UNSHARED
    return budget if has_room else budget / len(ranges)


def _delta_rows(of: Range) -> int:
    return sum(file.rows for file in of.files if file.kind is not FileKind.DATA)


def delta_load(of: Range, allowance: float, more: int = 0) -> float:
    """Give a range's delta rows and deletes, with `more`, as a part of what it may have."""
    rows = sum(file.rows for file in of.files if file.kind is FileKind.DATA)
    return (_delta_rows(of) + more) / max(min(DELTA_SHARE * rows, allowance), 1)


def worth_a_delta(old: Range, more: int, allowance: float) -> bool:
    """Tell whether so many more delta rows and deletes are better written beside a range."""
    return _is_large(old.files) and delta_load(old, allowance, more) <= 1


def suits_deltas(rows: RowSet, changes: int) -> bool:
    """Tell whether so many change rows are few enough that most ranges will not be rewritten."""
    return changes <= min(DELTA_SHARE * rows.rows, _DELTA_ROWS) / 4


def fits_recent(rows: RowSet, more: int, memory: int) -> bool:
    """Tell whether so many more delta rows and deletes, of this size, fit the recent files."""
    allowed = min(RECENT_SHARE * DELTA_SHARE * rows.rows, _RECENT_ROWS)
    return (
        _is_large(rows.files)
        and sum(file.rows for file in rows.recent) + more <= allowed
        and sum(file.memory for file in rows.recent) + memory <= _RECENT_BYTES
    )


def staying_deltas(deltas: Sequence[DataFile], added: int, fan_in: int) -> Sequence[DataFile]:
    """Pick the oldest delta files, which are not taken into one with `added` rows.

    Once there are `fan_in` of one magnitude they become one, so few files are seldom rewritten.
    """
    while deltas:
        ceiling = fan_in ** (int(math.log(added, fan_in)) + 1)
        alike = len(list(takewhile(partial(_is_below, ceiling), reversed(deltas))))
        if alike + 1 >= fan_in:
            taken = alike
        elif deltas[-1].size < SMALL_DELTA_BYTES:
            taken = 1
        else:
            break
        deltas, added = deltas[:-taken], added + sum(file.rows for file in deltas[-taken:])
    return deltas


def _is_below(rows: int, file: DataFile) -> bool:
    return file.rows < rows


def _is_large(files: Sequence[DataFile]) -> bool:
    sizes = [file.size for file in files if file.kind is FileKind.DATA]
    return bool(sizes) and sum(sizes) >= DELTA_MIN_BYTES


def as_ranges(
    engine: Engine, files: Sequence[DataFile], selects: Sequence[str], schema: TableSchema
) -> list[Range] | None:
    """Take files as ranges, given a SELECT of each. None if their keys overlap."""
    if len(files) < 2:
        return [Range((), (file,)) for file in files]
    if not schema.key:
        return None
    key = schema.key_fields
    if apart_by_bounds := _ranges_by_bounds(files, key):
        return apart_by_bounds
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


def _ranges_by_bounds(files: Sequence[DataFile], key: Sequence[Field]) -> list[Range] | None:
    """Take files as ranges unread, if the bounds of an integer key keep them apart."""
    if len(key) > 1 or not key[0].type.name.startswith("int"):
        return None
    spans = [
        (int(bounds.lower), int(bounds.upper), index)
        for index, file in enumerate(files)
        for bounds in file.bounds
        if bounds.field_id == key[0].id
    ]
    spans.sort()
    if len(spans) < len(files) or any(one[1] >= after[0] for one, after in pairwise(spans)):
        return None
    return [Range((str(low),), (files[index],)) for low, _, index in spans]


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
