"""How far the reads of a source have come, for `status` to show while they run.

Each run keeps a small file up to date, and removes it at its end. Nothing depends on these files.
"""

import secrets
import threading
from contextlib import suppress
from typing import Self

from msgspec import Struct

from cdc_assets.errors import CdcError
from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.model.days import now
from cdc_assets.model.status import ReadProgress
from cdc_assets.storage import documents

# A read that is over before the first note costs the store nothing.
FIRST_SECONDS, EVERY_SECONDS = 1.0, 3.0
# An older note is that of a run which was killed.
_VALID_MICROS = 30_000_000


class _Note(Struct):
    at: int
    tables: dict[str, ReadProgress]


class ProgressNotes:
    """A context manager that writes `tables`, by table id, every few seconds."""

    def __init__(self, lake: Lake, source_id: str) -> None:
        self.tables: dict[str, ReadProgress] = {}
        self._lake, self._source_id = lake, source_id
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._write, name="progress", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _write(self) -> None:
        store, path = self._lake.store, f"{_folder(self._source_id)}/{secrets.token_hex(8)}.json"
        if self._ended.wait(FIRST_SECONDS):
            return
        # The read itself meets any fault of the store, and reports it.
        with suppress(CdcError, OSError):
            for other, note in _notes(self._lake, self._source_id).items():
                if not _is_valid(note):
                    store.remove(other)
            while not self._ended.is_set():
                store.replace(path, documents.encode(_Note(now(), dict(self.tables))))
                self._ended.wait(EVERY_SECONDS)
            store.remove(path)


def read_progress(lake: Lake, source_id: str) -> dict[str, ReadProgress]:
    """Add up what the workers have noted, by table id."""
    found: dict[str, ReadProgress] = {}
    for note in filter(_is_valid, _notes(lake, source_id).values()):
        for table_id, part in note.tables.items():
            total = found.setdefault(table_id, ReadProgress())
            total.rows += part.rows
            total.total = max(total.total, part.total)
            total.rate += part.rate
            total.waits_for = total.waits_for or part.waits_for
    return found


def _notes(lake: Lake, source_id: str) -> dict[str, _Note]:
    notes, folder = {}, _folder(source_id)
    for path in (f"{folder}/{name}" for name in lake.store.names(folder) if name[0] != "."):
        with suppress(FileNotFoundError, CdcError):
            notes[path] = documents.load(lake.store, path, _Note)
    return notes


def _is_valid(note: _Note) -> bool:
    return now() - note.at < _VALID_MICROS


def _folder(source_id: str) -> str:
    return f"{layout.source_log(source_id)}/reading"
