"""`dagster.continuous`: a run that follows its source, and reports once in each interval."""

import time
from collections import deque
from collections.abc import Callable

from cdc_assets.assets.current import merge_results
from cdc_assets.assets.ops import Context, Reports
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import check_results
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.reports import CaptureReport
from cdc_assets.sensors.runs import FOLLOWING
from cdc_assets.steps.merge import CONSUMER

# The next run has the definitions and the cdc.yaml that were loaded meanwhile.
RUN_SECONDS = 900.0
TICK_SECONDS = 5.0


def follow_source(
    pipeline: Pipeline,
    context: Context,
    lake: Lake,
    name: str,
    report_on: Callable[[list[CaptureReport]], Reports],
) -> Reports:
    """Follow until the run's time is up, its sensor is stopped, or capture or the catalog fails."""
    from cdc_assets.service.workers import LiveTables

    context.instance.add_run_tags(context.run_id, {FOLLOWING: pipeline.name("merge")})
    interval, due = pipeline.config.sources[name].interval.total_seconds(), 0.0
    longest = min(RUN_SECONDS, pipeline.config.dagster.max_runtime.total_seconds() / 2)
    end, merged = time.monotonic() + longest, lake.progress(CONSUMER)
    captures: deque[CaptureReport] = deque()

    def report() -> Reports:
        nonlocal merged
        yield from report_on([captures.popleft() for _ in range(len(captures))])
        lake.refresh()
        before, merged = merged, lake.progress(CONSUMER)
        moved = [each for each in lake.tables(name) if merged.get(each.id) != before.get(each.id)]
        done = [each for each in moved if each.id in merged and not merged[each.id].fault]
        yield from merge_results(pipeline, lake, done)
        keys = {pipeline.source_key(name), *(pipeline.table_key(each.id) for each in moved)}
        yield from check_results(pipeline, context.instance, lake, keys)

    live = LiveTables(lake, name, None, captures.append)
    live.start()
    try:
        while True:
            time.sleep(TICK_SECONDS)
            # A table whose merge fails is left to the merge job, which tries again and alerts.
            faults = [*live.captures[name].faults, *live.catalog.faults]
            if (
                faults
                or time.monotonic() >= end
                or name in pipeline.paused_sources(context.instance)
            ):
                break
            lake.refresh()
            if any(snapshots.wanted(each) for each in lake.tables(name)):
                # Another run reads the table, and the capture after that publishes it.
                live.captures[name].wake()
            if time.monotonic() >= due:
                due = time.monotonic() + interval
                yield from report()
    finally:
        live.stop(finish=False)
    yield from faults
    yield from report()
