"""What all the definitions of one cdc.yaml share: names, keys and options."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.sensors.runs import ROUTINE, lone_schedule
from cdc_assets.sources import source_of


@dataclass(frozen=True)
class Pipeline:
    config: Config
    prefix: tuple[str, ...]
    # For the jobs whose work is spread over `dagster.workers` steps.
    executor: dg.ExecutorDefinition
    # Whether there are too many tables for each to have checks of its own.
    wide: bool

    def name(self, what: str) -> str:
        """Name a job, an op or a sensor. The prefix keeps two pipelines apart."""
        return "_".join([*(self.prefix or ["cdc"]), what])

    def group(self, name: str) -> str:
        """Name a group. Each table has one, since the graph shows only the last part of a key."""
        return "/".join([*self.prefix, *name.split(".")])

    def table_key(self, table_id: str, *layer: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, *table_id.split("."), *layer])

    def table_spec(self, table: Table, *layer: str, **details: Any) -> dg.AssetSpec:
        key = self.table_key(table.id, *layer)
        return dg.AssetSpec(key, group_name=self.group(table.id), skippable=True, **details)

    # These have one part, so that no table can have the same key.
    def source_key(self, name: str) -> dg.AssetKey:
        log = source_of(self.config, name).log_name
        return dg.AssetKey([*self.prefix, f"{name}_{log}"])

    def sink_key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, f"{name}_sink"])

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
