"""Keeping long values out of line, since DuckDB's joins, windows and sorts hold whole rows.

DuckDB gets a short reference in a value's place. Equal values have equal references, so a SELECT
may pass them on, compare them for equality and take their MD5. It must do nothing else with them.
"""

import hashlib
import re
import secrets
import sqlite3
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.model.arrow import from_bytes
from cdc_assets.model.schema import Field

LONG_BYTES = 512
_CODEC = "lz4_raw"
_SETUP = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE long_values (reference, owner, size, packed, UNIQUE (reference, owner));
    CREATE INDEX by_owner ON long_values (owner);
"""


class OutOfLineValues:
    """The long values of some columns, in a temporary file. Threads may share it."""

    def __init__(self, fields: Collection[Field], file: Path) -> None:
        self.fields = fields
        # No value of a user's can begin with it.
        self._marker = f"~{secrets.token_hex(12)}~"
        self._reference = re.compile(f"{self._marker}[0-9a-f]{{64}}".encode())
        self._lock = threading.Lock()
        self._database = sqlite3.connect(file, check_same_thread=False)
        self._database.executescript(_SETUP)

    def shortened(self, rows: pa.Table, fields: Sequence[Field], owner: str) -> pa.Table:
        """Replace long values by references, which hold until their owner is released."""
        for at, field in enumerate(fields):
            if field in self.fields:
                values = rows[at].combine_chunks()
                long = pc.greater(pc.binary_length(values), LONG_BYTES)
                references = [self._store(value, owner) for value in _picked(values, long)]
                rows = rows.set_column(at, rows.field(at), _replaced(values, long, references))
        return rows

    def restored(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Replace the references in any column by their values."""
        for at, field in enumerate(rows.schema):
            if field.type in (pa.string(), pa.binary()):
                marked = pc.starts_with(rows[at], self._marker)
                values = list(map(self._fetch, _picked(rows[at], marked)))
                rows = rows.set_column(at, field, _replaced(rows[at], marked, values))
        return rows

    def md5(self, text: str) -> str:
        """Give the MD5 that a text would have with values in the place of its references."""
        whole = self._reference.sub(lambda found: self._fetch(found[0]), text.encode())
        return hashlib.md5(whole, usedforsecurity=False).hexdigest()

    def release(self, owner: str) -> None:
        with self._lock, self._database:
            self._database.execute("DELETE FROM long_values WHERE owner = ?", [owner])

    def close(self) -> None:
        self._database.close()

    def _store(self, value: bytes, owner: str) -> bytes:
        reference = (self._marker + hashlib.sha256(value).hexdigest()).encode()
        row = reference, owner, len(value), pa.compress(value, _CODEC, asbytes=True)
        with self._lock:
            self._database.execute("INSERT OR IGNORE INTO long_values VALUES (?, ?, ?, ?)", row)
        return reference

    def _fetch(self, reference: bytes) -> bytes:
        select = "SELECT packed, size FROM long_values WHERE reference = ? LIMIT 1"
        with self._lock:
            [(packed, size)] = self._database.execute(select, [reference])
        value: bytes = pa.decompress(packed, size, _CODEC, asbytes=True)
        return value


def _picked(values: pa.Array, mask: pa.Array) -> list[bytes]:
    picked: list[bytes] = values.filter(mask).cast(pa.binary()).to_pylist()
    return picked


def _replaced(values: pa.Array, mask: pa.Array, others: list[bytes]) -> pa.Array:
    # Where the mask is null, so is the value.
    return pc.replace_with_mask(values, mask, from_bytes(others, values.type)) if others else values
