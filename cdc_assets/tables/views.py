"""A table's rows and changes as users see them: under the source's own column names."""

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import quote
from cdc_assets.errors import CdcError
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS, DELETED, ORIGIN, Column, TableSchema
from cdc_assets.model.stream import ChangeSet
from cdc_assets.tables import select

_OWN = {field.name for field in (*CHANGE_FIELDS, DELETED, ORIGIN)}


def shown(schema: TableSchema, *, raw: bool) -> list[str]:
    """List SELECT items. The raw values are shown only for a table that has some."""
    items = [
        f"{quote(column.value.name)} AS {quote(_name(column))}"
        for column in schema.columns
        if column.value
    ]
    raws = [quote(column.raw.name) for column in schema.columns if column.raw and column.value]
    return items + raws if raw else items


def current_rows(engine: Engine, stream: Stream) -> str:
    current = stream.lake.current(stream.table)
    if current is None:
        raise CdcError(f"{stream.table.name} has not been loaded yet. Run: cdc-assets sync")
    schema = stream.schema(current.schema)
    rows, items = (
        select.rows(engine, stream, current.files, schema),
        shown(schema, raw=stream.table.raw),
    )
    if stream.lake.config.table(stream.table.name).deletes == "keep":
        items.append(f"COALESCE({DELETED.name}, FALSE) AS {DELETED.name}")
    else:
        rows = select.live(rows)
    return f"SELECT {', '.join(items)} FROM ({rows}) AS current"


def change_rows(engine: Engine, stream: Stream) -> str:
    """Select the changes. A column dropped or retyped with loss stays, as `_cdc_was_…`."""
    schema = stream.schema()
    gone = [column for column in schema.retired if column.value and not column.continued]
    files = [
        file for each in stream.entries() if isinstance(each, ChangeSet) for file in each.files
    ]
    rows = select.stored(engine, stream, files, schema, CHANGE_FIELDS, [*schema.columns, *gone])
    items = [
        *shown(schema, raw=stream.table.raw),
        *(f"{quote(column.stored)} AS _cdc_was_{column.stored}" for column in gone),
        *(field.name for field in CHANGE_FIELDS),
    ]
    return f"SELECT {', '.join(items)} FROM ({rows}) AS changes"


def _name(column: Column) -> str:
    return f"{column.name}_{column.id}" if column.name.lower() in _OWN else column.name
