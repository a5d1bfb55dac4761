"""The sensors that start no runs, and tell Dagster what no run has told it."""

from collections.abc import Callable, Iterable

import dagster as dg

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.steps.open import open_lake

Events = Iterable[dg.AssetMaterialization | dg.AssetCheckEvaluation]


def reporting_sensor(
    lake: Lake,
    name: str,
    description: str,
    news: Callable[[dg.DagsterInstance, Lake], Events],
    seconds: int,
) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description=description,
        minimum_interval_seconds=seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            opened = open_lake(lake.config, store=lake.store)
            if events := list(news(context.instance, opened)):
                return dg.SensorResult(asset_events=events)
        except CdcError as error:
            return dg.SkipReason(str(error))
        return dg.SkipReason("No result has changed.")

    return watch
