"""The commands that only read the lake."""

from typing import Annotated, Literal

import typer

import cdc_assets
from cdc_assets.cli.options import (
    AsOf,
    ConfigOrLake,
    LakeUrl,
    Source,
    Tables,
    new_app,
)
from cdc_assets.cli.terminal import count, say

app = new_app()


@app.command()
def status(
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    source: Source = None,
    table: Tables = None,
    json: Annotated[bool, typer.Option("--json", help="For monitoring.")] = False,
) -> None:
    """Show position, lag, rows and health. Exits 1 if something is wrong."""
    from cdc_assets.cli.status import as_json, as_text

    found = cdc_assets.status(config, source=source, tables=table or (), lake=lake)
    say(as_json(found) if json else as_text(found))
    if found.faults:
        raise cdc_assets.CdcError("\n".join(found.faults))


@app.command()
def sql(
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help='Such as "SELECT count(*) FROM shop.orders".')
    ],
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    format: Annotated[
        Literal["table", "csv", "json"], typer.Option("--format", "-f", case_sensitive=False)
    ] = "table",
    as_of: AsOf = None,
) -> None:
    """Query the lake, in DuckDB's SQL."""
    from cdc_assets.cli.rows import FORMATS

    FORMATS[format](cdc_assets.sql_batches(query, config, as_of=as_of, lake=lake))


@app.command()
def tail(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[TABLE]...", help="Names or patterns.")
    ] = None,
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    since: Annotated[
        str, typer.Option(metavar="SEQ", help="After this _cdc_seq, or from 'now'.")
    ] = "0",
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    existing: Annotated[bool, typer.Option("--existing", help="Begin with the rows.")] = False,
) -> None:
    """Print change rows as JSON lines, in commit order."""
    from cdc_assets.api.arguments import open_to_read
    from cdc_assets.cli.row_text import json_lines
    from cdc_assets.cli.rows import print_lines
    from cdc_assets.steps.feed import feed

    if not (since.isdecimal() or since.lower() == "now"):
        raise cdc_assets.ConfigError(f"--since is {since}.", "Give a _cdc_seq, or: now")
    opened, seq = open_to_read(config, lake), int(since) if since.isdecimal() else None
    for changed in feed(opened, tables or (), seq, existing=existing, wait=follow):
        print_lines(changed.in_order(json_lines(changed.parts)))


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder, or a store's URL.")],
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    source: Source = None,
    table: Tables = None,
    changes: Annotated[bool, typer.Option("--changes", help="The change rows.")] = False,
    as_of: AsOf = None,
) -> None:
    """Write each table to DIR/<database>/<table>.parquet. --table takes any SQL name."""
    outcomes = cdc_assets.export(
        folder, config, source=source, tables=table or (), changes=changes, as_of=as_of, lake=lake
    )
    rows = count(sum(each.rows for each in outcomes), "row")
    say(f"Wrote {count(len(outcomes), 'table')} to {folder}: {rows}.")


@app.command()
def ddl(
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    source: Source = None,
    table: Tables = None,
    dialect: Annotated[Literal["hive", "spark"], typer.Option(case_sensitive=False)] = "hive",
) -> None:
    """Print the catalog's statements, for someone else to run."""
    say(*cdc_assets.ddl(config, source=source, tables=table or (), dialect=dialect, lake=lake))


@app.command()
def dbt_sources(
    config: ConfigOrLake = None,
    lake: LakeUrl = None,
    table: Tables = None,
    key_prefix: Annotated[
        str | None,
        typer.Option(help="Of the asset keys. Left out: the component's, or cdc.yaml's."),
    ] = None,
) -> None:
    """Print a dbt sources.yml for the lake's tables."""
    from cdc_assets.api.arguments import open_to_read
    from cdc_assets.config.load import config_path
    from cdc_assets.dbt.sources import component_prefix, sources_yaml

    settings = open_to_read(config, lake).config
    if key_prefix is None and lake is None:
        key_prefix = component_prefix(config_path(config))
    say(sources_yaml(settings, table or (), key_prefix).rstrip())
