"""The top level of cdc.yaml."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    SecretStr,
    Tag,
    model_validator,
)

from cdc_assets.config.base import LocalPath, OneOrMany, Pattern, Section, is_name, matches, suggest
from cdc_assets.config.dagster import DagsterSettings
from cdc_assets.config.engine import EngineSettings
from cdc_assets.config.envelope import EnvelopeSink
from cdc_assets.config.hudi import HudiSink
from cdc_assets.config.kafka import KafkaSinkSettings, KafkaSource
from cdc_assets.config.lake import CatalogSettings, KerberosSettings, LakeSettings
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.config.tables import TableSettings
from cdc_assets.model.definition import TableName


def _source_kind(given: Any) -> str:
    if isinstance(given, dict):
        return "<kafka>" if str(given.get("url")).lower().startswith("kafka:") else "<mysql>"
    return "<kafka>" if isinstance(given, KafkaSource) else "<mysql>"


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,64}", text):
        raise ValueError("a name may hold only letters, digits and _, and at most 64 of them")
    return text


def _source(given: Any) -> Any:
    return {"url": given} if isinstance(given, str) and "://" in given else given


Name = Annotated[str, AfterValidator(_name)]
AnySource = Annotated[
    Annotated[MySQLSource, Tag("<mysql>")] | Annotated[KafkaSource, Tag("<kafka>")],
    Discriminator(_source_kind),
    BeforeValidator(_source),
]
AnySink = Annotated[KafkaSinkSettings | EnvelopeSink | HudiSink, Discriminator("type")]


class _Index(NamedTuple):
    """The keys under `tables`, so that thousands of names are not each tried on every table."""

    order: dict[str, int]
    # By the name that each matches, in lower case if names are folded.
    names: dict[str, list[str]]
    patterns: list[str]
    joined: list[str]
    # What has been worked out for each table so far.
    merged: dict[TableName, TableSettings]


class Config(Section):
    sources: dict[Name, AnySource] = Field(min_length=1)
    lake: LakeSettings = Field(default_factory=dict, validate_default=True)
    catalog: CatalogSettings | None = None
    engine: EngineSettings | None = None
    kerberos: KerberosSettings | None = None
    tables: dict[Pattern, TableSettings] = Field(default_factory=dict)
    hash_key: SecretStr | None = None
    sinks: dict[Name, AnySink] = Field(default_factory=dict)
    jobs: Annotated[tuple[LocalPath, ...], OneOrMany] = ()
    dagster: DagsterSettings = Field(default_factory=DagsterSettings)
    _folds: bool = False
    _keeping_deleted: frozenset[TableName] = frozenset()

    def with_lake(self, folding: Collection[str], keeping_deleted: Collection[TableName]) -> Self:
        """Add what a lake remembers: which sources fold names, and which tables keep deletes."""
        sources = {
            name: each.folded() if name in folding else each for name, each in self.sources.items()
        }
        sinks = {name: each.folded() if folding else each for name, each in self.sinks.items()}
        copy = self.model_copy(update={"sources": sources, "sinks": sinks})
        copy._folds, copy._keeping_deleted = bool(folding), frozenset(keeping_deleted)
        return copy

    @property
    def folds_names(self) -> bool:
        return self._folds

    def table(self, name: TableName) -> TableSettings:
        """Merge the entries that match a table. Later ones win, but masks add up."""
        known = self._index.merged
        if name not in known:
            known[name] = self._merged(name)
        return known[name]

    def _merged(self, name: TableName) -> TableSettings:
        # Only `deletes: remove` itself gives up the deleted rows, and no line that went missing.
        merged: dict[str, Any] = {"deletes": "keep"} if name in self._keeping_deleted else {}
        for settings in self.entries(name).values():
            for key in settings.model_fields_set:
                value = getattr(settings, key)
                adds = key in ("drop", "hash", "unmask")
                merged[key] = merged.get(key, ()) + value if adds else value
        return TableSettings.model_construct(**merged)

    def entries(self, name: TableName) -> dict[str, TableSettings]:
        """Find the entries under `tables` that match this table, or one that it is a shard of."""
        names = [name, *self.joined_into(name)]
        order, by_name, patterns, *_ = self._index
        found = {key for each in names for key in by_name.get(self._fold(str(each)), ())}
        found |= {key for key in patterns for each in names if matches(key, each, self._folds)}
        return {key: self.tables[key] for key in sorted(found, key=order.__getitem__)}

    def joined_into(self, name: TableName) -> list[TableName]:
        return [
            TableName(*joined.split(".", 1))
            for joined in self._index.joined
            if any(matches(shard, name, self._folds) for shard in self.tables[joined].shards)
        ]

    def _fold(self, name: str) -> str:
        return name.lower() if self._folds else name

    @cached_property
    def _index(self) -> _Index:
        by_name: dict[str, list[str]] = {}
        for key in self.tables:
            by_name.setdefault(self._fold(key), []).append(key)
        return _Index(
            {key: position for position, key in enumerate(self.tables)},
            by_name,
            [key for key in self.tables if not is_name(key)],
            [key for key, settings in self.tables.items() if settings.shards],
            {},
        )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        # Pydantic copies what is cached, and the copy may have other tables.
        vars(copy).pop("_index", None)
        return copy

    @model_validator(mode="after")
    def _refuse_joining_into_patterns(self) -> Self:
        for joined, settings in self.tables.items():
            if settings.shards and not re.fullmatch(r"[^.*?\[/]+\.[^*?\[]+", joined):
                raise ValueError(
                    f"tables.{joined} has `from`, so it must be one name, written database.table"
                )
        return self


def unmatched_entries(config: Config, names: Collection[TableName]) -> list[str]:
    """Say of each entry under `tables` that matches none of these that it has no effect."""
    unused = {key for key, settings in config.tables.items() if not settings.allow_missing}
    for name in names if unused else ():
        unused -= config.entries(name).keys()
    return [
        f"{key}, under tables, matches no table. {suggest(key, map(str, names))} If it is yet to "
        "be made, add allow_missing: true to that entry."
        for key in sorted(unused if names else ())
    ]


def parse_config(given: Any, folder: Path) -> Config:
    return Config.model_validate(given, context={"folder": folder})
