"""Guards against a slip in the masks: a mistyped name, a lost line, another hash_key."""

import difflib
import hashlib
import hmac
import itertools
import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.config import Config
from cdc_assets.config.base import suggest
from cdc_assets.config.tables import TableSettings
from cdc_assets.errors import ConfigError, Denied
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.source_log import DEAD_LETTERS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import Column, Mask, TableSchema
from cdc_assets.model.stream import Table
from cdc_assets.privacy import masks
from cdc_assets.privacy.inheritance import derived_masks
from cdc_assets.storage import documents
from cdc_assets.storage.log import Key

logger = logging.getLogger(__name__)

_ALLOW = "If it is yet to be made, add allow_missing: true to that entry."
_SHORTEST_KEY = 32
# Rises when the rules find more columns at fault, so that older lakes are checked once more.
_RULES = 2


class _Remembered(Struct, frozen=True):
    # By pattern, the settings that bear on masks.
    tables: dict[str, dict[str, tuple[str, ...]]] = {}
    fingerprint: str | None = None
    # By table id, the columns that a confirmation has yet to blank in old files.
    blanking: dict[str, list[int]] = {}
    # The digest of the settings that a run has begun to put in the place of these.
    changing_to: str | None = None
    rules: int = 0

    @property
    def digest(self) -> str:
        settings = sorted(self.tables.items()), self.fingerprint
        return hashlib.sha256(documents.raw(settings)).hexdigest()


_MASKS = Key("masks", _Remembered)


@dataclass(frozen=True)
class MaskChange:
    """A column that cdc.yaml now treats otherwise. If the mask is the same, hash_key is not."""

    table: Table
    column: Column
    mask: Mask | None

    def __str__(self) -> str:
        name = f"{self.table.name}.{self.column.name}"
        if self.mask == self.column.mask:
            return f"{name} was hashed with another hash_key"
        words = {None: "plain", "hash": "hashed", "drop": "dropped"}
        return f"{name} is {words[self.column.mask]} and would be {words[self.mask]}"


def check_hash_key(lake: Lake) -> None:
    """Refuse a missing hash_key, and a short one unless the lake has it already."""
    config = lake.config
    for pattern, settings in config.tables.items():
        if settings.hash:
            masks.secret(config, f"{pattern}.{settings.hash[0]}")
    short = config.hash_key and len(config.hash_key) < _SHORTEST_KEY
    if short and _of(config).fingerprint != _remembered(lake).fingerprint:
        raise ConfigError(
            f"hash_key has fewer than {_SHORTEST_KEY} characters, so it could be guessed, and then "
            "the hashed values too.",
            "Set it to the output of: openssl rand -hex 32",
        )


def has_the_lakes_masks(lake: Lake) -> bool:
    """Tell whether the configuration's masks are those that the lake has, or is being given."""
    stored = _remembered(lake)
    return (stored.changing_to or stored.digest) == _of(lake.config).digest


def check_masks(lake: Lake) -> None:
    """Stop if the masks have changed for any column that the lake has. Free if they have not.

    Any other change becomes the lake's, and stops the runs under way. May raise Conflict.
    """
    if _remembered(lake) == _of(lake.config):
        return
    _refuse_changes(lake)
    with suppress(Denied):
        begin_change(lake)
        # A run under way may have stored such a column just before it was stopped.
        _refuse_changes(lake)
        remember(lake)


def _refuse_changes(lake: Lake) -> None:
    if blanking(lake):
        raise ConfigError(
            "A change of masks is under way, or was cut short. Finish it: cdc-assets confirm-masks"
        )
    changes = [*map(str, mask_changes(lake))]
    changes += [f"{name} keeps unreadable messages in plain" for name in plain_dead_letters(lake)]
    if changes:
        more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
        raise ConfigError(
            f"The masks in cdc.yaml are not those that the lake was written with: "
            f"{'; '.join(changes[:3])}{more}. Set drop, hash and hash_key back, or "
            "confirm the change with: cdc-assets confirm-masks"
        )


