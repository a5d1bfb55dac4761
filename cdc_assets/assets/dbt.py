"""dbt sources for definitions whose keys a translator has changed."""

from collections.abc import Sequence
from pathlib import Path

import dagster as dg

from cdc_assets.config import load_config
from cdc_assets.dbt.sources import sources_yaml
from cdc_assets.resources import CdcAsset, CdcTranslator


def dbt_sources(
    config: str | Path = "cdc.yaml",
    *,
    tables: Sequence[str] = (),
    key_prefix: str | None = None,
    translator: CdcTranslator | None = None,
) -> str:
    """Make the text of a dbt sources.yml, with the keys that `build_definitions` would give.

    Args:
        config: The path of a cdc.yaml.
        tables: Names or patterns. Left out: all.
        key_prefix: As given to `build_definitions`.
        translator: As given to `build_definitions`.

    Example:
        Path("models/sources.yml").write_text(dbt_sources(translator=Owned()))
    """

    def translate(layer: str, table_id: str, key: list[str]) -> Sequence[str]:
        asset = CdcAsset(layer, table_id, dg.AssetKey(key), table_id.replace(".", "/"))
        return (translator or CdcTranslator()).get_asset_spec(asset).key.path

    return sources_yaml(load_config(config), tables, key_prefix, translate)
