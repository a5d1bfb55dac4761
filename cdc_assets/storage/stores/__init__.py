"""Places to keep files. Each is imported only when a URL asks for it."""

from importlib import import_module
from pathlib import Path
from typing import Any

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.storage.stores.base import Store
from cdc_assets.storage.stores.local import LocalStore

__all__ = ["Store", "open_store", "with_s3_client"]


# By a URL's scheme, the module of this package that has its `open_store`.
_MODULES = {"s3": "s3", "s3a": "s3", "hdfs": "hdfs", "webhdfs": "hdfs", "swebhdfs": "hdfs"}


def open_store(url: str, config: Config) -> Store:
    scheme, separator, _ = url.partition("://")
    if not separator:
        return LocalStore(Path(url))
    if scheme.lower() not in _MODULES:
        known = ", ".join(f"{each}://" for each in _MODULES)
        raise ConfigError(f"{scheme}:// is not a kind of store. Use a folder, or one of {known}.")
    store: Store = import_module(f"{__name__}.{_MODULES[scheme.lower()]}").open_store(url, config)
    return store


def with_s3_client(config: Config, client: Any) -> Config:
    """Copy the settings, with a boto3 client for the lake and for every sink on S3."""
    s3 = config.lake.s3.model_copy()
    s3._client = client
    return config.model_copy(update={"lake": config.lake.model_copy(update={"s3": s3})})
