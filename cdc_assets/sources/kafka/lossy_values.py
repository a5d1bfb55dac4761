"""Values that a producer may have changed before it sent them, which leave their table partial."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats.columns import content
from cdc_assets.kafka.formats.reading import FormatReader, Images, Parsed, release_of
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.messages import mask, pick
from cdc_assets.model.arrow import from_strings, typed
from cdc_assets.model.definition import ColumnDefinition, TableName
from cdc_assets.model.rows import Changes
from cdc_assets.model.types import GEOMETRY, MOMENTS, TEXT
from cdc_assets.sources.kafka.columns import UNSTATED_COLLATION, default_of, is_unicode, matched
from cdc_assets.sources.kafka.tables import TopicTables

_EPOCH, _ZERO_DATE = "1970-01-01", "0000-00-00"
# A character of UTF-8 that was read as latin1: a leading byte, and those that continue it.
_CONTINUATION = r"[\x{a0}-\x{bf}\x{152}-\x{2dc}\x{2013}-\x{2122}]"
_MISREAD_UTF8 = rf"[\x{{c2}}-\x{{df}}]{_CONTINUATION}|[\x{{e0}}-\x{{f4}}]{_CONTINUATION}{{2}}"
# A session in utf8mb3 stores "?" for these, while its statement is logged as it was typed.
_OUTSIDE_UTF8MB3 = r"[\x{10000}-\x{10ffff}]"
# Maxwell shifts the bytes of a BIT within a signed integer of 32 bits.
_MAXWELLS_BITS = 31


@dataclass(frozen=True)
class LossyValue:
    reason: str
    # It is in the producer's snapshot, which comes once, so one read of MySQL puts it right.
    in_snapshot: bool


@dataclass(frozen=True)
class _SentColumn:
    table: TableName
    definition: ColumnDefinition
    wire: Wire
    values: pa.Array
    # The text of its zero dates, if it has any.
    raw: pa.Array | None
    # The producer read these rows with a SELECT, and not from the binlog.
    in_snapshot: bool

    @property
    def nullable(self) -> bool:
        return self.definition.nullable and self.wire.nullable

    @property
    def zero_dates(self) -> int:
        return 0 if self.raw is None else int(len(self.raw) - self.raw.null_count)

    def has_null(self) -> bool:
        return bool(self.values.null_count > self.zero_dates)

    def has(self, text: str | None) -> bool:
        value = None if text is None else typed(self.definition, text)
        return value is not None and pc.index(self.values, value[0]).as_py() >= 0

    def has_nonzero(self) -> bool:
        return bool(pc.any(pc.not_equal(self.values, 0)).as_py())

    def has_replacement(self) -> bool:
        return bool(pc.any(pc.match_substring(self.values, "\ufffd")).as_py())

    def matches(self, pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.values, pattern)).as_py())


@dataclass
class LossyValues:
    """Looks through a batch's rows for what their producer is known to send wrongly."""

    tables: TopicTables
    reader: FormatReader
    parsed: Parsed

    def find(self, images: Images, changes: Changes) -> LossyValue | None:
        """Tell why these rows may not be MySQL's. `changes` are the images, converted."""
        if self.parsed.logs_cascades:
            return None
        if self.parsed.prepared[images.message].any():
            reason = "rows of an XA transaction came, and Debezium does not tell of its rollback"
            return LossyValue(reason, in_snapshot=False)
        for column in self._columns(images, changes):
            if why := next(self._reasons(column), None):
                return LossyValue(f"its {column.definition.name} {why}", column.in_snapshot)
        return None

    def _columns(self, images: Images, changes: Changes) -> Iterator[_SentColumn]:
        """Yield the stored columns, those of the binlog's rows first."""
        name, read = images.table, self.parsed.in_snapshot[images.message]
        schema = self.tables.writer.schema(name)
        sent = matched(images.wires, schema.definition, self.tables.history(name))
        for in_snapshot, rows in ((False, ~read), (True, read)):
            for index, column in enumerate(schema.definition.columns if rows.any() else ()):
                if column.name.lower() in sent and schema.columns[index].fields:
                    wire, raw = images.wires[sent[column.name.lower()]], changes.rows.raw.get(index)
                    values = pick(changes.rows.columns[index], rows)
                    raw = None if raw is None else pick(raw, rows)
                    yield _SentColumn(name, column, wire, values, raw, in_snapshot)

    def _reasons(self, column: _SentColumn) -> Iterator[str]:
        memory, format = self.reader.memory, self.reader.source.format
        # Only the connectors for other databases name a schema.
        debezium = bool(memory.version and not memory.schemas)
        if self.reader.source.replace_null_with_default and not memory.sends_nulls:
            yield from self._default_for_null(column)
        if debezium:
            yield from self._of_debezium(column)
        if format == "maxwell-json":
            yield from _of_maxwell(column)
        if debezium or format == "maxwell-json":
            yield from _of_select(column) if column.in_snapshot else _of_labels(column)
        if format == "canal-json":
            yield from _of_repeated_hour(column, self.reader.source.timezone)
        if (debezium and not column.in_snapshot) or format in ("canal-json", "maxwell-json"):
            yield from self._of_text(column)

    def _default_for_null(self, column: _SentColumn) -> Iterator[str]:
        memory, defined, wire = self.reader.memory, column.definition, column.wire
        if not (column.nullable and (memory.version or memory.defaulted)):
            return
        default = defined.default if wire.default is None else default_of(wire)[0]
        # Debezium's default for CURRENT_TIMESTAMP is 1970.
        clocked = defined.type.name in MOMENTS and (defined.computed or wire.default is not None)
        if column.has(default) or (clocked and column.has(_EPOCH)):
            yield (
                "has its default, which Kafka Connect also sends for NULL. Turn that off in the "
                "converter, and then set replace_null_with_default: false"
            )

    def _of_debezium(self, column: _SentColumn) -> Iterator[str]:
        name, kind, wire = column.table, column.definition.type, column.wire
        if kind.name in MOMENTS:
            yield from self._of_zero_dates(column)
        long = kind.name == "decimal" and (kind.precision or 0) > 15
        if long and wire.type.name == "double" and not wire.inferred:
            yield "is rounded by decimal.handling.mode=double"
        untyped = not (self.tables.history(name).exact or self.reader.memory.sends_ddl)
        if untyped and kind.name == "bigint" and "bigint" in wire.also and not kind.unsigned:
            lowest = pc.min(column.values).as_py() or 0
            if lowest < 0:
                yield "is negative, as Debezium sends a large BIGINT UNSIGNED, and no DDL has come"

    def _of_zero_dates(self, column: _SentColumn) -> Iterator[str]:
        """Debezium sends one as NULL, or in a NOT NULL column as its default or else as 1970."""
        name, defined = column.table, column.definition
        default = "" if defined.implicit else defined.default or ""
        zeroed = default.startswith(_ZERO_DATE)
        stands_in = zeroed or not (column.nullable or default) or defined.type.name == "timestamp"
        if stands_in and column.has(_EPOCH):
            yield "has 1970-01-01, which Debezium sends for a zero date"
        if not (zeroed or (self.tables.mirrors(name) and self.tables.writer.tables[name].raw)):
            return
        if column.has_null():
            yield "has NULL, which Debezium also sends for the zero dates of this table"
        elif not column.nullable and column.has(default or None):
            yield "has its default, which Debezium also sends for the zero dates of this table"

    def _of_text(self, column: _SentColumn) -> Iterator[str]:
        kind, version = column.definition.type, self.reader.memory.version
        if kind.name not in TEXT or _is_ascii(column.values):
            return
        # Before 3.0 it misses changes of a column's character set, and a database's collation.
        careless = version is not None and release_of(version) < (3, 0)
        stated = kind.collation != UNSTATED_COLLATION or self.tables.mirrors(column.table)
        if (careless or not (stated and is_unicode(kind))) and column.has_replacement():
            yield "has U+FFFD, which the producer sends for text that it cannot decode"
        if careless and column.matches(_MISREAD_UTF8):
            yield f"has UTF-8 that was read as latin1, as Debezium {version} does after an ALTER"


