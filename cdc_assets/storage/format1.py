"""Reads the JSON files of a format 1 lake as format 2. No other code knows format 1."""

import re
from typing import Any

import msgspec

_LOG_FILE = re.compile(
    r"_cdc/(?:(sources|progress)/[^/]+|tables/[^/]+/(archive|current))/(?:head|\d+\.(json|state))"
)
_KEYS = {"shape/": "schema-history/", "unreadable/": "dead-letters/", "floor": "horizon"}
# Format 1 told these causes by their sentences.
_CAUSES = {
    "it is new to the lake": "new",
    "created": "created",
    "truncated": "truncated",
    "dropped": "dropped",
    "renamed to .*|.* was renamed to it": "renamed",
    "no longer selected": "deselected",
    "gone from the source": "gone",
    "its masks were changed": "masks_changed",
    "the binlog was lost": "log_lost",
    "it was asked for": "requested",
    "its beginning was not in the topic": "beginning_unseen",
    "retention removed the earlier changes": "retention",
}


def upgrade(path: str, body: msgspec.Raw) -> msgspec.Raw:
    """Convert the body of the file at this path."""
    log, segment = _LOG_FILE.fullmatch(path), re.match("_cdc/tables/[^/]+/segments/", path)
    if not (log or segment):
        return body
    value = msgspec.json.decode(body)
    if log is None:
        _entries(value["entries"])
    elif log[3] == "state":
        value = _keys(log[1] or log[2], value)
    else:
        value["changes"] = _keys(log[1] or log[2], value["changes"])
    return msgspec.Raw(msgspec.json.encode(value))


def _keys(log: str, values: dict[str, Any]) -> dict[str, Any]:
    upgraded = {}
    for key, value in values.items():
        match log, key.partition("/")[0] if value is not None else None:
            case "sources", "table":
                _table(value)
            case "sources", "checkpoint":
                _rename(value, ts="watermark")
            case "sources", "mysql":
                upgraded["mask-origins"] = value.pop("likes", [])
            case "archive", "day":
                _rename(value, mended="repaired")
                _entries([*value["entries"], *value.get("repaired", ())])
            case "archive", "floor":
                _entries([value["reset"]])
            case "current", "current":
                for file in (file for each in value["ranges"] for file in each["files"]):
                    if patch := file.pop("patch", None):
                        file["kind"] = {"removed": "delete", "added": "delta"}[patch]
        old = next((prefix for prefix in _KEYS if key.startswith(prefix)), "")
        upgraded[_KEYS.get(old, "") + key.removeprefix(old)] = value
    return upgraded


def _table(table: dict[str, Any]) -> None:
    _rename(table, need="snapshot_request", doubts="repairs", partial="incomplete")
    _reasons(table, "retired", "incomplete")
    _reasons(table.get("snapshot_request", {}), "reason")
    _entries(table.get("recent", ()))


def _entries(entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        entry["entry"] = entry["entry"].replace("mended", "repaired")
        _rename(entry, partial="has_partial_images")
        _reasons(entry, "reason")
        if entry["entry"] == "reset":
            entry["restated"] = False


def _reasons(holder: dict[str, Any], *names: str) -> None:
    for name in names:
        if text := holder.get(name):
            causes = (cause for words, cause in _CAUSES.items() if re.fullmatch(words, text, re.S))
            holder[name] = {"cause": next(causes, "unlogged"), "text": text}


def _rename(holder: dict[str, Any], **names: str) -> None:
    for old in names.keys() & holder.keys():
        holder[names[old]] = holder.pop(old)
