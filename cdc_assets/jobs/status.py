"""What `status` and `doctor` say of the jobs that cdc.yaml lists."""

from functools import partial
from pathlib import Path

from cdc_assets.config import Config
from cdc_assets.config.jobs import job_files
from cdc_assets.errors import CdcError
from cdc_assets.jobs.graph import load_job
from cdc_assets.jobs.run import check, due, last_run
from cdc_assets.lake import Lake
from cdc_assets.model.days import to_datetime
from cdc_assets.model.reports import Findings
from cdc_assets.model.status import JobStatus
from cdc_assets.steps.doctor import Checks


def job_statuses(lake: Lake) -> list[JobStatus]:
    return [_status(lake, name, path) for name, path in job_files(lake.config).items()]


def _status(lake: Lake, name: str, path: Path) -> JobStatus:
    found = JobStatus(name)
    try:
        job = load_job(path)
        if last := last_run(job, lake):
            found.last_run = to_datetime(last.at)
            if last.failed:
                raise CdcError(f"Its last run failed. To see why, run: cdc-assets job run {path}")
        if due(job, lake):
            found.state = "waiting"
    except CdcError as error:
        found.state, found.fault = "failing", str(error)
    return found


def job_checks(config: Config) -> Checks:
    files = job_files(config)
    if not files:
        return {"jobs": lambda: iter([("warning", "No file matches. Check the paths under jobs.")])}
    return {f"job {name}": partial(_check, config, path) for name, path in files.items()}


def _check(config: Config, path: Path) -> Findings:
    job, lake = load_job(path), Lake(config)
    if job.lake_tables and not lake.exists:
        yield "warning", "Its steps can be tried once there is a lake. Run: cdc-assets sync"
        return
    if unreachable := check(job, lake).unchecked:
        raise CdcError("\n".join(unreachable))
    # A check asks no broker, and this does.
    due(job, lake)
    yield "ok", "Its steps are sound, and its sources answer. Its sinks are tried when it runs."
