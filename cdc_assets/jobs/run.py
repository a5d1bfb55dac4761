"""Running a job up to where its inputs are now, and trying one without writing."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import Struct

from cdc_assets.config import Config
from cdc_assets.config.base import suggest
from cdc_assets.config.jobs import job_consumer, job_files
from cdc_assets.engines.sql import quote
from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable
from cdc_assets.jobs.graph import Job
from cdc_assets.jobs.state import State
from cdc_assets.jobs.step import SinkStep, StreamStep, Transform
from cdc_assets.jobs.work import Work, as_text
from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import Consumer
from cdc_assets.model.days import now
from cdc_assets.model.stream import Progress
from cdc_assets.sinks.base import check_settings_fence
from cdc_assets.storage.stores.local import LocalStore

logger = logging.getLogger(__name__)
SHOWN_ROWS = 10
_INPUTS, _LAST_RUN = "inputs", "last_run"


class LastRun(Struct, frozen=True):
    # When it ended, in microseconds. Its error is not kept, since that may quote a row.
    at: int
    failed: bool


@dataclass
class JobReport:
    job: Job
    # By table, and by a sink's name.
    rows: Mapping[str, int]
    # By table and cause, the rows that a step left out or could not read.
    notes: Mapping[tuple[str, str], int]
    # By table, with their types.
    columns: dict[str, dict[str, str]]
    # After a check: each table's first rows as text, and why any tables were not checked.
    samples: dict[str, pa.Table] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)


def is_listed(job: Job, config: Config) -> bool:
    """Tell whether cdc.yaml lists the job. If so, the lake keeps its positions."""
    listed = job_files(config).get(job.path.stem)
    return bool(listed and listed.resolve() == job.path.resolve())


def run(job: Job, lake: Lake | None = None) -> JobReport:
    """Run a job. It writes only if every step is sound, and moves positions after every sink."""
    with (
        _work(job, lake) as work,
        work.state.alone(),
        _noting_failure(work),
        ThreadPoolExecutor(1) as writer,
    ):
        # The streams' ends come first, so that no row is newer than the tables it is joined to.
        for stream in job.streams:
            with stream.explained():
                if stream.deletes and lake and not is_listed(job, lake.config):
                    raise ConfigError(
                        "list this job under `jobs:` in cdc.yaml, so that the lake keeps the "
                        "table's changes until the job has read them."
                    )
                stream.begin(work)
        inputs = _inputs(job, work)
        for step in job.steps:
            with step.explained():
                step.prepare(work)
        for sink in job.sinks:
            with sink.explained():
                sink.begin(work)
        work.state.commit(_take_pending(work))
        _note_progress(job, lake)
        for sink in job.sinks:
            if not sink.streams:
                _check_masks(job, work)
                _deliver_whole(work, sink)
        for stream in job.streams:
            _follow(job, work, stream, writer)
        work.state.commit({_INPUTS: inputs, "began": None, _LAST_RUN: LastRun(now(), False)})
        _note_progress(job, lake)
        return _report(job, work)


def last_run(job: Job, lake: Lake | None = None) -> LastRun | None:
    with _work(job, lake) as work:
        return work.state.get(_LAST_RUN, LastRun)


def due(job: Job, lake: Lake | None = None) -> bool:
    with _work(job, lake) as work:
        if work.state.get(_INPUTS, list[str]) != _inputs(job, work):
            return True
        return any(stream.begin(work) for stream in job.streams)


def check(
    job: Job, lake: Lake | None = None, samples: Mapping[str, Path] | None = None
) -> JobReport:
    """Run every step but the sinks on a few rows of each stream. `samples` has them by table."""
    names = [stream.name for stream in job.streams]
    samples = dict(samples or {})
    if "" in samples and len(names) == 1:
        samples[names[0]] = samples.pop("")
    for name in samples.keys() - set(names):
        hint = suggest(name, names) if names else "This job has none."
        raise ConfigError(f"A sample stands for a stream, as in --sample TABLE=FILE. {hint}")
    with _work(job, lake) as work:
        work.checking = True
        unchecked: dict[str, str] = {}
        for step in job.steps:
            if any(source.name in unchecked for source in step.sources):
                continue
            try:
                with step.explained():
                    step.prepare(work)
                    if isinstance(step, StreamStep):
                        step.sample(work, samples.get(step.name))
            except SourceUnavailable as error:
                unchecked[step.name] = str(error)
            if isinstance(step, SinkStep):
                work.rows[step.name] = work.rows[step.inputs[0]]
        report = _report(job, work)
        report.unchecked = list(unchecked.values())
        for table, columns in report.columns.items():
            items = ", ".join(f"{as_text(*each)} AS {quote(each[0])}" for each in columns.items())
            select = f"SELECT {items} FROM {quote(table)} LIMIT {SHOWN_ROWS}"
            report.samples[table] = work.arrow(select)
        return report


def _work(job: Job, lake: Lake | None) -> Work:
    name = job.path.stem
    if lake and is_listed(job, lake.config):
        state = State(lake.store, f"_cdc/jobs/{name}")
    else:
        state = State(LocalStore(job.path.absolute().parent / ".cdc-jobs"), name)
    return Work(name, state, lake, job.parallelism)


@contextmanager
def _noting_failure(work: Work) -> Iterator[None]:
    try:
        yield
    except CdcError as error:
        # A job that has never been sound leaves nothing behind.
        if work.state.get(_LAST_RUN, LastRun) or not isinstance(error, ConfigError):
            with suppress(CdcError):
                work.state.commit({_LAST_RUN: LastRun(now(), True)})
        raise


def _inputs(job: Job, work: Work) -> list[str]:
    """List the versions of the whole tables sent. One joined to a stream is read with it."""
    whole = [source for sink in job.sinks if not sink.streams for source in sink.sources]
    return [job.fingerprint, *(source.version(work) for source in whole)]


def _deliver_whole(work: Work, sink: SinkStep) -> None:
    with sink.explained():
        select, key = sink.select(work), f"sent/{sink.name}"
        if not sink.repeatable:
            summed = f"SELECT SUM(md5_number_upper(CAST(sent AS TEXT))) FROM ({select}) AS sent"
            work.pending[key] = f"{sink.target} {work.one(summed)}"
            if work.state.get(key, str) == work.pending[key]:
                work.note(sink.name, "sent before", work.rows[sink.inputs[0]])
                return
        sink.write(work, work.engine.tables(select))
        work.rows[sink.name] += work.rows[sink.inputs[0]]
    work.state.commit(_take_pending(work))


def _follow(job: Job, work: Work, stream: StreamStep, writer: ThreadPoolExecutor) -> None:
    """Deliver a stream, each batch while the next is read and transformed."""
    sent: Future[None] | None = None
    for _ in _explained(stream, stream.batches(work)):
        payloads = {}
        for step in job.steps:
            with step.explained():
                if isinstance(step, Transform) and step.streams:
                    step.apply(work)
                elif isinstance(step, SinkStep) and stream in step.streams:
                    payloads[step] = list(work.engine.tables(step.select(work)))
                    work.rows[step.name] += work.one(f"SELECT count(*) FROM {quote(step.input)}")
        if sent:
            sent.result()
        _check_masks(job, work)
        sent = writer.submit(_deliver, work, payloads, _take_pending(work))
        logger.info("%s: %s rows of %s", job.title, f"{work.rows[stream.name]:,}", stream.name)
    if sent:
        sent.result()
    work.db.execute(f"TRUNCATE {quote(stream.name)}")
    with stream.explained():
        stream.finish(work)


def _check_masks(job: Job, work: Work) -> None:
    if work.lake and job.lake_tables:
        check_settings_fence(work.lake)


def _explained(stream: StreamStep, batches: Iterable[None]) -> Iterator[None]:
    with stream.explained():
        yield from batches


def _deliver(
    work: Work, payloads: dict[SinkStep, list[pa.Table]], positions: dict[str, Any]
) -> None:
    for sink, pieces in payloads.items():
        with sink.explained():
            sink.write(work, iter(pieces))
    work.state.commit(positions | {"batches": work.batch + 1})


def _note_progress(job: Job, lake: Lake | None) -> None:
    """Save the job's progress in the lake, since retention waits for it."""
    if lake and is_listed(job, lake.config):
        consumer = Consumer(lake, job_consumer(job.path.stem))
        noted = {table: each.seq for table, each in consumer.progress.items()}
        # In falling order, so that the slowest of a table's streams has the last word.
        seqs = dict(
            sorted((at for each in job.streams for at in each.reached().items()), reverse=True)
        )
        if seqs != noted:
            moved = {table: Progress(seq, now()) for table, seq in seqs.items()}
            consumer.put(dict.fromkeys(noted) | moved)
            consumer.save()


def _take_pending(work: Work) -> dict[str, Any]:
    pending, work.pending = work.pending, {}
    return pending


def _report(job: Job, work: Work) -> JobReport:
    steps = [step for step in job.steps if not isinstance(step, SinkStep)]
    tables = [table for step in steps for table in step.outputs]
    columns = {table: work.columns(table) for table in tables if table in work.rows}
    return JobReport(job, work.rows, work.notes, columns)
