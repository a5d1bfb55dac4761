"""The lake's note of its Iceberg tables. Losing it only costs time."""

from typing import Any

from msgspec import Struct

from cdc_assets.storage.log import Key, Log

PUBLISHED_LOG = "_cdc/progress/iceberg"


class Published(Struct, frozen=True, omit_defaults=True):
    """An Iceberg table, as it was last written."""

    path: str
    revision: str = ""
    # Of its latest metadata file.
    version: int = 0
    # The commit logs whose files it names, and when its oldest snapshot was read from them.
    logs: tuple[str, ...] = ()
    oldest_read: int | None = None
    # Its database and name in the catalog.
    registered: tuple[str, str] | None = None
    # Why there is no such table.
    not_shown: str | None = None
    # Why it has stayed behind.
    fault: str | None = None


PUBLISHED = Key("relation/", Published)


class PublishedTables:
    def __init__(self, log: Log) -> None:
        self.log = log
        # By path, Iceberg tables that were opened while their rows were being merged.
        self.opened_ahead: dict[str, Any] = {}
        self._oldest: tuple[int, dict[str, int]] = 0, {}

    def oldest_read(self, log_path: str) -> int | None:
        """Tell when the oldest snapshot that names files of this log was read from it."""
        if self._oldest[0] != self.log.number:
            oldest: dict[str, int] = {}
            for _, each in self.log.items(PUBLISHED):
                for path in each.logs:
                    if each.oldest_read:
                        oldest[path] = min(each.oldest_read, oldest.get(path, each.oldest_read))
            self._oldest = self.log.number, oldest
        return self._oldest[1].get(log_path)
