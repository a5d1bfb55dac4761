"""A lake, opened for one configuration."""

from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from functools import partial

from msgspec import Struct

from cdc_assets.config import Config
from cdc_assets.config.base import matches, require_known, suggest
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import layout
from cdc_assets.lake.open_logs import OpenLogs
from cdc_assets.lake.read_settings import READ_SETTINGS, ReadSettings
from cdc_assets.lake.settings_fence import SettingsFence
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.definition import TableName
from cdc_assets.model.names import namesakes, table_ids
from cdc_assets.model.stream import DataFile, Progress, RowSet, Table
from cdc_assets.storage import documents
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.log import Commit, Key, Log
from cdc_assets.storage.stores import Store, open_store

# How long a replaced file stays for the queries that are still reading it.
GRACE = timedelta(minutes=15)
CURRENT_ROWS = Key("current", RowSet)
# Looking at the claims of so many takes as many calls as opening the lake again.
_FEW_TABLES = 6
_SOURCES = Key("source/", str)
_FORMAT = Key("format", int)
# The ids of the sources whose servers fold names, and the tables that hold deleted rows.
_FOLDING, _KEEPING = Key("folding/", bool), Key("keeping-deleted/", TableName)


class Settings(Struct, frozen=True):
    """What is fixed when a lake is made."""

    timezone: str
    timestamps: str
    format: str


SETTINGS = Key("settings", Settings)
# Set while some files hold their times in an earlier encoding than the settings say.
REENCODING = Key("reencoding", bool)


