"""How one run opens a lake's logs, and what it keeps of them to spare a remote store its waits."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from cdc_assets.errors import CdcError
from cdc_assets.lake import layout
from cdc_assets.lake.published import PUBLISHED_LOG, PublishedTables
from cdc_assets.model.stream import Progress
from cdc_assets.storage.background import Background
from cdc_assets.storage.futures import at_once, together
from cdc_assets.storage.log import Key, Log, LogGuard
from cdc_assets.storage.stores import Store

PROGRESS = Key("table/", Progress)


class OpenLogs:
    """Opens logs. Unless one is held or was opened ahead, each call reads it anew."""

    def __init__(self, store: Store, guard: LogGuard, grace: Callable[[], timedelta]) -> None:
        self._store, self._guard, self._grace = store, guard, grace
        self.background = Background(store)
        self._published: PublishedTables | None = None
        # By path: those for whoever asks, and those for the first who asks.
        self._held: dict[str, Log] = {}
        self._ahead: dict[str, Log] = {}
        # By consumer and table id, the positions that are on their way to the store.
        self._unsaved_progress: dict[str, dict[str, Progress | None]] = {}

    def open(self, path: str) -> Log:
        if log := self._held.get(path) or self._ahead.pop(path, None):
            return log

        def oldest_reader() -> int | None:
            return self.published.oldest_read(path)

        return Log(
            self._store,
            path,
            self._grace(),
            oldest_reader,
            guard=self._guard,
            background=self.background,
        )

    def open_at_once(self, paths: list[str]) -> dict[str, Log]:
        """Open those of several logs that can be read, if the store is remote."""

        def open_log(path: str) -> Log | None:
            try:
                return self.open(path)
            except CdcError:
                # The first is sure to be needed. Whoever needs another meets its fault then.
                if path == paths[0]:
                    raise
                return None

        if self._store.folder or len(paths) < 2:
            return {}
        return {log.path: log for log in at_once(self._store, open_log, paths) if log}

    def forget(self) -> None:
        """Read every log anew from here on."""
        self._held, self._ahead, self._published = {}, {}, None

    @contextmanager
    def holding(
        self, paths: Iterable[str], *, once: Iterable[str] = (), to_publish: bool = False
    ) -> Iterator[None]:
        """Open logs at once, and in the block give these to whoever asks, with no further read.

        It is for logs that may be read a moment early, since a commit to one finds that out.
        Those in `once` go only to the first who asks, so that a second attempt reads them anew.
        `to_publish` also holds the note of the Iceberg tables.
        """
        paths, self._ahead = list(paths), {}
        ahead = partial(self.open_at_once, [*paths, *once])
        if to_publish:
            self._published, self._ahead = together(self._store, self._open_published, ahead)
            held = {PUBLISHED_LOG: self.published.log}
        else:
            self._ahead, held = ahead(), {}
        self._held = {path: self.open(path) for path in paths} | held
        try:
            yield
        finally:
            self._held, self._ahead = {}, {}

    @contextmanager
    def overlapping(self) -> Iterator[None]:
        """In the block, go on while a remote store takes what only saves time, such as progress."""
        try:
            with self.background.running():
                yield
        finally:
            if not self.background.is_running:
                self._unsaved_progress = {}

    @property
    def published(self) -> PublishedTables:
        self._published = published = self._published or self._open_published()
        return published

    def latest_published(self) -> PublishedTables:
        """Get ready to publish, which must go by tables' logs that are read after their own."""
        self._ahead = {}
        if PUBLISHED_LOG not in self._held:
            self._published = None
        return self.published

    def _open_published(self) -> PublishedTables:
        log = Log(self._store, PUBLISHED_LOG, self._grace(), background=self.background)
        return PublishedTables(log)

    def progress(self, consumer: str, log: Log) -> dict[str, Progress]:
        """Read a consumer's log by table id, with the positions that are yet to reach it."""
        noted = dict(log.items(PROGRESS)) | self._unsaved_progress.get(consumer, {})
        return {table_id: each for table_id, each in noted.items() if each}

    def save_progress(
        self, consumer: str, progress: Mapping[str, Progress | None], commit: Callable[[], None]
    ) -> None:
        """Make the commit of some positions. That to a held log may run in the background."""
        if self.background.is_running:
            self._unsaved_progress.setdefault(consumer, {}).update(progress)
        if layout.progress_log(consumer) in self._held:
            self.background.do(consumer, commit)
        else:
            self.background.wait(consumer)
            commit()
