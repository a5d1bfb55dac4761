"""What the steps ask of an engine. Every SELECT is text in DuckDB's dialect."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from cdc_assets.engines.sql import FromItem
from cdc_assets.lake import Lake
from cdc_assets.machine import cores
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile, Range
from cdc_assets.storage.log import Commit

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Output:
    """Files that are to appear with a commit."""

    attempt: Commit
    # Those that the SELECT does not give are null, and what else it gives is left out.
    fields: Sequence[Field]
    # The table's schema version.
    version: int
    # Gives the folder for each write, or for each range of a sorted one.
    folder: Callable[[], str]
    format: str = "parquet"
    # The fields whose bounds are noted.
    bounded: Sequence[Field] = ()


class Engine(ABC):
    """What runs SELECTs. It is a context manager, and may be called from several threads."""

    # More than the cores, since each also waits for the store. Each holds some row groups.
    threads = min(cores() + 2, 8)

    def __init__(self, lake: Lake) -> None:
        self.lake = lake

    def map(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run actions side by side. If one fails, or the caller is interrupted, so do the rest."""
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                return list(pool.map(action, items))
            except BaseException:
                self.cancel()
                raise

    def cancel(self) -> None:  # noqa: B027
        """End the queries that other threads are waiting for."""

    def release(self, files: Iterable[DataFile]) -> None:  # noqa: B027
        """Remove any copies of these files. No SELECT that names them may be run after this."""

    @abstractmethod
    def scan(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        """Make a FROM item with these fields, which every one of the files has.

        Timestamps may come in the lake's encoding, so cast them.
        """

    @abstractmethod
    def numbered(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        """Scan Parquet files, with each row's `_cdc_file_index` and its `_cdc_position` there."""

    @abstractmethod
    def materialize(self, select: str) -> FromItem:
        """Run a SELECT once. Returns a FROM item for its rows."""

    @abstractmethod
    def rows(self, select: str) -> list[tuple[Any, ...]]:
        """Run a SELECT with a small result."""

    @abstractmethod
    def write(self, select: str, output: Output) -> tuple[DataFile, ...]:
        """Write a SELECT's rows. No rows give no files."""

    @abstractmethod
    def write_sorted(
        self, select: str, order: Sequence[Field], rows_each: int, output: Output
    ) -> list[Range]:
        """Write consecutive ranges of about `rows_each` rows. Equal rows stay together."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
