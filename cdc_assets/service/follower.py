"""A follower's life: it stands by or leads, takes up a changed cdc.yaml, and stops cleanly."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from cdc_assets.config import Config
from cdc_assets.config.base import require_known
from cdc_assets.errors import CdcError, ConfigError, Fault
from cdc_assets.lake import Lake
from cdc_assets.model.reports import CaptureReport
from cdc_assets.service import lease
from cdc_assets.service.worker import Worker
from cdc_assets.service.workers import WholeLake
from cdc_assets.steps.open import open_lake

logger = logging.getLogger(__name__)
_TICK_SECONDS = 1.0


class Service:
    def __init__(
        self, settings: Callable[[], Config], source: str | None, every: float | None
    ) -> None:
        """Open the lake, which must exist. `settings` gives the same object until they change."""
        self._settings, self.source, self._every = settings, source, every
        self._loaded = settings()
        self.lake = self._open(self._loaded)
        self._lease = lease.Lease(source or "*")
        self._workers: WholeLake | None = None
        self._fault: Fault | None = None
        # The change rows that this process has captured, by source.
        self.rows: Counter[str] = Counter()

    @property
    def leads(self) -> bool:
        return self._workers is not None

    @property
    def workers(self) -> list[Worker]:
        workers = self._workers
        return workers.all if workers else []

    def faults(self) -> list[Fault]:
        found = [fault for each in self.workers for fault in each.faults]
        return [*filter(None, [self._fault]), *found]

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set. Settings that the lake refuses raise a ConfigError."""
        due = 0.0
        try:
            while not stop.is_set():
                config = self._settings()
                if config is not self._loaded or time.monotonic() >= due:
                    self._take_turn(config)
                    eager = self.lake.store.folder and not self.leads
                    due = time.monotonic() + (0 if eager else lease.RENEW_SECONDS)
                stop.wait(_TICK_SECONDS)
        finally:
            self._stop_workers(finish=stop.is_set())
            # Where that fails, the lease runs out.
            with suppress(CdcError, OSError):
                self._lease.release(open_lake(self._loaded, store=self.lake.store))

    def _open(self, config: Config) -> Lake:
        if self.source is not None:
            require_known("source", self.source, config.sources)
        return open_lake(config)

    def _take_turn(self, config: Config) -> None:
        was = self._lease.holder
        try:
            if self._loaded is not config:
                logger.info("The configuration has changed, and is taken up")
                self._stop_workers(finish=False)
                self.lake, self._loaded = self._open(config), config
            elif self._only_beats():
                self._lease.beat(self.lake.store)
                return
            self.lake = open_lake(config, store=self.lake.store)
            held = self._lease.renew(self.lake)
        except ConfigError:
            raise
        except (CdcError, OSError) as error:
            # The store is away. The workers wait for it, each by itself.
            fault = Fault.of(error if isinstance(error, CdcError) else CdcError(str(error)))
            if fault != self._fault:
                logger.warning("%s", fault)
            self._fault = fault
            return
        self._fault, holder = None, self._lease.holder
        if held and not self._workers:
            self._workers = WholeLake(self.lake, self.source, self._every, self._count)
            logger.info("Following, with a capture at most each %g s", self._workers.pace)
            self._workers.start()
        elif holder and not held and (was is None or was.token != holder.token):
            logger.info("Standing by, while process %d on %s follows", holder.pid, holder.host)
            self._stop_workers(finish=False)

    def _only_beats(self) -> bool:
        """Tell whether one call will do. A folder is looked at first, as it may be unmounted."""
        return self._lease.is_certain and not self.lake.store.folder and not self.faults()

    def _count(self, report: CaptureReport) -> None:
        self.rows[report.source] += report.rows

    def _stop_workers(self, *, finish: bool) -> None:
        if self._workers:
            self._workers.stop(finish=finish)
            self._workers = None
