"""Kafka topics as a `Source`."""

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from cdc_assets.config import Config
from cdc_assets.config.kafka import KafkaSource
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.days import now
from cdc_assets.model.kafka import KafkaPosition
from cdc_assets.model.reports import CaptureReport, Findings, Verdict, VerifyReport
from cdc_assets.model.status import SourceStatus
from cdc_assets.model.stream import Table
from cdc_assets.sources.base import FirstGtids, Source
from cdc_assets.sources.kafka.state import load_state, settings_of
from cdc_assets.sources.tables import SourceTables

if TYPE_CHECKING:
    from cdc_assets.kafka.offsets import Offsets
    from cdc_assets.sources.kafka.link import ClusterLink


class TopicSource(Source):
    system, log_name = "kafka", "topics"
    has_dead_letters = True
    poll_seconds = 0.1

    def __init__(self, name: str, settings: KafkaSource) -> None:
        super().__init__(name, settings.snapshot_from)
        self.settings = settings
        self.description = f"The Kafka topics of the source {name}"
        self._stays_connected = False
        self._link: ClusterLink | None = None

    def capture(self, lake: Lake, first_gtids: FirstGtids) -> CaptureReport:
        from cdc_assets.sources.kafka.session import TopicCapture

        link, self._link = self._connected(), None
        with ExitStack() as closing:
            closing.callback(link.close)
            report = TopicCapture(lake, self, self.settings, link).catch_up()
            if self._stays_connected:
                self._link = link
                closing.pop_all()
        return report

    def stay_connected(self) -> None:
        self._stays_connected = True

    def has_moved(self, log: SourceLog) -> bool:
        position = log.position(KafkaPosition)
        if not (self._stays_connected and position):
            return super().has_moved(log)
        self._link = self._connected()
        return self._link.has_moved(position)

    def disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def tables(self, writer: StreamWriter) -> SourceTables:
        from cdc_assets.sources.kafka.tables import TopicTables

        return TopicTables(writer, self.name, self.settings)

    def news(self, log: SourceLog) -> tuple[str | None, int]:
        position = log.position(KafkaPosition)
        if not position or load_state(log).settings != settings_of(self.settings):
            return "the tables to capture are new", 0
        offsets = self._offsets(position)
        moved = offsets.lost or offsets.lag or offsets.position() != position
        return "there are new messages" if moved else None, now()

    def ask_status(self, log: SourceLog, found: SourceStatus) -> None:
        position = log.position(KafkaPosition)
        found.position = str(position or "")
        with suppress(CdcError):
            found.backlog = self._offsets(position).lag
            behind = max(0, now() - log.checkpoint.watermark) / 1e6
            found.lag_seconds = behind if found.backlog else 0.0
        found.warnings = self._blind_spots(log)
        if count := sum(each.count for each in log.dead_letters()):
            found.fault = f"{count} messages could not be read. Run: cdc-assets unreadable"

    def check(self, config: Config) -> Findings:
        from cdc_assets.kafka.client import Cluster
        from cdc_assets.mysql.connection import connect
        from cdc_assets.sources.kafka.producers import blind_spots, sample

        memory = sample(config, self.name, Cluster(self.settings), self._offsets(None).end)
        if self.server:
            with connect(self.server) as conn:
                options = conn.query("SHOW GLOBAL VARIABLES LIKE 'binlog_row_value_options'")
            if memory.version and any(value for _, value in options):
                raise CdcError(
                    "MySQL logs updates of JSON as diffs, and Debezium leaves those rows out.",
                    "Run on the server: SET PERSIST binlog_row_value_options = ''",
                )
        yield "ok", "Its topics can be read."
        for text in blind_spots(self.name, self.settings, memory):
            yield "warning", text

    def verify(
        self, lake: Lake, tables: list[Table], report: VerifyReport, repair: bool, turn: int | None
    ) -> list[Verdict]:
        from cdc_assets.sources.mysql.verify import verify_by_waiting

        def capture() -> None:
            report.captures.append(self.capture(lake, lambda: None))

        return [
            verify_by_waiting(lake, self.server, table, turn, capture)
            if self.server
            else Verdict(table, fault=f"Verifying {table.name} needs snapshot_from in its source.")
            for table in tables
        ]

    def _connected(self) -> "ClusterLink":
        from cdc_assets.sources.kafka.link import ClusterLink

        return self._link or ClusterLink(self.name, self.settings)

    def _blind_spots(self, log: SourceLog) -> list[str]:
        from cdc_assets.sources.kafka.producers import blind_spots
        from cdc_assets.sources.kafka.recent import load_recent

        memory = load_recent(log.log.store, load_state(log)).memory
        return list(blind_spots(self.name, self.settings, memory))

    def _offsets(self, position: KafkaPosition | None) -> "Offsets":
        from cdc_assets.kafka.client import Cluster
        from cdc_assets.kafka.offsets import Offsets

        return Offsets(Cluster(self.settings), self.name, position)
