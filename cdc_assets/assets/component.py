"""The definitions as a Dagster component, for projects that use defs.yaml."""

import dagster as dg

from cdc_assets.assets.definitions import build_definitions


class CdcComponent(dg.Component, dg.Model, dg.Resolvable):
    """Keeps the tables that a cdc.yaml names in a data lake.

    Args:
        config: The path of cdc.yaml, relative to the folder of defs.yaml.
        key_prefix: Put before each asset key. Left out: `dagster.key_prefix` of cdc.yaml.

    Example:
        type: cdc_assets.CdcComponent
        attributes: {config: cdc.yaml, key_prefix: raw}
    """

    config: str = "cdc.yaml"
    key_prefix: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.config, key_prefix=self.key_prefix)
