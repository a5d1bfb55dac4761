"""Decoding buffered rows events into blocks, a table at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.model.arrow import from_numpy
from cdc_assets.model.definition import TableDefinition, TableName, Volatility
from cdc_assets.model.rows import INSERT, UPDATE_AFTER, Block, Changes
from cdc_assets.mysql.binlog.chunks import Chunk
from cdc_assets.mysql.binlog.kernels.gtids import format_gtids
from cdc_assets.mysql.binlog.kernels.layout import SERVER_AT, TABLE_MAP, TYPE_AT, Records
from cdc_assets.mysql.binlog.kernels.scanning import PLAIN, UNSURE
from cdc_assets.mysql.binlog.scanner import Scanner
from cdc_assets.mysql.catalog import describe, same_rows
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.ddl.expressions import virtual_columns
from cdc_assets.mysql.decode import Decoded, Mismatch, RowDecoder, TooManyCells, json_quirks
from cdc_assets.mysql.decode.table_map import may_end_in_row_id
from cdc_assets.mysql.events import Undecodable
from cdc_assets.mysql.server import functions_may_replace

DefinitionOf = Callable[[TableName], TableDefinition | None]

# Bytes of rows events in a block. Each table in one has a cost of its own, so with many it grows.
MIN_BLOCK_BYTES = 4 << 20
_BYTES_PER_TABLE = 128 << 10
_MAX_BLOCK_BYTES = 64 << 20
# Rows that are mostly NULL take many times their size in the log.
_MAX_DECODED_BYTES = 128 << 20
_FIRST_BLOCK_BYTES = 1 << 20


class BlockMaker:
    def __init__(self, scanner: Scanner, definition_of: DefinitionOf, conn: Connection) -> None:
        self._scanner = scanner
        self._definition_of = definition_of
        self._conn = conn
        self._decoders: dict[int, tuple[TableDefinition, RowDecoder]] = {}
        self.block_bytes = _FIRST_BLOCK_BYTES
        # The ids of the servers that first wrote the rows. None until a virtual column needs them.
        self._writers: set[int] | None = None

    def note_table(self, definition: TableDefinition | None, chunk: Chunk) -> None:
        """Take note of a table whose rows begin in this chunk."""
        if self._writers is None and definition and _has_virtual_columns(definition):
            self._writers = set()
            self.note_writers(chunk)

    def note_writers(self, chunk: Chunk) -> None:
        if self._writers is not None:
            starts = chunk.events["start"]
            maps = starts[chunk.buffer[starts + TYPE_AT] == TABLE_MAP]
            ids = chunk.buffer[maps[:, None] + np.arange(SERVER_AT, SERVER_AT + 4)].view("<u4")
            self._writers.update(np.unique(ids).tolist())

    def blocks(self, store: Bytes, entries: Records, file: str) -> Iterator[Block | Undecodable]:
        while len(entries):
            limit = entries["start"][0] + self.block_bytes * 2
            count = max(1, int(np.searchsorted(entries["end"], limit)))
            while (items := self._block(store, entries[:count], file)) is None:
                count //= 2
            yield from items
            entries = entries[count:]

    def _by_table(self, entries: Records) -> dict[int, Int64s] | None:
        """Group entries by table map. Return None if a table has two, which no block holds."""
        tables = entries["table"]
        # NumPy sorts 16-bit keys in linear time.
        order = np.argsort(tables.astype(np.min_scalar_type(tables.max())), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(tables[order])) + 1)
        by_table = {int(tables[group[0]]): group for group in groups}
        names = {self._scanner.table_map(table)[0] for table in by_table}
        return by_table if len(names) == len(by_table) else None

    def _block(self, store: Bytes, entries: Records, file: str) -> list[Block | Undecodable] | None:
        """Decode the entries as one block, or return None if they must be split."""
        if (groups := self._by_table(entries)) is None:
            return None
        starts, ends, kinds = entries["start"], entries["end"], entries["kind"].astype(np.uint8)
        images = np.zeros(len(entries), np.int64)
        found: list[tuple[TableName, Int64s, Decoded]] = []
        items: list[Block | Undecodable] = []
        for table, group in groups.items():
            name, table_map = self._scanner.table_map(table)
            if (definition := self._definition_of(name)) is None:
                continue
            try:
                if (starts[group] == ends[group]).any():
                    raise Mismatch("a row is larger than max_row_size")
                decoder = self._decoder(table, definition, table_map)
                decoded = decoder.decode(store, starts[group], ends[group], kinds[group])
            except Mismatch as error:
                if isinstance(error, TooManyCells) and len(entries) > 1:
                    self.block_bytes = int(ends[-1] - starts[0]) // 4
                    return None
                resnapshot_reason: str | None = str(error)
            else:
                resnapshot_reason, images[group] = decoded.resnapshot_reason, decoded.images
                if len(decoded.op):
                    found.append((name, group, decoded))
            if resnapshot_reason:
                items.append(Undecodable(name, resnapshot_reason, int(entries["time"][group[-1]])))

        if found:
            firsts = np.cumsum(images) - images
            tables = [_changes(name, group, decoded, firsts) for name, group, decoded in found]
            if self._conn.mariadb and entries["partial"].any():
                for changes in tables:
                    self._mark_replaces(changes, entries)
            for changes in tables:
                self._mark_replayed_values(changes)
                self._mark_session_values(changes)
            self._resize(int(ends[-1] - starts[0]), tables)
            times, offsets = entries["time"].copy(), entries["pos"].copy()
            gtids, files = self.gtids(entries), repeated(file, len(entries))
            items.insert(0, Block(int(images.sum()), tables, times, gtids, files, offsets))
        return items

    def _mark_replaces(self, changes: Changes, entries: Records) -> None:
        # The logged SQL is that of the first row written, which a function can follow with a
        # REPLACE. And it goes with a table that has no transactions, whichever it was about.
        definition = self._definition_of(changes.table)
        trusted = (
            definition
            and definition.engine == "innodb"
            # Any partial image leaves these out, also when they change.
            and not _has_virtual_columns(definition)
            and not self._functions_may_replace
        )
        unsure = entries["partial"][changes.event] >= (UNSURE if trusted else PLAIN)
        unsure &= changes.op == UPDATE_AFTER
        changes.unsure = unsure if unsure.any() else None

    def _mark_session_values(self, changes: Changes) -> None:
        """Have rows read back whose virtual columns were computed in the writer's time zone."""
        definition = self._definition_of(changes.table)
        if definition and virtual_columns(definition, Volatility.SESSION):
            changes.unsure = (changes.op == INSERT) | (changes.op == UPDATE_AFTER)

    def _mark_replayed_values(self, changes: Changes) -> None:
        """Have updated rows read back whose virtual columns a replica may not have computed."""
        # Given a partial image, it logs for them whatever its buffer held, even in a full image.
        definition = self._definition_of(changes.table)
        if not definition or not definition.key:
            return
        # The events tell that, and not the server, which may have been promoted since.
        if _has_virtual_columns(definition) and (self._writers or set()) - {self._server_id}:
            updated = changes.op == UPDATE_AFTER
            changes.unsure = updated if updated.any() else None

    @cached_property
    def _server_id(self) -> int:
        return int(self._conn.query("SELECT @@global.server_id")[0][0])

    @cached_property
    def _functions_may_replace(self) -> bool:
        return functions_may_replace(self._conn)

    @cached_property
    def _json_quirks(self) -> int:
        return json_quirks(self._conn)

    def _decoder(self, table: int, definition: TableDefinition, table_map: bytes) -> RowDecoder:
        known, decoder = self._decoders.get(table, (None, None))
        if decoder is None or (known is not definition and known != definition):
            logged = definition
            if may_end_in_row_id(definition, table_map) and self._catalog_agrees(table, definition):
                logged = replace(definition, hidden_columns=definition.hidden_columns + 1)
            decoder = RowDecoder(logged, table_map, self._json_quirks)
            self._decoders[table] = definition, decoder
        return decoder

    def _catalog_agrees(self, table: int, definition: TableDefinition) -> bool:
        """Tell whether a logged column that the definition lacks is one that no SELECT shows."""
        name, _ = self._scanner.table_map(table)
        try:
            described = describe(self._conn, [name], exact=False).get(name)
        except SourceUnavailable:
            raise
        except CdcError:
            return False
        return described is not None and same_rows(definition, described)

    def _resize(self, size: int, tables: list[Changes]) -> None:
        if size < self.block_bytes // 2:
            return
        columns = (column for changes in tables for column in changes.rows.columns)
        growth = sum(column.get_total_buffer_size() for column in columns) / max(size, 1)
        wanted = min(max(MIN_BLOCK_BYTES, len(tables) * _BYTES_PER_TABLE), _MAX_BLOCK_BYTES)
        self.block_bytes = min(wanted, int(_MAX_DECODED_BYTES / 2 / max(growth, 1)))

    def gtids(self, entries: Records) -> pa.Array:
        """Format each entry's GTID, once for all those of a transaction."""
        origins, numbers = entries["origin"].copy(), entries["number"].copy()
        first = np.ones(len(entries), bool)
        first[1:] = (origins[1:] != origins[:-1]) | (numbers[1:] != numbers[:-1])
        origins, numbers = origins[first], numbers[first]
        present = np.flatnonzero(np.bincount(origins))
        prefixes = [
            self._scanner.gtid_prefix(origin) if origin else "" for origin in present.tolist()
        ]
        numbers[origins == 0] = 0
        texts = _gtid_texts(prefixes, np.searchsorted(present, origins), numbers)
        which = from_numpy(np.cumsum(first, dtype=np.int32) - 1)
        return pa.DictionaryArray.from_arrays(which, texts, safe=False)


