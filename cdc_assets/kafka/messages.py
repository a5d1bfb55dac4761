"""Messages, a column for each of their parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.model.arrow import from_numpy, from_strings
from cdc_assets.model.kafka import Partition

Ints = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]
# What a message takes in memory once it is parsed, however short it is.
_BYTES_EACH = 200


@dataclass
class Messages:
    """A batch, in which each partition's messages are neighbours, in offset order."""

    partitions: Sequence[Partition]
    # Indices into those.
    partition: Ints
    offset: Ints
    # Kafka's own, in microseconds.
    timestamp: Ints
    key: pa.Array
    value: pa.Array
    # Those past the limit of size, whose bytes are left in Kafka.
    oversized: Mask

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, which: slice | npt.NDArray[Any]) -> "Messages":
        numbers = self.partition[which], self.offset[which], self.timestamp[which]
        parts = pick(self.key, which), pick(self.value, which), self.oversized[which]
        return Messages(self.partitions, *numbers, *parts)

    @property
    def bytes(self) -> int:
        return int(self.key.nbytes + self.value.nbytes) + _BYTES_EACH * len(self)

    def place(self, message: int) -> Partition:
        return self.partitions[int(self.partition[message])]

    def topic(self, message: int) -> str:
        return self.place(message).topic

    def places(self) -> pa.Array:
        """Name each message's partition."""
        return from_strings(map(str, self.partitions)).take(from_numpy(self.partition))

    def topics(self) -> pa.Array:
        return from_strings(each.topic for each in self.partitions).take(from_numpy(self.partition))

    def stretches(self) -> list[slice]:
        """Find the slice of the batch that each partition has."""
        return runs(self.partition)

    def ends(self) -> dict[Partition, int]:
        """Find the offset that follows each partition's last message."""
        lasts = (stretch.stop - 1 for stretch in self.stretches())
        return {self.place(last): int(self.offset[last]) + 1 for last in lasts}

    def halves(self) -> tuple["Messages", "Messages"]:
        """Split the batch into its earlier and its later half."""
        times = [np.maximum.accumulate(self.timestamp[stretch]) for stretch in self.stretches()]
        first, second = np.array_split(np.argsort(np.concatenate(times), kind="stable"), 2)
        return self[np.sort(first)], self[np.sort(second)]


def joined(pieces: Sequence[Messages]) -> Messages:
    if len(pieces) == 1:
        return pieces[0]
    return Messages(
        pieces[0].partitions,
        np.concatenate([piece.partition for piece in pieces]),
        np.concatenate([piece.offset for piece in pieces]),
        np.concatenate([piece.timestamp for piece in pieces]),
        pa.concat_arrays([piece.key for piece in pieces]),
        pa.concat_arrays([piece.value for piece in pieces]),
        np.concatenate([piece.oversized for piece in pieces]),
    )


def pick(values: pa.Array, which: slice | npt.NDArray[Any]) -> pa.Array:
    """Select values by a slice, a mask or indices."""
    if isinstance(which, slice):
        return values[which]
    if which.dtype == np.bool_:
        return values if which.all() else values.filter(from_numpy(which))
    return values.take(from_numpy(which))


def subset(values: pa.Array, rows: Ints) -> pa.Array:
    """Select rows by rising indices, with no copy if they are all there are."""
    return values if len(rows) == len(values) else pick(values, rows)


def mask(values: pa.Array) -> Mask:
    """Convert Arrow booleans to NumPy's, with null as false."""
    found = _bits(values, 1)
    return found & _bits(values, 0) if values.null_count else found


def ints(values: pa.Array, otherwise: Ints | int = 0) -> Ints:
    data = values.cast(pa.int64())
    numbers = np.frombuffer(data.buffers()[1] or b"", np.int64, len(data), 8 * data.offset)
    return np.where(_bits(data, 0), numbers, otherwise) if data.null_count else numbers


def _bits(values: pa.Array, buffer: int) -> Mask:
    first, skipped = divmod(values.offset, 8)
    data = np.frombuffer(values.buffers()[buffer] or b"", np.uint8)[first:]
    return np.unpackbits(data, count=skipped + len(values), bitorder="little")[skipped:].view(bool)


def runs(codes: npt.NDArray[Any]) -> list[slice]:
    """Find the stretches of equal values."""
    edges = [0, *(np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist(), len(codes)]
    return list(map(slice, edges, edges[1:])) if len(codes) else []


def grouped(among: Mask, *columns: pa.Array) -> list[Ints]:
    """Group the indices of the rows that `among` marks by the columns' values."""
    rows = np.flatnonzero(among)
    codes = np.zeros(len(rows), np.int64)
    for column in columns:
        plain = column.indices if pa.types.is_dictionary(column.type) else column
        encoded = plain.dictionary_encode(null_encoding="encode")
        if len(encoded.dictionary) > 1:
            codes = codes * len(encoded.dictionary) + ints(encoded.indices)[rows]
            codes = ints(from_numpy(codes).dictionary_encode().indices)
    order = np.argsort(codes, kind="stable")
    return [rows[order[run]] for run in runs(codes[order])]
