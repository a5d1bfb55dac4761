"""Telling what a sync would read in full, before anything is read or made."""

from cdc_assets.config import Config
from cdc_assets.config.base import require_known
from cdc_assets.lake import Lake
from cdc_assets.model.plans import SourcePlan
from cdc_assets.sources import source_of


def plan(config: Config, source: str | None = None) -> list[SourcePlan]:
    if source is not None:
        require_known("source", source, config.sources)
    lake = Lake(config)
    plans = (
        source_of(lake.config, name).plan(lake) for name in config.sources if source in (None, name)
    )
    return [each for each in plans if each]
