"""The lake's small JSON files. Each carries the format version and a checksum."""

import zlib
from typing import Any, TypeVar

import msgspec

from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.storage.stores import Store

FORMAT = 2
T = TypeVar("T")


class _Document(msgspec.Struct):
    format: int
    crc32: int = 0
    body: msgspec.Raw = msgspec.Raw(b"null")


def raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def encode(value: Any) -> bytes:
    body = raw(value)
    return msgspec.json.encode(_Document(FORMAT, zlib.crc32(body), body))


def load(store: Store, path: str, kind: type[T]) -> T:
    """Read a file of any released format. Raises FileNotFoundError, or DamagedFile."""
    try:
        document = msgspec.json.decode(store.read(path), type=_Document)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise DamagedFile(store.url(path), "is not whole") from None
    if document.format > FORMAT:
        raise CdcError(
            f"{store.url(path)} is in format {document.format}, and this release reads format "
            f"{FORMAT}. Upgrade cdc-assets."
        )
    if zlib.crc32(document.body) != document.crc32:
        raise DamagedFile(store.url(path), "fails its checksum")
    if document.format == 1:
        from cdc_assets.storage.format1 import upgrade

        document.body = upgrade(path, document.body)
    return msgspec.json.decode(document.body, type=kind)


def require(store: Store, path: str, kind: type[T]) -> T:
    try:
        return load(store, path, kind)
    except FileNotFoundError:
        raise DamagedFile(store.url(path), "is missing") from None
