"""Kernels' machine code: where it is kept, and loading it."""

import ctypes
import errno
import hashlib
import logging
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from cdc_assets.jit import ROUTINES, Kinds

ENTRY = "cdc_assets_kernel"
# Numba's convention: where to put the result and an exception, then the arguments.
ENTRY_TYPE = "i32 (ptr, ptr, ptr)"
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
# NumPy's C interface: the words that follow the object's header, in an array and in a record.
HEADER_WORDS = object.__basicsize__ // 8
ARRAY_DATA, ARRAY_SHAPE, RECORD_DATA = 0, 2, 1
MOST_RESULTS = 4
_DIGEST_SIZE = 32
_lock = threading.Lock()
# The code lives as long as its engine.
_engines: dict[str, Any] = {}


def load(function: Callable[..., Any], kinds: Kinds) -> Callable[..., Any]:
    """Load the kernel for arguments of these kinds, and compile it if no earlier run has."""
    source = Path(function.__code__.co_filename)
    with _lock:
        inputs = repr([_toolchain(), kinds, *_inputs(function, (), [])])
        version = hashlib.sha256(inputs.encode()).hexdigest()[:24]
        name = f"{source.stem}.{function.__name__}.{version}.o"
        if name not in _engines:
            code = None
            if layouts_hold():
                code = _find(source, name) or _compile(function, kinds, source, name)
            if code is None:
                _say_once("With this NumPy and Numba, each run compiles the decoders again.")
                from cdc_assets.jit.compiler import plain_kernel

                return plain_kernel(function, kinds)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[name] = engine
        entry = _SIGNATURE(_engines[name].get_function_address(ENTRY))
    # The arguments go in as words: an integer itself, anything else by its address. The same
    # words come back as the number of results, then the results.
    words_type = ctypes.c_int64 * max(len(kinds), 1 + MOST_RESULTS)
    result, exception = (ctypes.c_int64 * 2)(), (ctypes.c_int64 * 2)()

    def call(arguments: tuple[Any, ...]) -> Any:
        words = words_type()
        for index, argument in enumerate(arguments):
            words[index] = id(argument) if kinds[index] else int(argument)
        if entry(result, exception, words):
            raise IndexError(f"{function.__name__} went out of bounds")
        return words[1] if words[0] == 1 else tuple(words[1 : 1 + words[0]])

    return call


@cache
def layouts_hold() -> bool:
    """Tell whether NumPy's objects lie in memory as the machine code expects."""

    def word(address: int, index: int) -> int:
        return ctypes.c_int64.from_address(address + 8 * index).value

    array = np.zeros((3, 5), [("field", np.int64)])
    record, shape_at = array[0, 1], HEADER_WORDS + ARRAY_SHAPE
    shape = word(id(array), shape_at)
    return bool(
        word(id(array), HEADER_WORDS + ARRAY_DATA) == array.ctypes.data
        and word(id(record), HEADER_WORDS + RECORD_DATA) == array.ctypes.data + 8
        # The strides follow the shape. That shows it to be an address, before it is followed.
        and word(id(array), shape_at + 1) == shape + 16
        and (word(shape, 0), word(shape, 1)) == array.shape
    )


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _processor() -> tuple[str, str]:
    features = ""
    with suppress(RuntimeError):
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), features


def _inputs(value: Any, names: tuple[str, ...], seen: list[Any]) -> Iterator[Any]:
    """Yield all that Numba builds into the code from a value. Its user looks up `names`."""
    if isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _inputs(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _inputs(value.co_consts, names, seen)
    elif isinstance(value, ModuleType | type):
        yield value.__name__
        for name in sorted(vars(value).keys() & names):
            yield from _inputs(vars(value)[name], tuple({*names} - {name}), seen)
    elif not callable(value):
        yield value
    elif value not in ROUTINES:
        yield getattr(value, "__name__", None)
    elif value in seen:
        yield "routine", seen.index(value)
    else:
        seen.append(value)
        names = _names(value.__code__)
        used = [value.__globals__.get(name) for name in names]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        yield ROUTINES[value]
        yield from _inputs((value.__code__, value.__defaults__, *used), names, seen)


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sum(inner, code.co_names)


@cache
def _toolchain() -> str:
    """Describe the compiler and the machine, on which all the code depends."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    machine = llvm.get_process_triple(), _processor(), sys.version, object.__basicsize__
    tools = np.__version__, llvmlite.__version__, metadata.version("numba")
    return f"{sources} {machine} {tools} {os.getenv('NUMBA_BOUNDSCHECK')}"


def _folders(source: Path) -> Iterator[Path]:
    """Yield the cache's folders in Numba's own order. The last two serve a read-only install."""
    if chosen := os.getenv("NUMBA_CACHE_DIR"):
        yield Path(chosen, "cdc-assets")
    yield source.with_name("__pycache__")
    from platformdirs import user_cache_path

    yield user_cache_path("cdc-assets") / "kernels"
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"cdc-assets-kernels-{os.geteuid()}")


def _open_trusted(path: Path | str, flags: int, folder: int | None = None) -> int:
    """Open a file or folder that only this user, root or the package's owner can write."""
    opened = os.open(path, flags | os.O_NOFOLLOW, 0o644, dir_fd=folder)
    # What was opened is checked, and not its path, so nobody can swap it in between.
    found, owners = os.fstat(opened), (os.geteuid(), 0, Path(__file__).stat().st_uid)
    if found.st_uid not in owners or found.st_mode & 0o022:
        os.close(opened)
        raise PermissionError(errno.EACCES, "Other users can write there")
    return opened


@contextmanager
def _trusted_folder(path: Path) -> Iterator[int]:
    folder = _open_trusted(path, os.O_DIRECTORY)
    try:
        yield folder
    finally:
        os.close(folder)


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _find(source: Path, name: str) -> bytes | None:
    for path in _folders(source):
        with suppress(OSError), _trusted_folder(path) as folder:
            with open(name, "rb", opener=partial(_open_trusted, folder=folder)) as file:
                seal, code = file.read(_DIGEST_SIZE), file.read()
            if seal == _seal(name, code):
                return code
    return None


def _compile(function: Callable[..., Any], kinds: Kinds, source: Path, name: str) -> bytes | None:
    _say_once("Compiling decoders for this machine. Each is compiled once, when first needed.")
    from cdc_assets.jit.compiler import compile_kernel

    code, draft = compile_kernel(function, kinds), f".{secrets.token_hex(8)}"
    if code is None:
        return None
    for path in _folders(source):
        try:
            path.mkdir(0o755, parents=True, exist_ok=True)
            with _trusted_folder(path) as folder:
                with open(draft, "xb", opener=partial(_open_trusted, folder=folder)) as file:
                    file.write(_seal(name, code) + code)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            return code
        except OSError as error:
            _say_once(f"Compiled decoders are not kept in {path}: {error.strerror}.")
    _say_once("There is no place to keep compiled decoders. Set NUMBA_CACHE_DIR to a folder.")
    return code


@cache
def _say_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
