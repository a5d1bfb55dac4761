"""A source's commit log, read as its checkpoint, tables and schemas."""

from typing import TypeVar

import msgspec

from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Checkpoint, Table
from cdc_assets.storage.log import Log

T = TypeVar("T")
CHECKPOINT = "checkpoint"
TABLES = "table/"
# Set while older files of a table are not partitioned as its new ones.
REPARTITIONING = "repartitioning/"


def schema_key(table_id: str, version: int) -> str:
    return f"schema/{table_id}/{version}"


class SourceLog:
    """It shows the log as it was when opened or last refreshed."""

    def __init__(self, id: str, log: Log) -> None:
        self.id = id
        self.log = log
        self._schemas: dict[str, TableSchema] = {}

    @property
    def checkpoint(self) -> Checkpoint:
        return self.log.get(CHECKPOINT, Checkpoint) or Checkpoint()

    def position(self, kind: type[T]) -> T | None:
        position = self.checkpoint.position
        return None if bytes(position) == b"null" else msgspec.json.decode(position, type=kind)

    def tables(self) -> list[Table]:
        return [table for _, table in self.log.items(TABLES, Table)]

    def table(self, table_id: str) -> Table | None:
        return self.log.get(TABLES + table_id, Table)

    def schema(self, table: Table, version: int | None = None) -> TableSchema:
        key = schema_key(table.id, version or table.schema)
        if key not in self._schemas:
            schema = self.log.get(key, TableSchema)
            if schema is None:
                raise KeyError(key)
            self._schemas[key] = schema
        return self._schemas[key]
