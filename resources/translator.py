"""The hook by which users choose the assets' keys, groups, owners and tags."""

from dataclasses import dataclass

import dagster as dg


@dataclass(frozen=True)
class CdcAsset:
    """An asset that is about to be defined.

    Attributes:
        layer: For a table: current, changes, snapshot, compacted, daily, history, or joined for
            shards as one table. Otherwise: source, sink or job.
        name: A table's id in the lake, such as shop.orders, or the name in cdc.yaml.
        key: The key that it has by default.
        group_name: The group that it has by default.
    """

    layer: str
    name: str
    key: dg.AssetKey
    group_name: str


class CdcTranslator:
    """Decides how the assets appear in Dagster. Subclass it, and give it to `build_definitions`.

    Example:
        class Owned(CdcTranslator):
            def get_asset_spec(self, asset: CdcAsset) -> dg.AssetSpec:
                return super().get_asset_spec(asset).replace_attributes(
                    key=asset.key.with_prefix("lake"), owners=["team:data"], tags={"tier": "raw"}
                )
    """

    def get_asset_spec(self, asset: CdcAsset) -> dg.AssetSpec:
        """Make an asset's spec. Its dependencies, partitions and columns are added afterwards."""
        return dg.AssetSpec(asset.key, group_name=asset.group_name)
