"""The sensors that start runs. Each asks the lake whether there is work, so none has a cursor."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg

from cdc_assets.config.dagster import DagsterSettings
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.sensors.runs import History
from cdc_assets.sensors.states import stopped_sensors
from cdc_assets.steps.open import open_lake

# Whether there is work. The flag says if what failed last time counts.
Due = Callable[[dg.DagsterInstance, Lake, bool], object]
_MOST_REPEATS = 3


def polling_sensor(
    lake: Lake,
    job: Any,
    due: Due,
    description: str,
    interval: timedelta = timedelta(0),
    reports_on: Sequence[dg.AssetKey] = (),
) -> dg.SensorDefinition:
    """Define a sensor that runs a job when it has work: one run at a time, one in each interval.

    `reports_on` holds assets that the job keeps up to date without selecting them.
    """

    @dg.sensor(
        name=f"{job.name}_sensor",
        jobs=_targets(job, reports_on),
        description=description,
        # The daemon looks every 5 s, and would skip every other turn of a sensor that asked for 5.
        minimum_interval_seconds=4,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def poll(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        history = History(context.instance, job.name, lake.config.dagster)
        if reason := history.reason_to_wait(interval):
            return dg.SkipReason(reason)
        try:
            retry = not history.backoff_left
            # The store is kept, since a new one would log in again at each tick.
            found = due(context.instance, open_lake(lake.config, store=lake.store), retry)
            # A run can fail with its work done, as when the catalog is down.
            if not found and not (retry and history.failures):
                return dg.SkipReason("There is nothing new.")
        except CdcError as error:
            # One run fails with this error, for alerts. More would only lengthen the backoff.
            if history.failures:
                return dg.SkipReason(str(error))
        return dg.RunRequest(job_name=job.name)

    return poll


def repeating_sensor(
    job: dg.JobDefinition,
    schedule: str,
    settings: DagsterSettings,
    reports_on: Sequence[dg.AssetKey],
) -> dg.SensorDefinition:
    """Define a sensor that repeats a schedule's failed run, so that it need not wait a day."""

    @dg.sensor(
        name=f"{job.name}_sensor",
        jobs=_targets(job, reports_on),
        description=f"{schedule} builds these assets. If its run fails, this repeats it each hour, "
        f"up to {_MOST_REPEATS} times.",
        minimum_interval_seconds=300,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def repeat(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if schedule in stopped_sensors(context.instance):
            return dg.SkipReason(f"{schedule} is stopped.")
        history = History(context.instance, job.name, settings)
        if not 0 < history.failures <= _MOST_REPEATS:
            return dg.SkipReason(f"The next run is left to {schedule}.")
        if reason := history.reason_to_wait(timedelta(hours=1)):
            return dg.SkipReason(reason)
        return dg.RunRequest(job_name=job.name)

    return repeat


def _targets(job: Any, reports_on: Sequence[dg.AssetKey]) -> list[Any]:
    if not reports_on:
        return [job]
    # The UI finds an asset's sensors through their jobs, and hides a job that is named so.
    selection = dg.AssetSelection.assets(*reports_on).without_checks()
    return [job, dg.define_asset_job(f"__anonymous_asset_job_{job.name}", selection)]
