"""Delivering the streams to the sinks."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import SeenDamage, damage_in
from cdc_assets.model.status import SinkStatus
from cdc_assets.sinks import ReloadingSink, sink_module
from cdc_assets.sinks.base import Connections, Feed

logger = logging.getLogger(__name__)


@dataclass
class PublishReport:
    # By sink, then by table id.
    rows: dict[str, dict[str, int]] = field(default_factory=dict)
    # By "sink", or by "sink: table id" where the sink's other tables went on.
    faults: dict[str, Fault] = field(default_factory=dict)
    # The sinks that wait for more changes, to write larger files.
    gathering: set[str] = field(default_factory=set)


def publish(
    lake: Lake,
    sinks: Collection[str] = (),
    only: Collection[str] = (),
    *,
    finish: bool = True,
    connections: Connections | None = None,
) -> PublishReport:
    """Bring these sinks, or all, up to the lake. One's fault does not stop the others.

    Without `finish`, a sink that gathers small changes into larger files may wait for more.
    Given `connections`, a sink may leave its own there for the next call, and the caller closes it.
    """
    report, seen = _publish(lake, sinks, only, finish, connections), SeenDamage(lake)
    while seen.is_new(damage_in(report.faults.values())):
        again = _publish(lake, sinks, only, finish, connections)
        rows = {name: Counter(own) + Counter(again.rows[name]) for name, own in report.rows.items()}
        report = replace(again, rows={name: dict(own) for name, own in rows.items()})
    return report


def _publish(
    lake: Lake,
    sinks: Collection[str],
    only: Collection[str],
    finish: bool,
    connections: Connections | None,
) -> PublishReport:
    report = PublishReport()
    for feed in [Feed(lake, name, only, connections) for name in sinks or lake.config.sinks]:
        try:
            sink = sink_module(feed.settings.type)
            if feed.moved:
                feed.settle(sink.place(feed))
            feed.begin()
            if finish and isinstance(sink, ReloadingSink):
                feed.note({table.id: 0 for table in sink.missing(feed)})
            if feed.pending() and (finish or sink.due(feed)):
                sink.publish(feed)
            elif feed.pending():
                report.gathering.add(feed.name)
        except CdcError as error:
            report.faults[feed.name] = Fault.of(error, system=feed.name)
            feed.fail(feed.pending(), Fault.of(error))
        else:
            report.faults |= {
                f"{feed.name}: {key}": replace(why, system=feed.name)
                for key, why in feed.faults.items()
            }
        report.rows[feed.name] = dict(feed.rows)
        if feed.rows:
            logger.info("%s: published %s rows", feed.name, f"{feed.rows.total():,}")
    return report


def publish_due(lake: Lake, name: str) -> bool:
    """Whether a sensor should start a run for this sink. It does not call the destination."""
    feed = Feed(lake, name)
    if feed.moved and any(each.seq for each in feed.consumer.progress.values()):
        return True
    return bool(feed.pending()) and sink_module(feed.settings.type).due(feed)


def sink_status(lake: Lake, name: str) -> SinkStatus:
    feed = Feed(lake, name)
    backlog = feed.backlog()
    noted = {
        table.id: feed.consumer.progress[table.id]
        for table in feed.tables
        if table.id in feed.consumer.progress
    }
    return SinkStatus(
        name,
        feed.settings.type,
        len(feed.tables),
        sum(progress.rows for progress in noted.values()),
        len(feed.pending()),
        backlog.rows,
        backlog.since,
        {table_id: progress.fault for table_id, progress in noted.items() if progress.fault},
    )


def check_sink(lake: Lake, name: str) -> None:
    """Try a sink. Raises a CdcError with the fix if it cannot be written to."""
    Feed(lake, name).check_start()
    sink_module(lake.config.sinks[name].type).check(lake, name)
