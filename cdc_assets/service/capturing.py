"""The worker that captures a source whenever its log has moved, and stays connected to it."""

from collections.abc import Callable

from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.reports import CaptureReport
from cdc_assets.service.worker import Worker
from cdc_assets.sources.base import Source
from cdc_assets.steps.capture import capture_source


class CaptureWorker(Worker):
    def __init__(
        self,
        source: Source,
        fresh_lake: Callable[[], Lake],
        on_commit: Callable[[SourceLog], None],
        on_capture: Callable[[CaptureReport], None],
        *,
        pace: float,
        period: float,
    ) -> None:
        super().__init__(f"capture of {source.name}", self._capture, pace=pace, period=period)
        self._source, self._fresh_lake = source, fresh_lake
        self._on_commit, self._on_capture = on_commit, on_capture
        self._log: SourceLog | None = None
        self.poll_seconds = min(source.poll_seconds, pace)
        source.stay_connected()

    def has_work(self) -> bool:
        try:
            return self._log is None or self._source.has_moved(self._log)
        except (CdcError, OSError):
            # The capture connects anew, and reports the fault if it meets it too.
            self._source.disconnect()
            return True

    def close(self) -> None:
        self._source.disconnect()

    def _capture(self) -> list[Fault]:
        lake = self._fresh_lake()
        lake.on_capture_commit = self._on_commit
        report = capture_source(lake, self._source)
        self._log = lake.source(self._source.name)
        self._on_capture(report)
        return report.faults
