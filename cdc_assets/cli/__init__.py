"""The `cdc-assets` command. Each one imports what it needs only when it runs."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from cdc_assets.cli import job, logs, moving, reading, reencode, repairing, starting
from cdc_assets.cli.options import new_app
from cdc_assets.cli.terminal import count, say
from cdc_assets.errors import CdcError, ConfigError

app = new_app("Keeps MySQL tables in a data lake, as Dagster assets.")
for _commands in (starting, moving, reading, repairing, reencode):
    app.add_typer(_commands.app)
app.add_typer(job.app, name="job")


@app.command("compile")
def compile_kernels() -> None:
    """Compile every decoder for this machine, so that no later run has to."""
    from cdc_assets.cli.compile import compile_all

    say(f"{count(compile_all(), 'decoder')} compiled.")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"cdc-assets {version('cdc-assets')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. It exits with 1 if it failed or found differences, and 2 for bad usage."""
    if arguments is None:
        _set_up_process()
    try:
        with logs.logging_to_stderr():
            command = typer.main.get_command(app)
            _add_options(command, typer.main.get_command(logs.options).params)
            command(arguments, prog_name="cdc-assets")
    except Exception as error:
        if os.environ.get("CDC_ASSETS_DEBUG"):
            raise
        logs.log.error(_explain(error))
        sys.exit(2 if isinstance(error, ConfigError) else 1)


def _add_options(command: Any, options: Sequence[object]) -> None:
    command.params = [*command.params, *options]
    for each in getattr(command, "commands", {}).values():
        _add_options(each, options)


def _set_up_process() -> None:
    # Nothing here uses BLAS, whose threads spin as NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator and NumPy ask for huge pages, which the kernel clears whole, used or not.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # Imports make many objects and little garbage, so the first collection comes after them.
    gc.set_threshold(400_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _explain(error: Exception) -> str:
    if isinstance(error, CdcError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory. Nothing is lost: run again with more."
    return (
        f"{type(error).__name__}: {error}\n"
        "That is a fault in cdc-assets. For a traceback to report, set CDC_ASSETS_DEBUG=1."
    )