def _of_select(column: _SentColumn) -> Iterator[str]:
    kind = column.definition.type
    if kind.name == "float" and kind.scale is None and column.has_nonzero():
        yield "is a FLOAT, of which the producer's snapshot has only six digits"
    if kind.name == "year" and column.has("2000"):
        yield "has 2000, which the producer's snapshot also has for the YEAR 0"


def _of_labels(column: _SentColumn) -> Iterator[str]:
    """The producer has an ENUM's or a SET's labels from DDL, whose character set it ignores."""
    kind = column.definition.type
    if not kind.labels or _is_ascii(column.values):
        return
    labels = column.values.unique()
    if kind.name == "set":
        labels = pc.split_pattern(labels, ",").flatten()
    unknown = labels.filter(pc.invert(pc.is_in(labels, from_strings(kind.labels))))
    if column.has_replacement() or column.matches(_OUTSIDE_UTF8MB3) or not _is_ascii(unknown):
        yield "has a label that MySQL may have read in another character set than the producer"


def _of_maxwell(column: _SentColumn) -> Iterator[str]:
    kind, filled = column.definition.type, column.values.null_count < len(column.values)
    if kind.name in GEOMETRY and filled:
        yield "is a geometry, which Maxwell sends without its SRID"
    if kind.name == "time" and filled:
        yield "is a TIME, which Maxwell wraps around if it is negative or over a day"
    if kind.name == "json" and not column.nullable and column.values.null_count:
        yield "has JSON's null, which Maxwell sends as NULL"
    if kind.name in MOMENTS and column.in_snapshot:
        zeroed = (column.definition.default or "").startswith(_ZERO_DATE)
        if column.has_null() and (zeroed or not column.nullable):
            yield "has NULL, which Maxwell's bootstrap sends for a zero date"
    widest = 8 if column.in_snapshot else _MAXWELLS_BITS
    if kind.name == "bit" and (kind.length or 1) > widest and column.has_nonzero():
        yield f"is a BIT of over {widest} bits, whose bytes Maxwell mixes up"
    if kind.name in ("date", "datetime") and column.zero_dates:
        yield "has a zero date, which Maxwell also sends for one with just a zero month or day"


def _of_repeated_hour(column: _SentColumn, zone: str) -> Iterator[str]:
    if column.definition.type.name != "timestamp" or zone == "UTC":
        return
    zoned = column.values.cast(pa.timestamp("us", zone))
    latest = pc.assume_timezone(pc.local_timestamp(zoned), zone, ambiguous="latest")
    if mask(pc.not_equal(zoned, latest)).any():
        yield f"has a time that came twice in {zone}, and Canal does not tell which it was"


def _is_ascii(text: pa.Array) -> bool:
    return bool(content(text)[0].max(initial=0) < 0x80)
