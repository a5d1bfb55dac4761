"""What the commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT = Path("cdc.yaml")
ConfigPath = Annotated[
    Path,
    typer.Option("--config", "-c", envvar="CDC_ASSETS_CONFIG", help="The configuration to read."),
]
# For the commands that can do with --lake in its place.
ConfigOrLake = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", help="The configuration. By default $CDC_ASSETS_CONFIG, or cdc.yaml."
    ),
]
LakeUrl = Annotated[
    str | None,
    typer.Option("--lake", metavar="URL", help="Read this lake, with no configuration."),
]
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="TIME", help="As it was then, such as '2027-01-31 12:00'."),
]
Source = Annotated[str | None, typer.Option("--source", "-s", help="Only this source.")]
Tables = Annotated[
    list[str] | None,
    typer.Option("--table", "-t", help="Only this table or pattern. May be repeated."),
]


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
