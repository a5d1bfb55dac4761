"""Compiling every kernel before its first use."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np

from cdc_assets.jit import KERNELS
from cdc_assets.jit.objects import load
from cdc_assets.mysql.binlog.kernels import framing, keys, layout, scanning, splicing

# What annotations leave out: a record's dtype, and which arrays have two dimensions. Each is
# listed under a parameter's name, or under kernel.parameter.
_RECORDS = {
    "frame.state": (framing.FRAMING, 0),
    "scan.state": (scanning.SCAN, 0),
    "splice.state": (splicing.SPLICING, 0),
    "events": (layout.EVENT, 1),
    "made": (layout.EVENT, 1),
    "parts": (splicing.PART, 1),
    "kept": (scanning.BUFFERED, 1),
    "done": (scanning.DONE, 1),
    "maps": (scanning.MAP, 1),
    "keys": (keys.KEY, 1),
}
_MATRICES = {"cells", "layout", "names", "places", "plan", "spans", "storage"}
_MATRICES |= {"scan.numbers", "scan.starts", "to_json_text.stack"}
_MATRICES |= {"to_json.floats", "to_json.program", "to_json.stack"}
_VECTORS = {"fill_floats.places"}


def compile_all() -> int:
    """Compile the kernels of every module, and return their number."""
    root = Path(__file__).parent.parent
    for path in root.rglob("*.py"):
        if b"\n@kernel" in path.read_bytes():
            import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
    for function in KERNELS:
        load(function, tuple(argument_kinds(function)))
    return len(KERNELS)


def argument_kinds(function: Callable[..., Any]) -> Iterator[Any]:
    """Yield the kind of each argument that the kernel is called with."""
    hints = get_type_hints(function)
    for name in function.__code__.co_varnames[: function.__code__.co_argcount]:
        full_name = f"{function.__name__}.{name}"
        if hints[name] is int:
            yield None
        elif record := _RECORDS.get(full_name) or _RECORDS.get(name):
            yield record
        else:
            [item] = get_args(get_args(hints[name])[-1]) or get_args(hints[name])
            is_matrix = {name, full_name} & _MATRICES and full_name not in _VECTORS
            yield np.dtype(item), 2 if is_matrix else 1