def _has_virtual_columns(definition: TableDefinition) -> bool:
    return any(column.generated == "virtual" for column in definition.columns)


def _changes(name: TableName, group: Int64s, decoded: Decoded, firsts: Int64s) -> Changes:
    images = decoded.images
    ordinal = np.repeat(firsts[group] - (np.cumsum(images) - images), images)
    ordinal += np.arange(len(ordinal))
    event = np.repeat(group.astype(np.int32), images)
    return Changes(name, decoded.rows, decoded.op, ordinal, event, decoded.missing)


def repeated(text: str, count: int) -> pa.Array:
    zero = np.zeros(1, np.int64)
    which = from_numpy(np.zeros(count, np.int32))
    return pa.DictionaryArray.from_arrays(which, _gtid_texts([text], zero, zero), safe=False)


def _gtid_texts(prefixes: list[str], which: Int64s, numbers: Int64s) -> pa.Array:
    """Join each prefix to its number. The result is null where the prefix is empty."""
    encoded = [prefix.encode() for prefix in prefixes]
    bounds = np.cumsum([0, *map(len, encoded)])
    text = np.empty(len(which) * (max(map(len, encoded)) + 19), np.uint8)
    offsets = np.zeros(len(which) + 1, np.int32)
    format_gtids(
        np.frombuffer(bytearray().join(encoded), np.uint8),
        bounds,
        which,
        numbers,
        text,
        offsets[1:],
    )
    valid = None
    if not all(prefixes):
        valid = pa.py_buffer(np.packbits(np.diff(offsets) > 0, bitorder="little"))
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
    return pa.Array.from_buffers(pa.string(), len(which), buffers)
