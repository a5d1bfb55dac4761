"""Bringing a catalog up to the lake, with calls only for what has changed."""

import logging
import random
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.catalog.base import (
    Catalog,
    ExternalTable,
    HudiRelation,
    Name,
    RangeTable,
    Relation,
    Unfit,
    digest,
)
from cdc_assets.catalog.relations import Wanted, wanted
from cdc_assets.errors import DamagedFile
from cdc_assets.hive.hiveql import StatementFailed
from cdc_assets.lake import Lake, layout
from cdc_assets.storage import documents
from cdc_assets.storage.log import Commit, Key, Log

logger = logging.getLogger(__name__)
# Each run looks for dropped tables in this many databases, besides those that it changes.
_AUDITED = 16


class RegisteredRelation(Struct, frozen=True, omit_defaults=True):
    """What the catalog was last told. Losing it only costs time."""

    table_ids: tuple[str, ...]
    seq: int
    revision: str
    fields: int = 0
    # Digests of the last day's partitions.
    recent: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    timestamps: str = ""


RELATIONS = Key("relation/", RegisteredRelation)


def registry(lake: Lake) -> Log:
    return lake.log(layout.progress_log("catalog"))


class Registration:
    """One run. `faults` are by table id."""

    def __init__(self, lake: Lake, catalog: Catalog) -> None:
        self.faults: dict[str, str] = {}
        self._catalog = catalog
        self._log = registry(lake)
        # Read after the log, so that nothing in it is newer than what this run sees.
        self._lake = Lake(lake.config, lake.store)
        self._known = dict(self._log.items(RELATIONS))
        self._done: dict[str, RegisteredRelation | None] = {}
        self._databases = catalog.databases()
        self._tables: dict[str, set[str]] = {}

    def run(self, only: Collection[str] | None, *, again: bool = False) -> bool:
        """Register these table ids, or all. With `again`, whatever the log says.

        True if a racing run registered some too. Either may have been last, so run once more.
        """
        every = list(wanted(self._lake))
        if self._catalog.has_iceberg:
            every = [each for each in every if not (each.ranged or each.joins_ranged)]
        chosen = [
            each for each in every if only is None or not set(each.table_ids).isdisjoint(only)
        ]
        databases = sorted({each.name.database for each in chosen})
        audited = set(random.sample(databases, min(len(databases), _AUDITED)))
        if not self._databases.issuperset(databases):
            # The catalog may be wiped or new, and a trial may have made a database again, empty.
            audited = set(databases)
        try:
            for each in chosen:
                known = self._known.get(str(each.name))
                if known and known.timestamps != self._lake.timestamps:
                    # The columns' types may have changed, so all is compared with the catalog.
                    known = replace(known, revision="?", fields=0)
                audit = each.name.database in audited
                fresh = known and known.seq >= each.seq and known.revision == each.revision
                if not fresh or audit or again:
                    self._attempt(each, known, again)
            for name in sorted(self._known.keys() - {str(each.name) for each in every}):
                self._drop(Name(*name.split(".")))
        finally:
            raced = self._save()
        return raced

    def _attempt(self, each: Wanted, known: RegisteredRelation | None, again: bool) -> None:
        try:
            needed = {each.name.table, *(self._catalog.helpers(each.name) if each.ranged else ())}
            if again or not needed <= self._listed(each.name.database):
                known = None
            try:
                if known is None or known.revision != each.revision:
                    self._register(each, known, 0)
                elif known.seq < each.seq:
                    self._register(each, known, known.seq)
            except Unfit:
                self._require_ours(each.name)
                self._catalog.drop(each.name)
                self._listed(each.name.database).discard(each.name.table)
                self._register(each, None, 0)
        except (StatementFailed, DamagedFile) as error:
            self.faults |= dict.fromkeys(each.table_ids, str(error))

    def _register(self, each: Wanted, known: RegisteredRelation | None, after: int) -> None:
        relation = each.describe(after)
        if relation is None:
            return
        exists = each.name.table in self._listed(each.name.database)
        if known and after and exists and _has_nothing_new(relation, known):
            self._done[str(each.name)] = replace(known, seq=each.seq)
            return
        # Someone may have put a table of their own in the place of ours since the last run.
        self._claim(relation, exists)
        fields, recent, levels = 0, tuple[str, ...](), tuple[str, ...]()
        if isinstance(relation, ExternalTable):
            fields, levels = len(relation.fields), relation.partition_by
            recent = self._external(relation, known, exists, whole=not after)
        elif isinstance(relation, RangeTable):
            fields = len(relation.fields)
            reshaped = known is None or known.fields != fields
            self._catalog.publish(relation, exists=exists, reshaped=reshaped)
        elif isinstance(relation, HudiRelation):
            self._catalog.sync_hudi(relation, exists=exists)
        else:
            self._catalog.unite(relation, exists=exists)
        self._done[str(each.name)] = RegisteredRelation(
            each.table_ids, each.seq, each.revision, fields, recent, levels, self._lake.timestamps
        )

    def _claim(self, relation: Relation, exists: bool) -> None:
        database = relation.name.database
        if database not in self._databases:
            self._catalog.create_database(database)
            self._databases.add(database)
        if isinstance(relation, ExternalTable | RangeTable) and not exists:
            # Hive makes a folder that is missing, as a user who may have no right to.
            folder = relation.location.removeprefix(self._lake.store.url()).lstrip("/")
            if not self._lake.store.names(folder):
                self._lake.store.write(f"{folder}/{layout.MARKER}", b"")
        if exists:
            self._require_ours(relation.name)

    def _require_ours(self, name: Name) -> None:
        if self._catalog.owner_of(name) != self._catalog.owner:
            raise StatementFailed(
                f"The catalog already has a table {name} that is not this lake's, and it "
                "was left as it is. Rename or drop it, or set catalog.prefix, such as cdc_."
            )

    def _external(
        self, table: ExternalTable, known: RegisteredRelation | None, exists: bool, *, whole: bool
    ) -> tuple[str, ...]:
        shape = len(table.fields), table.partition_by
        if not exists:
            self._catalog.create(table)
        elif not known or (known.fields, known.partition_by) != shape:
            self._catalog.add_columns(table)
        recent = known.recent if known else ()
        if whole:
            self._reconcile(table, exists, trusting=known is not None)
        else:
            new = [each for each in table.partitions if digest(each.location) not in recent]
            self._catalog.add_partitions(table, new)
        day = max((each.values[0] for each in table.partitions), default=None)
        last = {digest(each.location) for each in table.partitions if each.values[0] == day}
        same_day = not whole and (not last or not last.isdisjoint(recent))
        return tuple(sorted(last.union(recent) if same_day else last))

    def _reconcile(self, table: ExternalTable, exists: bool, *, trusting: bool) -> None:
        listed = self._catalog.partitions(table.name) if exists else set()
        self._catalog.add_partitions(table, [p for p in table.partitions if p.values not in listed])
        if moved := {digest(each.location): each for each in table.partitions if each.moved}:
            # A table has thousands of these in time, so they stay out of the shared log.
            path, told = self._moves_file(table.name), []
            with suppress(FileNotFoundError, DamagedFile):
                told = documents.load(self._lake.store, path, list[str]) if trusting else []
            for key in sorted(moved.keys() - set(told)):
                if moved[key].values in listed:
                    self._catalog.move_partition(table, moved[key])
            self._lake.store.replace(path, documents.encode(sorted(moved)))
        gone = listed - {each.values for each in table.partitions}
        self._catalog.drop_partitions(table, sorted(gone))

    def _drop(self, name: Name) -> None:
        try:
            listed = name.table in self._listed(name.database)
            if listed and self._catalog.owner_of(name) == self._catalog.owner:
                self._catalog.drop(name)
                logger.info("Dropped %s from the catalog", name)
        except StatementFailed as error:
            self.faults |= dict.fromkeys(self._known[str(name)].table_ids, str(error))
        else:
            self._lake.store.remove(self._moves_file(name))
            self._done[str(name)] = None

    def _moves_file(self, name: Name) -> str:
        return f"{self._log.path}/moved/{name}"

    def _listed(self, database: str) -> set[str]:
        if database not in self._tables:
            there = database in self._databases
            self._tables[database] = self._catalog.tables(database) if there else set()
        return self._tables[database]

    def _save(self) -> bool:
        raced: list[str] = []

        def change(commit: Commit) -> None:
            raced.clear()
            for name, registered in self._done.items():
                if self._log.get(RELATIONS + name) in (
                    self._known.get(name),
                    registered,
                ):
                    commit.set(RELATIONS + name, registered)
                else:
                    raced.append(name)
                    # Matching no revision, it is done again even if this run dies now.
                    commit.set(
                        RELATIONS + name,
                        registered and RegisteredRelation(registered.table_ids, 0, "?"),
                    )

        if self._done:
            self._log.update(change)
        return bool(raced)


def _has_nothing_new(relation: Relation, known: RegisteredRelation) -> bool:
    """Tell whether a table's new files lie in partitions that the catalog has, as most do."""
    return (
        isinstance(relation, ExternalTable)
        and (len(relation.fields), relation.partition_by) == (known.fields, known.partition_by)
        and all(digest(each.location) in known.recent for each in relation.partitions)
    )
