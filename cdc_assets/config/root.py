"""The top level of cdc.yaml."""

import re
from collections.abc import Mapping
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

from cdc_assets.config.base import LocalPath, OneOrMany, Pattern, Section, is_name, matches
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
    patterns: list[str]
    joined: list[str]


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

    def table(self, name: TableName) -> TableSettings:
        """The settings of every entry that matches. Later ones win, but masks add up."""
        merged: dict[str, Any] = {}
        for settings in self.entries(name).values():
            for key in settings.model_fields_set:
                value = getattr(settings, key)
                adds = key in ("drop", "hash", "unmask")
                merged[key] = merged.get(key, ()) + value if adds else value
        return TableSettings.model_construct(**merged)

    def entries(self, name: TableName) -> dict[str, TableSettings]:
        """Those under `tables` that match this table, or one that it is a shard of."""
        names = [name, *self.joined_into(name)]
        order, patterns, _ = self._index
        found = {str(each) for each in names if str(each) in order}
        found |= {pattern for pattern in patterns for each in names if matches(pattern, each)}
        return {key: self.tables[key] for key in sorted(found, key=order.__getitem__)}

    def joined_into(self, name: TableName) -> list[TableName]:
        return [
            TableName(*joined.split(".", 1))
            for joined in self._index.joined
            if any(matches(shard, name) for shard in self.tables[joined].shards)
        ]

    @cached_property
    def _index(self) -> _Index:
        return _Index(
            {key: position for position, key in enumerate(self.tables)},
            [key for key in self.tables if not is_name(key)],
            [key for key, settings in self.tables.items() if settings.shards],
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


def parse_config(given: Any, folder: Path) -> Config:
    return Config.model_validate(given, context={"folder": folder})
