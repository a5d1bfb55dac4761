"""A column of a batch's rows, as the text that the messages have."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka import widening
from cdc_assets.kafka.messages import Mask, mask, pick
from cdc_assets.model.types import ColumnType


@dataclass
class Cell:
    """One column of some JSON objects."""

    # A string's content, and any other value's JSON.
    text: pa.Array
    # Where the object lacks the column.
    absent: Mask
    # Where the value was a string.
    quoted: Mask

    def __getitem__(self, which: Any) -> "Cell":
        return Cell(pick(self.text, which), self.absent[which], self.quoted[which])

    def __add__(self, other: "Cell") -> "Cell":
        return Cell(
            pa.concat_arrays([self.text, other.text]),
            np.concatenate([self.absent, other.absent]),
            np.concatenate([self.quoted, other.quoted]),
        )

    @classmethod
    def lacking(cls, count: int) -> "Cell":
        return cls(
            pa.nulls(count, pa.string()), np.ones(count, np.bool_), np.zeros(count, np.bool_)
        )

    @classmethod
    def of(cls, text: pa.Array) -> "Cell":
        return cls(text, np.zeros(len(text), np.bool_), np.ones(len(text), np.bool_))

    def inferred(self) -> ColumnType:
        """Find the narrowest type that keeps each value as it was sent."""
        values = self.text.drop_null()
        if not len(values):
            return widening.UNDECIDED
        if (self.quoted & mask(self.text.is_valid())).any():
            return widening.ANY_TEXT
        for kind, pattern in (
            (widening.SMALL_INTEGER, r"-?\d{1,15}"),
            (widening.BOOLEAN, "true|false"),
            (widening.HUGE_INTEGER, r"-?\d{1,38}"),
            (widening.DOUBLE, r"-?(\d{1,15}|\d+\.\d+|[\d.]+[eE][-+]?\d{1,3}|NaN|Infinity)"),
        ):
            if pc.all(pc.match_substring_regex(values, f"^(?:{pattern})$")).as_py():
                with suppress(pa.ArrowInvalid):
                    if kind == widening.HUGE_INTEGER and values.cast(pa.int64()):
                        return widening.INTEGER
                return widening.ANY_TEXT if kind == widening.DOUBLE and _rounds(values) else kind
        return widening.ANY_TEXT


Cells = dict[str, Cell]


def _rounds(numbers: pa.Array) -> bool:
    """Tell whether a double would lose any of their digits. It is sure to hold 15."""
    long = numbers.filter(pc.match_substring_regex(numbers, r"[\d.]{17}|[eE][-+]?\d{3}"))
    changed = long.filter(pc.not_equal(long, long.cast(pa.float64()).cast(pa.string())))
    return any(Decimal(repr(float(text))) != Decimal(text) for text in changed.unique().to_pylist())
