"""Hive's metastore, through a HiveServer2, a Spark Thrift Server or Kyuubi."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import dropwhile, takewhile
from typing import Any

from cdc_assets.catalog import hive_ddl as ddl
from cdc_assets.catalog import hudi
from cdc_assets.catalog.base import (
    OWNER,
    Catalog,
    CatalogPartition,
    ExternalTable,
    HudiRelation,
    Name,
    RangeTable,
    Unfit,
    UnionView,
    partition_values,
)
from cdc_assets.hive.hiveql import StatementFailed, hive_type
from cdc_assets.hive.hiveserver import HiveSession
from cdc_assets.model.names import backticks as quote


class HiveCatalog(Catalog):
    def __init__(self, session: HiveSession, lake_url: str) -> None:
        super().__init__(lake_url)
        self.session = session
        self.database = session.url.database.lower()

    @property
    def spark(self) -> bool:
        return self.session.spark

    @property
    def old_version(self) -> int | None:
        found = re.match(r"\d+", self.session.version)
        major = int(found[0]) if found else 0
        return major if major < (3 if self.spark else 4) else None

    def databases(self) -> set[str]:
        return {row[0] for row in self.session.execute("SHOW DATABASES")}

    def tables(self, database: str) -> set[str]:
        # Spark puts the database first.
        rows = self.session.execute(f"SHOW TABLES IN {quote(database)}")
        return {row[1] if len(row) > 1 else row[0] for row in rows}

    def owner_of(self, name: Name) -> str | None:
        return self._property(name, OWNER)

    def create_database(self, database: str) -> None:
        self.session.execute(ddl.create_database(database))

    def create(self, table: ExternalTable) -> None:
        self.session.execute(ddl.create_table(table, self.owner))

    def add_columns(self, table: ExternalTable) -> None:
        described = self.session.execute(f"DESCRIBE FORMATTED {ddl.named(table.name)}")
        rows = [(row[0].strip(), (row[1] or "").strip()) for row in described]
        # The partition columns end the columns, and Hive begins with a heading.
        ends = (table.partition_by[0], "# Partition Information")
        end = next(at for at, (name, _) in enumerate(rows) if name in ends)
        known = [row for row in rows[:end] if row[0] and not row[0].startswith("#")]
        wanted = [(f.name, hive_type(f.type, table.timestamps, table.format)) for f in table.fields]
        # They run from there to the next empty row, in Hive after a heading and an empty row.
        after = dropwhile(lambda row: not row[0] or row[0].startswith("#"), rows[end:])
        levels = list(takewhile(lambda row: row[0] and not row[0].startswith("#"), after))
        if (
            known[: len(wanted)] != wanted[: len(known)]
            or levels != [(level, "string") for level in table.partition_by]
            or not any(
                f".{table.format}." in value for name, value in rows if "InputFormat" in name
            )
        ):
            raise Unfit
        if new := table.fields[len(known) :]:
            self.session.execute(ddl.add_columns(table, new, self.spark))

    def partitions(self, name: Name) -> set[tuple[str, ...]]:
        rows = self.session.execute(f"SHOW PARTITIONS {ddl.named(name)}")
        return {partition_values(row[0]) for row in rows}

    def add_partitions(self, table: ExternalTable, partitions: Sequence[CatalogPartition]) -> None:
        self._run(ddl.add_partitions(table, partitions))

    def move_partition(self, table: ExternalTable, partition: CatalogPartition) -> None:
        if self.spark or ddl.movable(partition):
            self._run(ddl.move_partition(table, partition))
            return
        described = self.session.execute(ddl.describe_partition(table, partition.values))
        place = next((row[1].strip() for row in described if row[0].startswith("Location")), "")
        # The server writes the scheme and the host in its own way.
        if not place.endswith(partition.location.split("/", 3)[3]):
            self._run(ddl.replace_partition(table, partition))

    def drop_partitions(self, table: ExternalTable, values: Sequence[tuple[str, ...]]) -> None:
        self._run(ddl.drop_partitions(table, values))

    def publish(self, table: RangeTable, *, exists: bool, reshaped: bool) -> None:
        ranges = ddl.ranges_of(table)
        if reshaped:
            self.create(ranges)
            self.add_columns(ranges)
        listed = self.partitions(ranges.name)
        self.add_partitions(
            ranges, [each for each in ranges.partitions if each.values not in listed]
        )
        self._view(table.name, ddl.select_ranges(table), exists)
        # Names begin with the number of their commit. A later one is a racing run's.
        newest = max([*table.kept, *table.folders], default="")
        gone = [each for each in listed if each[0] not in table.kept and each[0] < newest]
        self.drop_partitions(ranges, sorted(gone))

    def unite(self, view: UnionView, *, exists: bool) -> None:
        self._view(view.name, ddl.select_union(view), exists)

    def sync_hudi(self, table: HudiRelation, *, exists: bool) -> None:
        # To Spark, ALTER TABLE would be a commit of its own on Hudi's timeline.
        if exists and self._property(table.name, hudi.SHAPE) != hudi.shape(table):
            self.session.execute(f"DROP TABLE IF EXISTS {ddl.named(table.name)}")
        try:
            self.session.execute(hudi.create_table(table, self.owner, self.spark))
        except StatementFailed as error:
            raise StatementFailed(
                f"{error} If the server lacks Hudi's bundle, add it, or set the sink's hive_sync "
                "to false."
            ) from None
        self._run(hudi.add_partitions(table))

    def drop(self, name: Name) -> None:
        # It fails for a table.
        with suppress(StatementFailed):
            self.session.execute(f"DROP VIEW IF EXISTS {ddl.named(name)}")
        for each in (name, ddl.ranges_name(name)):
            self.session.execute(f"DROP TABLE IF EXISTS {ddl.named(each)}")

    def helpers(self, name: Name) -> list[str]:
        return [ddl.ranges_name(name).table]

    def rows(self, table: ExternalTable, values: tuple[str, ...]) -> list[tuple[Any, ...]]:
        return self.session.execute(ddl.select_partition(table, values))

    def server(self) -> str:
        zone = self.session.spark_zone or self.session.execute("SET system:user.timezone")[0][0]
        return f"{self.session.version} {zone}"

    def _property(self, name: Name, key: str) -> str | None:
        rows = self.session.execute(f"SHOW TBLPROPERTIES {ddl.named(name)}")
        return next((row[1].strip() for row in rows if row[0].strip() == key), None)

    def _view(self, name: Name, select: str, exists: bool) -> None:
        if exists:
            self.session.execute(ddl.alter_view(name, select))
            return
        try:
            self.session.execute(ddl.create_view(name, select, self.owner))
        except StatementFailed:
            # Hive 3.1 ignores IF NOT EXISTS, and a racing run may have made the view.
            if name.table not in self.tables(name.database) or self.owner_of(name) != self.owner:
                raise

    def _run(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self.session.execute(statement)