class Lake:
    """The logs and tables of a lake. It remembers the source logs that it has read."""

    def __init__(self, config: Config, store: Store | None = None) -> None:
        self.config = config
        self.store = store or open_store(config.lake.url, config)
        self.fence = SettingsFence(self.is_forgotten)
        self.logs = OpenLogs(self.store, self.fence, lambda: self.keep_replaced)
        # Called after each of capture's commits, for steps that run beside it.
        self.on_capture_commit: Callable[[SourceLog], None] = lambda _: None
        # By the paths that they will have, where the files lie that a commit's own steps read.
        self.staged: dict[str, str] = {}
        # A source's id is mostly its name, so its log can be on its way with the lake's own.
        likely = [layout.source_log(name.lower()) for name in config.sources]
        opened = self.logs.open_at_once([layout.LAKE_LOG, *likely])
        self.root = opened.get(layout.LAKE_LOG) or self.log(layout.LAKE_LOG)
        self.fence.adopt(self.root)
        self._sources: dict[str, SourceLog] = {}
        for each in self.source_ids().values():
            if log := opened.get(layout.source_log(each)):
                self._sources[each] = SourceLog(each, log)
                self.fence.watch(log)
        self._complete_config()

    def path_of(self, file: DataFile) -> str:
        """Give the path at which a data file can be read now."""
        return self.staged.get(file.path, file.path)

    def configure(self, config: Config) -> None:
        """Go by another configuration of the same lake."""
        self.config = config
        self._complete_config()

    def _complete_config(self) -> None:
        folding = dict(self.root.items(_FOLDING))
        keeping = [name for _, name in self.root.items(_KEEPING)]
        if folding or keeping:
            names = [name for name, each in self.source_ids().items() if each in folding]
            self.config = self.config.with_lake(names, keeping)

    def note_folded_names(self, source_id: str) -> None:
        """Have cdc.yaml's table names match in any letter case, as this source's server does."""
        if not self.root.get(_FOLDING + source_id):
            self.root.set_once(_FOLDING + source_id, True)
            self._complete_config()

    def note_read_settings(self) -> None:
        """Remember what a reader that has no cdc.yaml needs of it."""
        settings = ReadSettings.of(self.config)
        if self.root.get(READ_SETTINGS) != settings:
            self.root.update(lambda commit: commit.set(READ_SETTINGS, settings))

    def note_deletes(self, tables: Iterable[Table]) -> None:
        """Remember which tables keep their deleted rows, before a merge goes by that."""
        self.note_read_settings()
        changed = {}
        for table in tables:
            keeps = self.config.table(table.name).deletes == "keep"
            if keeps == (self.root.get(_KEEPING + table.id) is None):
                changed[table.id] = table.name if keeps else None

        def change(commit: Commit) -> None:
            for table_id, name in changed.items():
                commit.set(_KEEPING + table_id, name)

        if changed:
            self.root.update(change)

    def forget_deletes(self, tables: Iterable[Table]) -> None:
        """Let a later table of the same name begin without the `deletes: keep` of these."""
        for key in (_KEEPING + table.id for table in tables):
            if self.root.get(key):
                self.root.update(partial(Commit.set, key=key, value=None))

    @property
    def exists(self) -> bool:
        return self.root.number > 0

    def create(self, timestamps: str) -> None:
        settings = Settings(self.config.lake.timezone, timestamps, self.config.lake.format)
        self.root.set_once(SETTINGS, settings)

    def migrate(self) -> None:
        """Mark the lake as of this format, which older releases then refuse before they write.

        Files of an older format are converted as they are read, so none needs rewriting.
        """
        if self.root.get(_FORMAT) != documents.FORMAT:
            # The archive's module imports this one.
            from cdc_assets.lake.archive import Archive

            for table in self.tables(retired=True):
                Archive(self, table).guard_days_beside()
            self.root.update(lambda commit: commit.set(_FORMAT, documents.FORMAT))
        self.note_read_settings()

    @property
    def settings(self) -> Settings:
        settings = self.root.get(SETTINGS)
        if settings is None:
            raise CdcError(
                f"There is no lake at {self.store.url()}. If there was one, check that its volume "
                "is mounted. To make a new one, run: cdc-assets sync"
            )
        return settings

    @property
    def timestamps(self) -> str:
        return self.settings.timestamps

    def check_settings(self, *, but: str = "") -> None:
        for key in Settings.__struct_fields__:
            wanted, fixed = getattr(self.config.lake, key), getattr(self.settings, key)
            if wanted not in (None, fixed) and key != but:
                fix = "confirm the change by pointing lake.url at a new folder."
                if key == "timestamps":
                    fix = "rewrite them with: cdc-assets reencode"
                raise ConfigError(
                    f"lake.{key} is {wanted}, but the lake at {self.store.url()} was made with "
                    f"{fixed}, and its files depend on that. Set it back, or {fix}"
                )

    @property
    def keep_replaced(self) -> timedelta:
        configured = self.config.lake.keep_replaced
        return GRACE if configured is None else configured

    def log(self, path: str) -> Log:
        return self.logs.open(path)

    def stop_older_runs(self) -> None:
        """Extend the fence to every source, and read the lake as the older runs have left it."""
        self.refresh()
        self.fence.extend(self.source_by_id(each).log for each in self.source_ids().values())

    def refresh(self) -> None:
        self.root.refresh()
        self._sources = {}
        self.logs.forget()

    def source_ids(self) -> dict[str, str]:
        """Map the latest name in cdc.yaml of each source ever captured to its permanent id."""
        return dict(self.root.items(_SOURCES))

    def source_name(self, source_id: str) -> str:
        return next(name for name, each in self.source_ids().items() if each == source_id)

    def by_source(self, tables: Iterable[Table]) -> dict[str, list[Table]]:
        """Group tables by their source's name, for the sources in cdc.yaml."""
        tables, ids = list(tables), self.source_ids()
        groups = {
            name: [table for table in tables if table.source == ids.get(name)]
            for name in self.config.sources
        }
        return {name: own for name, own in groups.items() if own}

    def name_source(self, name: str, was: str | None = None) -> None:
        """Register a new source, or give the one called `was` its new name."""

        def change(commit: Commit) -> None:
            ids = self.source_ids()
            if name in ids:
                return
            source_id = name.lower()
            while source_id in ids.values():
                source_id += "_"
            if was in ids:
                source_id = ids[was]
                commit.set(_SOURCES + was, None)
            commit.set(_SOURCES + name, source_id)

        self.root.update(change)

    def source(self, name: str) -> SourceLog | None:
        """Open the log of the source with this name in cdc.yaml, once it has been captured."""
        source_id = self.source_ids().get(name)
        return self.source_by_id(source_id) if source_id else None

    def source_by_id(self, source_id: str) -> SourceLog:
        # Another thread may refresh the lake meanwhile.
        sources = self._sources
        if source_id not in sources:
            sources.setdefault(
                source_id, SourceLog(source_id, self.log(layout.source_log(source_id)))
            )
            self.fence.watch(sources[source_id].log)
        return sources[source_id]

    def tables(
        self, source: str | None = None, only: Collection[str] = (), *, retired: bool = False
    ) -> list[Table]:
        """List the live tables, or all. Each name, id or pattern in `only` must match."""
        if source is not None:
            require_known("source", source, self.config.sources)
        tables = [
            table
            for name, source_id in self.source_ids().items()
            if source in (None, name) and (retired or name in self.config.sources)
            for table in self.source_by_id(source_id).tables()
            if retired or not table.retired
        ]
        if not only:
            return tables
        chosen: dict[str, Table] = {}
        joined: dict[str, list[Table]] = {}
        named: dict[str, list[Table]] = {}
        for table in tables:
            named.setdefault(str(table.name), []).append(table)
            for name in self.config.joined_into(table.name):
                joined.setdefault(str(name), []).append(table)
        by_id = {table.id: [table] for table in tables}
        for wanted in only:
            found = joined.get(wanted) or named.get(wanted) or by_id.get(wanted)
            found = found or [
                each for each in tables if matches(wanted, each.name, self.config.folds_names)
            ]
            if not found:
                hint = suggest(wanted, (str(table.name) for table in tables))
                raise ConfigError(
                    f"The lake has no table {wanted}. {hint if tables else 'Run: cdc-assets sync'}"
                )
            chosen |= {table.id: table for table in found}
        return list(chosen.values())

    def latest(self, table: Table) -> Table:
        """Read the table as it is now."""
        self.refresh()
        if found := self.source_by_id(table.source).table(table.id):
            return found
        raise CdcError(f"{table.name} has been forgotten meanwhile.")

    def is_forgotten(self, table_id: str) -> bool:
        return bool(self.forgotten([table_id]))

    def forgotten(self, table_ids: Collection[str]) -> set[str]:
        """Ask the store which of these tables `forget` has removed by now."""
        claims = map(layout.name_claim, table_ids)
        if len(table_ids) <= _FEW_TABLES and all(at_once(self.store, self.store.exists, claims)):
            return set()
        kept = Lake(self.config, self.store).tables(retired=True)
        return set(table_ids).difference(table.id for table in kept)

    def claim_table_id(self, source_id: str, name: TableName) -> str:
        """Claim an id that no table of any source has. Asking again gives the same one."""
        claim = documents.encode((source_id, name))
        plain, unique = table_ids(source_id, name)
        free = not any(self.store.exists(layout.name_claim(other)) for other in namesakes(plain))
        if free and self.store.put_if_absent(layout.name_claim(plain), claim):
            return plain
        self.store.put_if_absent(layout.name_claim(unique), claim)
        return unique

    def current(self, table: Table) -> RowSet | None:
        return self.log(layout.table_log(table, CURRENT_ROWS.name)).get(CURRENT_ROWS)

    def consumers(self) -> list[str]:
        """List the consumers that have ever noted their progress."""
        return self.store.names(layout.PROGRESS)

    def progress(self, consumer: str) -> dict[str, Progress]:
        """Read how far a consumer has come, by table id."""
        return self.logs.progress(consumer, self.log(layout.progress_log(consumer)))
