"""The names under which users see a table's stored columns."""

from cdc_assets.model.schema import CHANGE_FIELDS, DELETED, ORIGIN, Column, Field, TableSchema

_OWN = {field.name for field in (*CHANGE_FIELDS, DELETED, ORIGIN)}


def shown(schema: TableSchema, *, raw: bool) -> list[tuple[str, Field]]:
    """List the fields with their names. Raw values are shown only for a table that has some."""
    named = [(_name(column), column.value) for column in schema.columns if column.value]
    raws = [
        (f"_cdc_raw_{_name(each)}", each.raw) for each in schema.columns if each.raw and each.value
    ]
    return named + raws if raw else named


def former_name(retired: Column) -> str:
    return f"_cdc_was_{retired.stored}"


def _name(column: Column) -> str:
    return f"{column.name}_{column.id}" if column.name.lower() in _OWN else column.name
