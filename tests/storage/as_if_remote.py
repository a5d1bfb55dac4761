"""A folder that the product takes for a remote store."""

from cdc_assets.config import load_config
from cdc_assets.steps.open import open_lake
from cdc_assets.storage.stores.local import LocalStore


class AsIfRemote(LocalStore):
    """Its calls are made at once, as those of a remote store are."""

    def __init__(self, folder):
        self._disk, self.folder = LocalStore(folder), None

    def __getattribute__(self, name):
        own = name in ("_disk", "folder") or name.startswith("__") or name in vars(self)
        return object.__getattribute__(self, name) if own else getattr(self._disk, name)


def as_if_remote(pipeline):
    """Open a pipeline's local lake as a remote one. It serves all that needs no SQL."""
    return open_lake(load_config(pipeline.config_file), store=AsIfRemote(pipeline.folder / "lake"))
