"""The sensors that start runs. Each asks the lake whether there is work, so none has a cursor."""

from collections.abc import Callable
from datetime import timedelta

import dagster as dg

from cdc_assets.config import Config
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.stream import Table
from cdc_assets.sensors.runs import History
from cdc_assets.sources import source_of
from cdc_assets.steps import merge
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.publish import publish_due, sink_status

# Whether there is work. The flag says if what failed last time counts.
Due = Callable[[Lake, bool], object]


def capture_sensor(config: Config, source: str, job: str) -> dg.SensorDefinition:
    def due(lake: Lake, _: bool) -> object:
        return source_of(lake.config, source).capture_due(lake)

    description = f"Polls the position of {source}, and starts a run when it has moved."
    return polling_sensor(config, job, due, description, config.sources[source].interval)


def snapshot_sensor(config: Config, job: str) -> dg.SensorDefinition:
    def due(lake: Lake, retry: bool) -> object:
        waiting = list(filter(snapshots.wanted, lake.tables()))
        return waiting if retry else _without_faults(lake, snapshots.CONSUMER, waiting)

    return polling_sensor(config, job, due, "Starts a run when a table waits for a full read.")


def merge_sensor(config: Config, job: str) -> dg.SensorDefinition:
    def due(lake: Lake, retry: bool) -> object:
        behind = merge.merge_due(lake, lake.tables(retired=True))
        return behind if retry else _without_faults(lake, merge.CONSUMER, behind)

    return polling_sensor(config, job, due, "Starts a run when there are changes to merge.")


def sink_sensor(config: Config, sink: str, job: str) -> dg.SensorDefinition:
    def due(lake: Lake, retry: bool) -> object:
        if not retry and (status := sink_status(lake, sink)).pending_tables <= len(status.faults):
            return False
        return publish_due(lake, sink)

    return polling_sensor(config, job, due, f"Starts a run when there are changes for {sink}.")


def _without_faults(lake: Lake, consumer: str, tables: list[Table]) -> list[Table]:
    failed = {table_id for table_id, done in lake.progress(consumer).items() if done.fault}
    return [table for table in tables if table.id not in failed]


def polling_sensor(
    config: Config, job: str, due: Due, description: str, interval: timedelta = timedelta(0)
) -> dg.SensorDefinition:
    """Define a sensor that runs a job when it has work: one run at a time, one in each interval."""

    @dg.sensor(
        name=f"{job}_sensor",
        job_name=job,
        description=description,
        # The daemon looks every 5 s, and would skip every other turn of a sensor that asked for 5.
        minimum_interval_seconds=4,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def poll(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        history = History(context.instance, job, config.dagster)
        if reason := history.reason_to_wait(interval):
            return dg.SkipReason(reason)
        try:
            retry = not history.backoff_left
            # A run can fail with its work done, as when the catalog is down.
            if not due(open_lake(config), retry) and not (retry and history.failures):
                return dg.SkipReason("There is nothing new.")
        except CdcError as error:
            # One run fails with this error, for alerts. More would only lengthen the backoff.
            if history.failures:
                return dg.SkipReason(str(error))
        return dg.RunRequest()

    return poll
