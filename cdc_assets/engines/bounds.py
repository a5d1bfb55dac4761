"""Finding a file's column bounds by SQL."""

from collections.abc import Sequence
from typing import Any

from cdc_assets.engines.sql import quote
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import Bounds


def bounds_items(fields: Sequence[Field]) -> list[str]:
    """List aggregates that give each field's ends as value text, or NULL if it has a NULL."""
    items = []
    for field in fields:
        name = quote(field.name)
        for end in (f"MIN({name})", f"MAX({name})"):
            text = f"HEX({end})" if field.type.name == "binary" else f"CAST({end} AS TEXT)"
            items.append(f"CASE WHEN COUNT({name}) = COUNT(*) THEN {text} END")
    return [f"{item} AS _cdc_end_{at}" for at, item in enumerate(items)]


def bounds_from(fields: Sequence[Field], ends: Sequence[Any]) -> tuple[Bounds, ...]:
    ids = (field.id for field in fields)
    found = (Bounds.of(*each) for each in zip(ids, ends[::2], ends[1::2], strict=True))
    return tuple(filter(None, found))
