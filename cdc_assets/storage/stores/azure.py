"""A folder in a container of Azure Storage, through the Blob API."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cdc_assets.config import Config
from cdc_assets.config.clouds import AzureSettings
from cdc_assets.errors import CdcError, ConfigError, Denied, missing_extra
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores.objects import VersionedStore
from cdc_assets.storage.stores.remote import CONNECTIONS

try:
    import requests
    from azure.core import exceptions
    from azure.storage.blob import ContainerClient, ExponentialRetry
except ImportError:
    raise missing_extra("A store on Azure", "azure") from None

_URL = re.compile(
    r"abfss://(?P<container>[a-z0-9-]+)@(?P<host>(?P<account>[a-z0-9]+)\.dfs\.[\w.-]+)"
    r"(?P<path>/[^?]*)?",
    re.IGNORECASE,
)
_LOGIN = "Set lake.azure.account_key or sas_token, or AZURE_STORAGE_KEY, or run: az login"


def open_store(url: str, config: Config) -> "AzureStore":
    return AzureStore(url, config.lake.azure)


def _client(place: re.Match[str], settings: AzureSettings) -> ContainerClient:
    account, container = place["account"].lower(), place["container"].lower()
    # The library's own first wait is 15 seconds.
    retries = ExponentialRetry(initial_backoff=0, increment_base=2, random_jitter_range=1)
    # Its own session would keep ten connections.
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
    options: dict[str, Any] = {"retry_policy": retries, "session": session}
    key, token = (
        each and each.get_secret_value() for each in (settings.account_key, settings.sas_token)
    )
    if not (key or token):
        if text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
            client = ContainerClient.from_connection_string(text, container, **options)
            if client.account_name == account:
                return client
        key, token = os.environ.get("AZURE_STORAGE_KEY"), os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    login: Any = {"account_name": account, "account_key": key} if key else token
    if not login:
        from azure.identity import DefaultAzureCredential

        login = DefaultAzureCredential()
    endpoint = settings.endpoint_url or f"https://{place['host'].replace('.dfs.', '.blob.', 1)}"
    return ContainerClient(endpoint, container, login, **options)


def _code(error: Exception) -> str:
    code = getattr(error, "error_code", None) or ""
    return str(getattr(code, "value", code))


class AzureStore(VersionedStore):
    soft_delete_fix = (
        "Soft-deleted blobs go only when their retention ends. To keep none in future, turn off "
        "the account's soft delete for blobs."
    )

    def __init__(self, url: str, settings: AzureSettings) -> None:
        if not (place := _URL.fullmatch(url)):
            raise ConfigError(
                "A store on Azure is written abfss://container@account.dfs.core.windows.net/path.",
                "A key or token goes under lake.azure.",
            )
        super().__init__(f"abfss://{place['host']}{place['path'] or ''}")
        self.authority = f"{place['container']}@{place['host']}"
        try:
            self._container = _client(place, settings)
        except ValueError:
            raise ConfigError(
                f"The login or endpoint for {self.url()} is malformed.",
                "Check lake.azure and the AZURE_* variables.",
            ) from None

    def read(self, path: str) -> bytes:
        with self._explained(path):
            return self._container.download_blob(self.key(path)).readall()

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._explained(path):
            return self._container.download_blob(self.key(path), start, end - start).readall()

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._explained(path):
            self._container.upload_blob(self.key(path), bytes(data), overwrite=True)

    replace = write

    def upload(self, path: str, file: Path) -> None:
        with self._explained(path), file.open("rb") as source:
            self._container.upload_blob(self.key(path), source, overwrite=True)

    def put_if_absent(self, path: str, data: bytes) -> bool:
        with self._explained(path), suppress(exceptions.ResourceExistsError):
            self._container.upload_blob(self.key(path), data, overwrite=False)
            return True
        # What is there may be ours: the library sends a put again when its answer is lost.
        return self.read(path) == data

    # `copy` goes through this machine: the server's own shows an empty target until it is done.

    def remove(self, path: str) -> None:
        with self._explained(path):
            keys = list(self._container.list_blob_names(name_starts_with=self._prefix(path)))
        # With a hierarchical namespace a folder is a blob too, and goes after what it holds.
        keys.append(self.key(path))
        for depth in sorted({key.count("/") for key in keys}, reverse=True):
            at_once(self, self._delete, [key for key in keys if key.count("/") == depth])

    def remove_file(self, path: str) -> None:
        self._delete(self.key(path))

    def remove_if_empty(self, folder: str) -> None:
        with suppress(FileNotFoundError), self._explained(folder):
            blob = self._container.get_blob_client(self.key(folder))
            if "hdi_isfolder" in blob.get_blob_properties().metadata:
                self._delete(self.key(folder))

    def names(self, path: str) -> list[str]:
        with self._explained(path):
            keys = [each.name for each in self._container.walk_blobs(self._prefix(path))]
        names = {key.removeprefix(self._prefix(path)).removesuffix("/") for key in keys}
        return list(names - {""})

    def size(self, path: str) -> int:
        with self._explained(path):
            return self._container.get_blob_client(self.key(path)).get_blob_properties().size

    def has_old_versions(self, folder: str) -> bool:
        return bool(self._old_versions(folder))

    def remove_old_versions(self, folder: str) -> None:
        for each in self._old_versions(folder):
            if not each.deleted:
                blob = self._container.get_blob_client(each.name, each.snapshot)
                with suppress(FileNotFoundError), self._explained(folder):
                    blob.delete_blob(version_id=None if each.snapshot else each.version_id)

    def _old_versions(self, folder: str) -> list[Any]:
        prefix, kinds = self._prefix(folder), ["deleted", "snapshots", "versions"]
        with self._explained(folder):
            try:
                found = list(self._container.list_blobs(prefix, kinds))
            except exceptions.HttpResponseError as error:
                if "HierarchicalNamespace" not in _code(error):
                    raise
                found = list(self._container.list_blobs(prefix, ["deleted"]))
        return [
            each
            for each in found
            if each.deleted or each.snapshot or (each.version_id and not each.is_current_version)
        ]

    def _prefix(self, folder: str) -> str:
        return f"{self.key(folder)}/".lstrip("/")

    def _delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._explained(key.removeprefix(self._prefix(""))):
            try:
                self._container.delete_blob(key)
            except exceptions.HttpResponseError as error:
                if _code(error) == "SnapshotsPresent":
                    self._container.delete_blob(key, delete_snapshots="include")
                # Another writer may be filling a folder. What is left goes next time.
                elif _code(error) != "DirectoryIsNotEmpty":
                    raise

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        """Translate errors. Their own text is left out, since it may quote a SAS token."""
        url = self.url(path)
        try:
            yield
        except exceptions.AzureError as error:
            status, code = getattr(error, "status_code", None), _code(error)
            found = f"{url}: {code or type(error).__name__}."
            if code == "ContainerNotFound":
                fix = "Create it, or correct the URL."
                raise CdcError(f"There is no container {self.authority}.", fix) from None
            if status == 404:
                raise FileNotFoundError(url) from None
            if status == 403 and code != "AuthenticationFailed":
                raise Denied(
                    found,
                    "Check the key or token, or grant Storage Blob Data Contributor on the "
                    "container, or Storage Blob Data Reader only to read.",
                ) from None
            if isinstance(error, exceptions.ClientAuthenticationError):
                raise CdcError(f"{found} There is no valid login.", _LOGIN) from None
            raise CdcError(
                found, "Check the URL, the network and the store, and run again: nothing is lost."
            ) from None
