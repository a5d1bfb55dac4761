"""Trying each configured system for real, without changing the lake."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from cdc_assets.catalog.check import check_catalog
from cdc_assets.config import Config
from cdc_assets.config.base import unmatched
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.model.reports import Findings, Level
from cdc_assets.model.status import TableState
from cdc_assets.sources import source_of
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.publish import check_sink
from cdc_assets.steps.status import table_statuses
from cdc_assets.storage.stores.check import check_store

# By the name of the system that each tries.
Checks = dict[str, Callable[[], Findings]]


class Diagnosis(NamedTuple):
    system: str
    level: Level
    # For a warning or a fault, it ends with the fix.
    text: str


def system_checks(config: Config) -> Checks:
    checks: Checks = {}
    if config.kerberos:
        checks["kerberos"] = partial(_kerberos, config)
    checks["lake"] = partial(_lake, config)
    for name in config.sources:
        checks[f"source {name}"] = partial(source_of(config, name).check, config)
    if config.catalog:
        checks["catalog"] = partial(_catalog, config)
    if config.engine:
        checks["engine"] = partial(_engine, config)
    for name in config.sinks:
        checks[f"sink {name}"] = partial(_sink, config, name)
    return checks


def diagnose(checks: Checks) -> Iterator[Diagnosis]:
    for system, check in checks.items():
        try:
            for level, text in check():
                yield Diagnosis(system, level, text)
        except CdcError as error:
            yield Diagnosis(system, "fault", str(error))


def _kerberos(config: Config) -> Findings:
    from cdc_assets.storage.kerberos import check_kerberos

    assert config.kerberos
    yield "ok", check_kerberos(config.kerberos)


def _lake(config: Config) -> Findings:
    lake = Lake(config)
    yield "ok", check_store(lake.store)
    if not lake.exists:
        yield "ok", "There is no lake yet. The first sync makes it."
        return
    tables = lake.tables()
    for table in table_statuses(open_lake(config), tables):
        if table.state is TableState.STALE:
            yield "fault", f"{table.name} is stale. {table.detail}"
    used = {entry for table in tables for entry in config.entries(table.name)}
    unused = [entry for entry in config.tables if entry not in used]
    yield from unmatched("tables", unused, [table.name for table in tables])


def _catalog(config: Config) -> Findings:
    yield "ok", check_catalog(Lake(config))


def _engine(config: Config) -> Findings:
    from cdc_assets.engines.spark import check_engine

    yield "ok", check_engine(Lake(config))


def _sink(config: Config, name: str) -> Findings:
    lake, settings = Lake(config), config.sinks[name]
    check_sink(lake, name)
    yield "ok", "It can be written to."
    names = [table.name for table in lake.tables()]
    yield from unmatched("include", settings.include, names)
    yield from unmatched("exclude", settings.exclude, names)
