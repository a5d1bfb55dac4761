"""Trying each configured system for real, without changing the lake."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from cdc_assets.catalog.check import check_catalog
from cdc_assets.config import Config
from cdc_assets.config.base import matches, suggest
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql import requirements
from cdc_assets.mysql.catalog import list_tables
from cdc_assets.mysql.connection import Connection, ServerError, connect, quote
from cdc_assets.mysql.server import check_position
from cdc_assets.sources.mysql.discovery import check_patterns
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.publish import check_sink
from cdc_assets.steps.status import table_statuses
from cdc_assets.storage.stores.check import check_store

Level = Literal["ok", "warning", "fault"]
Findings = Iterator[tuple[Level, str]]
# By the name of the system that each tries.
Checks = dict[str, Callable[[], Findings]]
_UNREADABLE_SHOWN = 10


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
        checks[f"source {name}"] = partial(_source, config, name)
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
        if table.state == "stale":
            yield "fault", f"{table.name} is stale. {table.detail}"
    used = {entry for table in tables for entry in config.entries(table.name)}
    unused = [entry for entry in config.tables if entry not in used]
    yield from _unmatched("tables", unused, [table.name for table in tables])


def _source(config: Config, name: str) -> Findings:
    settings = config.sources[name]
    if not isinstance(settings, MySQLSource):
        from cdc_assets.sources.kafka import check_kafka_source

        check_kafka_source(config, name)
        yield "ok", "Its topics can be read."
        return
    with connect(settings) as conn:
        if faults := requirements.faults(conn):
            yield from (("fault", str(fault)) for fault in faults)
            return
        server = f"{'MariaDB' if conn.mariadb else 'MySQL'} {'.'.join(map(str, conn.version))}"
        yield "ok", f"{server} at {conn.address} logs rows, and {settings.user} may read them."
        yield from _tables(conn, settings)
        yield from (("warning", str(warning)) for warning in requirements.warnings(conn))
        source = Lake(config).source(name)
        if position := source and source.position(BinlogPosition):
            check_position(conn, position)
            yield "ok", f"The binlog leads on from the checkpoint, {position}."


def _tables(conn: Connection, settings: MySQLSource) -> Findings:
    check_patterns(conn, settings)
    listed = list_tables(conn)
    yield from _unmatched("exclude", settings.exclude, listed)
    tables = list(filter(settings.selects, listed))
    unreadable = []
    for name in tables:
        try:
            conn.query(f"SELECT * FROM {quote(name.database)}.{quote(name.table)} LIMIT 0")
        except ServerError as error:
            unreadable.append(f"{name}: {error}")
    yield from (("fault", fault) for fault in unreadable[:_UNREADABLE_SHOWN])
    if tables:
        yield (
            "ok",
            f"Tables that can be read: {len(tables) - len(unreadable):,} of {len(tables):,}.",
        )
    else:
        yield "warning", "No table is selected. Check include, exclude and the SELECT grant."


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
    yield from _unmatched("include", settings.include, names)
    yield from _unmatched("exclude", settings.exclude, names)


def _unmatched(setting: str, patterns: Iterable[str], tables: Collection[TableName]) -> Findings:
    """A misspelt pattern is no error, since its table may be yet to come."""
    for pattern in patterns:
        if tables and not any(matches(pattern, name) for name in tables):
            hint = suggest(pattern, map(str, tables))
            yield "warning", f"{pattern}, under {setting}, matches no table. {hint}"
