"""Reading Kafka topics into their tables' streams."""

from contextlib import suppress
from dataclasses import dataclass

from cdc_assets.config import Config
from cdc_assets.config.kafka import KafkaSource
from cdc_assets.errors import CdcError, Conflict
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.offsets import Offsets, load_state, settings_of
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.days import day_of, now
from cdc_assets.model.kafka import KafkaPosition
from cdc_assets.model.reports import CaptureReport
from cdc_assets.steps.unreadable import unreadable


@dataclass(frozen=True)
class KafkaStatus:
    position: str
    # Offsets that are not read yet. None if the cluster cannot tell.
    lag: int | None
    unreadable: int


def consume(lake: Lake, name: str) -> CaptureReport:
    """Bring a source's streams up to its topics' ends now, and publish finished snapshots."""
    from cdc_assets.sources.kafka.session import Session

    report = CaptureReport(name)
    cluster = Cluster(_settings(lake.config, name))
    while True:
        with suppress(Conflict):
            Session(lake, cluster, report).catch_up()
            return report


def consume_due(lake: Lake, name: str) -> bool:
    settings, source = _settings(lake.config, name), lake.source(name)
    position = source.position(KafkaPosition) if source else None
    if not source or not position or load_state(source).settings != settings_of(settings):
        return True
    for table in source.tables():
        if (table.repairs and not table.snapshot_request) or (
            snapshots.wanted(table) and snapshots.finished(lake, table)
        ):
            return True
    offsets, zone = Offsets(Cluster(settings), name, position), lake.config.lake.timezone
    moved = offsets.lost or offsets.lag or offsets.position() != position
    return bool(moved) or day_of(now(), zone) > day_of(source.checkpoint.watermark, zone)


def kafka_status(lake: Lake, name: str) -> KafkaStatus:
    source = lake.source(name)
    position = source.position(KafkaPosition) if source else None
    lag = None
    with suppress(CdcError):
        lag = Offsets(Cluster(_settings(lake.config, name)), name, position).lag
    return KafkaStatus(str(position or ""), lag, sum(each.count for each in unreadable(lake, name)))


def check_kafka_source(config: Config, name: str) -> None:
    """Raises a CdcError with the fix if the topics, or `snapshot_from`, cannot be read."""
    from cdc_assets.kafka.consumer import TopicReader
    from cdc_assets.mysql.connection import connect

    settings = _settings(config, name)
    cluster = Cluster(settings)
    ends = Offsets(cluster, name, None).end
    earliest = cluster.offsets(ends, "earliest")
    with TopicReader(cluster, settings.group_of(name)) as reader:
        for _ in reader.read({each: max(earliest[each], ends[each] - 1) for each in ends}, ends):
            pass
    if settings.snapshot_from:
        connect(settings.snapshot_from).close()


def _settings(config: Config, name: str) -> KafkaSource:
    settings = config.sources[name]
    assert isinstance(settings, KafkaSource)
    return settings
