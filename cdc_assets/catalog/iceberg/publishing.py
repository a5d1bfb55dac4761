"""One run that brings Iceberg tables, and a catalog of them, up to the lake."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from msgspec.structs import replace

from cdc_assets.catalog.base import Name
from cdc_assets.catalog.iceberg.base import IcebergCatalog, TableRefused
from cdc_assets.catalog.iceberg.contents import NotShown, contents_of
from cdc_assets.catalog.iceberg.relations import IcebergRelation, wanted
from cdc_assets.catalog.iceberg.snapshots import DamagedManifest
from cdc_assets.catalog.iceberg.table import IcebergTable, remove_table
from cdc_assets.errors import CdcError, Conflict, DamagedFile, Fault, FaultKind
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.consumer import each_table
from cdc_assets.lake.published import PUBLISHED, Published
from cdc_assets.lake.rereading import rereading
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.storage.futures import at_once, together
from cdc_assets.storage.log import Commit

logger = logging.getLogger(__name__)
T = TypeVar("T")
_AHEAD_MICROSECONDS = 120_000_000
_FOREIGN_COMMIT = (
    "Someone else committed to this table. That was undone, since it only shows the lake.",
    "Give its readers no right to write, and turn off any compaction of it.",
)


def open_ahead(lake: Lake, paths: Collection[str]) -> None:
    """Open Iceberg tables in the background, for the next run of `Publishing`."""
    published = lake.logs.published

    def open_table(known: Published) -> None:
        # Publishing meets the same fault, and deals with it.
        with suppress(CdcError, DamagedManifest):
            table = IcebergTable(lake.store, known.path, known.version, early=True)
            table.read_ahead()
            published.opened_ahead[known.path] = table

    for _, known in published.log.items(PUBLISHED):
        if known.path in paths:
            lake.logs.background.do(known.path, partial(open_table, known))


class Publishing:
    def __init__(self, lake: Lake, known: dict[str, Published]) -> None:
        self._lake, self._known = lake, known
        self._done: dict[str, Published | None] = {}
        self._faults: dict[str, Fault] = {}
        self._outage: CdcError | None = None
        self._attempts: Counter[str] = Counter()
        self._calling = threading.Lock()

    def run(
        self, due: Sequence[IcebergRelation], gone: Collection[str], *, again: bool, purge: bool
    ) -> dict[str, Fault]:
        """Publish some tables and remove others. Returns faults by table id, or under "catalog"."""
        lake = self._lake
        publish = partial(self._publish_or_report, again=again, purge=purge)
        # On a disk, each table mostly waits for its files to be synced.
        at_once(lake.store, publish, due, local_threads=8)
        if gone:
            # Another run may have published a table that is newer than what this one has read.
            lake.refresh()
            names = set(gone) - {each.name for each in wanted(lake)}
            self._remove_all({name: self._known[name] for name in names})

        # `forget` may have removed a table while its files were being listed here.
        ids = {table.id for each in due for table in each.tables}
        save = partial(lake.logs.published.log.update, self._save)
        _, forgotten = together(lake.store, save, partial(lake.forgotten, ids))
        late = (each for each in due if any(table.id in forgotten for table in each.tables))
        if going := {each.name: self._noted(each) for each in late}:
            self._remove_all(going)
            save()
        return self._faults

    def _remove_all(self, going: dict[str, Published]) -> None:
        for name, known in going.items():
            try:
                self._remove(known)
                self._done[name] = None
                self._faults = {id: each for id, each in self._faults.items() if each.table != name}
            except CdcError as error:
                self._faults["catalog"] = Fault.of(error, name, "Iceberg")

    def _publish_or_report(self, relation: IcebergRelation, *, again: bool, purge: bool) -> None:
        work = partial(self._publish, relation, again=again, purge=purge)
        for outcome in each_table(relation.tables[:1], work):
            assert outcome.fault
            self._note(relation, revision="", fault=outcome.fault.text)
            self._report(relation, outcome.fault.cause, outcome.fault.fix)

    def _publish(
        self, relation: IcebergRelation, _: Table, *, again: bool, purge: bool
    ) -> list[Outcome]:
        lake, known = self._lake, self._noted(relation)
        try:
            table = rereading(lake, partial(self._update, relation, again=again, afresh=purge))
            not_shown = None
        except NotShown as reason:
            table, not_shown = None, str(reason)
        except DamagedFile as error:
            table, not_shown = None, f"the lake's file {error.path} is damaged or missing"
            logger.warning("%s has no Iceberg table, since %s.", relation.name, not_shown)
        if table is None:
            self._remove(known)
            self._note(relation, not_shown=not_shown, oldest_read=None, registered=None)
            return []
        behind = False
        try:
            self._register(relation, table)
        except CdcError:
            # The catalog's readers go on with the snapshots that it last heard of.
            behind = self._noted(relation).registered is not None
            raise
        finally:
            if purge or not behind:
                # An attempt that lost to `erase` may have written what that has removed.
                table.sweep(purge=purge, always=self._attempts[relation.name] > 1)
                self._note(relation, version=table.version, oldest_read=table.oldest_read)
        return []

    def _update(
        self, relation: IcebergRelation, *, again: bool, afresh: bool
    ) -> IcebergTable | None:
        self._attempts[relation.name] += 1
        table = self._open(relation)
        if (contents := contents_of(self._lake, relation, table)) is None:
            return None
        if table.foreign:
            self._report_foreign(relation)
        table.update(contents, self._lake.keep_replaced, again=again, afresh=afresh)
        return table

    def _open(self, relation: IcebergRelation) -> IcebergTable:
        lake = self._lake
        lake.logs.background.wait(relation.path)
        table: IcebergTable | None = lake.logs.published.opened_ahead.pop(relation.path, None)
        if table and now() - table.opened_at < _AHEAD_MICROSECONDS:
            table.opened_at = now()
            return table
        return IcebergTable(lake.store, relation.path, self._noted(relation).version)

    def _register(self, relation: IcebergRelation, table: IcebergTable) -> None:
        name, earlier = relation.in_catalog, self._noted(relation).registered
        if earlier and earlier != name:
            self._call(lambda catalog: catalog.drop_iceberg(Name(*earlier)))
            self._note(relation, registered=None)
        if name and (metadata := table.metadata):
            url, known = table.metadata_url, earlier == name
            if self._call(lambda catalog: catalog.put_iceberg(name, metadata, url, known=known)):
                self._report_foreign(relation)
            self._note(relation, registered=tuple(name))
            table.require_latest()

    def _remove(self, known: Published) -> None:
        try:
            if name := known.registered:
                self._call(lambda catalog: catalog.drop_iceberg(Name(*name)))
        finally:
            remove_table(self._lake.store, known.path)

    def _call(self, call: Callable[[IcebergCatalog], T]) -> T | None:
        """Call the catalog, if there is one. One that is out of reach is waited for only once."""
        with self._calling:
            if self._outage:
                raise self._outage
            try:
                return call(self._catalog) if self._catalog else None
            except (Conflict, TableRefused):
                raise
            except CdcError as error:
                self._outage = error
                raise

    @cached_property
    def _catalog(self) -> IcebergCatalog | None:
        match self._lake.config.catalog and self._lake.config.catalog.kind:
            case "rest":
                from cdc_assets.catalog.iceberg.rest import RestCatalog

                return RestCatalog(self._lake)
            case "glue":
                from cdc_assets.catalog.iceberg.glue import GlueIcebergCatalog

                return GlueIcebergCatalog(self._lake)
        return None

    def _noted(self, relation: IcebergRelation) -> Published:
        found = self._done.get(relation.name) or self._known.get(relation.name)
        return found or Published(relation.path)

    def _note(self, relation: IcebergRelation, **changes: object) -> None:
        logs = tuple(layout.table_log(each, relation.kind.name) for each in relation.tables)
        done = replace(
            self._noted(relation), revision=relation.revision, logs=logs, fault=None, not_shown=None
        )
        self._done[relation.name] = replace(done, **changes)

    def _report_foreign(self, relation: IcebergRelation) -> None:
        # Nothing is left to show in `status`, and not every step fails on these faults.
        logger.warning("%s: %s %s", relation.name, *_FOREIGN_COMMIT)
        self._report(relation, *_FOREIGN_COMMIT)

    def _report(self, relation: IcebergRelation, cause: str, fix: str) -> None:
        if self._outage:
            fault = Fault(FaultKind.NOT_REGISTERED, cause, fix, system="catalog")
            self._faults["catalog"] = fault
        else:
            fault = Fault(FaultKind.NOT_REGISTERED, cause, fix, relation.name, "Iceberg")
            self._faults |= dict.fromkeys((each.id for each in relation.tables), fault)

    def _save(self, commit: Commit) -> None:
        for name, done in self._done.items():
            found = commit.log.get(PUBLISHED + name)
            # Of two racing runs, the one with the later version tells what the table shows.
            if not (found and done and found.version > done.version):
                commit.set(PUBLISHED + name, done)
