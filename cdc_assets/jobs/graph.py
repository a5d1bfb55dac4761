"""A job file as steps, in an order in which they can run."""

import hashlib
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from cdc_assets.config.base import suggest
from cdc_assets.errors import ConfigError
from cdc_assets.jobs.options import Options, parse_json
from cdc_assets.jobs.plugins import plugin
from cdc_assets.jobs.step import SinkStep, SourceStep, Step, StreamStep

MAX_BYTES = 16 << 20
MAX_STEPS = 500
# They tune Flink's own machinery.
_FLINK_SETTINGS = (
    *("max-parallelism", "time-characteristic", "buffer.timeout", "state.backend"),
    *("max-concurrent-checkpoints", "query.state.max-retention", "query.state.min-retention"),
    *("checkpoint.mode", "checkpoint.timeout", "checkpoint.data-uri", "checkpoint.cleanup-mode"),
    *("checkpoint.interval", "checkpoint.min-pause", "checkpoint.fail-on-error"),
    *("restart.strategy", "restart.attempts", "restart.delayBetweenAttempts"),
    *("restart.failureInterval", "restart.failureRate", "restart.delayInterval"),
)


@dataclass(frozen=True)
class Job:
    path: Path
    title: str
    # DuckDB's threads, or 0 for one on each core.
    parallelism: int
    # Streams first, and each step after those that it reads.
    steps: list[Step]
    fingerprint: str

    @property
    def streams(self) -> list[StreamStep]:
        return [step for step in self.steps if isinstance(step, StreamStep)]

    @property
    def lake_tables(self) -> list[str]:
        return [step.lake_table for step in self.steps if step.lake_table]

    @property
    def sinks(self) -> list[SinkStep]:
        return [step for step in self.steps if isinstance(step, SinkStep)]


def load_job(path: Path) -> Job:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the job file {path}: {error.strerror}.") from None
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{path} is over 16 MB. Put its data in a file, for a FileStreamSource.")
    folder = path.absolute().parent
    root = Options(parse_json(text, str(path)), str(path), folder)
    env = Options(root.value("env", {}), f"{path}: env", folder)
    title, parallelism = env.name("job.name", path.stem), env.number("execution.parallelism", 0)
    env.ignore(*(f"execution.{key}" for key in _FLINK_SETTINGS))
    env.refuse_unknown()
    sections = {name: root.value(name, []) for name in ("source", "transform", "sink")}
    root.refuse_unknown()

    steps: list[Step] = []
    previous = None
    for section, listed in sections.items():
        if not isinstance(listed, list) or len(listed) > MAX_STEPS:
            raise root.fault(f"{section} must be a list, in [ ], of at most {MAX_STEPS} steps.")
        if not listed and section != "transform":
            raise root.fault(f"a job needs at least one step under {section!r}.")
        for number, given in enumerate(listed, 1):
            options = Options(given, f"{path}: {section} {number}", folder)
            kind = plugin(section, options)
            options.where += f" ({kind.__name__})"
            step = kind(options, f"{section}_{number}", previous)
            options.refuse_unknown()
            step.parallelism = step.parallelism or parallelism
            steps.append(step)
            if section == "transform" or not previous:
                previous = step.name
    return Job(path, title, parallelism, _linked(steps), hashlib.sha256(text).hexdigest())


def _linked(steps: list[Step]) -> list[Step]:
    makers: dict[str, Step] = {}
    for step in steps:
        if isinstance(step, SourceStep):
            step.inputs = []
        # Filling's editor gives sinks a result_table_name too, which nothing can read.
        for table in () if isinstance(step, SinkStep) else step.outputs:
            if table.lower().startswith("_cdc_"):
                raise ConfigError(f"{step.where}: a table's name cannot begin with _cdc_.")
            if other := makers.get(table.lower()):
                raise ConfigError(
                    f"{step.where}: the table {table!r} is already made by "
                    f"{other.where.rpartition(': ')[2]}. Give each its own name."
                )
            makers[table.lower()] = step
    declared = {table.lower(): table for step in makers.values() for table in step.outputs}
    sorter: TopologicalSorter[Step] = TopologicalSorter()
    for step in sorted(steps, key=lambda step: not isinstance(step, StreamStep)):
        for table in step.inputs:
            if table.lower() not in makers:
                raise ConfigError(
                    f"{step.where}: no step makes the table {table!r}. {suggest(table, declared)}"
                )
        step.inputs = [declared[table.lower()] for table in step.inputs]
        sorter.add(step, *(makers[table.lower()] for table in step.inputs))
    try:
        ordered = list(sorter.static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise ConfigError(
            f"{cycle[0].where}: these tables are made from each other, in a cycle: "
            f"{' -> '.join(step.name for step in cycle)}."
        ) from None
    for step in ordered:
        above = {table: makers[table.lower()] for table in step.inputs}
        found = (source for maker in above.values() for source in maker.sources)
        step.sources = [step] if isinstance(step, SourceStep) else list(dict.fromkeys(found))
        step.streamed = [table for table, maker in above.items() if maker.streams]
    sinks = [step for step in steps if isinstance(step, SinkStep)]
    for number, sink in enumerate(sinks, 1):
        while sink.name.lower() in makers:
            sink.name += f"_{number}"
        sink.shared = (
            sum((each.plugin, each.target) == (sink.plugin, sink.target) for each in sinks) > 1
        )
        makers[sink.name.lower()], sink.outputs = sink, [sink.name]
    return [*(step for step in ordered if not isinstance(step, SinkStep)), *sinks]
