"""Text as rows: JSON records typed by a sample, CSV and plain lines."""

import csv
import io
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines.sql import quote, string
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.jobs.flink import CARRIED, FRACTION
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.work import Work
from cdc_assets.kafka.formats.columns import UNFIT, content
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import mask
from cdc_assets.model.arrow import from_numpy, from_strings

MAX_DEPTH = 50
FORMATS = ("json", "csv", "text", "string")
TYPES = {"string": "VARCHAR", "varchar": "VARCHAR", "boolean": "BOOLEAN", "byte": "TINYINT"}
TYPES |= {"short": "SMALLINT", "int": "INT", "integer": "INT", "long": "BIGINT"}
TYPES |= {"bigint": "BIGINT", "float": "FLOAT", "double": "DOUBLE", "decimal": FRACTION}
TYPES |= {"date": "DATE", "time": "TIME", "timestamp": "TIMESTAMP"}
_ROWS_AT_ONCE = 20_000
_SEPARATORS = ",;\t|"
_JSON = msgspec.json.Encoder(decimal_format="number")
# A double is sure to hold 15 digits, and DuckDB reads any number with a point as one.
_LONG_NUMBER = r"[:,\[]\s*-?[\d.]{17}"
# The first branch passes over strings.
_TRAILING_COMMA = r'("(?:\\.|[^"\\])*")|,\s*([}\]])'
# For each column: its type, or for nested JSON what DuckDB's json_transform takes.
RecordSchema = dict[str, Any]


def encode(record: Any) -> str:
    return _JSON.encode(record).decode()


