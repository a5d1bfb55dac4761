"""The catalog interface, and the table definitions that it takes, in no server's dialect."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile
from cdc_assets.model.types import LakeType

# The table property that tells this lake's tables from anyone else's.
OWNER = "cdc_assets.owner"


class Name(NamedTuple):
    database: str
    table: str

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"


class CatalogPartition(NamedTuple):
    # One for each of the table's `partition_by`. None is empty.
    values: tuple[str, ...]
    # A URL, as are all locations.
    location: str
    # The catalog may know an earlier location.
    moved: bool = False


class Shown(NamedTuple):
    """A column as users see it, over a column of the files."""

    name: str
    field: Field
    # For a time: how many digits its seconds have after the point.
    digits: int = 6


@dataclass(frozen=True)
class ExternalTable:
    name: Name
    location: str
    # "parquet" or "avro".
    format: str
    # In the order of the files. A later version only adds to the end.
    fields: Sequence[Field]
    # Columns of text that are not in the files.
    partition_by: tuple[str, ...]
    partitions: Sequence[CatalogPartition] = ()
    # The encoding of times in its files, if it has any.
    timestamps: str = "micros"


@dataclass(frozen=True)
class RangeTable:
    """A table in immutable Parquet folders. Readers see one set of folders or the next."""

    name: Name
    location: str
    timestamps: str
    fields: Sequence[Field]
    shown: Sequence[Shown]
    # The folders that hold the rows now: by their names, their locations.
    folders: Mapping[str, str]
    # The names of those that still exist, for the queries that began earlier.
    kept: Collection[str]
    # Those in `folders`, and the delete files.
    files: Sequence[DataFile] = ()
    # Like `folders`, but of the tombstones, which name by `key` the rows that no longer count.
    tombstones: Mapping[str, str] = field(default_factory=dict)
    key: Sequence[Field] = ()
    key_may_be_null: bool = True


class Member(NamedTuple):
    name: Name
    origin: str
    # Its own name for each of the union's columns, if it has that column.
    columns: Sequence[str | None]


@dataclass(frozen=True)
class UnionView:
    """A view that joins shards as one table, with `_cdc_origin` last."""

    name: Name
    format: str
    timestamps: str
    columns: Sequence[tuple[str, LakeType]]
    members: Sequence[Member]


@dataclass(frozen=True)
class HudiRelation:
    """A Hudi sink's table. Its readers find the current files on its timeline."""

    name: Name
    location: str
    # The meta columns first.
    fields: Sequence[Field]
    # Names among the fields.
    partition_by: tuple[str, ...]
    # Paths in `location`.
    partitions: Sequence[str]
    # It changes whenever partitions are removed.
    pruned: int = 0


Relation = ExternalTable | RangeTable | UnionView | HudiRelation


class Unfit(Exception):
    """The catalog's table was made for other files, of other partitions or an earlier lake."""


class Catalog(ABC):
    """A metastore. Each change is safe to repeat, and one table's fault is a `StatementFailed`."""

    # It gets Iceberg tables in place of each RangeTable, and of the views that join those.
    has_iceberg = False

    # The database for trial tables, while the lake has none of its own.
    database = "default"

    def __init__(self, lake_url: str) -> None:
        self.owner = digest(lake_url)

    @property
    def spark(self) -> bool:
        return False

    @property
    def old_version(self) -> int | None:
        """The major version of a server that is not known to join every kind of tombstone right."""
        return None

    @abstractmethod
    def databases(self) -> set[str]: ...

    @abstractmethod
    def tables(self, database: str) -> set[str]:
        """List a database's tables and views."""

    @abstractmethod
    def owner_of(self, name: Name) -> str | None:
        """Read an existing table's OWNER property, which is `self.owner` if this lake made it."""

    @abstractmethod
    def create_database(self, database: str) -> None: ...

    @abstractmethod
    def create(self, table: ExternalTable) -> None:
        """Create the table, without its partitions."""

    @abstractmethod
    def add_columns(self, table: ExternalTable) -> None:
        """Add the columns that the table and its partitions lack, or raise Unfit."""

    @abstractmethod
    def partitions(self, name: Name) -> set[tuple[str, ...]]: ...

    @abstractmethod
    def add_partitions(self, table: ExternalTable, partitions: Sequence[CatalogPartition]) -> None:
        """Add the partitions that do not exist yet."""

    @abstractmethod
    def move_partition(self, table: ExternalTable, partition: CatalogPartition) -> None: ...

    @abstractmethod
    def drop_partitions(self, table: ExternalTable, values: Sequence[tuple[str, ...]]) -> None: ...

    def publish(self, table: RangeTable, *, exists: bool, reshaped: bool) -> None:
        """Switch readers to these folders at once. `reshaped`: there may be new fields."""
        raise NotImplementedError

    @abstractmethod
    def unite(self, view: UnionView, *, exists: bool) -> None: ...

    @abstractmethod
    def sync_hudi(self, table: HudiRelation, *, exists: bool) -> None:
        """Create or update a Hudi table, so that it has these columns and partitions."""

    @abstractmethod
    def drop(self, name: Name) -> None:
        """Remove an existing table or view, and none of its files."""

    def helpers(self, name: Name) -> list[str]:
        """List the other tables in its database that a RangeTable needs."""
        return []

    def rows(self, table: ExternalTable, values: tuple[str, ...]) -> list[tuple[Any, ...]] | None:
        """Select a small partition's rows, or return None if this catalog runs no queries."""
        return None

    def server(self) -> str:
        """Describe what decides how its server reads times, such as the version and the zone."""
        return ""


def partition_values(path: str) -> tuple[str, ...]:
    return tuple(unquote(level.partition("=")[2]) for level in path.split("/"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
