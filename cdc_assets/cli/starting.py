"""The commands that get a user started."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from subprocess import Popen
from typing import Annotated

import typer

import cdc_assets
from cdc_assets.cli.options import DEFAULT, ConfigPath, Source, new_app
from cdc_assets.cli.terminal import count, say, warn

app = new_app()
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, help="The UI's port. Left out: 3000, if it is free.")
]


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where its lake and settings go.")] = Path(".demo"),
    port: Port = None,
    browser: Annotated[bool, typer.Option(help="Open the UI in a browser.")] = True,
) -> None:
    """Try it on a throwaway MySQL, with the Dagster UI."""
    import webbrowser

    from cdc_assets.demo.deployment import choose_port
    from cdc_assets.demo.run import GRAPH, demo

    port = choose_port(port)
    url, config = f"http://127.0.0.1:{port}{GRAPH}", folder / "cdc.yaml"
    with _until_stopped(), demo(folder, port) as dagster:
        say(
            f"The shop is open, and flowing into {folder / 'lake'}. Watch it at",
            f"  {url}",
            "A pandas report and the dbt marts are under Downstream.",
            "In another terminal, try:",
            f"  {sys.argv[0]} status -c {config}",
            f'  {sys.argv[0]} sql -c {config} "SELECT count(*) FROM shop.orders"',
            "Ctrl-C stops it all.",
        )
        # Without a desktop, Python would open a text browser in this terminal.
        if browser and (
            sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        ):
            webbrowser.open(url)
        _wait(dagster, f"See {folder / 'dagster.log'}.")


@app.command()
def init(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="mysql://USER:PASSWORD@HOST:3306[/DATABASE]")
    ],
    config: ConfigPath = DEFAULT,
    include: Annotated[
        list[str] | None, typer.Option(help="Tables to capture, such as 'shop.*'.")
    ] = None,
) -> None:
    """Write cdc.yaml and a Dagster workspace for a server."""
    from cdc_assets.cli.scaffold import scaffold

    say(*scaffold(url, config, include or []))


@app.command()
def doctor(config: ConfigPath = DEFAULT) -> None:
    """Check each system in cdc.yaml, and say what to fix."""
    faults = 0
    for found in cdc_assets.doctor(config):
        say(f"{found.level:<8} {found.system}: {found.text}")
        faults += found.level == "fault"
    if faults:
        raise cdc_assets.CdcError(f"Found {count(faults, 'fault')}.")


@app.command()
def plan(config: ConfigPath = DEFAULT, source: Source = None) -> None:
    """Show what sync would read in full, and about how long that takes."""
    from cdc_assets.cli.plan import plan_lines

    lines = [line for each in cdc_assets.plan(config, source=source) for line in plan_lines(each)]
    say(*lines or ["No source has a MySQL server to read in full."])


@app.command()
def dev(config: ConfigPath = DEFAULT, port: Port = None) -> None:
    """Run the Dagster UI and daemon, with the sensors on."""
    from cdc_assets.demo.deployment import choose_port, dagster_dev
    from cdc_assets.steps.open import open_lake

    port, settings = choose_port(port), cdc_assets.load_config(config)
    if not open_lake(settings, create=True).tables():
        # So that the UI opens with the tables in it. The sensors cope with a source that is down.
        try:
            cdc_assets.capture(settings)
        except cdc_assets.ConfigError:
            raise
        except cdc_assets.CdcError as error:
            warn(str(error))
    home = Path(os.environ["DAGSTER_HOME"]).absolute() if os.environ.get("DAGSTER_HOME") else None
    say("Starting Dagster.")
    with _until_stopped(), dagster_dev(config, port, home) as dagster:
        say(f"The UI is at http://127.0.0.1:{port}/asset-groups", "Ctrl-C stops it.")
        _wait(dagster, "Its output is above.")


@contextlib.contextmanager
def _until_stopped() -> Iterator[None]:
    """Being told to stop is how these commands end, and they take their servers down first."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        yield


def _wait(dagster: Popen[bytes], where: str) -> None:
    raise cdc_assets.CdcError(f"Dagster stopped, with exit code {dagster.wait()}. {where}")
