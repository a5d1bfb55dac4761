"""Key filters: the sorted hashes of a range file's keys, which tell that a key is not in it.

An insert must be looked for too, since the log leaves some deletes out. On a remote store, a filter
spares it the key columns. It lies beside its file, under a name that Hive and Spark pass over.
"""

import itertools
import zlib
from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdc_assets.model.arrow import from_numpy, from_text
from cdc_assets.model.stream import DataFile

Hashes = npt.NDArray[np.uint32]
_CHECKSUM_BYTES = 4


def filter_path(file: DataFile, key_ids: Iterable[int]) -> str:
    folder, _, name = file.path.rpartition("/")
    ids = zlib.crc32(repr(list(key_ids)).encode())
    return f"{folder}/_{name.removesuffix('.parquet')}-{ids:08x}.keys"


def filtered_path(path: str) -> str:
    """Give the path of the file that a filter lies beside. Any other path stays as it is."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name[1:].rpartition('-')[0]}.parquet" if name.endswith(".keys") else path


def key_hashes(keys: pa.Table) -> Hashes:
    """Hash keys, by the CRC-32 of their columns' bytes in Arrow. Stored filters depend on this."""
    hashes: Iterable[int] = itertools.repeat(0)
    for column in keys.columns:
        hashes = map(zlib.crc32, _as_bytes(column.combine_chunks()).to_pylist(), hashes)
    return np.fromiter(hashes, np.uint32, len(keys))


def may_hold(stored: Hashes, keys: pa.Table) -> bool:
    wanted = key_hashes(keys)
    return bool((np.searchsorted(stored, wanted) < np.searchsorted(stored, wanted, "right")).any())


def encode_filter(keys: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    hashes = pa.Table.from_arrays([from_numpy(np.sort(key_hashes(keys)))], ["hash"])
    pq.write_table(hashes, sink, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")
    data: bytes = sink.getvalue().to_pybytes()
    return data + _checksum(data)


def decode_filter(data: bytes) -> Hashes | None:
    """Read a filter. None if it is damaged."""
    body = data[:-_CHECKSUM_BYTES]
    if not body or data[-_CHECKSUM_BYTES:] != _checksum(body):
        return None
    hashes = pq.ParquetFile(pa.BufferReader(body)).read(use_threads=False)[0]
    return np.asarray(np.from_dlpack(hashes.combine_chunks()), np.uint32)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def _as_bytes(values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if values.type not in (pa.string(), pa.binary()):
        values = values.view(pa.binary(values.type.byte_width))
    return pc.coalesce(values.cast(pa.binary()), from_text([""], pa.binary())[0])
