"""Keeping Dagster's database bounded, which frequent runs would otherwise fill."""

from collections.abc import Collection
from datetime import datetime
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    SqlEventLogStorageTable,
)

from cdc_assets.sensors.runs import FINISHED, ROUTINE


def delete_old_runs(instance: dg.DagsterInstance, routine: str, before: datetime) -> int:
    """Delete the finished runs that are tagged as this routine. Backfills and users' runs stay."""
    old = dg.RunsFilter(tags={ROUTINE: routine}, statuses=FINISHED, created_before=before)
    deleted = 0
    while records := instance.get_run_records(old, limit=1000):
        for run_id in (record.dagster_run.run_id for record in records):
            instance.delete_run(run_id)
            instance.compute_log_manager.delete_logs(prefix=[run_id])
            # SQLite keeps a file for each run, which Dagster only empties.
            if path_for_shard := getattr(instance.event_log_storage, "path_for_shard", None):
                for ending in ("", "-wal", "-shm"):
                    Path(path_for_shard(run_id) + ending).unlink(missing_ok=True)
        deleted += len(records)
    return deleted


def delete_old_results(
    instance: dg.DagsterInstance,
    assets: Collection[dg.AssetKey],
    names: Collection[str],
    before: datetime,
) -> None:
    """Delete these checks' old results, but for each one's latest.

    They outlast their runs, and Dagster has no call that removes them.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqlEventLogStorage):
        return
    results, events = AssetCheckExecutionsTable, SqlEventLogStorageTable
    for key in assets:
        ours = (results.c.asset_key == key.to_string()) & results.c.check_name.in_(names)
        latest = sa.select(sa.func.max(results.c.id)).where(ours).group_by(results.c.check_name)
        with storage.index_connection() as connection:
            old = (
                ours
                & (results.c.evaluation_event_timestamp < before.replace(tzinfo=None))
                & results.c.id.not_in(connection.execute(latest).scalars().all())
            )
            # A sensor's results have events that belong to no run.
            runless = sa.select(results.c.evaluation_event_storage_id)
            runless = runless.where(old, results.c.run_id == "")
            connection.execute(events.delete().where(events.c.id.in_(runless)))
            connection.execute(results.delete().where(old))
