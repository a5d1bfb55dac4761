"""What all the definitions of one cdc.yaml share: names, keys, and how a step is run."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from cdc_assets.config import Config
from cdc_assets.errors import CdcError, ConfigError, Fault
from cdc_assets.lake import Lake
from cdc_assets.sensors.runs import ROUTINE, WENT_ON, heartbeat, lone_schedule
from cdc_assets.sources import source_of
from cdc_assets.steps.open import open_lake

Context = dg.OpExecutionContext | dg.AssetExecutionContext | dg.AssetCheckExecutionContext
_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Pipeline:
    config: Config
    prefix: tuple[str, ...]
    # For the jobs whose work is spread over `dagster.workers` steps.
    executor: dg.ExecutorDefinition
    # Whether there are too many tables for each to have checks of its own.
    wide: bool

    def name(self, what: str) -> str:
        """For a job, an op or a sensor. The prefix keeps two pipelines apart."""
        return "_".join([*(self.prefix or ["cdc"]), what])

    def group(self, name: str) -> str:
        """Each table has one, by its id, since the graph shows only the last part of a key."""
        return "/".join([*self.prefix, *name.split(".")])

    def table_key(self, table_id: str, *layer: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, *table_id.split("."), *layer])

    # These have one part, so that no table can have the same key.
    def source_key(self, name: str) -> dg.AssetKey:
        log = source_of(self.config, name).log_name
        return dg.AssetKey([*self.prefix, f"{name}_{log}"])

    def sink_key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, f"{name}_sink"])

    def job_options(self, what: str, description: str) -> dict[str, Any]:
        """For a job that runs often, so that its old runs are cleaned up."""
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

    def open(self) -> Lake:
        return open_lake(self.config)

    @contextlib.contextmanager
    def step(self, context: Context) -> Iterator[Lake]:
        """Open the lake for a step. Its log goes to the run's, and an error needs no traceback."""
        logger, forward = logging.getLogger("cdc_assets"), _Forward(context.log)
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(forward)
        try:
            pulse = self.config.dagster.stuck_after / 6
            with heartbeat(context.instance, context.run.run_id, pulse):
                yield self.open()
        except CdcError as error:
            raise dg.Failure(str(error)) from None
        finally:
            logger.removeHandler(forward)
            logger.setLevel(level)


def fail_on(context: Context, faults: Iterable[Fault | str | None]) -> None:
    """Fail a run in which some tables failed and the others went on, as they will in the next."""
    if found := first_few(faults):
        context.instance.add_run_tags(context.run.run_id, {WENT_ON: "true"})
        raise dg.Failure(found)


def first_few(faults: Iterable[Fault | str | None]) -> str:
    found = list(dict.fromkeys(map(str, filter(None, faults))))
    more = [f"And {len(found) - _FAULTS_SHOWN} more."] if found[_FAULTS_SHOWN:] else []
    return "\n".join(found[:_FAULTS_SHOWN] + more)


class _Forward(logging.Handler):
    def __init__(self, log: logging.Logger) -> None:
        super().__init__()
        self._log = log
        self._next_progress = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        # Each line is a row in Dagster's database, so progress is thinned out.
        if record.levelno < logging.WARNING:
            if time.monotonic() < self._next_progress:
                return
            self._next_progress = time.monotonic() + 5
        self._log.log(record.levelno, "%s", record.getMessage())
