"""A source's commit log, read as its checkpoint, tables and schemas."""

from typing import TypeVar

import msgspec

from cdc_assets.errors import Fault, FaultKind
from cdc_assets.model.kafka import DeadLetterFile, DeadLetters
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Checkpoint, Table
from cdc_assets.storage.log import Key, Log

T = TypeVar("T")
CHECKPOINT = Key("checkpoint", Checkpoint)
TABLES = Key("table/", Table)
# Set while older files of a table are not partitioned as its new ones.
REPARTITIONING = Key("repartitioning/", bool)
DEAD_LETTERS = Key("dead-letters/", DeadLetterFile)


def schema_key(table_id: str, version: int) -> Key[TableSchema]:
    return Key(f"schema/{table_id}/{version}", TableSchema)


class SourceLog:
    """A source's checkpoint, tables and schemas, as of when its log was opened or refreshed."""

    def __init__(self, id: str, log: Log) -> None:
        self.id = id
        self.log = log

    @property
    def checkpoint(self) -> Checkpoint:
        return self.log.get(CHECKPOINT) or Checkpoint()

    def position(self, kind: type[T]) -> T | None:
        position = self.checkpoint.position
        return None if bytes(position) == b"null" else msgspec.json.decode(position, type=kind)

    def tables(self) -> list[Table]:
        return [table for _, table in self.log.items(TABLES)]

    def table(self, table_id: str) -> Table | None:
        return self.log.get(TABLES + table_id)

    def dead_letters(self) -> list[DeadLetters]:
        found = (each for _, file in self.log.items(DEAD_LETTERS) for each in file.messages)
        return sorted(found, key=lambda each: (each.topic, each.partition, each.offset))

    def dead_letter_faults(self, name: str) -> list[Fault]:
        if not (found := self.dead_letters()):
            return []
        count = sum(each.count for each in found)
        which = "A message" if count == 1 else f"{count:,} messages"
        cause = f"{which} could not be read, at {found[0]}."
        fix = (
            "Fix the cause and run cdc-assets unreadable --replay, or give them up with --discard."
        )
        return [Fault(FaultKind.DEAD_LETTERS, cause, fix, system=name)]

    def schema(self, table: Table, version: int | None = None) -> TableSchema:
        key = schema_key(table.id, version or table.schema)
        if schema := self.log.get(key):
            return schema
        raise KeyError(key.name)
