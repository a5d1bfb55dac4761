"""Reading some columns of a Parquet file, and no more of it than those and its footer."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from cdc_assets.errors import DamagedFile
from cdc_assets.lake.formats.parquet import typed
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile
from cdc_assets.storage.stores import Store
from cdc_assets.storage.stores.remote import RemoteStore


class _RemoteFile(io.RawIOBase):
    """A file of known size, of which each read is one call to the store."""

    def __init__(self, store: RemoteStore, file: DataFile) -> None:
        self._store, self._file, self._place = store, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, place: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._place, io.SEEK_END: self._file.size}
        self._place = origins[whence] + place
        return self._place

    def read(self, count: int = -1) -> bytes:
        start, self._place = self._place, min(self._place + count, self._file.size)
        if start >= self._place:
            return b""
        return self._store.read_range(self._file.path, start, self._place)


def read_ranged(store: Store, file: DataFile, fields: Sequence[Field]) -> pa.Table:
    schema, url = arrow_schema(fields), store.url(file.path)
    try:
        with _open(store, file) as source:
            # Arrow's own threads would call into Python, which can hang its exit.
            reader = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", pre_buffer=False)
            table = reader.read(schema.names, use_threads=False)
            whole = source.size() == file.size and len(table) == file.rows
    except FileNotFoundError:
        raise DamagedFile(url, "is missing") from None
    except (pa.ArrowInvalid, OSError) as error:
        raise DamagedFile(url, f"cannot be read ({error})") from error
    if not whole or table.column_names != schema.names:
        raise DamagedFile(url, "has changed since it was committed")
    columns = [typed(table[each.name], each.type) for each in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def _open(store: Store, file: DataFile) -> pa.NativeFile:
    if store.folder:
        return pa.OSFile(str(store.folder / file.path))
    assert isinstance(store, RemoteStore)
    return pa.PythonFile(_RemoteFile(store, file), "r")
