"""Full reads of the tables that wait for one, while writes and capture go on."""

from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.consumer import Consumer, each_table
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of


def snapshot(lake: Lake, tables: list[Table], part: tuple[int, int] = (0, 1)) -> list[Outcome]:
    """Read those of the tables that wait for a snapshot. The next capture publishes them.

    With `part=(i, n)`, n calls share the work, and the last to be done with a table finishes it.
    """
    renamed, others = [], []
    for table in filter(snapshots.wanted, tables):
        assert table.snapshot_request
        if snapshots.finished(lake, table):
            continue
        if not table.snapshot_request.copy_of:
            others.append(table)
        elif snapshots.is_turn(table, 0, part):
            renamed.append(table)
    outcomes = each_table(renamed, lambda table: [_copy(lake, table)])
    for name, own in lake.by_source(others).items():
        outcomes += source_of(lake.config, name).snapshot(lake, own, part)
    consumer = Consumer(lake, snapshots.CONSUMER)
    for each in outcomes:
        if each.fault:
            consumer.fail(each.table, each.fault.text)
        elif each.table.id in consumer.progress:
            consumer.put({each.table.id: None})
    consumer.save()
    return outcomes


def _copy(lake: Lake, table: Table) -> Outcome:
    from cdc_assets.sources.copy import copy_renamed

    return copy_renamed(lake, table)
