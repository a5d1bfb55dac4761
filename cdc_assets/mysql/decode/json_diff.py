"""The diffs that stand for a JSON value under binlog_row_value_options=PARTIAL_JSON."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from cdc_assets.mysql.decode.columns import Mismatch
from cdc_assets.mysql.decode.table_map import ByteCursor

REPLACE, INSERT, REMOVE = range(3)

_PATH_STEP = re.compile(rb'\[(last)?-?(\d*)\]|\.("(?:[^"\\]|\\.)*"|[^.\["]+)', re.DOTALL)
# One level at a time, so that all that a diff leaves alone keeps its text.
_LEVEL: msgspec.json.Decoder[Any] = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])


def read_diffs(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each diff's operation, path, and value as binary JSON."""
    cursor = ByteCursor(data, "a JSON diff")
    while cursor:
        operation, path = cursor.number(), cursor.sized()
        if operation > REMOVE or not path.startswith(b"$"):
            raise Mismatch("a JSON diff is damaged")
        yield operation, path[1:], b"" if operation == REMOVE else cursor.sized()


def apply_diff(document: bytes, operation: int, path: bytes, value: bytes) -> bytes | None:
    """Apply a diff to a document's text, or return None if it does not fit."""
    try:
        return _apply(document, operation, path, value)
    except (LookupError, ValueError, RecursionError):
        return None


def _apply(document: bytes, operation: int, path: bytes, value: bytes) -> bytes:
    if not path and operation == REPLACE:
        return value
    segment = _PATH_STEP.match(path)
    if not segment:
        raise ValueError
    level, rest = _LEVEL.decode(document), path[segment.end() :]
    if isinstance(level, dict) == (segment[3] is None):
        raise LookupError
    key: Any
    if segment[3]:
        key = (
            msgspec.json.decode(segment[3]) if segment[3].startswith(b'"') else segment[3].decode()
        )
    else:
        key = len(level) - 1 - int(segment[2] or 0) if segment[1] else int(segment[2])
    if rest or operation == REPLACE:
        level[key] = _apply(bytes(level[key]), operation, rest, value)
    elif operation == REMOVE:
        del level[key]
    elif isinstance(level, dict):
        level[key] = value
    else:
        level.insert(key, value)
    if isinstance(level, list):
        return b"[%b]" % b", ".join(level)
    names = sorted(level, key=lambda name: (len(name.encode()), name.encode()))
    members = (b"%b: %b" % (msgspec.json.encode(name), level[name]) for name in names)
    return b"{%b}" % b", ".join(members)
