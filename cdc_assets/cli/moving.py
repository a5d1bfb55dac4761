"""The commands that bring the lake and its sinks up to date."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

import cdc_assets
from cdc_assets.cli import logs
from cdc_assets.cli.options import DEFAULT, ConfigPath, Source, Tables, new_app
from cdc_assets.cli.terminal import count, say
from cdc_assets.errors import ConfigError

if TYPE_CHECKING:
    from cdc_assets.model.reports import CaptureReport, Outcome
    from cdc_assets.steps.publish import PublishReport

app = new_app()


@app.command()
def sync(
    config: ConfigPath = DEFAULT,
    source: Source = None,
    table: Tables = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until stopped.")] = False,
    every: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="With --follow: the least time between commits."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="With --follow: serve /metrics and /healthz."),
    ] = None,
) -> None:
    """Bring everything up to date.

    It takes snapshots where needed, captures, merges and publishes.
    """
    if follow:
        if table:
            raise ConfigError("--follow takes no --table.", "Narrow `include` in cdc.yaml.")
        _follow(config, source, every, listen)
    if every or listen:
        raise ConfigError("--every and --listen are for a running service.", "Add --follow.")
    began = time.monotonic()
    report = cdc_assets.sync(config, source=source, tables=table or ())
    say(
        *_captured(report.captures),
        *_read(report.snapshots),
        *_merged(report.merges),
        *_published(report.published),
        f"Up to date, in {time.monotonic() - began:.1f} s.",
    )


@app.command()
def snapshot(
    config: ConfigPath = DEFAULT,
    source: Source = None,
    table: Tables = None,
    again: Annotated[bool, typer.Option("--again", help="Also those already read.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Withdraw an --again.")] = False,
) -> None:
    """Read in full the tables that need it."""
    outcomes = cdc_assets.snapshot(
        config, source=source, tables=table or (), again=again, cancel=cancel
    )
    if cancel:
        say(f"Withdrew {count(len({each.table.id for each in outcomes}), 'snapshot')}.")
    else:
        say(*_read(outcomes) or ["No table needs a snapshot. To take one anyway, add --again."])


@app.command()
def capture(config: ConfigPath = DEFAULT, source: Source = None) -> None:
    """Read new changes from the sources."""
    say(*_captured(cdc_assets.capture(config, source=source)))


@app.command()
def merge(config: ConfigPath = DEFAULT, source: Source = None, table: Tables = None) -> None:
    """Apply the captured changes to the current rows."""
    outcomes = cdc_assets.merge(config, source=source, tables=table or ())
    say(*_merged(outcomes) or ["Nothing to merge."])


@app.command()
def publish(
    config: ConfigPath = DEFAULT,
    sink: Annotated[list[str] | None, typer.Option(help="Only this sink.")] = None,
    table: Tables = None,
) -> None:
    """Deliver the captured changes to the sinks."""
    report = cdc_assets.publish(config, sinks=sink or (), tables=table or ())
    say(*_published(report) or ["The configuration has no sinks."])


def _follow(config: Path, source: str | None, every: str | None, listen: str | None) -> NoReturn:
    logs.log.is_service = True
    cdc_assets.follow(config, source=source, every=every, listen=listen)
    say("Stopped.")
    # A step that outlasted the time to stop would hold up the exit. Its commit is all or nothing.
    os._exit(0)


def _captured(reports: "list[CaptureReport]") -> list[str]:
    positions = {report.source: report.position for report in reports}
    rows = {name: sum(each.rows for each in reports if each.source == name) for name in positions}
    return [
        f"{name}: captured {count(rows[name], 'change row')}, up to {position}."
        for name, position in positions.items()
    ]


def _read(outcomes: "list[Outcome]") -> list[str]:
    tables = count(len({each.table.id for each in outcomes}), "table")
    rows = count(sum(each.rows for each in outcomes), "row")
    return [f"Read {tables} in full: {rows}."] if outcomes else []


def _merged(outcomes: "list[Outcome]") -> list[str]:
    rows = count(sum(each.rows for each in outcomes), "row")
    return [f"Merged {count(len(outcomes), 'table')}, now of {rows}."] if outcomes else []


def _published(report: "PublishReport | None") -> list[str]:
    sinks = report.rows if report else {}
    return [
        f"{name}: published {count(sum(rows.values()), 'row')}." for name, rows in sinks.items()
    ]
