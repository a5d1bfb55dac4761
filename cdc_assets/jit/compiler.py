"""Compiling a kernel with Numba, into an object file that needs nothing of Numba's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from cdc_assets import jit
from cdc_assets.jit import ROUTINES, Kinds, objects

# Without Numba's runtime nothing is allocated, and passing an array counts no references.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_WORD = ir.IntType(64)


@cache
def _register(routine: Callable[..., Any]) -> None:
    register_jitable(forceinline=ROUTINES[routine], **_OPTIONS)(routine)


def plain_kernel(function: Callable[..., Any], kinds: Kinds) -> Callable[..., Any]:
    """Compile a kernel for this process alone, with Numba's own way of passing arguments."""
    for routine in list(ROUTINES):
        _register(routine)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    return lambda arguments: compiled(
        *(each if kind else int(each) for each, kind in zip(arguments, kinds, strict=True))
    )


def compile_kernel(function: Callable[..., Any], kinds: Kinds) -> bytes | None:
    """Compile a kernel to an object file. Gives None if another process could not run that."""
    for routine in list(ROUTINES):
        _register(routine)
    arguments = tuple(map(_type, kinds))

    def call(typing: Any, words: Any) -> Any:
        callee = typing.resolve_value_type(function)
        return types.void(words), partial(
            _call, callee, callee.get_call_type(typing, arguments, {})
        )

    calling: Any = intrinsic(call)
    options: dict[str, Any] = {"no_cpython_wrapper": True, **_OPTIONS}
    entry = numba.njit(**options)(lambda words: calling(words))
    entry.compile((types.CPointer(types.int64),))
    [compiled] = entry.overloads.values()
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    start = module.get_function(compiled.fndesc.llvm_func_name)
    start.name = objects.ENTRY
    outside = [each.name for each in module.functions if each.is_declaration]
    if (
        compiled.library.has_dynamic_globals
        or not all(name.startswith("llvm.") for name in outside)
        or str(start.global_value_type) != objects.ENTRY_TYPE
    ):
        return None
    return bytes(objects.target_machine().emit_object(module))


def _type(kind: Any) -> Any:
    if kind is None:
        return types.int64
    item, dimensions = numba.from_dtype(kind[0]), kind[1]
    return types.Array(item, dimensions, "C") if dimensions else item


def _call(callee: Any, signature: Any, context: Any, builder: Any, _: Any, values: Any) -> None:
    """Take the arguments from the words, and put the results there."""

    def word(address: Any, index: int) -> Any:
        return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [_WORD(index)])

    def field(owner: Any, index: int) -> Any:
        return builder.load(word(owner, objects.HEADER_WORDS + index))

    words, arguments = builder.ptrtoint(values[0], _WORD), []
    for index, kind in enumerate(signature.args):
        value = builder.load(word(words, index))
        if isinstance(kind, types.Record):
            value = builder.inttoptr(
                field(value, objects.RECORD_DATA), context.get_value_type(kind)
            )
        elif isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder)
            sizes = field(value, objects.ARRAY_SHAPE)
            shape = [builder.load(word(sizes, n)) for n in range(kind.ndim)]
            strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
            for size in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], size))
            data = builder.inttoptr(field(value, objects.ARRAY_DATA), array.data.type)
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            value = array._getvalue()
        arguments.append(value)
    result = context.get_function(callee, signature)(builder, arguments)
    results = [] if signature.return_type == types.void else [(result, signature.return_type)]
    if isinstance(signature.return_type, types.Tuple | types.UniTuple):
        results = list(
            zip(cgutils.unpack_tuple(builder, result), signature.return_type.types, strict=True)
        )
    if len(results) > objects.MOST_RESULTS:
        raise TypeError(f"a kernel returns at most {objects.MOST_RESULTS} integers")
    builder.store(_WORD(len(results)), word(words, 0))
    for index, (value, kind) in enumerate(results, 1):
        builder.store(context.cast(builder, value, kind, types.int64), word(words, index))


def _define(operation: Any, parameters: str, result: Any, build: Callable[..., Any]) -> None:
    """Give an operation its body. In `parameters`, b is bytes and i an integer."""

    def typer(*given: Any) -> Any:
        return result(*(kind if isinstance(kind, types.Array) else types.int64 for kind in given))

    # Numba wants to see each parameter.
    typers: dict[int, Any] = {
        2: lambda a, b: typer(a, b),
        3: lambda a, b, c: typer(a, b, c),
        5: lambda a, b, c, d, e: typer(a, b, c, d, e),
    }
    type_callable(operation)(lambda _: typers[len(parameters)])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            partial(_address, context, builder, kind, value) if letter == "b" else value
            for letter, kind, value in zip(parameters, signature.args, values, strict=True)
        ]
        built = build(builder, *operands)
        return context.get_dummy_value() if result == types.void else built

    kinds = [types.Array if letter == "b" else types.Integer for letter in parameters]
    lower_builtin(operation, *kinds)(lower)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, size: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        limit = builder.add(view.nitems, _WORD(1))
        for index in (at, size, builder.add(at, size)):
            cgutils.do_boundscheck(context, builder, index, limit)
    return builder.gep(view.data, [at])


def _load(bits: int, builder: Any, source: Any, at: Any) -> Any:
    pointer = builder.bitcast(source(at, _WORD(bits // 8)), ir.IntType(bits).as_pointer())
    return builder.zext(builder.load(pointer, align=1), _WORD)


def _store(bits: int, builder: Any, target: Any, to: Any, value: Any) -> None:
    pointer = builder.bitcast(target(to, _WORD(bits // 8)), ir.IntType(bits).as_pointer())
    builder.store(builder.trunc(value, ir.IntType(bits)), pointer, align=1)


def _copy(builder: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> None:
    cgutils.raw_memcpy(builder, target(to, size), source(at, size), size, 1)


def _high_product(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.lshr(product, wide(64)), _WORD)


def _below(builder: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.icmp_unsigned("<", left, right), _WORD)


def _reverse_bytes(builder: Any, value: Any, size: Any) -> Any:
    unused = builder.sub(_WORD(64), builder.mul(size, _WORD(8)))
    return builder.lshr(builder.bswap(value), builder.and_(unused, _WORD(63)))


for _bits in (8, 32, 64):
    _define(getattr(jit, f"load{_bits}"), "bi", types.int64, partial(_load, _bits))
for _bits in (8, 16, 32, 64):
    _define(getattr(jit, f"store{_bits}"), "bii", types.void, partial(_store, _bits))
_define(jit.copy, "bibii", types.void, _copy)
_define(jit.high_product, "ii", types.int64, _high_product)
_define(jit.quotient, "ii", types.int64, ir.IRBuilder.udiv)
_define(jit.shift_right, "ii", types.int64, ir.IRBuilder.lshr)
_define(jit.below, "ii", types.int64, _below)
_define(jit.reverse_bytes, "ii", types.int64, _reverse_bytes)
