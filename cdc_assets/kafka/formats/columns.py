"""Conversions of whole Arrow columns that Arrow itself does not have."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.kernels import codings
from cdc_assets.kafka.messages import Mask, ints, mask
from cdc_assets.model.arrow import allocate, from_numpy, from_strings

Conversion = Callable[[pa.Array], pa.Array]
# What a conversion raises for a value that it cannot take. Arrow's own error is a ValueError.
UNFIT = (ValueError, ArithmeticError, LookupError, TypeError, RecursionError)


def checked(convert: Conversion, values: pa.Array) -> tuple[pa.Array, Mask | None]:
    """Convert values, with null for those that `convert` refuses, and a mask of any such."""
    try:
        return convert(values), None
    except UNFIT:
        encoded = values.dictionary_encode()

    def pieces(distinct: pa.Array) -> list[tuple[pa.Array, bool]]:
        try:
            return [(convert(distinct), False)]
        except UNFIT:
            if len(distinct) == 1:
                return [(nothing, True)]
        # Eighths, so that a column of nothing but bad values costs little more than one try each.
        step = -(-len(distinct) // 8)
        starts = range(0, len(distinct), step)
        return [piece for at in starts for piece in pieces(distinct[at : at + step])]

    nothing = convert(pa.nulls(1, values.type))
    arrays, refused = zip(*pieces(encoded.dictionary), strict=True)
    bad = pa.array(np.repeat(refused, list(map(len, arrays)))).take(encoded.indices)
    return pa.concat_arrays(arrays).take(encoded.indices), mask(bad)


def each(convert: Callable[[Any], Any], values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert each distinct value in Python: for the conversions that are rare and awkward."""
    encoded = values.dictionary_encode()
    found = list(map(convert, encoded.dictionary.to_pylist()))
    text = kind == pa.string() and None not in found
    return (from_strings(found) if text else pa.array(found, kind)).take(encoded.indices)


def join(*pieces: pa.Array | str) -> pa.Array:
    """Concatenate text row by row. A row is null where any piece is."""
    merged: list[pa.Array | str] = []
    for piece in pieces:
        if isinstance(piece, str) and merged and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    # As scalars of Arrow's own, since its conversion of Python's would import pandas.
    given = (from_strings([each])[0] if isinstance(each, str) else each for each in (*merged, ""))
    return pc.binary_join_element_wise(*given)


def only(values: pa.Array, where: Mask) -> pa.Array:
    """Keep the marked values, with null elsewhere."""
    if where.all():
        return values
    return pc.if_else(from_numpy(where), values, pa.nulls(1, values.type)[0])


def content(values: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int32]]:
    """View the bytes of text or binary values, and the bounds of each value in them."""
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def utf8(values: pa.Array) -> pa.Array:
    """Decode bytes as text, with null for what is not UTF-8."""
    text, _ = checked(lambda values: values.cast(pa.string()), values)
    marked = pc.any(pc.starts_with(text, "\ufeff")).as_py()
    return pc.utf8_ltrim(text, "\ufeff") if marked else text


def written(kernel: Callable[..., int], given: list[Any], count: int, room: int) -> pa.Array:
    """Run a kernel of `codings`, for binary values of at most `room` bytes in all."""
    ends, out = np.zeros(count + 1, np.int32), allocate((room,), np.uint8)
    if kernel(*given, ends, out) < 0:
        raise ValueError("a value is malformed")
    return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(ends), pa.py_buffer(out)])


def _recoded(kernel: Callable[..., int], values: pa.Array, growth: int) -> pa.Array:
    data, bounds = content(values)
    found = written(kernel, [data, bounds], len(values), growth * (len(data) + len(values)))
    return only(found, mask(values.is_valid()))


def fixed_width(values: npt.NDArray[Any]) -> pa.Array:
    """Make a binary value of the bytes of each item, or of each row of a matrix."""
    width = values.nbytes // max(len(values), 1)
    ends = np.arange(len(values) + 1, dtype=np.int32) * width
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(values.tobytes())]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def leading(values: pa.Array, width: int) -> npt.NDArray[np.uint8]:
    """Copy each binary value's first bytes into a row of a matrix, with zeros past its end."""
    padded = pc.binary_join_element_wise(values.fill_null(b""), bytes(width), b"")
    return content(pc.binary_slice(padded, 0, width))[0].reshape(len(values), width)


def from_base64(text: pa.Array) -> pa.Array:
    return _recoded(codings.decode_base64, text, 1)


def to_base64(values: pa.Array) -> pa.Array:
    return _recoded(codings.encode_base64, values, 2).view(pa.string())


def spaced_json(text: pa.Array) -> pa.Array:
    return _recoded(codings.space_json, text, 2).view(pa.string())


def to_unscaled(decimals: pa.Array) -> pa.Array:
    """Encode each decimal's digits as an integer, as Java's BigInteger.toByteArray does."""
    width, count = decimals.type.byte_width, len(decimals)
    data = np.frombuffer(decimals.buffers()[1] or b"", "u1", count * width, decimals.offset * width)
    found = written(codings.shorten_integers, [data, width], count, len(data))
    return only(found, mask(decimals.is_valid()))


def from_unscaled(values: pa.Array, scale: int) -> pa.Array:
    """Undo `to_unscaled`, for up to 74 digits."""
    sizes = pc.min_max(pc.binary_length(values)).as_py()
    if sizes["min"] == 0 or (sizes["max"] or 0) > 31:
        raise ValueError("not a decimal")
    small = (sizes["max"] or 0) < 16 and scale <= 38
    kind = pa.decimal128(38, scale) if small else pa.decimal256(76, scale)
    out = allocate((len(values) * kind.byte_width,), np.uint8)
    codings.widen_integers(*content(values), kind.byte_width, out)
    found = pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(out)])
    return only(found, mask(values.is_valid()))


def from_latin1(text: pa.Array) -> pa.Array:
    """Encode text with a byte for each character."""
    data = content(text)[0].tobytes().decode().encode("latin-1")
    return _cut(data, ints(pc.utf8_length(text)), text, pa.binary())


def to_latin1(values: pa.Array) -> pa.Array:
    data, bounds = content(values)
    doubled = np.searchsorted(np.flatnonzero(data > 127), bounds)
    text = data.tobytes().decode("latin-1").encode()
    return _cut(text, np.diff(bounds + doubled), values, pa.string())


def _cut(data: bytes, sizes: npt.NDArray[Any], like: pa.Array, kind: pa.DataType) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return only(pa.Array.from_buffers(kind, len(like), buffers), mask(like.is_valid()))
