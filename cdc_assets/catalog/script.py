"""The catalog's statements as text, for sites where someone else must run them."""

from collections.abc import Collection, Iterator

from cdc_assets.catalog import hive_ddl as ddl
from cdc_assets.catalog import hudi
from cdc_assets.catalog.base import ExternalTable, HudiRelation, RangeTable, digest
from cdc_assets.catalog.relations import name_of, wanted
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Table
from cdc_assets.tables.registry import DAILY, DERIVED


def script(lake: Lake, tables: Collection[Table], dialect: str = "hive") -> Iterator[str]:
    """Yield statements for "hive" or "spark" that make these tables, and are safe to repeat."""
    by_id = {table.id: table for table in tables}
    owner, databases = digest(lake.store.url()), set()
    for each in wanted(lake):
        relation = None if by_id.keys().isdisjoint(each.table_ids) else each.describe(0)
        if relation is None:
            continue
        if each.name.database not in databases:
            databases.add(each.name.database)
            yield f"{ddl.create_database(each.name.database)};"
        if isinstance(relation, ExternalTable):
            if each.name == name_of(lake, each.table_ids[0], DAILY.suffix):
                _pin_days(lake, by_id[each.table_ids[0]], relation)
            yield from _table(lake, by_id[each.table_ids[0]], relation, owner, dialect)
            continue
        if isinstance(relation, HudiRelation):
            yield f"-- If its columns have changed: DROP TABLE {ddl.named(each.name)};"
            yield f"{hudi.create_table(relation, owner, dialect == 'spark')};"
            yield from (f"{statement};" for statement in hudi.add_partitions(relation))
            continue
        if isinstance(relation, RangeTable):
            table = by_id[each.table_ids[0]]
            _pin(lake, table, relation)
            yield from _table(lake, table, ddl.ranges_of(relation), owner, dialect)
            select = ddl.select_ranges(relation)
        else:
            select = ddl.select_union(relation)
        if dialect == "spark":
            yield f"{ddl.create_view(each.name, select, owner)};"
            yield f"{ddl.alter_view(each.name, select)};"
        else:
            yield f"{ddl.replace_view(each.name, select, owner)};"


def _pin(lake: Lake, table: Table, view: RangeTable) -> None:
    """Keep a view's folders from clean-up, or it would silently lack their rows."""
    [kind] = (kind for kind in DERIVED if view.name == name_of(lake, table.id, kind.suffix))
    kind.log(lake, table).pin(layout.folder_of(file.path) for file in view.files)


def _pin_days(lake: Lake, table: Table, days: ExternalTable) -> None:
    root = lake.store.url(layout.data_folder(table, DAILY.suffix))
    versions = (each.location.removeprefix(root).split("/")[1] for each in days.partitions)
    folder = layout.data_folder(table, DAILY.suffix)
    DAILY.log(lake, table).pin(f"{folder}/{version}" for version in versions)


def _table(
    lake: Lake, source: Table, table: ExternalTable, owner: str, dialect: str
) -> Iterator[str]:
    yield f"{ddl.create_table(table, owner)};"
    stream = Stream(lake, source)
    first = set(stream.schema(1).stored_fields)
    later = [f for f in stream.schema().stored_fields if f not in first and f in table.fields]
    if later:
        # Neither server has ADD COLUMNS IF NOT EXISTS.
        yield "-- If the table is from an earlier script, add the columns that it lacks, in order:"
    for field in later:
        yield f"-- {ddl.add_columns(table, [field], dialect == 'spark')}"
    yield from (f"{each};" for each in ddl.add_partitions(table, table.partitions))
    for partition in table.partitions:
        if partition.moved:
            movable = dialect == "spark" or ddl.movable(partition)
            move = ddl.move_partition if movable else ddl.replace_partition
            yield from (f"{each};" for each in move(table, partition))
