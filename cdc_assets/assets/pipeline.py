"""What all the definitions of one cdc.yaml share: names, keys and options."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import dagster as dg

from cdc_assets.config import Config
from cdc_assets.config.tables import TableSettings
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake
from cdc_assets.model.definition import TableName
from cdc_assets.model.stream import Table
from cdc_assets.resources import CdcAsset, CdcTranslator
from cdc_assets.sensors.runs import ROUTINE, lone_schedule
from cdc_assets.sensors.states import stopped_sensors
from cdc_assets.sources import source_of
from cdc_assets.steps.open import open_lake

_TRANSLATED = ("owners", "automation_condition", "freshness_policy", "code_version")


@dataclass(frozen=True)
class Pipeline:
    # As it was when the definitions were built. Runs and ticks open it again.
    lake: Lake
    prefix: tuple[str, ...]
    # For the jobs whose work is spread over `dagster.workers` steps.
    executor: dg.ExecutorDefinition
    # Whether there are too many tables for each to have checks of its own.
    wide: bool
    translator: CdcTranslator | None = None

    @property
    def config(self) -> Config:
        return self.lake.config

    @cached_property
    def table_settings(self) -> Callable[[TableName], TableSettings]:
        """Look up a table's settings, once for all of its layers."""
        return cache(self.config.table)

    def open(self) -> Lake:
        return open_lake(self.config, store=self.lake.store)

    def name(self, what: str) -> str:
        """Name a job, an op or a sensor. The prefix keeps two pipelines apart."""
        return "_".join([*(self.prefix or ["cdc"]), what])

    def sensor_name(self, job: str) -> str:
        return self.name(f"{job}_sensor")

    def asset(self, layer: str, name: str, path: Sequence[str], group: str) -> CdcAsset:
        key = dg.AssetKey([*self.prefix, *path])
        return CdcAsset(layer, name, key, "/".join([*self.prefix, *group.split(".")]))

    def table_asset(self, table_id: str, layer: str = "current") -> CdcAsset:
        # Each table is a group, since the graph shows only the last part of a key.
        ending = [] if layer == "current" else [layer]
        return self.asset(layer, table_id, [*table_id.split("."), *ending], table_id)

    # These keys have one part, so that no table can have the same.
    def source_asset(self, name: str) -> CdcAsset:
        log = source_of(self.config, name).log_name
        return self.asset("source", name, [f"{name}_{log}"], "sources")

    def sink_asset(self, name: str) -> CdcAsset:
        return self.asset("sink", name, [f"{name}_sink"], "sinks")

    def key(self, asset: CdcAsset) -> dg.AssetKey:
        return self.translator.get_asset_spec(asset).key if self.translator else asset.key

    def table_key(self, table_id: str, layer: str = "current") -> dg.AssetKey:
        return self.key(self.table_asset(table_id, layer))

    def source_key(self, name: str) -> dg.AssetKey:
        return self.key(self.source_asset(name))

    def sink_key(self, name: str) -> dg.AssetKey:
        return self.key(self.sink_asset(name))

    def spec(self, asset: CdcAsset, **ours: Any) -> dg.AssetSpec:
        """Make an asset's spec from what the lake tells of it, and what the translator wants."""
        if not self.translator:
            return dg.AssetSpec(asset.key, group_name=asset.group_name, **ours)
        theirs = self.translator.get_asset_spec(asset)
        ours |= {name: getattr(theirs, name) for name in _TRANSLATED}
        ours["tags"] = {tag: value for tag, value in theirs.tags.items() if "/kind/" not in tag}
        ours["kinds"] = theirs.kinds or ours.get("kinds")
        ours["description"] = theirs.description or ours.get("description")
        ours["metadata"] = {**ours.get("metadata", {}), **theirs.metadata}
        ours["deps"] = [*ours.get("deps", ()), *theirs.deps]
        return dg.AssetSpec(theirs.key, group_name=theirs.group_name, **ours)

    def paused_sources(self, instance: dg.DagsterInstance) -> set[str]:
        """Name the sources whose capture sensor is off. Nothing captures those by itself."""
        stopped = stopped_sensors(instance)
        names = self.config.sources
        return {name for name in names if self.sensor_name(f"capture_{name}") in stopped}

    def job_options(self, what: str, description: str) -> dict[str, Any]:
        """Make the options of a job that runs often, and whose old runs are deleted."""
        return {
            "name": self.name(what),
            "description": description,
            "executor_def": dg.in_process_executor,
            "run_tags": {ROUTINE: self.name("runs")},
            "config": {"loggers": {"console": {"config": {"log_level": "INFO"}}}},
        }

    def schedule(self, job: str, cron: str) -> dg.ScheduleDefinition:
        try:
            return lone_schedule(job, cron, self.config.lake.timezone, self.config.dagster)
        except dg.DagsterInvalidDefinitionError:
            raise ConfigError(
                f"dagster: {cron!r} is not a cron schedule. Its fields are the minute, hour, "
                "day, month and weekday."
            ) from None

    def by_checked_asset(
        self, lake: Lake, tables: Iterable[Table]
    ) -> dict[dg.AssetKey, list[Table]]:
        """Group tables by the asset with their checks: their own, or in a wide lake the source."""
        if self.wide:
            return {self.source_key(name): own for name, own in lake.by_source(tables).items()}
        return {self.table_key(table.id): [table] for table in tables}
