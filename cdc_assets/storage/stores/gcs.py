"""A prefix in a bucket of Google Cloud Storage."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cdc_assets.config import Config
from cdc_assets.config.clouds import GcsSettings
from cdc_assets.errors import CdcError, ConfigError, Denied, missing_extra
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores.objects import VersionedStore
from cdc_assets.storage.stores.remote import CONNECTIONS

try:
    import google.cloud.storage as storage
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.cloud.storage.exceptions import DataCorruption
    from google.oauth2 import credentials, service_account
    from requests import RequestException
    from requests.adapters import HTTPAdapter
except ImportError:
    raise missing_extra("A store on Google Cloud Storage", "gcs") from None

_LOGIN = "Set lake.gcs.credentials_file, or GOOGLE_APPLICATION_CREDENTIALS."


def open_store(url: str, config: Config) -> "GcsStore":
    return GcsStore(url, config.lake.gcs)


def _client(settings: GcsSettings) -> Any:
    login: Any = None
    if settings.access_token:
        login = credentials.Credentials(settings.access_token.get_secret_value())
    elif settings.credentials_file:
        try:
            login = service_account.Credentials.from_service_account_file(settings.credentials_file)
        except (OSError, ValueError):
            raise ConfigError(
                f"{settings.credentials_file} cannot be read as a service account's key.",
                "Set lake.gcs.credentials_file to its JSON file.",
            ) from None
    # No call here needs a project, so none is looked for.
    client = storage.Client(None, login, client_options={"api_endpoint": settings.endpoint_url})
    # It would ask for the bucket's location, only to label its traces.
    client._bucket_metadata_cache = None
    # It would keep ten connections. Its adapter for a client certificate must stay.
    if not client._http.is_mtls:
        for scheme in ("http://", "https://"):
            client._http.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTIONS))
    return client


class GcsStore(VersionedStore):
    soft_delete_fix = (
        "Soft-deleted objects go only when the bucket's soft delete policy lets them. To keep none "
        "in future: gcloud storage buckets update --clear-soft-delete"
    )

    def __init__(self, url: str, settings: GcsSettings) -> None:
        super().__init__(url)
        if not self.authority:
            raise ConfigError(f"{url} names no bucket.", "Write it as gs://bucket/prefix.")
        with self._explained(""):
            self._bucket = _client(settings).bucket(self.authority)

    def read(self, path: str) -> bytes:
        with self._explained(path, may_be_missing=True):
            return bytes(self._blob(path).download_as_bytes())

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._explained(path, may_be_missing=True):
            return bytes(self._blob(path).download_as_bytes(start=start, end=end - 1))

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._explained(path):
            self._put(path, data)

    replace = write

    def upload(self, path: str, file: Path) -> None:
        with self._explained(path):
            self._blob(path).upload_from_filename(str(file))

    def put_if_absent(self, path: str, data: bytes) -> bool:
        with self._explained(path), suppress(exceptions.PreconditionFailed):
            self._put(path, data, if_generation_match=0)
            return True
        # What is there may be ours: the library sends a put again when its answer is lost.
        return self.read(path) == data

    def copy(self, source: str, target: str) -> None:
        with self._explained(source, may_be_missing=True):
            token, *_ = self._blob(target).rewrite(self._blob(source))
            while token:
                token, *_ = self._blob(target).rewrite(self._blob(source), token)

    def remove(self, path: str) -> None:
        with self._explained(path):
            at_once(
                self, self._delete, [blob.name for blob in self._list(path)] or [self.key(path)]
            )

    def remove_file(self, path: str) -> None:
        with self._explained(path):
            self._delete(self.key(path))

    def _delete(self, key: str) -> None:
        with suppress(exceptions.NotFound):
            self._bucket.delete_blob(key)

    def names(self, path: str) -> list[str]:
        with self._explained(path):
            listing = self._list(path, delimiter="/")
            keys = [each.name for each in listing]
        keys += [prefix[:-1] for prefix in listing.prefixes]
        # Hadoop marks a folder with an object whose key ends in a slash.
        return [name for key in keys if (name := key.rpartition("/")[2])]

    def size(self, path: str) -> int:
        blob = self._blob(path)
        with self._explained(path, may_be_missing=True):
            blob.reload()
        return int(blob.size)

    def has_old_versions(self, folder: str) -> bool:
        with self._explained(folder):
            if self._noncurrent(folder):
                return True
            try:
                return any(each.soft_delete_time for each in self._list(folder, soft_deleted=True))
            except exceptions.BadRequest as error:
                # A bucket that has no soft delete policy refuses the question.
                if "soft delete" in error.message.lower():
                    return False
                raise

    def remove_old_versions(self, folder: str) -> None:
        with self._explained(folder):
            for each in self._noncurrent(folder):
                with suppress(exceptions.NotFound):
                    self._bucket.delete_blob(each.name, generation=each.generation)

    def _noncurrent(self, folder: str) -> list[Any]:
        # The library would send "True", which not every server takes for true.
        return [each for each in self._list(folder, versions="true") if each.time_deleted]

    def _blob(self, path: str) -> Any:
        return self._bucket.blob(self.key(path))

    def _put(self, path: str, data: bytes | memoryview, **options: int) -> None:
        self._blob(path).upload_from_string(bytes(data), "application/octet-stream", **options)

    def _list(self, folder: str, **options: object) -> Any:
        return self._bucket.list_blobs(prefix=f"{self.key(folder)}/".lstrip("/"), **options)

    @contextmanager
    def _explained(self, path: str, *, may_be_missing: bool = False) -> Iterator[None]:
        url = self.url(path)
        try:
            yield
        except exceptions.NotFound:
            if may_be_missing:
                raise FileNotFoundError(url) from None
            raise CdcError(
                f"There is no bucket {self.authority}.", "Create it, or correct the URL."
            ) from None
        except exceptions.Forbidden as error:
            raise Denied(
                f"{url}: {error.message}",
                "Grant roles/storage.objectUser on the bucket, or objectViewer only to read.",
            ) from None
        except (exceptions.RetryError, RequestException, TransportError) as error:
            raise CdcError(
                f"{url}: {error}.",
                "Check lake.gcs.endpoint_url and the network, and run again: nothing is lost.",
            ) from None
        except (exceptions.Unauthorized, GoogleAuthError):
            raise CdcError(f"There are no valid Google credentials for {url}.", _LOGIN) from None
        except (exceptions.GoogleAPIError, DataCorruption) as error:
            raise CdcError(
                f"{url}: {error}.", "Run again once the store has recovered: nothing is lost."
            ) from None
