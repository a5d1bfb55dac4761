"""The commands that bring changes into the lake, and on from there."""

from typing import TYPE_CHECKING

from cdc_assets.api.arguments import Names, Settings, many, open_checked, unless
from cdc_assets.api.restarting import restarting
from cdc_assets.catalog import register
from cdc_assets.config.base import require_known
from cdc_assets.errors import CdcError, ConfigError, Fault
from cdc_assets.model.reports import faults_of

if TYPE_CHECKING:
    from cdc_assets.model.reports import CaptureReport, Outcome
    from cdc_assets.steps.publish import PublishReport
    from cdc_assets.steps.sync import SyncReport


@restarting
def sync(config: Settings = None, *, source: str | None = None, tables: Names = ()) -> "SyncReport":
    """Bring everything up to where the sources are now, making the lake if there is none.

    Args:
        config: The path of a cdc.yaml, or what `load_config` made of one. Left out: the file that
            $CDC_ASSETS_CONFIG names, or else ./cdc.yaml.
        source: Only this source.
        tables: Only these names or patterns.

    Example:
        cdc_assets.sync("cdc.yaml", source="main", tables=["shop.*"])
    """
    from cdc_assets.steps.sync import sync

    report = sync(open_checked(config, source, create=True), source, many(tables))
    return unless(report.faults, report)


@restarting
def snapshot(
    config: Settings = None,
    *,
    source: str | None = None,
    tables: Names = (),
    again: bool = False,
    cancel: bool = False,
) -> "list[Outcome]":
    """Read in full the tables that need it. The other arguments are those of `sync`.

    Args:
        again: Also read those that have been read.
        cancel: Read nothing, and withdraw what `again` asked for.

    Example:
        cdc_assets.snapshot(tables="shop.orders", again=True)
    """
    from cdc_assets.steps.sync import load, withdraw

    if again and cancel:
        raise ConfigError("--cancel withdraws what --again asks for.", "Give one of the two.")
    lake, only = open_checked(config, source, create=not cancel), many(tables)
    report = withdraw(lake, source, only) if cancel else load(lake, source, only, again=again)
    return unless([*report.faults, *register(lake).values()], report.snapshots)


@restarting
def capture(config: Settings = None, *, source: str | None = None) -> "list[CaptureReport]":
    """Read the sources' new changes into the lake. The arguments are those of `sync`.

    Example:
        rows = sum(report.rows for report in cdc_assets.capture())
    """
    from cdc_assets.steps.capture import capture

    lake, reports, faults = open_checked(config, source, create=True), [], []
    for name in [source] if source else lake.config.sources:
        try:
            reports.append(capture(lake, name))
        except ConfigError:
            raise
        except CdcError as error:
            faults.append(Fault.of(error, system=name))
    faults += [fault for each in reports for fault in each.faults]
    return unless([*faults, *register(lake).values()], reports)


@restarting
def merge(
    config: Settings = None, *, source: str | None = None, tables: Names = ()
) -> "list[Outcome]":
    """Apply the captured changes to the current rows. The arguments are those of `sync`.

    Example:
        cdc_assets.merge(tables="shop.*")
    """
    from cdc_assets.steps.merge import merge

    lake = open_checked(config, source)
    outcomes = merge(lake, lake.tables(source, many(tables), retired=True))
    return unless([*faults_of(outcomes), *register(lake).values()], outcomes)


@restarting
def publish(config: Settings = None, *, sinks: Names = (), tables: Names = ()) -> "PublishReport":
    """Deliver the captured changes to the sinks. The other arguments are those of `sync`.

    Args:
        sinks: Only these sinks.

    Example:
        cdc_assets.publish(sinks="events")
    """
    from cdc_assets.steps.publish import publish

    lake, sinks = open_checked(config), many(sinks)
    for name in sinks:
        require_known("sink", name, lake.config.sinks)
    report = publish(lake, sinks, many(tables))
    return unless(list(report.faults.values()), report)
