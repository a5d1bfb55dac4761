"""The columns of each layer of a table, as dbt and Dagster list them."""

from cdc_assets.config.tables import TableSettings
from cdc_assets.model.schema import CHANGE_FIELDS, TEXT, Field, TableSchema
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES


def added_fields(kind: DerivedTable, schema: TableSchema, settings: TableSettings) -> list[Field]:
    """List the columns that a query of this kind of table has after the source's own."""
    fields = list(CHANGE_FIELDS if kind is CHANGES else kind.shown_fields(settings))
    if kind.by_day:
        taken = any(column.name.lower() == "dt" for column in schema.columns)
        fields.append(Field(0, "_cdc_dt" if taken else "dt", TEXT))
    return fields
