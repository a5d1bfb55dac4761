"""Opening a lake for reading, by its URL alone."""

from pathlib import Path

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.read_settings import READ_SETTINGS, bare_config
from cdc_assets.storage.stores.remote import LoginWanted


def open_alone(url: str | Path) -> Lake:
    """Open a lake with the settings that its last writer had. Nothing is written."""
    config = bare_config(url)
    try:
        lake = Lake(config)
    except LoginWanted:
        from cdc_assets.storage.kerberos import default_login

        lake = Lake(config.model_copy(update={"kerberos": default_login()}))
    if not lake.exists:
        raise CdcError(
            f"There is no lake at {lake.store.url()}.",
            "Give the folder that holds _cdc, which is lake.url in its cdc.yaml.",
        )
    remembered = lake.root.get(READ_SETTINGS)
    if remembered is None:
        raise CdcError(
            f"The lake at {lake.store.url()} has not recorded which of its tables are joined or "
            "keep deleted rows, so it cannot be read without its cdc.yaml.",
            "Read it with that file, or run `cdc-assets sync` there once with this release.",
        )
    fixed = lake.settings
    settings = {"timezone": fixed.timezone, "timestamps": fixed.timestamps, "format": fixed.format}
    given = lake.config.model_copy(update={"lake": lake.config.lake.model_copy(update=settings)})
    lake.configure(remembered.config(given))
    return lake
