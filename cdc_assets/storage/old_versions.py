"""The old versions that a versioned bucket keeps of removed and replaced files."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from cdc_assets.errors import CdcError
from cdc_assets.storage.stores import Store
from cdc_assets.storage.stores.objects import VersionedStore

if TYPE_CHECKING:
    from cdc_assets.storage.stores.s3 import S3Store


def remove_old_versions(store: Store, folders: Sequence[str]) -> None:
    """Remove all but the current version of each file in these folders, or raise and name them."""
    if isinstance(store, VersionedStore):
        _require_none(store, folders, remove=True)
    elif bucket := _bucket(store):
        with _explained(bucket, folders):
            for each in (each for folder in folders for each in _old_versions(bucket, folder)):
                version = {"Key": each["Key"], "VersionId": each["VersionId"]}
                bucket.client.delete_object(Bucket=bucket.authority, **version)


def require_no_old_versions(store: Store) -> None:
    """Raise if a store that others write to as well has old versions. Those may be theirs."""
    if isinstance(store, VersionedStore):
        _require_none(store, [""], remove=False)
    elif bucket := _bucket(store):
        with _explained(bucket, [""]):
            if any(_old_versions(bucket, "")):
                raise _left(bucket, [""], "")


def _require_none(store: VersionedStore, folders: Sequence[str], *, remove: bool) -> None:
    try:
        for folder in folders if remove else ():
            store.remove_old_versions(folder)
        left = list(filter(store.has_old_versions, folders))
    except CdcError as error:
        raise _left(store, folders, f" {error}") from None
    if left:
        raise _left(store, left, f" {store.soft_delete_fix}")


def _bucket(store: Store) -> "S3Store | None":
    return cast("S3Store", store) if store.url().startswith("s3") else None


@contextmanager
def _explained(store: "S3Store", folders: Sequence[str]) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        with suppress(BotoCoreError, ClientError):
            if not _is_versioned(store):
                return
        why = (
            f" {error}. To have that done, allow s3:ListBucketVersions and s3:DeleteObjectVersion."
        )
        raise _left(store, folders, why) from None


def _left(store: Store, folders: Sequence[str], why: str) -> CdcError:
    return CdcError(
        "The bucket keeps old versions, which may still hold those values, under "
        f"{', '.join(map(store.url, folders))}.",
        f"Remove the noncurrent versions there.{why}",
    )


def _old_versions(store: "S3Store", folder: str) -> Iterator[Any]:
    listing = store.client.get_paginator("list_object_versions")
    prefix = f"{store.key(folder)}/".lstrip("/")
    pages = list(listing.paginate(Bucket=store.authority, Prefix=prefix))
    yield from (each for page in pages for each in page.get("Versions", ()) if not each["IsLatest"])
    # A marker's key may name a partition. They go last, or the versions below would come back.
    yield from (each for page in pages for each in page.get("DeleteMarkers", ()))


def _is_versioned(store: "S3Store") -> bool:
    """Ask with the rights that every writer has. A suspended bucket gives the version "null"."""
    probe = {"Bucket": store.authority, "Key": store.key(f"_cdc_versions_{secrets.token_hex(4)}")}
    written = store.client.put_object(**probe, Body=b"")
    removed = store.client.delete_object(**probe)
    return bool(written.get("VersionId") or removed.get("DeleteMarker"))
