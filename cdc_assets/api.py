"""The commands, as Python functions.

One that changes the lake does all that it can, and then raises a StepFailed with its report and
the faults.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from cdc_assets.catalog import register
from cdc_assets.config import Config, load_config
from cdc_assets.config.base import require_known
from cdc_assets.errors import CdcError, ConfigError, Fault, StepFailed
from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import rereading
from cdc_assets.model.reports import faults_of
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of
from cdc_assets.steps.open import open_lake

if TYPE_CHECKING:
    import pyarrow as pa

    from cdc_assets.model.kafka import DeadLetters
    from cdc_assets.model.reports import CaptureReport, Outcome, Verdict
    from cdc_assets.model.status import Status
    from cdc_assets.steps.doctor import Diagnosis
    from cdc_assets.steps.erase import Erased
    from cdc_assets.steps.publish import PublishReport
    from cdc_assets.steps.reencode import Reencoded
    from cdc_assets.steps.sync import SyncReport

T = TypeVar("T")
Settings = str | Path | Config
Names = str | Iterable[str]
DEFAULT = "cdc.yaml"


def sync(
    config: Settings = DEFAULT, *, source: str | None = None, tables: Names = ()
) -> "SyncReport":
    """Bring everything up to where the sources are now, making the lake if there is none.

    Args:
        config: The path of a cdc.yaml, or what `load_config` made of one.
        source: Only this source.
        tables: Only these names or patterns.

    Example:
        cdc_assets.sync("cdc.yaml", source="main", tables=["shop.*"])
    """
    from cdc_assets.steps.sync import sync

    report = sync(_open(config, source, create=True), source, _many(tables))
    return _unless(report.faults, report)


def snapshot(
    config: Settings = DEFAULT,
    *,
    source: str | None = None,
    tables: Names = (),
    again: bool = False,
) -> "list[Outcome]":
    """Read in full the tables that need it. The other arguments are those of `sync`.

    Args:
        again: Also read those that have been read.

    Example:
        cdc_assets.snapshot(tables="shop.orders", again=True)
    """
    from cdc_assets.steps.sync import load

    lake = _open(config, source, create=True)
    report = load(lake, source, _many(tables), again=again)
    return _unless([*report.faults, *register(lake).values()], report.snapshots)


def capture(config: Settings = DEFAULT, *, source: str | None = None) -> "list[CaptureReport]":
    """Read the sources' new changes into the lake. The arguments are those of `sync`.

    Example:
        rows = sum(report.rows for report in cdc_assets.capture())
    """
    from cdc_assets.steps.capture import capture

    lake, reports, faults = _open(config, source, create=True), [], []
    for name in [source] if source else lake.config.sources:
        try:
            reports.append(capture(lake, name))
        except ConfigError:
            raise
        except CdcError as error:
            faults.append(Fault.of(error, system=name))
    faults += [fault for each in reports for fault in each.faults]
    return _unless([*faults, *register(lake).values()], reports)


def merge(
    config: Settings = DEFAULT, *, source: str | None = None, tables: Names = ()
) -> "list[Outcome]":
    """Apply the captured changes to the current rows. The arguments are those of `sync`.

    Example:
        cdc_assets.merge(tables="shop.*")
    """
    from cdc_assets.steps.merge import merge

    lake = _open(config, source)
    outcomes = merge(lake, lake.tables(source, _many(tables), retired=True))
    return _unless([*faults_of(outcomes), *register(lake).values()], outcomes)


def publish(
    config: Settings = DEFAULT, *, sinks: Names = (), tables: Names = ()
) -> "PublishReport":
    """Deliver the captured changes to the sinks. The other arguments are those of `sync`.

    Args:
        sinks: Only these sinks.

    Example:
        cdc_assets.publish(sinks="events")
    """
    from cdc_assets.steps.publish import publish

    lake, sinks = _open(config), _many(sinks)
    for name in sinks:
        require_known("sink", name, lake.config.sinks)
    report = publish(lake, sinks, _many(tables))
    return _unless(list(report.faults.values()), report)


def verify(
    config: Settings = DEFAULT,
    *,
    source: str | None = None,
    tables: Names = (),
    repair: bool = False,
) -> "list[Verdict]":
    """Compare the lake with MySQL. The other arguments are those of `sync`.

    Args:
        repair: Put right what differs. A difference is no error, but is in its table's verdict.

    Example:
        wrong = [each.table.name for each in cdc_assets.verify() if each.differing]
    """
    from cdc_assets.steps.verify import verify

    lake = _open(config, source)
    return verify(lake, lake.tables(source, _many(tables)), repair=repair).verdicts


def unreadable(
    config: Settings = DEFAULT,
    *,
    source: str | None = None,
    action: Literal["replay", "discard"] | None = None,
) -> "dict[str, list[DeadLetters]]":
    """List each Kafka source's dead letters. The other arguments are those of `sync`.

    Args:
        action: First read them again, or give them up.

    Example:
        left = cdc_assets.unreadable(source="bus", action="replay")["bus"]
    """
    from cdc_assets.steps import unreadable as step

    lake, found = _open(config, source), {}
    for name in lake.config.sources:
        if source in (None, name) and source_of(lake.config, name).has_dead_letters:
            if action:
                {"replay": step.replay, "discard": step.discard}[action](lake, name)
            found[name] = step.unreadable(lake, name)
    return found


def status(
    config: Settings = DEFAULT, *, source: str | None = None, tables: Names = ()
) -> "Status":
    """Tell position, lag, rows and health. The arguments are those of `sync`.

    Example:
        healthy = not cdc_assets.status().faults
    """
    from cdc_assets.steps.status import status

    lake, jobs = _open(config, source), []
    if lake.config.jobs:
        from cdc_assets.jobs.status import job_statuses

        jobs = job_statuses(lake)
    return status(lake, source, _many(tables), jobs)


def read(
    table: str, config: Settings = DEFAULT, *, as_of: datetime | str | None = None
) -> "pa.Table":
    """Read a table's rows. `config` is as for `sync`.

    Args:
        table: Any SQL name, such as shop.orders or shop_changes.orders.
        as_of: A time whose rows are wanted. Without an offset it is in the lake's time zone.

    Example:
        cdc_assets.read("shop.orders", as_of="2027-01-31 12:00").to_pandas()
    """
    from cdc_assets.steps.read import read

    lake = _open_to_read(config)
    return rereading(lake, lambda: read(lake, table, as_of))


def sql(query: str, config: Settings = DEFAULT) -> "pa.Table":
    """Run a `query` in DuckDB's SQL on the lake. `config` is as for `sync`.

    Example:
        cdc_assets.sql("SELECT dt, count(*) FROM shop_changes.orders GROUP BY dt")
    """
    import pyarrow as pa

    return pa.concat_tables(sql_batches(query, config))


def sql_batches(query: str, config: Settings = DEFAULT) -> "Iterator[pa.Table]":
    """Run a `query` as `sql` does, and yield its result in pieces of bounded size.

    Example:
        rows = sum(map(len, cdc_assets.sql_batches("SELECT * FROM shop.orders")))
    """
    from cdc_assets.steps.read import sql

    lake = _open_to_read(config)

    def begun() -> "Iterator[pa.Table]":
        pieces = sql(lake, query)
        return chain([next(pieces)], pieces)

    yield from rereading(lake, begun)


def export(
    folder: str | Path,
    config: Settings = DEFAULT,
    *,
    source: str | None = None,
    tables: Names = (),
    changes: bool = False,
    as_of: datetime | str | None = None,
) -> "list[Outcome]":
    """Write tables as plain Parquet files. The other arguments are those of `sync`.

    Args:
        folder: Gets a <database>/<table>.parquet for each table.
        changes: Write the changes, and not the rows.
        as_of: As for `read`.

    Example:
        cdc_assets.export("out", tables="shop.*")
    """
    from cdc_assets.steps.export import export

    if re.match(r"\w+:/", str(folder)):
        raise ConfigError(f"export writes to a folder on this machine, and {folder} is a url.")
    lake, only = _open_to_read(config), _many(tables)
    # A table that is retired now may have been there at that time.
    chosen = lake.tables(source, only, retired=bool(only) or as_of is not None)
    outcomes = export(lake, Path(folder), chosen, changes=changes, as_of=as_of)
    return _unless(faults_of(outcomes), outcomes)


def compact(
    config: Settings = DEFAULT, *, source: str | None = None, tables: Names = (), days: Names = ()
) -> "dict[str, list[Outcome]]":
    """Compact past days, build daily and history, and clean up. Also takes `sync`'s arguments.

    Args:
        days: Only these days. Left out: those that are over and not done yet.

    Example:
        cdc_assets.compact(days=["2027-01-31"])["compacted"]
    """
    from cdc_assets.steps.upkeep import upkeep

    lake = _open(config, source)
    done = dict(upkeep(lake, lake.tables(source, _many(tables), retired=True), _many(days) or None))
    return _unless(faults_of(each for step in done.values() for each in step), done)


def erase(
    table: str,
    keys: Names = (),
    config: Settings = DEFAULT,
    *,
    where: str | None = None,
    past_only: bool = False,
    dry_run: bool = False,
) -> "Erased":
    """Remove rows from every file of a table. It refuses a row that MySQL still has.

    Args:
        table: As database.table.
        keys: The rows' keys. One of several columns is written "7,eu".
        config: The path of a cdc.yaml, or a loaded one.
        where: In place of keys, a condition in DuckDB's SQL. Every row that ever met it goes.
        past_only: Keep the current version of a row that MySQL still has.
        dry_run: Only count what would go.

    Example:
        >>> erase("shop.users", where="email = 'ann@example.com'", dry_run=True).rows
    """
    from cdc_assets.steps.erase import erase

    texts = [str(key) for key in _many(keys)]
    return erase(_open(config), table, texts, where=where, past_only=past_only, dry_run=dry_run)


def reencode(config: Settings = DEFAULT) -> "Reencoded":
    """Rewrite every file with times in `lake.timestamps`, or as the catalog's server needs them."""
    from cdc_assets.steps.reencode import reencode

    return reencode(_load(config))