def shape_of(options: Options, schema: Any) -> RecordSchema:
    """Infer the columns from a sample record, or from the first of several."""

    def kind(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise options.fault(f"schema is nested more than {MAX_DEPTH} deep.")
        if isinstance(value, dict):
            if len({name.lower() for name in value} - {""}) < len(value):
                raise options.fault("schema has an empty name, or two that differ only in case.")
            return {name: kind(each, depth + 1) for name, each in value.items()} or "JSON"
        if isinstance(value, list):
            return [kind(value[0], depth + 1) if value else "JSON"]
        if isinstance(value, int) and not isinstance(value, bool):
            return "BIGINT" if abs(value) < 2**63 else "HUGEINT"
        return {bool: "BOOLEAN", Decimal: FRACTION}.get(type(value), "VARCHAR")

    sample = schema[0] if isinstance(schema, list) and schema else schema
    if not isinstance(sample, dict) or not 0 < len(sample) <= MAX_COLUMNS:
        raise options.fault('schema must be a sample record, such as {"host": "a", "value": 1}.')
    for name in {name.lower() for name in sample}.intersection(CARRIED):
        raise options.fault(f"{name} is a name that jobs use themselves. Take it out of schema.")
    return dict(kind(sample, 0))


def described_shape(options: Options, schema: Any) -> RecordSchema:
    """Read the columns from a list of {"field": …, "type": …}, or from a sample record."""
    if not isinstance(schema, list):
        return shape_of(options, schema)
    shape = {}
    for number, given in enumerate(schema, 1):
        column = Options(given, f"{options.where}: schema, column {number}", options.folder)
        name = column.name("field", column.name("name", "") or None)
        shape[name] = TYPES[column.choice("type", TYPES, "string")]
    return shape


def read_json(
    work: Work, table: str, shape: RecordSchema, documents: Documents, **more: pa.Array
) -> tuple[int, str] | None:
    """Make the table of the objects, with `more` columns after theirs. What is lost is noted.

    Returns the index of the first object with a value that does not fit, and which that is.
    """
    nested = {name for name, kind in shape.items() if kind == "JSON" or not isinstance(kind, str)}
    found = documents.fields({name: "json" if name in nested else "text" for name in shape})
    values, checked = {}, []
    for name, kind in shape.items():
        values[name] = quote(name)
        if name in nested:
            found[name] = _exact(found[name]) if FRACTION in str(kind) else found[name]
            values[name] = f"TRY(json_transform({quote(name)}, {string(json.dumps(kind))}))"
        elif kind == "BIGINT" and (numbers := _plain_integers(found[name])) is not None:
            found[name] = numbers
            continue
        elif kind != "VARCHAR":
            values[name] = _typed(quote(name), kind)
        if kind not in ("VARCHAR", "JSON"):
            checked.append(name)
    rows = pa.table(found | more | {"_cdc_at": from_numpy(np.arange(len(documents.objects)))})
    rows = rows if documents.objects.all() else rows.filter(from_numpy(documents.objects))
    items = [*(f"{value} AS {quote(name)}" for name, value in values.items()), *more]
    work.create(table, f"SELECT {', '.join(items)} FROM _cdc_given", _cdc_given=rows)
    work.note(table, "skipped, not a JSON object", len(documents.objects) - len(rows))
    firsts = []
    for name in checked:
        column, kind = quote(name), shape[name]
        # The fields of a document that is no object are null.
        filled = int(mask(pc.binary_length(found[name]).cast(pa.bool_())).sum())
        if name not in nested and filled == work.one(f"SELECT count({column}) FROM {quote(table)}"):
            continue
        unfit = _unfit_json(column, kind) if name in nested else _unfit(column, kind)
        work.create("_cdc_unfit", f"SELECT _cdc_at FROM _cdc_given WHERE {unfit}", _cdc_given=rows)
        if count := work.one("SELECT count(*) FROM _cdc_unfit"):
            why = f"{name} is not {'as in schema' if name in nested else kind}"
            work.note(table, f"with NULL where {why}", count)
            firsts.append((work.one("SELECT min(_cdc_at) FROM _cdc_unfit"), why))
    return min(firsts, default=None)


def _unfit(text: str, kind: str) -> str:
    return f"({text} <> '' AND {_typed(text, kind)} IS NULL)"


def _unfit_json(value: str, kind: Any, depth: int = 0) -> str:
    """Build SQL that is true where JSON has a part, at any depth, that its type cannot hold."""
    if kind in ("VARCHAR", "JSON"):
        return "FALSE"
    if isinstance(kind, str):
        return _unfit(f"json_extract_string({value}, '$')", kind)
    if isinstance(kind, list):
        item = _unfit_json(f"_cdc_item_{depth}", kind[0], depth + 1)
        items = f"list_filter(json_extract({value}, '$[*]'), lambda _cdc_item_{depth}: {item})"
        return f"(json_type({value}) NOT IN ('ARRAY', 'NULL') OR len({items}) > 0)"
    parts = [f"json_type({value}) NOT IN ('OBJECT', 'NULL')"]
    for name, each in kind.items():
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        parts.append(_unfit_json(f"json_extract({value}, {string(pointer)})", each, depth + 1))
    return f"({' OR '.join(parts)})"


def misnamed(shape: RecordSchema, documents: Documents) -> list[str]:
    """List the records' keys that are a column's name but for letter case or spaces."""
    bare = set(map(_bare, shape))
    return sorted(name for name in documents.all_names - shape.keys() if _bare(name) in bare)


def _plain_integers(text: pa.Array) -> pa.Array | None:
    """Convert text that is all digits, as it mostly is, with Arrow, which is quicker."""
    with suppress(pa.ArrowInvalid):
        if content(text)[0].max(initial=0) <= ord("9"):
            return text.cast(pa.int64())
    return None


def _exact(text: pa.Array) -> pa.Array:
    """Rewrite JSON so that each fraction that a double might round is a string."""
    long = pc.match_substring_regex(text, _LONG_NUMBER)
    if not mask(long).any():
        return text
    decoder = msgspec.json.Decoder(float_hook=str)

    def rewritten(value: str) -> str:
        with suppress(*UNFIT, msgspec.MsgspecError):
            return encode(decoder.decode(value))
        return value

    changed = from_strings(map(rewritten, text.filter(long).to_pylist()))
    return pc.replace_with_mask(text, from_numpy(mask(long)), changed)


def _typed(text: str, kind: Any) -> str:
    if not isinstance(kind, str) or kind in ("VARCHAR", "JSON"):
        return text
    value = f"TRY_CAST({text} AS {kind})"
    if kind.endswith("INT"):
        # DuckDB would round 1.7.
        return f"CASE WHEN TRY_CAST({text} AS DOUBLE) = CAST({value} AS DOUBLE) THEN {value} END"
    if kind in ("DATE", "TIMESTAMP"):
        # It would also take 01/02/03 for a day in the year 1, and drop an offset.
        moment = f"TRY_CAST({text} AS TIMESTAMPTZ)" if kind == "TIMESTAMP" else text
        year_first = rf"regexp_matches({text}, '^\s*\d{{4}}')"
        return f"CASE WHEN {year_first} THEN TRY_CAST({moment} AS {kind}) END"
    return value


@contextmanager
def opened(path: Path) -> Iterator[io.TextIOWrapper]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise CdcError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise CdcError(f"Cannot read {path}: {error.strerror}.") from None


def json_pieces(work: Work, path: Path) -> Iterator[pa.Array]:
    """Yield a file's records, be they one on each line, over several lines, or in an array."""
    with opened(path) as file, tempfile.NamedTemporaryFile("w", encoding="utf-8") as plain:
        shutil.copyfileobj(file, plain)
        plain.flush()
        records = f"read_json_objects({string(plain.name)}, format = 'auto')"
        try:
            for piece in work.engine.tables(f"SELECT CAST(json AS TEXT) FROM {records}"):
                text = piece[0].combine_chunks()
                if mask(pc.match_substring_regex(text, r",\s*[}\]]")).any():
                    text = pc.replace_substring_regex(text, _TRAILING_COMMA, r"\1\2")
                yield text
        except (duckdb.Error, OSError) as error:
            if "maximum_object_size" in str(error):
                raise CdcError(f"{path} has a record of over 16 MB, which is the limit.") from None
            said = str(error).partition("\n")[0].rpartition(f'{plain.name}"')[2].strip(", ")
            # DuckDB may count one record too many.
            said = re.sub(r"at byte \d+ in (line|record)\S*", r"in or just before \1", said)
            raise CdcError(f"{path} is not JSON, {said}") from None


def text_pieces(lines: Iterable[str]) -> Iterator[pa.Table]:
    filled = (line.rstrip("\r\n") for line in lines if line.strip())
    while piece := list(itertools.islice(filled, _ROWS_AT_ONCE)):
        yield pa.table({"message": from_strings(piece)})


def csv_pieces(
    lines: Iterator[str], names: Sequence[str], separator: str, where: str
) -> Iterator[pa.Table]:
    """Yield text under these names, and each row's `_cdc_line`. A header may reorder them."""
    head, wanted = list(itertools.islice(lines, 20)), [_bare(name) for name in names]
    csv.field_size_limit(1 << 30)
    split = partial(csv.reader, skipinitialspace=True)
    cells = {
        (index, each): [_bare(cell) for cell in next(split([line], delimiter=each), [])]
        for index, line in enumerate(head)
        for each in separator or _SEPARATORS
    }
    header = next((place for place, row in cells.items() if set(wanted) <= set(row)), None)
    if header:
        skipped, separator = header[0] + 1, header[1]
        places, width = [cells[header].index(name) for name in wanted], len(cells[header])
    else:
        for (index, _), row in cells.items():
            # It would otherwise pass for a row.
            if 2 * len(set(wanted) & set(row)) >= max(len(names), 3):
                lacking = ", ".join(name for name in names if _bare(name) not in row)
                raise CdcError(f"{where}, line {index + 1}: the header lacks {lacking}, of schema.")
        fits = (each for (_, each), row in cells.items() if len(row) == len(names))
        skipped, separator = 0, next(fits, separator or ",")
        places, width = list(range(len(names))), len(names)
    reader = split(itertools.chain(head[skipped:], lines), delimiter=separator, strict=True)

    def rows() -> Iterator[list[str]]:
        for row in reader:
            if not any(map(str.strip, row)):
                continue
            if len(row) <= max(places) or any(row[width:]):
                raise csv.Error(f"it has {len(row)} values, for the columns {', '.join(names)}")
            yield [*(row[place] for place in places), str(reader.line_num + skipped)]

    found = rows()
    try:
        while piece := list(itertools.islice(found, _ROWS_AT_ONCE)):
            columns = list(map(from_strings, zip(*piece, strict=True)))
            yield pa.table(columns, names=[*names, "_cdc_line"])
    except csv.Error as error:
        raise CdcError(
            f"{where}, line {reader.line_num + skipped}: {error}. "
            "Correct the line, or set format.field-delimiter."
        ) from None


def read_csv(work: Work, table: str, shape: RecordSchema, rows: pa.Table, where: str) -> None:
    if not all(isinstance(kind, str) for kind in shape.values()):
        raise ConfigError("the columns of CSV cannot be nested.")
    work.put("_cdc_text", rows)
    typed = {name: _typed(f"NULLIF({quote(name)}, '')", kind) for name, kind in shape.items()}
    for name, value in typed.items():
        unfit = f"FROM _cdc_text WHERE trim({quote(name)}) <> '' AND {value} IS NULL LIMIT 1"
        for line, text in work.db.execute(f"SELECT _cdc_line, {quote(name)} {unfit}").fetchall():
            raise CdcError(
                f"{where}, line {line}: {text[:80]!r} under {name} is not {shape[name]}. Write "
                "numbers as 1234.5 and dates as 2027-01-31, or make the column a string."
            )
    items = ", ".join(f"{value} AS {quote(name)}" for name, value in typed.items())
    work.create(table, f"SELECT {items} FROM _cdc_text")


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
