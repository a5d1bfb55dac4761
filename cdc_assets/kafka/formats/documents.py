"""A batch of JSON documents, taken apart into columns of text.

Kernels do this, since DuckDB and Arrow round a number's digits, and take twice as long.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.jit import Int32s
from cdc_assets.kafka.formats.cells import Cell, Cells
from cdc_assets.kafka.formats.columns import checked, content, only
from cdc_assets.kafka.kernels import members as kernels
from cdc_assets.kafka.kernels.tokens import ARRAY, NULL, OBJECT, QUOTE, TOO_DEEP
from cdc_assets.kafka.limits import MAX_COLUMNS, MAX_DEPTH, MAX_VALUES, check_size
from cdc_assets.kafka.messages import Ints, Mask, ints, mask
from cdc_assets.model.arrow import allocate, from_numpy, from_strings


@dataclass(frozen=True)
class _Names:
    distinct: list[str]
    # For each name that the kernel met, its index into `distinct`.
    codes: Ints


class Documents:
    """JSON documents, each checked whole. One that is null or not JSON has no members."""

    def __init__(self, text: pa.Array) -> None:
        self._data, bounds = content(text)
        self._kinds, self._firsts = np.empty(len(text), np.int32), np.empty(len(text) + 2, np.int32)
        room = min(len(self._data) // 12 + 16, MAX_VALUES)
        while not self._split(bounds, room):
            check_size(1, room + 1)
            room = min(3 * room, MAX_VALUES)
        # One more document, with nothing in it, for the rows that have none.
        self._firsts[-1] = self._firsts[-2]
        self.given = mask(text.is_valid())
        self.objects: Mask = self.given & (self._kinds == OBJECT)
        self.arrays: Mask = self.given & (self._kinds == ARRAY)
        self.strings: Mask = self.given & (self._kinds == QUOTE)
        self.too_deep: Mask = self.given & (self._kinds == TOO_DEEP)
        self._counts = np.diff(self._firsts[:-1]) * self.given

    @property
    def all_names(self) -> set[str]:
        """The names of all the objects' members."""
        return set(self._names.distinct)

    def fields(self, wanted: Mapping[str, str]) -> dict[str, pa.Array]:
        """Get members by their exact names, each as "text", "integer", "json" or "shared".

        That is JSON which many documents have in common, such as a schema, as a dictionary.
        One that is missing or of another type is null.
        """
        pairs = zip(wanted.items(), self._named(wanted), strict=True)
        return {name: self._field(kind, members) for (name, kind), members in pairs}

    def objects_of(self, names: Collection[str]) -> Mask:
        """Mark the objects that have these members and no others."""
        found: Mask = self.objects & (self._counts == len(names))
        if not found.any():
            return found
        return found & (self._named(names) >= 0).all(axis=0)

    def items(self) -> tuple[pa.Array, Ints]:
        """Get the JSON of all the arrays' items, and how many each document has."""
        counts = self._counts * self.arrays
        check_size(counts.sum())
        text = self._values(self._spans, self._members(counts), as_sent=True).text
        return text, counts.astype(np.int64)

    def names(self) -> pa.Array:
        """List each object's names, with a NUL between them."""
        counts = self._counts * self.objects
        codes = self._names.codes[self._spans[self._members(counts), kernels.NAME]]
        names = from_strings(self._names.distinct).take(codes)
        lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), names)
        return only(pc.binary_join(lists, "\0"), self.objects)

    def cells(self, rows: Ints | None = None) -> tuple[Cells, Mask]:
        """Read some documents as rows, by column, and mark those that are none. -1 is a null."""
        rows = np.arange(len(self.given)) if rows is None else rows
        whole = self.objects[rows] & (rows >= 0)
        refused = self.given[rows] & (rows >= 0) & ~whole
        rows = np.where(whole, rows, len(self.given))
        distinct, codes = self._names.distinct, self._column_codes
        slots, first = np.full(len(distinct), -1, np.int32), np.empty(MAX_COLUMNS, np.int32)
        width = kernels.list_names(self._firsts, self._spans, rows, codes, slots, first)
        check_size(len(rows), width)
        places, left = self._places(rows, codes, slots, width)
        if left:
            refused |= (places >= 0).sum(axis=0) != self._firsts[rows + 1] - self._firsts[rows]
        names = (distinct[code] for code in self._names.codes[first[:width]])
        cells = (self._values(self._spans, members) for members in places)
        return dict(zip(names, cells, strict=True)), refused

    def _split(self, bounds: Int32s, room: int) -> bool:
        """Find the members, or return False if there are more than `room`."""
        spans, names = allocate((2, room, 3), np.int32)
        stack = np.empty(MAX_DEPTH - 1, np.uint8)
        named = kernels.split(self._data, bounds, stack, self._kinds, self._firsts, spans, names)
        if named >= 0:
            self._spans = spans
            self._met = self._values(names, np.arange(named, dtype=np.int32)).text
        return named >= 0

    @cached_property
    def _names(self) -> _Names:
        coded = self._met.dictionary_encode()
        check_size(len(coded.dictionary))
        distinct = [name.replace("\0", "_") or "_" for name in coded.dictionary.to_pylist()]
        return _Names(distinct, ints(coded.indices))

    @cached_property
    def _column_codes(self) -> Int32s:
        """A code for each name, which is the same in any letter case, as in MySQL."""
        first: dict[str, int] = {}
        codes = [first.setdefault(name.lower(), n) for n, name in enumerate(self._names.distinct)]
        return np.array(codes, np.int32)[self._names.codes]

    def _named(self, names: Collection[str]) -> Int32s:
        """Find, by name and document, the member of that name or else -1."""
        slots = ints(pc.index_in(self._met, from_strings(names)), -1).astype(np.int32)
        rows = np.where(self.objects, np.arange(len(self.objects)), len(self.objects))
        return self._places(rows, np.arange(len(slots), dtype=np.int32), slots, len(names))[0]

    def _members(self, counts: Any) -> Int32s:
        before = np.cumsum(counts) - counts
        members = np.arange(counts.sum()) + np.repeat(self._firsts[:-2] - before, counts)
        return np.asarray(members, np.int32)

    def _places(self, rows: Ints, codes: Int32s, slots: Int32s, width: int) -> tuple[Int32s, int]:
        places = np.full((width, len(rows)), -1, np.int32)
        return places, kernels.place(self._firsts, self._spans, rows, codes, slots, places)

    def _field(self, kind: str, members: Int32s) -> pa.Array:
        if kind == "shared":
            starts = np.where(members < 0, -1, self._spans[members, kernels.START])
            new = np.diff(starts, prepend=-2) != 0
            coded = self._field("json", members[new]).dictionary_encode()
            return coded.take(from_numpy(np.cumsum(new) - 1))
        text = self._values(self._spans, members, as_sent=kind == "json").text
        return checked(lambda text: text.cast(pa.int64()), text)[0] if kind == "integer" else text

    def _values(self, spans: Int32s, members: Int32s, *, as_sent: bool = False) -> Cell:
        kinds, ends = np.empty(len(members), np.uint8), np.empty(len(members) + 1, np.int32)
        out = pa.allocate_buffer(kernels.measure(self._data, spans, members, kinds) + kernels.SLACK)
        kernels.gather(self._data, spans, members, as_sent, kinds, ends, np.frombuffer(out, "u1"))
        valid = np.packbits((kinds != 0) & (kinds != NULL), bitorder="little")
        buffers = [pa.py_buffer(valid), pa.py_buffer(ends), out]
        text = pa.Array.from_buffers(pa.string(), len(members), buffers)
        return Cell(text, kinds == 0, kinds == QUOTE)
