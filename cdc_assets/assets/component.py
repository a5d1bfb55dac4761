"""The definitions as a Dagster component, for projects that use defs.yaml."""

import os
from pathlib import Path

import dagster as dg
from pydantic import Field

from cdc_assets.assets.definitions import build_definitions
from cdc_assets.resources import CdcTranslator

_SETTINGS = """\
# Name your server, and make the lake with: cdc-assets sync
sources:
  main:
    # Write the account as cdc:${MYSQL_PASSWORD}, and put that variable in a .env beside this file.
    url: mysql://cdc@mysql.invalid:3306
    include: ["shop.*"]
lake:
  url: lake
"""


class CdcScaffolder(dg.Scaffolder):
    """Points defs.yaml at the project's cdc.yaml, and writes one if there is none."""

    def scaffold(self, request: dg.ScaffoldRequest) -> None:
        # The lake lies beside cdc.yaml, and must not be where Dagster searches for definitions.
        config = (request.project_root or Path.cwd()) / "cdc.yaml"
        if not config.exists():
            config.write_text(_SETTINGS)
        folder = request.target_path.parent if request.append else request.target_path
        dg.scaffold_component(request, {"config": os.path.relpath(config, folder)})


@dg.scaffold_with(CdcScaffolder)
class CdcComponent(dg.Component, dg.Model, dg.Resolvable):
    """Keeps the MySQL tables that a cdc.yaml names in a data lake.

    Example:
        type: cdc_assets.CdcComponent
        attributes: {config: cdc.yaml, key_prefix: raw}
    """

    config: str = Field("cdc.yaml", description="The path of cdc.yaml, relative to defs.yaml.")
    key_prefix: str | None = Field(
        None, description="Put before each asset key. Left out: dagster.key_prefix of cdc.yaml."
    )

    def get_translator(self) -> CdcTranslator:
        """Make the translator. A subclass may give its own."""
        return CdcTranslator()

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        config = os.path.normpath(context.path / self.config)
        return build_definitions(
            config, key_prefix=self.key_prefix, translator=self.get_translator()
        )
