"""A thread that does one step again and again, and outlasts its failures."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from cdc_assets.errors import CdcError, Fault, FaultKind

logger = logging.getLogger(__name__)
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0
# A run that ended, but left some table behind, is repeated within this time.
RETRY_SECONDS = 60.0
# After so long with no work, it is looked for half as often.
_QUIET_SECONDS = 5.0


class Worker:
    """Runs `step` when woken, at most once in `pace` seconds and at least once in `period`."""

    # How often `has_work` is asked while nothing wakes it.
    poll_seconds = math.inf

    def __init__(
        self,
        name: str,
        step: Callable[[], Iterable[Fault]],
        *,
        pace: float,
        period: float,
        at_once: bool = True,
    ) -> None:
        self.name, self._step, self._pace, self._period = name, step, pace, period
        # Of the last run.
        self.faults: Sequence[Fault] = ()
        self.failures = 0
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._finishing, self._wait = False, period
        self._thread = threading.Thread(target=self._loop, name=name, daemon=True)
        if at_once:
            self.wake()

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def wake_in(self, seconds: float) -> None:
        """Have the next run come within this time. Only the step itself may call it."""
        self._wait = min(self._wait, seconds)

    def stop(self, *, finish: bool = False) -> None:
        """End after the run that is under way, or with `finish` after one more."""
        self._finishing = finish
        self._stopping.set()
        self.wake()

    def join(self, deadline: float) -> None:
        self._thread.join(max(0.0, deadline - time.monotonic()))

    def has_work(self) -> bool:
        return False

    def close(self) -> None:
        """Let go of what was kept between runs."""

    def _await_work(self) -> None:
        began = time.monotonic()
        due = began + self._wait
        while (left := due - time.monotonic()) > 0:
            if self._woken.is_set() or self.has_work():
                return
            slower = 2 if time.monotonic() > began + _QUIET_SECONDS else 1
            self._woken.wait(min(left, slower * self.poll_seconds))

    def _loop(self) -> None:
        pause = 0.0
        while True:
            self._await_work()
            self._woken.clear()
            self._wait = self._period
            if self._stopping.is_set():
                break
            began = time.monotonic()
            if self._run():
                pause = 0.0
                self._stopping.wait(began + self._pace - time.monotonic())
            else:
                pause = min(LONGEST_PAUSE, max(FIRST_PAUSE, 2 * pause))
                self._stopping.wait(pause * random.uniform(0.75, 1))
                self.wake()
        if self._finishing:
            self._run()
        self.close()

    def _run(self) -> bool:
        """Do the step, and tell whether it came to its end."""
        ended = False
        try:
            faults = list(dict.fromkeys(self._step()))
            ended = True
        except CdcError as error:
            faults = [Fault.of(error, system=self.name)]
        except Exception as error:
            # A full disk, or a fault of ours. The other steps may well go on.
            faults = [Fault(FaultKind.FAILED, f"{type(error).__name__}: {error}", system=self.name)]
        for fault in faults:
            if fault not in self.faults:
                logger.warning("%s", fault)
        if self.faults and not faults:
            logger.info("%s works again", self.name)
        self.faults = faults
        if faults:
            self.wake_in(RETRY_SECONDS)
        self.failures += not ended
        return ended
