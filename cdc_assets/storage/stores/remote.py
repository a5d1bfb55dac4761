"""The base class of the stores that are reached over HTTP."""

import re
from abc import abstractmethod
from functools import cached_property
from typing import Any

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.storage.stores.base import Store

# As many as all of a run's threads ever need.
CONNECTIONS = 256


class LoginWanted(CdcError):
    """The store has refused a call that came with neither a ticket nor a password."""


class RemoteStore(Store):
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        self.scheme = scheme.lower()
        self.authority, _, path = rest.partition("/")
        if "@" in self.authority:
            raise ConfigError(
                f"A store's {self.scheme}:// URL is written into the catalog, so it cannot hold an "
                "account. Give that under lake.s3, lake.gcs or lake.hdfs."
            )
        self.root = re.sub("/+", "/", path).strip("/")

    def key(self, path: str) -> str:
        return f"{self.root}/{path}".strip("/")

    def url(self, path: str = "") -> str:
        return f"{self.scheme}://{self.authority}/{self.key(path)}"

    @abstractmethod
    def read_range(self, path: str, start: int, end: int) -> bytes:
        """Read a range of bytes, which is within the file and not empty."""

    def filesystem(self) -> tuple[Any, str]:
        return self._filesystem, f"{self._filesystem.protocol}://lake"

    @cached_property
    def _filesystem(self) -> Any:
        from cdc_assets.storage.stores.filesystem import filesystem_of

        return filesystem_of(self)
