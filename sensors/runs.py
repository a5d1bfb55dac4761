"""When a job may be run again: one run at a time, with backoff, and stuck runs replaced.

No run key is used, since a key is spent even if its run fails. Two runs that do overlap are
harmless: the lake's commit log decides between them.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

import dagster as dg

from cdc_assets.config.dagster import STARTED_AT, DagsterSettings

# The UI hides tags that start like this.
HEARTBEAT = ".dagster/cdc_assets_heartbeat"
# On a run that captures and merges continuously.
FOLLOWING = ".dagster/cdc_assets_following"
ROUTINE = ".dagster/cdc_assets_routine"
# On a capture run that has gone on to merge, with the merge job's name. The next need not wait.
MERGING = ".dagster/cdc_assets_merging"
# On a run that failed for some tables only. The others need not wait out the backoff.
WENT_ON = "cdc-assets/other-tables-went-on"
FIRST_BACKOFF, LONGEST_BACKOFF = 10, 300
# A run is created a little after its tick, so a whole interval would always just miss a later one.
_TICK_SLACK = 1
_Status = dg.DagsterRunStatus
FINISHED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
_UNFINISHED = [each for each in _Status if each not in (*FINISHED, _Status.MANAGED)]


class History:
    """A job's latest runs. Looking at them gives up on any that is stuck."""

    def __init__(self, instance: dg.DagsterInstance, job: str, settings: DagsterSettings) -> None:
        runs = (record.dagster_run for record in at_work(instance, settings, job_name=job))
        self.working = next((run for run in runs if MERGING not in run.tags), None)
        self._latest = instance.get_run_records(dg.RunsFilter(job_name=job), limit=8)
        statuses = (record.dagster_run.status for record in self._latest)
        self.failures = len(list(takewhile(lambda status: status == _Status.FAILURE, statuses)))
        self.backoff_left = 0.0
        if self.failures:
            backoff = min(FIRST_BACKOFF * 2 ** (self.failures - 1), LONGEST_BACKOFF)
            self.backoff_left = _left(self._latest[0].update_timestamp, backoff)

    def reason_to_wait(self, interval: timedelta) -> str | None:
        if self.working:
            return f"Run {self.working.run_id[:8]} is still at work."
        if not self._latest:
            return None
        last = self._latest[0]
        if self.backoff_left and WENT_ON not in last.dagster_run.tags:
            return f"The last run failed. Trying again in {self.backoff_left:.0f} s."
        if left := _left(last.create_timestamp, interval.total_seconds() - _TICK_SLACK):
            return f"The interval ends in {left:.0f} s."
        return None


def at_work(
    instance: dg.DagsterInstance, settings: DagsterSettings, **filters: Any
) -> list[dg.RunRecord]:
    """List the unfinished runs, after giving up on those that are stuck."""
    alive = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED, **filters)):
        if fault := _stuck(record, settings):
            _give_up(instance, record.dagster_run, fault)
        else:
            alive.append(record)
    return alive


def lone_schedule(
    job: str, cron: str, zone: str, settings: DagsterSettings
) -> dg.ScheduleDefinition:
    """Define a schedule that lets a turn pass while the last run is still at work."""
    return dg.ScheduleDefinition(
        job_name=job,
        cron_schedule=cron,
        execution_timezone=zone,
        should_execute=lambda context: not History(context.instance, job, settings).working,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _left(since: datetime, seconds: float) -> float:
    passed = time.time() - since.timestamp()
    # A clock that was set back must not hold work up.
    return 0 if passed < -60 else max(0, seconds - passed)


def _stuck(record: dg.RunRecord, settings: DagsterSettings) -> str | None:
    if record.dagster_run.status == _Status.QUEUED:
        return None
    if record.update_timestamp.timestamp() < float(os.environ.get(STARTED_AT, 0)):
        return "was cut short when Dagster stopped"
    silent = time.time() - record.update_timestamp.timestamp()
    if silent > settings.stuck_after.total_seconds():
        return f"gave no sign of life for {silent:.0f} s"
    if time.time() - (record.start_time or time.time()) > settings.max_runtime.total_seconds():
        return "ran for longer than dagster.max_runtime"
    return None


def _give_up(instance: dg.DagsterInstance, run: dg.DagsterRun, fault: str) -> None:
    # Each launcher fails in its own way when the worker is already gone.
    with contextlib.suppress(Exception):
        instance.run_launcher.terminate(run.run_id)
    instance.report_run_failed(run, f"The run {fault}. A new one goes on from its last commit.")


@contextlib.contextmanager
def heartbeat(instance: dg.DagsterInstance, run_id: str, every: timedelta) -> Iterator[None]:
    """Touch the run while a step works, since Dagster cannot tell a slow run from a dead one."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(every.total_seconds()):
            # Dagster's database may be away for a moment, and the work need not be.
            with contextlib.suppress(Exception):
                instance.add_run_tags(run_id, {HEARTBEAT: str(int(time.time()))})

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
