"""Kernels: functions that Numba compiles once, and that later runs load without it.

Importing Numba and loading from its own cache takes longer than all the rest of a small capture.
So a kernel's machine code is kept as an object file, which needs only llvmlite. In return a kernel
allocates nothing and raises nothing. It takes contiguous arrays, records and integers, returns
integers, and runs without the GIL. A change to it, or to a routine or constant that it uses,
compiles it again. Where such code would be unsafe, the same kernels run through plain Numba.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
Int32s = npt.NDArray[np.int32]
Int64s = npt.NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

# Each argument's dtype and dimensions, or None for an integer.
Kinds = tuple[tuple[np.dtype[Any], int] | None, ...]

# Every function that can be compiled, with whether it is inlined.
ROUTINES: dict[Callable[..., Any], bool] = {}
# Every kernel, with the forms of it that this process has loaded.
KERNELS: dict[Callable[..., Any], dict[Kinds, Callable[..., Any]]] = {}


def routine(function: F) -> F:
    """Mark a function that kernels call."""
    ROUTINES[function] = False
    return function


def inline(function: F) -> F:
    """Mark a routine of an inner loop, which is compiled into its callers."""
    ROUTINES[function] = True
    return function


def kernel(function: F) -> F:
    """Make a compiled function that Python calls."""
    loaded = KERNELS[routine(function)] = {}

    def call(*arguments: Any) -> Any:
        kinds: list[Any] = []
        for argument in arguments:
            if not isinstance(argument, np.ndarray | np.void):
                kinds.append(None)
            elif argument.flags.c_contiguous:
                kinds.append((argument.dtype, argument.ndim))
            else:
                raise ValueError(f"{function.__name__} takes only contiguous arrays")
        key = tuple(kinds)
        if key not in loaded:
            from cdc_assets.jit.objects import load

            loaded[key] = load(function, key)
        return loaded[key](arguments)

    return cast(F, call)


def _operation(name: str) -> Callable[..., Any]:
    """Declare a machine operation that Python has no word for. `compiler` gives it a body."""

    def operation(*_: object) -> None:
        raise TypeError(f"only a kernel can call {name}")

    operation.__name__ = operation.__qualname__ = name
    return operation


# Loads and stores are little-endian and unaligned. Numbers are taken as unsigned, since Numba would
# turn a mix of signed and unsigned integers into floats.
load8: Callable[[Bytes, int], int] = _operation("load8")
load32: Callable[[Bytes, int], int] = _operation("load32")
load64: Callable[[Bytes, int], int] = _operation("load64")
store8: Callable[[Bytes, int, int], None] = _operation("store8")
store16: Callable[[Bytes, int, int], None] = _operation("store16")
store32: Callable[[Bytes, int, int], None] = _operation("store32")
store64: Callable[[Bytes, int, int], None] = _operation("store64")
# The target and a place in it, the source and a place in it, and the size.
copy: Callable[[Bytes, int, Bytes, int, int], None] = _operation("copy")
# The top 64 bits of the product.
high_product: Callable[[int, int], int] = _operation("high_product")
quotient: Callable[[int, int], int] = _operation("quotient")
shift_right: Callable[[int, int], int] = _operation("shift_right")
below: Callable[[int, int], int] = _operation("below")
# So many of a number's low bytes, in the other order.
reverse_bytes: Callable[[int, int], int] = _operation("reverse_bytes")