def forget(table: str, config: Settings = DEFAULT) -> list[Table]:
    """Remove every file of a retired `table`. `config` is as for `sync`.

    Example:
        cdc_assets.forget("shop.old_orders")
    """
    from cdc_assets.steps.forget import forget

    return forget(_open(config), table)


def confirm_masks(config: Settings = DEFAULT) -> list[Table]:
    """Give the lake the masks that `config` has now, and return the tables changed.

    Example:
        cdc_assets.confirm_masks("cdc.yaml")
    """
    from cdc_assets.steps.masks import confirm_masks

    return confirm_masks(Lake(_load(config)))


def ddl(
    config: Settings = DEFAULT,
    *,
    source: str | None = None,
    tables: Names = (),
    dialect: str = "hive",
) -> list[str]:
    """Make the statements that register the lake. The other arguments are those of `sync`.

    Args:
        dialect: "hive" or "spark".

    Example:
        print(*cdc_assets.ddl(dialect="spark"), sep="\\n")
    """
    from cdc_assets.catalog.script import script
    from cdc_assets.steps.merge import fold_deltas

    require_known("dialect", dialect, ("hive", "spark"))
    lake = _open(config, source)
    chosen = lake.tables(source, _many(tables), retired=True)
    fold_deltas(lake, chosen)
    return list(script(lake, chosen, dialect))


def doctor(config: Settings = DEFAULT) -> "Iterator[Diagnosis]":
    """Check each system that `config` names, as the result is iterated over.

    Example:
        faults = [each.text for each in cdc_assets.doctor() if each.level == "fault"]
    """
    from cdc_assets.steps.doctor import diagnose, system_checks

    config = _load(config)
    checks = system_checks(config)
    if config.jobs:
        from cdc_assets.jobs.status import job_checks

        checks |= job_checks(config)
    return diagnose(checks)


def _load(config: Settings) -> Config:
    return config if isinstance(config, Config) else load_config(config)


def _open_to_read(config: Settings) -> Lake:
    """Open the lake for a reader, which needs neither the masks nor hash_key."""
    lake = Lake(_load(config))
    lake.check_settings()
    return lake


def _open(config: Settings, source: str | None = None, *, create: bool = False) -> Lake:
    config = _load(config)
    if source is not None:
        require_known("source", source, config.sources)
    return open_lake(config, create=create)


def _many(names: Names) -> Collection[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _unless(faults: list[Fault], report: T) -> T:
    if faults:
        raise StepFailed(faults, report)
    return report
