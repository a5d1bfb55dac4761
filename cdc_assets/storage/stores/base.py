"""The interface of a store: a place to keep files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from cdc_assets.storage.futures import at_once


class Store(ABC):
    """A tree of files. Paths are relative, with forward slashes, and folders are made as needed.

    A missing file is a FileNotFoundError, and a refused write a `Denied`. Any other fault is a
    CdcError that names the fix. Every method may be called from several threads.
    """

    # Set where the files can be opened directly.
    folder: Path | None = None

    @abstractmethod
    def url(self, path: str = "") -> str:
        """Return the URL by which Hive and Spark know the path."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def write(self, path: str, data: bytes | memoryview) -> None:
        """Durably write a file that nobody reads yet."""

    @abstractmethod
    def replace(self, path: str, data: bytes | memoryview) -> None:
        """Write a file so that a reader sees the whole old one or the whole new one."""

    def replace_hint(self, path: str, data: bytes) -> None:
        """Do as `replace`, in a folder that is there, with a file that a power cut may damage."""
        self.replace(path, data)

    def upload(self, path: str, file: Path) -> None:
        """Do as `replace` with a file of this machine, which may be large."""
        self.replace(path, file.read_bytes())

    @abstractmethod
    def put_if_absent(self, path: str, data: bytes) -> bool:
        """Create a whole file at once. False if a file with other content is there."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Rename a whole file. It is safe to repeat and to race: with no source it does nothing."""

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        """Move each source to its target. The last source goes only when all targets are there."""
        for some in (moves[:-1], moves[-1:]):
            at_once(self, lambda move: self.move(*move), some, local_threads=8)

    def copy(self, source: str, target: str) -> None:
        """Copy to a file that nobody reads yet."""
        self.write(target, self.read(source))

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file or a whole folder, if it is there."""

    def remove_file(self, path: str) -> None:
        """Remove what is known to be no folder, which spares some stores a listing."""
        self.remove(path)

    def prepare_writes(self) -> None:  # noqa: B027
        """Do ahead of time what the first `put_if_absent` would wait for."""

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None:
        """Remove an empty folder, and never a file, even one that is being moved there."""

    @abstractmethod
    def names(self, path: str) -> list[str]:
        """List the names in a folder, in no order. A missing folder has none."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    def exists(self, path: str) -> bool:
        try:
            self.size(path)
        except FileNotFoundError:
            return False
        return True
