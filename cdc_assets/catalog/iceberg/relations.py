"""The Iceberg tables that a lake is to have, told with no read of any table's own logs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cdc_assets.catalog.base import Name, digest
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.lake import REENCODING
from cdc_assets.model.stream import Progress, Table
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT, DERIVED


@dataclass(frozen=True)
class IcebergRelation:
    """One kind of derived table, of one table or of joined shards."""

    # The id of the table, or the one that its shards are joined under.
    id: str
    kind: DerivedTable
    tables: Sequence[Table]
    joined: bool
    # It differs whenever the files or the columns may.
    revision: str
    in_catalog: Name | None

    @property
    def name(self) -> str:
        database, table = self.id.split(".")
        return f"{database}{self.kind.suffix}.{table}"

    @property
    def path(self) -> str:
        return self.kind.iceberg_folder(self.id)


def refusal(lake: Lake, kind: DerivedTable) -> str | None:
    """Say why this lake has no Iceberg tables of a kind, if it has none."""
    if lake.root.get(REENCODING):
        return "`cdc-assets reencode` has not finished"
    if lake.timestamps.startswith("int96"):
        return "this lake keeps times as int96, which Iceberg's readers get wrong"
    if kind is CHANGES and lake.settings.format != "parquet":
        return "this lake keeps changes as Avro, which Iceberg's readers cannot read right"
    return None


def wanted(lake: Lake) -> Iterator[IcebergRelation]:
    tables = [table for table in lake.tables(retired=True) if table.schema]
    ids, catalog = {table.id for table in tables}, lake.config.catalog
    told = None
    if catalog and catalog.kind != "hive":
        told = (catalog.url.get_secret_value(), catalog.warehouse, catalog.prefix)
    settings = (lake.store.url(), lake.timestamps, told)
    for kind in DERIVED:
        if refusal(lake, kind):
            continue
        # A kind's progress tells when a table's files have been replaced.
        progress = lake.progress(kind.consumer)
        groups = [(table.id, [table], False) for table in tables]
        # A dropped shard keeps its past.
        for name, members in shards.joined(lake, retired=kind is not CURRENT).items():
            id = shards.joined_id(name)
            groups.append((f"{id}_all" if id in ids else id, members, True))
        for id, members, joined in groups:
            if kind is CHANGES or any(each.id in progress for each in members):
                states = [_state(kind, each, progress.get(each.id)) for each in members]
                revision = digest(repr((settings, states)))
                yield IcebergRelation(id, kind, members, joined, revision, _listed(lake, kind, id))


def _listed(lake: Lake, kind: DerivedTable, id: str) -> Name | None:
    catalog = lake.config.catalog
    # Glue has the tables that go by day as plain Hive tables.
    if catalog is None or catalog.kind == "hive" or (catalog.kind == "glue" and kind.by_day):
        return None
    database, table = id.split(".")
    return Name(catalog.prefix + database + kind.suffix, table)


def _state(kind: DerivedTable, table: Table, done: Progress | None) -> tuple[object, ...]:
    state = (table.id, table.raw, done and (done.seq, done.at))
    if kind is CHANGES:
        return *state, table.seq, table.partition_by
    return (*state, table.schema) if kind.by_day else state
