"""The interface of a catalog of Iceberg tables."""

from typing import Protocol

from cdc_assets.catalog.base import Name
from cdc_assets.catalog.iceberg.metadata import TableMetadata
from cdc_assets.errors import CdcError


class TableRefused(CdcError):
    """The catalog will not take this table, though it may take others."""


class IcebergCatalog(Protocol):
    """Each call is safe to repeat, and may raise Conflict. No table of anyone else's is touched."""

    def put_iceberg(self, name: Name, metadata: TableMetadata, url: str, *, known: bool) -> bool:
        """Show the metadata that is at `url`. True if that undid someone else's commit.

        `known` says that this lake has registered the name before.
        """

    def drop_iceberg(self, name: Name) -> None:
        """Remove a table that this lake has registered, and none of its files."""


def not_ours(name: Name) -> TableRefused:
    return TableRefused(
        f"The catalog already has a table {name} that is not this lake's, and it was left as it "
        "is.",
        "Rename or drop it, or set catalog.prefix, such as cdc_.",
    )
