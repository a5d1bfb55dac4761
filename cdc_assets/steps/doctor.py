"""Trying each configured system for real, without changing the lake."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cdc_assets.catalog.check import check_catalog
from cdc_assets.config import Config
from cdc_assets.config.base import unmatched
from cdc_assets.config.root import unmatched_entries
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake, shards
from cdc_assets.model.reports import Findings, Level
from cdc_assets.model.status import TableState
from cdc_assets.sinks.base import Feed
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
    checks["settings"] = partial(_settings, config)
    if config.catalog:
        checks["catalog"] = partial(_catalog, config)
    if config.engine:
        checks["engine"] = partial(_engine, config)
    for name in config.sinks:
        checks[f"sink {name}"] = partial(_sink, config, name)
    return checks


def diagnose(checks: Checks) -> Iterator[Diagnosis]:
    errors: set[str] = set()
    for system, check in checks.items():
        try:
            for level, text in check():
                yield Diagnosis(system, level, text)
        except CdcError as error:
            # The trial of the settings may meet an error that its source has shown already.
            if system != "settings" or str(error) not in errors:
                yield Diagnosis(system, "fault", str(error))
            errors.add(str(error))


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
    for table in table_statuses(open_lake(config), lake.tables()):
        if table.state is TableState.STALE:
            yield "fault", f"{table.name} is stale. {table.detail}"


def _settings(config: Config) -> Findings:
    """Try the settings of tables and sinks, on a throwaway lake if there is no lake yet."""
    lake = Lake(config)
    names = [table.name for table in lake.tables(retired=True)]
    if not lake.exists:
        with _trial_lake(config) as lake:
            names = [table.name for table in lake.tables()]
            yield from (("fault", f"{t.name}: {t.fault}") for t in lake.tables() if t.fault)
            shards.joined(lake)
            for sink in config.sinks if len(lake.source_ids()) == len(config.sources) else ():
                Feed(lake, sink).check_start()
    elif unmatched_entries(lake.config, names):
        # The tables may be newer than the last sync.
        with _trial_lake(config.model_copy(update={"tables": {}, "hash_key": None})) as trial:
            names += [table.name for table in trial.tables()]
    # A table of a source that has never been read may yet come.
    certain = len(lake.source_ids()) >= len(config.sources)
    for text in unmatched_entries(lake.config, names):
        yield "fault" if certain else "warning", text


@contextmanager
def _trial_lake(config: Config) -> Iterator[Lake]:
    """Make a lake in a temporary folder, with the definitions of all that the sources can list."""
    with TemporaryDirectory(prefix="cdc-assets-") as folder:
        settings = config.lake.model_copy(update={"url": folder, "timestamps": None})
        lake = open_lake(config.model_copy(update={"lake": settings, "catalog": None}), create=True)
        for name in config.sources:
            try:
                source_of(config, name).describe(lake)
            except ConfigError:
                raise
            except CdcError:
                # The source's own check reports this.
                continue
        yield lake


def _catalog(config: Config) -> Findings:
    yield "ok", check_catalog(Lake(config))


def _engine(config: Config) -> Findings:
    from cdc_assets.engines.spark import check_engine

    yield "ok", check_engine(Lake(config))


def _sink(config: Config, name: str) -> Findings:
    lake = Lake(config)
    settings, folds = config.sinks[name], lake.config.folds_names
    check_sink(lake, name)
    yield "ok", "It can be written to."
    names = [table.name for table in lake.tables()]
    yield from unmatched("include", settings.include, names, folds)
    yield from unmatched("exclude", settings.exclude, names, folds)
