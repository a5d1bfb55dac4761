"""How the work is run under Dagster."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from cdc_assets.config.base import Duration, Names, Section

# Set by `cdc-assets dev`, whose runs cannot outlive it, to the time at which it started.
STARTED_AT = "CDC_ASSETS_STARTED_AT"


def key_parts(prefix: str | Sequence[str]) -> tuple[str, ...]:
    text = prefix if isinstance(prefix, str) else "/".join(prefix)
    if not re.fullmatch(r"[A-Za-z0-9_/]*", text):
        raise ValueError("a key prefix may hold only letters, digits and _, with / between parts")
    return tuple(filter(None, text.split("/")))


def _cron(text: str) -> str:
    if len(text.split()) != 5 and text not in ("@hourly", "@daily", "@weekly", "@monthly"):
        raise ValueError(f"{text!r} is not a cron schedule. Write five fields, as in '20 0 * * *'")
    return text


Cron = Annotated[str, AfterValidator(_cron)]
Positive = Annotated[Duration, Field(gt=timedelta(0))]


class DagsterSettings(Section):
    key_prefix: Annotated[Names, AfterValidator(key_parts)] = ()
    # Keeps a run alive for each source, which captures and merges as changes arrive.
    continuous: bool = False
    # How many steps a snapshot or a merge is spread over. Above 1, each has its own process.
    workers: int = Field(default=1, ge=1, le=1024)
    # Cron schedules, in the lake's time zone.
    nightly: Cron = "20 0 * * *"
    verify: Cron = "40 * * * *"
    # Rows of each table to show in the UI. They are copied to Dagster's database.
    preview_rows: int = Field(default=0, ge=0, le=100)
    max_lag: Positive = timedelta(minutes=15)
    keep_runs: Positive = timedelta(days=3)
    stuck_after: Positive = timedelta(minutes=3)
    max_runtime: Positive = timedelta(hours=12)
