"""Opening the lake that a configuration names."""

from cdc_assets.catalog import default_timestamps
from cdc_assets.config import Config
from cdc_assets.lake import Lake
from cdc_assets.lake.mask_settings import check_masks
from cdc_assets.storage.stores import Store


def open_lake(config: Config, *, create: bool = False, store: Store | None = None) -> Lake:
    """Open and check a lake. Scheduled runs never create one, as its volume may be unmounted."""
    lake = Lake(config, store)
    if create and not lake.exists:
        lake.create(default_timestamps(config))
    lake.check_settings()
    check_masks(lake)
    return lake