def begin_change(lake: Lake, *, always: bool = False) -> None:
    """Stop the runs with other masks, or `always` all, until `remember`. May raise Conflict."""
    if always or not has_the_lakes_masks(lake):
        with lake.root.begin() as commit:
            commit.set(_MASKS, replace(_remembered(lake), changing_to=_of(lake.config).digest))
            lake.fence.advance(commit)
    lake.stop_older_runs()


def plain_dead_letters(lake: Lake) -> list[str]:
    """Name the sources with dead letters from before there was a mask. Nothing can mask those."""
    if not any(each.has_masks for each in lake.config.tables.values()):
        return []
    return [
        name
        for name, source_id in lake.source_ids().items()
        if not all(file.masked for _, file in lake.source_by_id(source_id).log.items(DEAD_LETTERS))
    ]


def remember(lake: Lake) -> None:
    lake.root.update(lambda commit: commit.set(_MASKS, _of(lake.config)))


def blanking(lake: Lake) -> dict[str, list[int]]:
    return _remembered(lake).blanking


def note_blanking(lake: Lake, columns: dict[str, list[int]]) -> None:
    lake.root.update(
        lambda commit: commit.set(_MASKS, replace(_remembered(lake), blanking=columns))
    )


def mask_changes(lake: Lake) -> list[MaskChange]:
    config, remembered = lake.config, _remembered(lake)
    tables = [table for table in lake.tables(retired=True) if table.schema]
    # A new entry may be for a table that the next capture will find.
    check_names(lake, tables, lambda table: Stream(lake, table).schema(), all_known=False)
    entries = {
        pattern: TableSettings.model_construct(None, **settings)
        for pattern, settings in remembered.tables.items()
    }
    before = config.model_copy(update={"tables": entries})
    other_key = remembered.fingerprint not in (None, _of(config).fingerprint)
    changes = []
    for table in tables:
        schema = lake.source_by_id(table.source).schema(table)
        columns = {column.name.lower(): column for column in schema.columns}
        # An allow-list also leaves out the columns that the table no longer has.
        ever = [*columns, *(each.name for each in schema.retired if not each.continued)]
        wanted = masks.configured(config, table.name, ever)
        had = masks.configured(before, table.name, ever)
        lifted = had.keys() - wanted.keys() | masks.unmasked(config, table.name, columns)
        absent = wanted.keys() - columns.keys()
        unchecked = absent - had.keys() if remembered.rules == _RULES else absent
        for column, name in _once_plain(lake, table, unchecked):
            if column in schema.columns:
                wanted.setdefault(column.name.lower(), wanted[name])
            else:
                changes.append(MaskChange(table, column, wanted[name]))
        chosen = {
            name: None if name in lifted else wanted.get(name, column.mask)
            for name, column in columns.items()
        }
        chosen.update(derived_masks(config, table.name, schema.definition, chosen))
        for name, column in columns.items():
            mask = chosen[name]
            if table.retired:
                # Nothing more is written to it, so only plain values can be at fault.
                changed = bool(mask and not column.mask and name not in had)
            else:
                changed = mask != column.mask or bool(other_key and mask and column.fields)
            if changed:
                changes.append(MaskChange(table, column, mask))
    return changes


def _once_plain(lake: Lake, table: Table, names: Collection[str]) -> list[tuple[Column, str]]:
    """Find the plain columns, renamed or dropped since, that had one of these names."""
    source, named = lake.source_by_id(table.source), dict[int, str]()
    versions = (source.schema(table, each) for each in range(1, table.schema + 1) if names)
    for old, new in itertools.pairwise(versions):
        for index, column in enumerate(old.columns):
            name = column.name.lower() if column.name.lower() in names else named.get(column.id)
            if name:
                named[column.id] = name
            if name and column.id not in new.ids:
                named |= {each.id: name for each in _successor(column, index, old, new)}
    schema = source.schema(table)
    columns = schema.columns + schema.retired
    return [(each, named[each.id]) for each in columns if each.id in named and not each.mask]


def _successor(column: Column, index: int, old: TableSchema, new: TableSchema) -> list[Column]:
    """Find the column that may have taken over the values of one that is gone, if any."""
    added = [each for each in new.columns if each.id not in old.ids]
    known = [each for each in added if each.replaces == column.id or each.name == column.name]
    return known or [each for each in new.columns[index : index + 1] if each in added]


