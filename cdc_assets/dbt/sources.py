"""A sources.yml for the lake's tables, with the asset keys that dagster-dbt links them by."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from cdc_assets.config import Config
from cdc_assets.config.dagster import key_parts
from cdc_assets.dbt.columns import added_fields
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.definition import TableName
from cdc_assets.model.stream import Table
from cdc_assets.tables.registry import CHANGES, CURRENT, DERIVED

DATABASE = "lake"
# The plugin's function that tells up to when a table is complete.
COMPLETE_UNTIL = "cdc_complete_until"
_DESCRIPTIONS = {
    "current": "The current rows of {}.",
    "changes": "Every change to {}.",
    "daily": "The rows of {} as of each day's end.",
    "history": "Every version of the rows of {}.",
}
# Where a project of Dagster's keeps its components.
_COMPONENTS = ("defs.yaml", "defs/**/defs.yaml", "*/defs/**/defs.yaml", "src/*/defs/**/defs.yaml")
# Gives an asset's key from its layer, its table's id and its usual key.
Translate = Callable[[str, str, list[str]], Sequence[str]]


def sources_yaml(
    config: Config,
    only: Collection[str] = (),
    key_prefix: str | None = None,
    translate: Translate | None = None,
) -> str:
    """Write the sources file. `translate` must do to the keys what a CdcTranslator does."""
    lake = Lake(config)
    lake.check_settings()
    chosen = [table for table in lake.tables(only=only) if table.schema]
    prefix = config.dagster.key_prefix if key_prefix is None else _checked(key_prefix)
    by_schema: dict[str, dict[str, dict[str, Any]]] = {}

    def add(table_id: str, suffix: str, layer: str, ending: list[str], **entry: Any) -> None:
        database, name = table_id.split(".")
        key = [*prefix, database, name, *ending]
        key = list(translate(layer, table_id, key)) if translate else key
        entry["config"] = {"meta": {"dagster": {"asset_key": key}}, **entry.get("config", {})}
        by_schema.setdefault(database + suffix, {})[name] = {"name": name, **entry}

    for table in sorted(chosen, key=lambda table: table.id):
        schema, settings = Stream(lake, table).schema(), config.table(table.name)
        own = [(column.name, column.value.type) for column in schema.columns if column.value]
        for kind in (CURRENT, *(each for each in DERIVED if each is not CURRENT)):
            if not kind.enabled(settings):
                continue
            layer = "changes" if kind is CHANGES else kind.name
            added = [(field.name, field.type) for field in added_fields(kind, schema, settings)]
            add(
                table.id,
                kind.suffix,
                layer,
                [] if kind is CURRENT else [layer],
                description=_DESCRIPTIONS.get(layer, "Derived from {}.").format(table.id),
                config=_freshness(config, table, layer),
                columns=[{"name": _plain(name), "data_type": str(of)} for name, of in own + added],
            )
    for name, members in shards.joined(lake).items():
        if any(table in chosen for table in members):
            joined_id, *ending = shards_key(name, members)
            add(joined_id, "", "joined", ending, description="Shards as one table.")
    sources = [
        {"name": schema, "database": DATABASE, "tables": list(tables.values())}
        for schema, tables in by_schema.items()
    ]
    document = {"version": 2, "sources": sources}
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"# Written by: cdc-assets dbt-sources\n{text}"


def component_prefix(config_file: Path) -> str | None:
    """Find the key_prefix of the component that names this cdc.yaml, in the project around it."""
    found = set(_component_prefixes(config_file.resolve()))
    if len(found) > 1:
        raise ConfigError(
            f"Several components name {config_file}, with different key prefixes.",
            "Choose one with --key-prefix.",
        )
    return found.pop() if found else None


def shards_key(name: TableName, members: Collection[Table]) -> list[str]:
    """List a joined table's id, and what else its asset key needs if a shard has that id too."""
    joined_id = shards.joined_id(name)
    return [joined_id, "joined"] if any(table.id == joined_id for table in members) else [joined_id]


def _component_prefixes(config_file: Path) -> Iterator[str | None]:
    roots = {config_file.parent, Path.cwd()}
    for file in {file for root in roots for pattern in _COMPONENTS for file in root.glob(pattern)}:
        text = file.read_text(encoding="utf-8-sig")
        try:
            components = list(yaml.safe_load_all(text)) if "CdcComponent" in text else []
        except yaml.YAMLError as error:
            raise ConfigError(f"{file} is not YAML: {error}") from None
        for each in components:
            if isinstance(each, dict) and str(each.get("type")).endswith("CdcComponent"):
                attributes = each.get("attributes") or {}
                if (file.parent / attributes.get("config", "cdc.yaml")).resolve() == config_file:
                    yield attributes.get("key_prefix")


def _checked(key_prefix: str) -> tuple[str, ...]:
    try:
        return key_parts(key_prefix)
    except ValueError as error:
        raise ConfigError(f"{key_prefix}: {error}.", "Give one with --key-prefix.") from None


def _freshness(config: Config, table: Table, layer: str) -> dict[str, Any]:
    """Make the rule for `dbt source freshness`. It goes by lag, so a quiet table is fresh."""
    if layer not in ("current", "changes"):
        return {}
    limit = config.dagster.max_lag
    if layer == "current":
        limit += config.table(table.name).merge_every
    minutes = math.ceil(limit.total_seconds() / 60)
    return {
        "loaded_at_query": f"select {COMPLETE_UNTIL}('{table.id}', '{layer}')",
        "freshness": {"error_after": {"count": minutes, "period": "minute"}},
    }


def _plain(name: str) -> str:
    """Escape a name that looks like Jinja, which dbt would run."""
    return name.replace("{", "{{ '{' }}")
