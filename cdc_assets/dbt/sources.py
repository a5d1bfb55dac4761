"""A sources.yml for the lake's tables, with the asset keys that dagster-dbt links them by."""

from collections.abc import Collection
from typing import Any

import yaml

from cdc_assets.config import Config
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.definition import TableName
from cdc_assets.model.stream import Table

DATABASE = "lake"


def sources_yaml(config: Config, only: Collection[str] = ()) -> str:
    lake = Lake(config)
    lake.check_settings()
    chosen = [table for table in lake.tables(only=only) if table.schema]
    by_schema: dict[str, dict[str, dict[str, Any]]] = {}

    def add(table_id: str, suffix: str, about: str, *layer: str, **more: Any) -> None:
        database, name = table_id.split(".")
        meta = {"dagster": {"asset_key": [*config.dagster.key_prefix, database, name, *layer]}}
        entry = {"name": name, "description": about, "config": {"meta": meta}, **more}
        by_schema.setdefault(database + suffix, {})[name] = entry

    for table in sorted(chosen, key=lambda table: table.id):
        columns = [
            {"name": _plain(column.name), "data_type": str(column.value.type)}
            for column in Stream(lake, table).schema().columns
            if column.value
        ]
        add(table.id, "", f"The current rows of {table.id}.", columns=columns)
        add(table.id, "_changes", f"Every change to {table.id}.", "changes")
        settings = config.table(table.name)
        if settings.daily:
            add(table.id, "_daily", f"The rows of {table.id} as of each day's end.", "daily")
        if settings.history:
            add(table.id, "_history", f"Every version of the rows of {table.id}.", "history")
    for name, members in shards.joined(lake).items():
        if any(table in chosen for table in members):
            joined_id, *layer = shards_key(name, members)
            add(joined_id, "", "Shards as one table.", *layer)
    sources = [
        {"name": schema, "database": DATABASE, "tables": list(tables.values())}
        for schema, tables in by_schema.items()
    ]
    document = {"version": 2, "sources": sources}
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"# Written by: cdc-assets dbt-sources\n{text}"


def shards_key(name: TableName, members: Collection[Table]) -> list[str]:
    """List a joined table's id, and what else its asset key needs if a shard has that id too."""
    joined_id = shards.joined_id(name)
    return [joined_id, "joined"] if any(table.id == joined_id for table in members) else [joined_id]


def _plain(name: str) -> str:
    """Escape a name that looks like Jinja, which dbt would run."""
    return name.replace("{", "{{ '{' }}")