def check_names(
    lake: Lake,
    tables: Iterable[Table],
    schema_of: Callable[[Table], TableSchema],
    *,
    all_known: bool = True,
) -> None:
    """Refuse a mask that names no column: the one that it was meant for would stay plain."""
    tables = list(tables)
    # These are checked when they get their first schema, which comes before any row.
    waiting = {key for each in tables if not each.schema for key in lake.config.entries(each.name)}
    tables = [table for table in tables if table.schema]
    for pattern, settings in lake.config.tables.items():
        if settings.allow_missing or not (
            wanted := settings.columns + settings.drop + settings.hash
        ):
            continue
        matched = [each for each in tables if pattern in lake.config.entries(each.name)]
        if not matched:
            if pattern not in waiting:
                _check_table_name(lake.config, pattern, tables, schema_of, all_known)
            continue
        names = {column.name.lower() for each in matched for column in schema_of(each).columns}
        for column in wanted:
            if column.lower() in names or any(_once_had(lake, each, column) for each in matched):
                continue
            similar = difflib.get_close_matches(column.lower(), names, cutoff=0.75)
            # A column that is not granted is not known either.
            partly_granted = any(schema_of(each).definition.places for each in matched)
            if partly_granted and column in settings.drop and not similar:
                continue
            # A pattern may be meant for a source that has not had its turn.
            sources = {table.source for table in tables}
            ids = lake.source_ids()
            if (
                any(pattern == str(each.name) for each in matched)
                or similar
                or all(ids.get(name) in sources for name in lake.config.sources)
            ):
                raise ConfigError(
                    f"tables.{pattern} lists the column {column}, but {matched[0].name} has none "
                    f"of that name. {suggest(column, names)} {_ALLOW}"
                )


def _check_table_name(
    config: Config,
    pattern: str,
    tables: list[Table],
    schema_of: Callable[[Table], TableSchema],
    all_known: bool,
) -> None:
    def near(typed: str, name: str) -> bool:
        return bool(difflib.get_close_matches(typed, [name.lower()], cutoff=0.75))

    names = {name.lower() for name in config.tables[pattern].drop + config.tables[pattern].hash}
    database, _, name = pattern.lower().strip("/").rpartition(".")
    for table in tables:
        there = all_known or database in ("", "*") or near(database, table.name.database)
        plain = {column.name.lower() for column in schema_of(table).columns if not column.mask}
        exposed = plain & names - masks.configured(config, table.name).keys()
        if allowed := config.tables[pattern].columns:
            exposed |= plain - set(map(str.lower, allowed))
        if exposed and ((there and near(name, table.name.table)) or pattern == table.id):
            raise ConfigError(
                f"tables.{pattern} has masks, but matches no table. Did you mean "
                f"{str(table.name)!r}? {_ALLOW}"
            )
    if tables:
        logger.warning("tables.%s has masks, but matches no table so far.", pattern)


def _once_had(lake: Lake, table: Table, name: str) -> bool:
    source = lake.source_by_id(table.source)
    for version in range(table.schema, 0, -1):
        # The latest versions may be those of a commit under way.
        with suppress(KeyError):
            columns = source.schema(table, version).columns
            if any(column.name.lower() == name.lower() for column in columns):
                return True
    return False


def _remembered(lake: Lake) -> _Remembered:
    return lake.root.get(_MASKS) or _Remembered()


def _of(config: Config) -> _Remembered:
    tables = {
        pattern: {key: getattr(settings, key) for key in ("drop", "hash", "unmask", "shards")}
        | ({"columns": settings.columns} if settings.columns else {})
        for pattern, settings in config.tables.items()
        if settings.has_masks or settings.unmask or settings.shards
    }
    key = config.hash_key.get_secret_value().encode() if config.hash_key else None
    fingerprint = hmac.digest(key, b"\0fingerprint", "sha256").hex() if key else None
    return _Remembered(tables, fingerprint, rules=_RULES if tables else 0)
