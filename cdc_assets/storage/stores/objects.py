"""What the object stores share: S3, Google Cloud Storage and Azure."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores.remote import RemoteStore

_LONGEST_KEY = 1024
# Of a data file. A digest with the longest extension fits in as many bytes.
_SHORTEST_NAME = 28
# It leaves room for a digest and a file's name.
_LONGEST_PREFIX = 850


class ObjectStore(RemoteStore):
    def key(self, path: str) -> str:
        """Return a path's key. Where that would be too long, a part becomes a digest."""
        key = super().key(path)
        if len(key.encode()) <= _LONGEST_KEY:
            return key
        folder, _, name = key.rpartition("/")
        # A folder's files must stay together, however long their names are.
        if len(folder.encode()) + 1 + _SHORTEST_NAME <= _LONGEST_KEY:
            return f"{folder}/{_digest(name)}.{name.rpartition('.')[2]}"
        prefix = folder.encode()[:_LONGEST_PREFIX].rpartition(b"/")[0].decode()
        return f"{prefix}/{_digest(folder)}/{name}"

    def move(self, source: str, target: str) -> None:
        self.move_all([(source, target)])

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        def copy(move: tuple[str, str]) -> str | None:
            with suppress(FileNotFoundError):
                self.copy(*move)
                return move[0]
            return None

        at_once(self, self.remove_file, filter(None, at_once(self, copy, moves)))

    def remove_if_empty(self, folder: str) -> None:
        """Do nothing, since a folder is only the prefix of its files."""


class VersionedStore(ObjectStore):
    """A store that finds its own old versions. Those of S3 are in `storage.old_versions`."""

    # What to do about those that cannot be removed.
    soft_delete_fix: str

    @abstractmethod
    def has_old_versions(self, folder: str) -> bool:
        """Tell whether anything is kept of removed or replaced files, soft-deleted ones too."""

    @abstractmethod
    def remove_old_versions(self, folder: str) -> None:
        """Remove all of that which can be removed, and no current file."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]
