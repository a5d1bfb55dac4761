"""The commands that read the lake."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cdc_assets.api.arguments import (
    LakeUrl,
    Names,
    Settings,
    many,
    open_checked,
    open_to_read,
    unless,
)
from cdc_assets.config.base import require_known
from cdc_assets.errors import ConfigError
from cdc_assets.lake.rereading import rereading
from cdc_assets.model.reports import faults_of

if TYPE_CHECKING:
    import pyarrow as pa

    from cdc_assets.model.reports import Outcome
    from cdc_assets.model.status import Status


def status(
    config: Settings = None, *, source: str | None = None, tables: Names = (), lake: LakeUrl = None
) -> "Status":
    """Tell position, lag, rows and health. The arguments are those of `sync`.

    Args:
        lake: As for `read`. No source is asked then, and sinks and jobs are left out.

    Example:
        healthy = not cdc_assets.status().faults
    """
    from cdc_assets.steps.status import status

    if lake is not None:
        return status(open_to_read(config, lake), source, many(tables), ask_sources=False)
    opened, jobs = open_checked(config, source), []
    if opened.config.jobs:
        from cdc_assets.jobs.status import job_statuses

        jobs = job_statuses(opened)
    return status(opened, source, many(tables), jobs)


def read(
    table: str,
    config: Settings = None,
    *,
    as_of: datetime | str | None = None,
    lake: LakeUrl = None,
) -> "pa.Table":
    """Read a table's rows. `config` is as for `sync`.

    Args:
        table: Any SQL name, such as shop.orders or shop_changes.orders.
        as_of: A time whose rows are wanted. Without an offset it is in the lake's time zone.
        lake: A lake's folder or URL, in place of `config`. It takes only the right to read.

    Example:
        cdc_assets.read("shop.orders", as_of="2027-01-31 12:00").to_pandas()
    """
    from cdc_assets.steps.read import read

    opened = open_to_read(config, lake)
    return rereading(opened, lambda: read(opened, table, as_of))


def sql(
    query: str,
    config: Settings = None,
    *,
    as_of: datetime | str | None = None,
    lake: LakeUrl = None,
) -> "pa.Table":
    """Run a `query` in DuckDB's SQL on the lake. The other arguments are those of `read`.

    Example:
        cdc_assets.sql("SELECT dt, count(*) FROM shop_changes.orders GROUP BY dt")
    """
    import pyarrow as pa

    return pa.concat_tables(sql_batches(query, config, as_of=as_of, lake=lake))


def sql_batches(
    query: str,
    config: Settings = None,
    *,
    as_of: datetime | str | None = None,
    lake: LakeUrl = None,
) -> "Iterator[pa.Table]":
    """Run a `query` as `sql` does, and yield its result in pieces of bounded size.

    Example:
        rows = sum(map(len, cdc_assets.sql_batches("SELECT * FROM shop.orders")))
    """
    from cdc_assets.steps.read import sql

    opened = open_to_read(config, lake)

    def begun() -> "Iterator[pa.Table]":
        pieces = sql(opened, query, as_of)
        return chain([next(pieces)], pieces)

    yield from rereading(opened, begun)


def changes(
    table: str,
    config: Settings = None,
    *,
    since: int | None = 0,
    wait: bool = False,
    existing: bool = False,
    lake: LakeUrl = None,
) -> "Iterator[pa.Table]":
    """Yield a table's change rows, each once and in commit order, in pieces of bounded size.

    Args:
        table: A name or a pattern, such as shop.orders or shop.*.
        config: As for `sync`.
        since: The `_cdc_seq` of the last row that was handled. None begins with the next change.
        wait: Never end, and yield further changes as they are captured.
        existing: Where `since` is 0 or None, begin with the table's rows, as inserts.
        lake: As for `read`.

    Example:
        for rows in cdc_assets.changes("shop.orders", since=0):
            position = rows["_cdc_seq"][-1].as_py()
    """
    from cdc_assets.steps.feed import feed

    for changed in feed(open_to_read(config, lake), [table], since, existing=existing, wait=wait):
        yield from changed.runs()


def export(
    folder: str | Path,
    config: Settings = None,
    *,
    source: str | None = None,
    tables: Names = (),
    changes: bool = False,
    as_of: datetime | str | None = None,
    lake: LakeUrl = None,
) -> "list[Outcome]":
    """Write tables as plain Parquet files. The other arguments are those of `sync`.

    Args:
        folder: A folder, or a store's URL. It gets a <database>/<table>.parquet for each table.
        tables: Any SQL names or patterns, such as shop.* or shop_history.users.
        changes: Write the changes, and not the rows.
        as_of: As for `read`.
        lake: As for `read`.

    Example:
        cdc_assets.export("out", tables="shop.*")
    """
    from cdc_assets.steps.export import export_names

    if re.match(r"\w+:/(?!/)", str(folder)):
        raise ConfigError(f"{folder} is no URL.", "Write it with ://, as text and not as a Path.")
    opened = open_to_read(config, lake)
    outcomes = export_names(opened, folder, source, many(tables), changes=changes, as_of=as_of)
    return unless(faults_of(outcomes), outcomes)


def ddl(
    config: Settings = None,
    *,
    source: str | None = None,
    tables: Names = (),
    dialect: str = "hive",
    lake: LakeUrl = None,
) -> list[str]:
    """Make the statements that register the lake. The other arguments are those of `sync`.

    Args:
        dialect: "hive" or "spark".
        lake: As for `read`, but it needs write access, to keep the folders that the views name.

    Example:
        print(*cdc_assets.ddl(dialect="spark"), sep="\\n")
    """
    from cdc_assets.catalog.script import script
    from cdc_assets.steps.merge import fold_deltas

    require_known("dialect", dialect, ("hive", "spark"))
    opened = open_checked(config, source) if lake is None else open_to_read(config, lake)
    chosen = opened.tables(source, many(tables), retired=True)
    fold_deltas(opened, chosen)
    return list(script(opened, chosen, dialect))
