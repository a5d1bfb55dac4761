"""Telling Iceberg's readers, Hive or Glue what the lake holds. None keeps anything of its own."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cdc_assets.catalog.base import Catalog
from cdc_assets.catalog.iceberg import publish_tables
from cdc_assets.config import Config
from cdc_assets.errors import CdcError, ConfigError, Fault, FaultKind
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.current import OLD_SERVER

logger = logging.getLogger(__name__)


def register(
    lake: Lake,
    tables: Collection[Table] | None = None,
    *,
    again: bool = False,
    purge: bool = False,
) -> dict[str, Fault]:
    """Catch the Iceberg tables and the catalog up with these tables, or all.

    `again` trusts no earlier registration. `purge` leaves only the current Iceberg snapshot.
    Returns faults by table id, or under "catalog" if it is out of reach. The next call makes up
    for them.
    """
    faults = _register_in_metastore(lake, tables, again=again)
    return publish_tables(lake, tables, again=again, purge=purge) | faults


def expire_snapshots(lake: Lake, tables: Collection[Table]) -> dict[str, Fault]:
    """End the Iceberg snapshots that are past `keep_replaced`, and repair damaged metadata."""
    return publish_tables(lake, tables, again=True)


def _register_in_metastore(
    lake: Lake, tables: Collection[Table] | None, *, again: bool
) -> dict[str, Fault]:
    if lake.config.catalog is None or lake.config.catalog.kind == "rest":
        return {}
    # Slow to import, and every command comes by here.
    from cdc_assets.catalog.check import require_exact_times
    from cdc_assets.catalog.registration import Registration

    only = None if tables is None else {table.id for table in tables}
    try:
        with open_catalog(lake) as catalog:
            _note_age(lake, catalog)
            require_exact_times(lake, catalog)
            run = Registration(lake, catalog)
            if run.run(only, again=again):
                run = Registration(lake, catalog)
                run.run(only)
            faults = run.faults
    except CdcError as error:
        faults = {"catalog": str(error)}
    for name, fault in faults.items():
        logger.warning("%s: not registered, until the next run: %s", name, fault)
    return {
        key: Fault(
            FaultKind.NOT_REGISTERED,
            text,
            table=None if key == "catalog" else key,
            system="catalog",
        )
        for key, text in faults.items()
    }


def _note_age(lake: Lake, catalog: Catalog) -> None:
    """Let merges know whether the server is old, since they never call it."""
    if lake.root.get(OLD_SERVER) != (old := catalog.old_version):
        lake.root.update(lambda commit: commit.set(OLD_SERVER, old))


def tables_with_stale_views(lake: Lake, kind: DerivedTable) -> set[str]:
    """Find the ids of the tables whose view is behind, and may still name replaced folders."""
    if not runs_queries(lake.config) or kind.by_day:
        return set()
    from cdc_assets.catalog.registration import RELATIONS, registry
    from cdc_assets.catalog.relations import name_of, revision

    known = dict(registry(lake).items(RELATIONS))
    return {
        table_id
        for table_id, progress in lake.progress(kind.consumer).items()
        if (view := known.get(str(name_of(lake, table_id, kind.suffix))))
        and not view.revision.startswith(revision(progress))
    }


def default_timestamps(config: Config) -> str:
    """Choose a new lake's encoding: the one that the catalog's server reads back unchanged."""
    if config.lake.timestamps or not runs_queries(config):
        return config.lake.timestamps or "micros"
    from cdc_assets.catalog.check import best_timestamps

    try:
        return best_timestamps(Lake(config))
    except ConfigError:
        raise
    except CdcError as error:
        logger.warning("The new lake keeps times as text, which any server reads: %s", error)
        return "text"


@contextmanager
def open_catalog(lake: Lake) -> Iterator[Catalog]:
    assert lake.config.catalog
    if lake.config.catalog.kind == "rest":
        raise ConfigError("An Iceberg catalog holds no Hive table.", "Use Hive or Glue for that.")
    if runs_queries(lake.config):
        from cdc_assets.catalog.hive import HiveCatalog
        from cdc_assets.hive.hiveserver import connect

        with connect(lake.config.catalog.url, lake.config.kerberos) as session:
            yield HiveCatalog(session, lake.store.url())
    else:
        from cdc_assets.catalog.glue import GlueCatalog

        yield GlueCatalog(lake)


def runs_queries(config: Config) -> bool:
    """Tell whether the catalog is a hive:// server, which also reads the tables."""
    return config.catalog is not None and config.catalog.kind == "hive"
