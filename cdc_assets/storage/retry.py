"""The one retry loop, for lost commits and for sources that are briefly away."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from cdc_assets.errors import CdcError, CommitUnknown, Conflict, SourceUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")
ATTEMPTS = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 2.0


class Starved(CdcError):
    """Other writers won every race. No enclosing loop tries again."""

    kind = Conflict.kind


def retry(
    work: Callable[[], T],
    *,
    attempts: int = ATTEMPTS,
    outage_pauses: Sequence[float] = (),
    progress: Callable[[], int] = int,
) -> T:
    """Do `work` until no other writer comes first. It must read its log anew each time.

    An unavailable source is tried again after each of `outage_pauses`. Both counts start over
    whenever `progress` has risen.
    """
    conflicts = outages = 0
    while True:
        before = progress()
        try:
            return work()
        except (Conflict, SourceUnavailable) as error:
            if progress() > before:
                conflicts = outages = 0
            if isinstance(error, Conflict):
                conflicts += 1
                if conflicts >= attempts:
                    raise _starved(error, attempts) from error
                pause = random.uniform(0, min(_LONGEST_PAUSE, _FIRST_PAUSE * 1.5**conflicts))
            elif outages < len(outage_pauses):
                logger.warning("%s Trying again.", error)
                pause = outage_pauses[outages] * random.uniform(0.75, 1.25)
                outages += 1
            else:
                raise
        time.sleep(pause)


def _starved(error: Conflict, attempts: int) -> Starved:
    last = "may have been committed" if isinstance(error, CommitUnknown) else "was not committed"
    return Starved(
        f"{error} That happened {attempts} times in a row, and the last attempt {last}.",
        "Run this again when fewer commands are running: nothing is lost or doubled.",
    )
