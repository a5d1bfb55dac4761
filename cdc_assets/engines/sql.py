"""Pieces of SQL text, in the part of DuckDB's dialect that sqlglot turns into Spark's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cdc_assets.model.schema import Field
from cdc_assets.model.types import LakeType

_TYPES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "binary": "BLOB",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMPTZ",
}


@dataclass(frozen=True)
class FromItem:
    """What may follow FROM or JOIN: a table's name, a table function, or a SELECT in brackets.

    A SELECT is a `str` and this is not, so that mypy refuses either in the place of the other.
    """

    text: str

    def __str__(self) -> str:
        return self.text


def subquery(select: str) -> FromItem:
    return FromItem(f"({select})")


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def string(text: str) -> str:
    if "\0" in text:
        return f"DECODE(UNHEX('{text.encode().hex()}'))"
    return "'" + text.replace("'", "''") + "'"


def type_name(type: LakeType) -> str:
    return _TYPES.get(type.name) or str(type).upper()


def literal(text: str | None, type: LakeType) -> str:
    """Make a constant of value text. A zero date becomes NULL."""
    if text is None:
        return f"CAST(NULL AS {type_name(type)})"
    if type.name == "binary":
        return f"UNHEX({string(text)})"
    return f"TRY_CAST({string(text)} AS {type_name(type)})"


def as_text(field: Field) -> str:
    """Cast the field to value text."""
    if field.type.name == "binary":
        return f"HEX({quote(field.name)})"
    return f"CAST({quote(field.name)} AS TEXT)"


def names(fields: Iterable[Field], table: str = "") -> str:
    prefix = f"{table}." if table else ""
    return ", ".join(prefix + quote(field.name) for field in fields)


def signs(fields: Iterable[Field], table: str = "") -> list[str]:
    """List expressions that tell -0.0 from 0.0, which SQL takes for equal."""
    floats = (names([field], table) for field in fields if field.type.name in ("float", "double"))
    return [f"CASE WHEN {value} = 0 THEN CAST({value} AS TEXT) ELSE '' END" for value in floats]


def with_signs(fields: Sequence[Field]) -> str:
    """Make SELECT items for a set operation, which must not take -0.0 for 0.0."""
    signed = (f"{sign} AS _cdc_sign_{at}" for at, sign in enumerate(signs(fields)))
    return ", ".join([names(fields), *signed])


def ascending(fields: Iterable[Field]) -> str:
    return ", ".join(f"{quote(field.name)} NULLS FIRST" for field in fields)


def same(fields: Iterable[Field], left: str, right: str) -> str:
    return " AND ".join(
        f"{left}.{quote(field.name)} IS NOT DISTINCT FROM {right}.{quote(field.name)}"
        for field in fields
    )


def at_least(fields: Sequence[Field], bound: Sequence[str | None]) -> str:
    """Test whether the fields sort at or after the bound, with NULL first."""
    name, value = quote(fields[0].name), literal(bound[0], fields[0].type)
    rest = at_least(fields[1:], bound[1:]) if len(fields) > 1 else "TRUE"
    if bound[0] is None:
        return f"({name} IS NOT NULL OR {rest})"
    return f"({name} > {value} OR {name} = {value} AND {rest})"


def union(selects: Iterable[str], fields: Sequence[Field]) -> str:
    """Select all the rows of SELECTs that give these fields. There may be none."""
    if text := " UNION ALL ".join(f"SELECT * FROM ({select}) AS part" for select in selects):
        return text
    nulls = ", ".join(f"{literal(None, field.type)} AS {quote(field.name)}" for field in fields)
    return f"SELECT {nulls} WHERE FALSE"


def json_key(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) + ":"


def json_object(members: Mapping[str, str], *, nulls: bool) -> str:
    """Build a JSON object from expressions of JSON text. NULLs are left out, unless `nulls`."""
    if not nulls:
        pairs = ", ".join(f"{string(json_key(name))} || {text}" for name, text in members.items())
        return f"'{{' || CONCAT_WS(',', {pairs or 'NULL'}) || '}}'"
    # One CONCAT copies each value only once.
    parts = (
        f"{string(json_key(name))}, COALESCE({text}, 'null')" for name, text in members.items()
    )
    joined = ", ',', ".join(parts)
    return f"CONCAT('{{', {joined}, '}}')"
