"""Opening the lake that a configuration names."""

from cdc_assets.catalog import default_timestamps
from cdc_assets.config import Config
from cdc_assets.errors import Conflict
from cdc_assets.lake import Lake
from cdc_assets.lake.mask_settings import check_hash_key, check_masks
from cdc_assets.lake.settings_fence import SettingsChanged
from cdc_assets.storage.retry import retry
from cdc_assets.storage.stores import Store


def open_lake(config: Config, *, create: bool = False, store: Store | None = None) -> Lake:
    """Open and check a lake. Scheduled runs never create one, as its volume may be unmounted."""

    def attempt() -> Lake:
        lake = Lake(config, store)
        try:
            if create and not lake.exists:
                check_hash_key(lake)
                lake.create(default_timestamps(config))
            lake.check_settings()
            check_hash_key(lake)
            check_masks(lake)
            lake.fence.check()
        except SettingsChanged as error:
            # The new settings may well be this run's own.
            raise Conflict("Another run has changed the lake's settings.") from error
        return lake

    return retry(attempt)
