"""A folder on HDFS, through WebHDFS, HttpFS or Knox."""

import posixpath
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from cdc_assets.config import Config
from cdc_assets.config.lake import HdfsSettings, KerberosSettings
from cdc_assets.errors import CdcError
from cdc_assets.storage.stores.hadoop_site import Site
from cdc_assets.storage.stores.remote import RemoteStore
from cdc_assets.storage.stores.webhdfs import WebHdfs

T = TypeVar("T")


def open_store(url: str, config: Config) -> "HdfsStore":
    return HdfsStore(url, config.lake.hdfs, config.kerberos)


class HdfsStore(RemoteStore):
    """A store on HDFS. A name is there before its bytes are, so whole files come by a rename."""

    def __init__(self, url: str, settings: HdfsSettings, kerberos: KerberosSettings | None) -> None:
        super().__init__(url)
        site = Site(settings.conf_dir)
        self.authority = self.authority or site.default_authority()
        addresses = [each.rstrip("/").removesuffix("/webhdfs/v1") for each in settings.gateway]
        addresses = addresses or site.web_addresses(self.scheme, self.authority)
        self._web = WebHdfs(addresses, settings, kerberos)

    def read(self, path: str) -> bytes:
        return self._read(path)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        return self._read(path, offset=start, length=end - start)

    def write(self, path: str, data: bytes | memoryview) -> None:
        self._create(path, data)
        if (size := self.size(path)) != len(data):
            raise CdcError(
                f"HDFS kept {size} of the {len(data)} bytes of {self.url(path)}. Check the "
                "DataNodes and any proxy on the way, and run again: nothing is lost."
            )

    def replace(self, path: str, data: bytes | memoryview) -> None:
        self.write(draft := _draft_of(path), data)
        self._rename_over(draft, path)

    def replace_hint(self, path: str, data: bytes) -> None:
        # Its size is not checked, since its readers do without a damaged one.
        self._create(draft := _draft_of(path), data)
        self._rename_over(draft, path)

    def put_if_absent(self, path: str, data: bytes) -> bool:
        self.write(draft := _draft_of(path), data)
        if self._rename(draft, path):
            return True
        self.remove(draft)
        # What is there may be ours: a rename is sent again when its answer is lost.
        return self.read(path) == data

    def move(self, source: str, target: str) -> None:
        if self._rename(source, target, overwrite=True) or not self.exists(source):
            return
        self._call(posixpath.dirname(target), lambda client, folder: client.makedirs(folder))
        if not self._rename(source, target, overwrite=True) and self.exists(source):
            raise CdcError(f"HDFS would not rename a file to {self.url(target)}. Is it taken?")

    def remove(self, path: str) -> None:
        self._call(path, lambda client, file: client.delete(file, recursive=True))

    def remove_if_empty(self, folder: str) -> None:
        if not self.names(folder):
            # HDFS refuses if a file has come since.
            with suppress(CdcError):
                self._call(folder, lambda client, name: client.delete(name, recursive=False))

    def names(self, path: str) -> list[str]:
        with suppress(FileNotFoundError):
            # The public `list` spends a second call on a folder of one.
            found = self._access(path, lambda client, folder: client._list_status(folder).json())
            return [each["pathSuffix"] for each in found["FileStatuses"]["FileStatus"]]
        return []

    def size(self, path: str) -> int:
        return int(self._access(path, lambda client, file: client.status(file))["length"])

    def _call(self, path: str, action: Callable[[Any, str], T]) -> T:
        return self._web.call(self.url(path), lambda client: action(client, f"/{self.key(path)}"))

    def _access(self, path: str, action: Callable[[Any, str], T]) -> T:
        """Make a call that reads, lists or creates a file, whose path may be decoded twice."""
        key = f"/{self.key(path)}"
        if ("%" in key or "+" in key) and self._web.decodes_twice(self.url(path)):
            key = quote(key)
        return self._web.call(self.url(path), lambda client: action(client, key))

    def _read(self, path: str, **part: int) -> bytes:
        def read(client: Any, file: str) -> bytes:
            with client.read(file, **part) as body:
                data: bytes = body.read(decode_content=True)
                return data

        return self._access(path, read)

    def _create(self, path: str, data: bytes | memoryview) -> None:
        self._access(path, lambda client, file: client.write(file, data or b"", overwrite=True))

    def _rename_over(self, draft: str, path: str) -> None:
        # HttpFS cannot rename over a file. There, readers find none for a moment.
        while not self._rename(draft, path, overwrite=True) and self.exists(draft):
            self.remove(path)

    def _rename(self, source: str, target: str, *, overwrite: bool = False) -> bool:
        """Rename a file. False if it or the target's folder is missing, or the target exists."""

        def rename(client: Any, file: str) -> bool:
            # The public `rename` has no options.
            options = "OVERWRITE" if overwrite else None
            answer = client._rename(file, destination=f"/{self.key(target)}", renameoptions=options)
            return not answer.content or bool(answer.json()["boolean"])

        with suppress(FileNotFoundError):
            return self._call(source, rename)
        return False


def _draft_of(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".{secrets.token_hex(8)}")
