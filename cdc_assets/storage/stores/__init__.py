"""Places to keep files. Each is imported only when a URL asks for it."""

from importlib import import_module
from pathlib import Path
from typing import Any

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.storage.stores.base import Store
from cdc_assets.storage.stores.local import LocalStore

__all__ = ["Store", "open_store", "with_aws_session", "with_s3_client"]


# By a URL's scheme, the module of this package that has its `open_store`.
_MODULES = {
    "s3": "s3",
    "s3a": "s3",
    "hdfs": "hdfs",
    "webhdfs": "hdfs",
    "swebhdfs": "hdfs",
    "gs": "gcs",
    "abfss": "azure",
}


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
    return _with_s3(config, "_client", client)


def with_aws_session(config: Config, session: Any) -> Config:
    """Copy the settings, with a boto3 session whose credentials serve S3 and Glue."""
    return _with_s3(config, "_session", session)


def _with_s3(config: Config, name: str, value: Any) -> Config:
    s3 = config.lake.s3.model_copy()
    setattr(s3, name, value)
    return config.model_copy(update={"lake": config.lake.model_copy(update={"s3": s3})})
