"""Rewriting a lake's files with another encoding of times."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cdc_assets.catalog import register
from cdc_assets.catalog.check import best_timestamps, check_catalog
from cdc_assets.config import Config
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.lake.lake import REENCODING, SETTINGS
from cdc_assets.lake.mask_settings import check_hash_key, check_masks
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile
from cdc_assets.steps.redact import Edit, redact
from cdc_assets.storage.log import Commit, Key
from cdc_assets.storage.retry import retry

logger = logging.getLogger(__name__)
# By table id, those that an unfinished run has done.
_DONE = Key("reencoded/", bool)


class Reencoded(NamedTuple):
    timestamps: str
    files: int


class _EveryFile:
    def edits(self, files: Sequence[DataFile], own: Sequence[Field]) -> dict[DataFile, Edit]:
        return dict.fromkeys(files, lambda rows: rows)


def reencode(config: Config) -> Reencoded:
    """Rewrite the lake in `lake.timestamps`, or else in what the catalog's server reads right.

    After a crash, doing it again goes on with the table that it was at.
    """
    lake = Lake(config)
    lake.check_settings(but="timestamps")
    check_hash_key(lake)
    check_masks(lake)
    if config.lake.timestamps is None and config.catalog is None:
        raise ConfigError("There is no catalog to ask for an encoding.", "Set lake.timestamps.")
    # With a catalog this also shows that it is up: it must follow each table's files at once.
    best = best_timestamps(lake) if config.catalog else None
    timestamps = config.lake.timestamps or best
    assert timestamps
    unfinished = lake.root.get(REENCODING)
    if timestamps == lake.timestamps and not unfinished and _reads_right(lake):
        return Reencoded(timestamps, 0)
    if timestamps != lake.timestamps or not unfinished:
        retry(lambda: _begin(lake, timestamps))
    lake, files = Lake(_unchecked(config), lake.store), 0
    lake.stop_older_runs()
    for table in lake.tables(retired=True):
        if table.schema and not lake.root.get(_DONE + table.id):
            logger.info("Rewriting %s with times as %s", table.name, timestamps)
            files += redact(lake, table, _EveryFile())
            _record(lake, timestamps, {_DONE + table.id: True})
    _record(lake, timestamps, {**_forgotten(lake), REENCODING: None})
    if faults := register(Lake(config, lake.store)):
        raise CdcError(" ".join(map(str, faults.values())))
    return Reencoded(timestamps, files)


def _reads_right(lake: Lake) -> bool:
    """Tell whether nothing needs rewriting. Spark's files may, in the lake's own encoding."""
    try:
        return lake.config.catalog is None or bool(check_catalog(lake))
    except CdcError:
        return False


def _begin(lake: Lake, timestamps: str) -> None:
    """Change the lake's encoding. A run that opened it earlier stops at its next commit."""
    lake.refresh()
    with lake.root.begin() as commit:
        commit.set(SETTINGS, replace(lake.settings, timestamps=timestamps))
        for key, value in {**_forgotten(lake), REENCODING: True}.items():
            commit.set(key, value)
        lake.fence.advance(commit)


def _record(lake: Lake, timestamps: str, flags: dict[Key[bool], bool | None]) -> None:
    def change(commit: Commit) -> None:
        if lake.timestamps != timestamps:
            raise CdcError(f"Another run is rewriting the lake with times as {lake.timestamps}.")
        for key, value in flags.items():
            commit.set(key, value)

    lake.root.update(change)


def _forgotten(lake: Lake) -> dict[Key[bool], bool | None]:
    return {_DONE + table_id: None for table_id, _ in lake.root.items(_DONE)}


def _unchecked(config: Config) -> Config:
    """Let this run register each table as it is done, while other runs wait for all of them."""
    catalog = config.catalog and config.catalog.model_copy(update={"check_timestamps": False})
    return config.model_copy(update={"catalog": catalog})
