"""Keeps a run that began under older settings from committing under them.

The settings that decide what is stored, such as masks, have a generation. Whoever changes them
commits the next one to the lake's log, and then to the logs that the change bears on. A writer of
such a log loses the commit that it has under way, and finds the new generation when it reads the
log again. So the fence costs an ordinary run no call to the store.
"""

import re
from collections.abc import Callable, Iterable

from cdc_assets.errors import ConfigError, DamagedFile, FaultKind
from cdc_assets.lake import layout
from cdc_assets.storage.log import Commit, Key, Log

_GENERATION = Key("generation", int)


class SettingsChanged(ConfigError):
    """Another command has changed the lake's settings since this run opened it."""

    kind = FaultKind.SETTINGS_CHANGED


class SettingsFence:
    """One run's generation, which guards every log of its lake."""

    def __init__(self, is_forgotten: Callable[[str], bool]) -> None:
        self._is_forgotten = is_forgotten
        self._generation = 0
        self._watched: dict[str, Log] = {}

    def adopt(self, root: Log) -> None:
        """Take the generation that the lake's own log shows."""
        self._generation = root.get(_GENERATION) or 0
        self.watch(root)

    def watch(self, log: Log) -> None:
        """Let a later generation in this log stop the run's commits to any other."""
        self._watched[log.path] = log

    def check(self, *logs: Log) -> None:
        """Stop the run if these logs or the watched ones, as last read, have a later generation."""
        for log in (*logs, *self._watched.values()):
            if (log.get(_GENERATION) or 0) > self._generation:
                raise SettingsChanged(
                    "The lake's masks or settings were changed while this run was under way, so "
                    "it has stopped. Nothing is lost.",
                    "Run it again, with the cdc.yaml that has the change.",
                )

    def require_owner(self, log: Log) -> None:
        """Remove a table's log that a late commit has begun anew, after `forget` removed it."""
        of_table = re.match(r"_cdc/tables/([^/]+)/", log.path)
        if of_table and self._is_forgotten(of_table[1]):
            log.store.remove(log.path)
            log.store.remove_if_empty(layout.folder_of(log.path))
            raise DamagedFile(log.store.url(log.path), "was removed with its table")

    def advance(self, commit: Commit) -> None:
        """Begin the next generation with this commit to the lake's own log, and send it."""
        commit.set(_GENERATION, self._generation + 1)
        commit.commit()
        self._generation += 1

    def extend(self, logs: Iterable[Log]) -> None:
        """Commit this run's generation to these logs, which stops their older writers."""
        for log in logs:
            if (log.get(_GENERATION) or 0) < self._generation:
                log.update(lambda commit: commit.set(_GENERATION, self._generation))
