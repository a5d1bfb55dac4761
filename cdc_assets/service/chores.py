"""The long steps. Each runs in its own process, which holds no capture up and can be ended."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from cdc_assets.config import Config
from cdc_assets.errors import CdcError, Fault, FaultKind
from cdc_assets.lake import Lake
from cdc_assets.logs import logging_to
from cdc_assets.model.reports import faults_of
from cdc_assets.steps.open import open_lake

Chore = Callable[[Lake, str | None], list[Fault]]
_START = "from cdc_assets.service.chores import serve; serve()"


def read_tables(lake: Lake, source: str | None) -> list[Fault]:
    from cdc_assets.steps.snapshot import snapshot

    return faults_of(snapshot(lake, lake.tables(source)))


def keep_up(lake: Lake, source: str | None) -> list[Fault]:
    from cdc_assets.steps.upkeep import upkeep

    steps = upkeep(lake, lake.tables(source, retired=True))
    return faults_of(chain.from_iterable(outcomes for _, outcomes in steps))


def join_open_days(lake: Lake, source: str | None) -> list[Fault]:
    from cdc_assets.steps.compact import compact_open_days

    return faults_of(compact_open_days(lake, lake.tables(source)))


def verify_shares(lake: Lake, source: str | None) -> list[Fault]:
    """Compare the next share of each table with MySQL, or again the one that differed."""
    from cdc_assets.steps.scans import next_rounds, verify_round

    rounds = next_rounds(lake, lake.tables(source)).items()
    scans = [verify_round(lake, tables, turn)[1] for (_, turn), tables in rounds]
    return [Fault(FaultKind.FAILED, s.fault) for each in scans for s in each.values() if s.fault]


class ChoreProcesses:
    """Starts chores, passes their log records on, and ends them all when it is closed."""

    def __init__(self, config: Config, source: str | None) -> None:
        self._config, self._source = config, source
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock, self._closed = threading.Lock(), False

    def run(self, chore: Chore) -> list[Fault]:
        with self._lock:
            if self._closed:
                return []
            # Its own session spares it the terminal's Ctrl-C. -P keeps the folder off its path.
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self._running.add(process)
        try:
            with suppress(BrokenPipeError), process:
                for answer in self._answers(process, chore):
                    if isinstance(answer, logging.LogRecord):
                        if (logger := logging.getLogger(answer.name)).isEnabledFor(answer.levelno):
                            logger.handle(answer)
                    elif isinstance(answer, Fault):
                        raise CdcError(answer.cause, answer.fix)
                    else:
                        return list(answer)
        finally:
            with self._lock:
                self._running.remove(process)
        if self._closed:
            return []
        raise CdcError(
            f"Its process ended with code {process.returncode}.", "Look for a lack of memory."
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                process.kill()

    def _answers(self, process: "subprocess.Popen[bytes]", chore: Chore) -> Iterator[Any]:
        assert process.stdin and process.stdout
        # The secrets go through a pipe, where no list of processes shows them.
        pickle.dump((chore, self._config, self._source), process.stdin)
        process.stdin.flush()
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                yield pickle.load(process.stdout)


class _Answers(logging.Handler):
    """A chore's way back to the follower, for its log records and its result."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(1), "wb")
        # What a library prints must not land among the answers.
        os.dup2(2, 1)

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args, record.exc_info = record.getMessage(), None, None
        self.send(record)

    def send(self, answer: object) -> None:
        self._pipe.write(pickle.dumps(answer))
        self._pipe.flush()


def serve() -> None:
    """Be a chore's process."""
    answers = _Answers()
    chore, config, source = pickle.load(sys.stdin.buffer)

    def end_with_follower() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_follower, daemon=True).start()
    try:
        with logging_to(answers):
            answers.send(chore(open_lake(config), source))
    except CdcError as error:
        answers.send(Fault.of(error))
