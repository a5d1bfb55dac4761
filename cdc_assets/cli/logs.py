"""How log records reach standard error: beside a spinner, as timed lines, or as JSON."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

import typer

from cdc_assets.cli.options import new_app
from cdc_assets.cli.terminal import spin, stop_spinner, visible, warn
from cdc_assets.logs import logging_to

# Without a terminal, a command logs its progress only after this time, and each kind of line once
# in as long. So a quick one from cron still sends no mail.
QUIET_SECONDS = 10


class ErrorLog(logging.Handler):
    def reset(self) -> None:
        self.verbose = self.as_json = self.is_service = False
        self._began = datetime.now().timestamp()
        self._last: dict[object, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        is_progress = record.levelno < logging.WARNING
        plain = not (self.verbose or self.as_json or self.is_service)
        if plain and sys.stderr.isatty():
            (spin if is_progress else warn)(visible(record.getMessage()))
        elif plain and record.created < self._began + QUIET_SECONDS:
            if not is_progress:
                warn(visible(record.getMessage()))
        elif self.verbose or not is_progress or self._is_due(record):
            warn(self._line(record))

    def _is_due(self, record: logging.LogRecord) -> bool:
        kind = record.pathname, record.lineno
        if due := record.created >= self._last.get(kind, 0) + QUIET_SECONDS:
            self._last[kind] = record.created
        return due

    def _line(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        level, message = record.levelname.lower(), record.getMessage()
        if self.as_json:
            return json.dumps({"time": time, "level": level, "message": message})
        return f"{time} {level} {visible(message)}"

    def error(self, message: str) -> None:
        """Report why the command failed."""
        if self.as_json:
            warn(self._line(logging.makeLogRecord({"levelname": "ERROR", "msg": message})))
        else:
            warn(f"Error: {message}")


log = ErrorLog()


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    log.reset()
    try:
        with logging_to(log):
            yield
    finally:
        stop_spinner()


def _set_verbose(wanted: bool) -> None:
    log.verbose |= wanted


def _set_format(name: str | None) -> None:
    if name:
        log.as_json = name == "json"


# Its one command has the options that every command takes.
options = new_app()


@options.command()
def _with_log_options(
    verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            "-v",
            callback=_set_verbose,
            expose_value=False,
            help="Log each step, with the time.",
        ),
    ] = False,
    log_format: Annotated[
        Literal["text", "json"] | None,
        typer.Option(callback=_set_format, expose_value=False, case_sensitive=False),
    ] = None,
) -> None:
    pass
