"""All the Dagster definitions of one cdc.yaml."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from pathlib import Path

import dagster as dg

from cdc_assets.assets.capture import capture_definitions
from cdc_assets.assets.current import current_definitions
from cdc_assets.assets.days import day_definitions
from cdc_assets.assets.health import health_definitions
from cdc_assets.assets.jobs import job_definitions, job_texts
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.sinks import sink_definitions
from cdc_assets.assets.snapshot import snapshot_definitions
from cdc_assets.assets.verify import verify_definitions
from cdc_assets.config import load_config
from cdc_assets.config.dagster import key_parts
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.resources import CdcResource, CdcTranslator
from cdc_assets.resources.io_manager import LakeIOManager
from cdc_assets.sensors.reload import reload_sensor

# Every run loads every definition, and three checks cost as much as the rest of a table's.
MOST_TABLES_WITH_CHECKS = 250


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, since definitions are many objects and no garbage."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def build_definitions(
    config: str | Path | CdcResource = "cdc.yaml",
    *,
    key_prefix: str | Sequence[str] | None = None,
    executor: dg.ExecutorDefinition | None = None,
    translator: CdcTranslator | None = None,
) -> dg.Definitions:
    """Build the assets, checks, sensors and schedules of a lake, without asking its sources.

    They include the CdcResource, as `cdc` or, with a prefix, as `<prefix>_cdc`.

    Args:
        config: The path of a cdc.yaml, or a CdcResource that names one.
        key_prefix: Put before each asset key. Left out: `dagster.key_prefix` of cdc.yaml.
        executor: Runs the steps of snapshots, merges and the nightly job. Left out: processes.
        translator: Sets the keys, groups, owners and tags of the assets.

    Example:
        defs = dg.Definitions.merge(build_definitions("cdc.yaml", key_prefix="raw"), my_defs)
    """
    if not isinstance(config, CdcResource):
        config = CdcResource(config_path=str(Path(config).absolute()))
    with config.process_config_and_initialize_cm() as ready:
        path, settings = ready.config_path, ready.load_config()
    if executor is None:
        workers = settings.dagster.workers
        many = dg.multiprocess_executor.configured({"max_concurrent": workers})
        executor = many if workers > 1 else dg.in_process_executor
    prefix = settings.dagster.key_prefix if key_prefix is None else key_parts(key_prefix)
    lake = Lake(settings)
    tables = _tables(lake)
    pipeline = Pipeline(lake, prefix, executor, len(tables) > MOST_TABLES_WITH_CHECKS, translator)
    built_from = _inputs(path, tables)
    reload = reload_sensor(
        pipeline.sensor_name("reload"),
        lambda: _inputs(path, _tables(Lake(settings, lake.store))) != built_from,
        lambda: build_definitions(config, key_prefix=key_prefix, translator=translator),
    )
    resources = {
        "_".join([*prefix, "cdc"]): config,
        pipeline.name("io_manager"): LakeIOManager(settings),
    }
    return dg.Definitions.merge(
        *(capture_definitions(pipeline, name, tables) for name in settings.sources),
        snapshot_definitions(pipeline, tables),
        current_definitions(pipeline, tables),
        day_definitions(pipeline, tables),
        health_definitions(pipeline, tables),
        verify_definitions(pipeline, tables),
        *(sink_definitions(pipeline, name, tables) for name in settings.sinks),
        *job_definitions(pipeline),
        dg.Definitions(sensors=[reload], resources=resources),
    )


def _tables(lake: Lake) -> list[Table]:
    return [table for table in lake.tables() if table.schema]


def _inputs(path: str, tables: list[Table]) -> object:
    """Read all that the definitions are made from."""
    settings = load_config(path)
    return settings, job_texts(settings), {table.id: table.schema for table in tables}
