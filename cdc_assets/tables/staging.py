"""Reading the files of a commit that is not made yet, so that many steps can share one commit."""

from collections.abc import Iterable
from typing import Self

from cdc_assets.lake import Lake
from cdc_assets.model.stream import RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables.key_filters import filtered_path


class StagedRows:
    """The files that the steps of a commit have staged so far. It is a context manager."""

    def __init__(self, lake: Lake, commit: Commit) -> None:
        self.commit, self._lake = commit, lake
        self._readable: set[str] = set()

    def keep(self, parts: Iterable[RowSet | None]) -> None:
        """Let the next step read these rows, and remove every other file that is staged."""
        files = [file for rows in parts if rows for file in rows.files]
        paths = {each.path for file in files for each in (file, file.tombstones) if each}
        self.commit.keep_staged(lambda path: filtered_path(path) in paths)
        staged = self.commit.staged()
        self._lake.staged.update(staged)
        self._readable.update(staged)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for path in self._readable:
            del self._lake.staged[path]
