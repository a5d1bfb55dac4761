"""Kafka as a source and as a sink."""

import re
import string
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from cdc_assets.config.base import (
    Duration,
    LocalPath,
    LowerCase,
    Names,
    OneOrMany,
    Pattern,
    Section,
    Selection,
    TimeZone,
    matches,
)
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.config.sink import Sink


class MessageFormat(NamedTuple):
    # Under cdc_assets.kafka.formats. It has a `Reader`.
    module: str
    # Its messages are changes to named tables, rather than one table's rows.
    changes: bool = False
    # The module has a `Writer` too, for the sink.
    writes: bool = False


FORMATS = {
    "canal-json": MessageFormat("canal", changes=True, writes=True),
    "debezium-json": MessageFormat("debezium", changes=True, writes=True),
    "debezium-avro": MessageFormat("debezium_avro", changes=True, writes=True),
    "maxwell-json": MessageFormat("maxwell", changes=True),
    "ogg-json": MessageFormat("ogg", changes=True),
    "json": MessageFormat("plain", writes=True),
    "avro": MessageFormat("avro", writes=True),
    "csv": MessageFormat("plain"),
    "raw": MessageFormat("plain"),
}
NAME_FIELDS = ("source", "database", "table")
TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_URL = re.compile(
    r"kafka://(?:(?P<user>[^:]*):(?P<password>.*)@)?(?P<hosts>[\w.:,\[\] -]+)/?",
    re.IGNORECASE | re.DOTALL,
)
# Exactly once rests on these.
_OWN_PROPERTIES = (
    *("enable.auto.commit", "auto.offset.reset", "enable.partition.eof"),
    *("enable.idempotence", "delivery.report.only.error"),
)


def _normalized(separator: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: re.sub("[-_ ]", separator, value.lower()) if isinstance(value, str) else value
    )


def _format(known: list[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in known:
            raise ValueError(f"write one of {', '.join(known)}")
        return name

    return AfterValidator(check)


def _properties(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if own := [name for name in given if name in _OWN_PROPERTIES]:
        raise ValueError(f"{own[0]} cannot be set, since exactly-once delivery depends on it")
    return {
        name: str(value).lower() if isinstance(value, bool | int | float) else value
        for name, value in given.items()
    }


def template_fields(template: str) -> list[str]:
    return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]


def _topic_template(template: str) -> str:
    if any(field not in NAME_FIELDS for field in template_fields(template)):
        raise ValueError("a topic's name may hold only {source}, {database} and {table}")
    if not TOPIC.fullmatch(re.sub(r"\{\w+}", "x", template)):
        raise ValueError("a topic's name may hold only letters, digits, dots, _ and -")
    return template


def _topics(given: tuple[str, ...]) -> tuple[str, ...]:
    """No topic's name has a comma, so one separates them. A slip could wait for ever."""
    found: list[str] = []
    for text in map(str.strip, given):
        regex = len(text) > 1 and text[0] == text[-1] == "/"
        found += [text] if regex else map(str.strip, text.split(","))
        if not regex and not re.fullmatch(
            r"[\w.*?\[\]!-]+(\s*,\s*[\w.*?\[\]!-]+)*", text, re.ASCII
        ):
            raise ValueError(f"{text!r} is no topic, glob or /regex/ between slashes")
        try:
            matches(found[-1], "")
        except re.error as error:
            raise ValueError(f"{text} is not a valid regular expression: {error}") from None
    return tuple(found)


def _check_registry(format: str, url: SecretStr | None) -> None:
    if format == "debezium-avro" and url is None:
        raise ValueError("debezium-avro needs schema_registry, such as http://registry:8081")


def _table_name(text: str) -> str:
    if not re.fullmatch(r"[^.]+\..+", text):
        raise ValueError("write it as database.table")
    return text


TopicTemplate = Annotated[str, AfterValidator(_topic_template)]


class Sasl(Section):
    mechanism: Annotated[
        Literal["plain", "scram-sha-256", "scram-sha-512", "gssapi", "oauthbearer", "aws-msk-iam"],
        _normalized("-"),
    ] = "plain"
    user: str | None = None
    password: SecretStr | None = None
    # For oauthbearer: OAuth's client credentials grant, with `user` and `password` as the client's.
    token_url: str | None = Field(default=None, pattern="^https?://")
    scope: str | None = None
    # Such as Confluent Cloud's logicalCluster and identityPoolId.
    extensions: dict[str, str] = Field(default={})
    # For aws-msk-iam. Left out: the one in the brokers' names, or else the AWS settings' own.
    region: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        own = {"token_url", "scope", "extensions"} & self.model_fields_set
        if own and self.mechanism != "oauthbearer":
            raise ValueError(f"{min(own)} needs mechanism: oauthbearer")
        if self.region and self.mechanism != "aws-msk-iam":
            raise ValueError("region needs mechanism: aws-msk-iam")
        return self


class KafkaTls(Section):
    # Left out: the system's authorities.
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None


class KafkaClient(Section):
    """How to reach a cluster."""

    url: SecretStr
    sasl: Sasl | None = None
    tls: Annotated[
        KafkaTls | None,
        BeforeValidator(
            lambda given: ({} if given else None) if isinstance(given, bool) else given
        ),
    ] = None
    # librdkafka's own, which win over the settings above.
    properties: Annotated[dict[str, SecretStr], BeforeValidator(_properties)] = Field({})
    # A cluster that is silent for this long is given up on.
    timeout: Duration = Field(timedelta(seconds=30), ge=timedelta(seconds=1))

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        self._parts()
        return self

    @property
    def brokers(self) -> str:
        return self._parts()["hosts"].replace(" ", "")

    @property
    def account(self) -> Sasl | None:
        parts = self._parts()
        if not parts["user"]:
            return self.sasl
        given = {"user": unquote(parts["user"]), "password": SecretStr(unquote(parts["password"]))}
        return (self.sasl or Sasl()).model_copy(update=given)

    def _parts(self) -> re.Match[str]:
        found = _URL.fullmatch(self.url.get_secret_value().strip())
        if not found:
            raise ValueError("write the url as kafka://broker1:9092,broker2:9092")
        return found


class KafkaSource(KafkaClient, Selection):
    # Names, globs or /regex/.
    topics: Annotated[tuple[str, ...], OneOrMany, AfterValidator(_topics)] = Field(min_length=1)
    format: Annotated[str, _normalized("-"), _format(list(FORMATS))] = "canal-json"
    start: Annotated[Literal["earliest", "latest"], LowerCase] | datetime = "earliest"
    snapshot_from: Annotated[
        MySQLSource | None,
        BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given),
    ] = None
    interval: Duration = timedelta(minutes=1)
    # The consumer group that mirrors the offsets. Left out: cdc-assets-<source>.
    group: str | None = None
    # Of times that come without one.
    timezone: TimeZone = "UTC"
    # The one table for every message. Left out: the message's own, or else <source>.<topic>.
    table: Annotated[str, AfterValidator(_table_name)] | None = None
    key: Names = ()
    # MySQL types, for the formats that carry none.
    columns: dict[str, str] = Field({})
    delimiter: str = Field(",", min_length=1, max_length=1)
    avro_schema: LocalPath | None = None
    schema_registry: SecretStr | None = None
    # Debezium's decimal.handling.mode, which messages without a schema do not tell.
    decimals: Annotated[Literal["precise", "string"], LowerCase] = "precise"
    # Debezium's binary.handling.mode, where that makes text of bytes.
    binary: Annotated[Literal["base64", "base64-url-safe", "hex"], _normalized("-")] | None = None
    # The producer's settings that cost rows or values by default, for `doctor` and `status`.
    skipped_operations: Annotated[Literal["none"], LowerCase] | None = None
    replace_null_with_default: bool = True
    # The MySQL server's. Left out: that of `snapshot_from`, or else as the rows' names suggest.
    lower_case_table_names: int | None = Field(None, ge=0, le=2)
    # What the error about lost messages says to set, to go on without them.
    confirm_loss: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.format == "csv" and not self.columns:
            raise ValueError("csv needs columns, such as {id: int, name: text}")
        _check_registry(self.format, self.schema_registry)
        if self.snapshot_from and not FORMATS[self.format].changes:
            raise ValueError("snapshot_from needs a format of changes, such as canal-json")
        return self

    def group_of(self, source: str) -> str:
        return self.group or f"cdc-assets-{source}"


class Partitioning(Section):
    """Exactly one of these, apart from `match`."""

    match: Pattern = "*"
    by: Annotated[Literal["key", "table", "round_robin"], _normalized("_")] | None = None
    number: int | None = Field(default=None, ge=0)
    columns: Names = ()
    # Text with {source}, {database}, {table} or any {column} in it.
    template: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_fields_set - {"match"}) != 1:
            raise ValueError("give one of by, number, columns and template")
        template_fields(self.template or "")
        return self


def _partition_rules(given: Any) -> Any:
    if isinstance(given, int) or (isinstance(given, str) and given.isdigit()):
        return [{"number": given}]
    if isinstance(given, str):
        return [{"template" if "{" in given else "by": given}]
    return [given] if isinstance(given, dict) else given


class TopicRule(Section):
    match: Pattern
    topic: TopicTemplate


def _canal_rules(rules: str) -> str:
    for rule in re.split("[,;]", rules):
        for piece in rule.replace("$pk$", "").split(":"):
            try:
                re.compile(piece)
            except re.error as error:
                raise ValueError(f"{piece} is not a valid regular expression: {error}") from None
    return rules


class CanalRouting(Section):
    """Canal's own canal.mq.* settings."""

    dynamic_topic: Annotated[str, AfterValidator(_canal_rules)] = ""
    partition_hash: Annotated[str, AfterValidator(_canal_rules)] = ""
    database_hash: bool = True


class KafkaSinkSettings(KafkaClient, Sink):
    type: Literal["kafka"]
    format: Annotated[
        str, _normalized("-"), _format([name for name, each in FORMATS.items() if each.writes])
    ] = "debezium-json"
    snapshot: bool = False
    updates: Annotated[Literal["one", "two"], LowerCase] = "one"
    # Left out: append, or upsert with `debezium_defaults`.
    mode: Annotated[Literal["append", "upsert"], LowerCase] | None = None
    # For the tables that no rule in `topics` matches.
    topic: TopicTemplate = "{database}.{table}"
    topics: tuple[TopicRule, ...] = ()
    # Tables that no rule matches go by key.
    partition: Annotated[tuple[Partitioning, ...], BeforeValidator(_partition_rules)] = ()
    canal: CanalRouting | None = None
    # For the topics that the sink creates. Left out: the broker's defaults.
    partitions: int | None = Field(None, ge=1)
    replication_factor: int | None = Field(None, ge=1)
    topic_config: Annotated[dict[str, str], BeforeValidator(_properties)] = Field({})
    # Of TIMESTAMP values in canal-json.
    timezone: TimeZone = "UTC"
    schemas: bool = True
    debezium_defaults: bool = False
    # Debezium's topic.prefix. Left out: the source's name.
    server_name: str | None = None
    # Where Debezium's schema change messages go. Left out: nowhere.
    schema_topic: TopicTemplate | None = None
    schema_registry: SecretStr | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_registry(self.format, self.schema_registry)
        if self.upsert and any(rule.by == "round_robin" for rule in self.partition):
            raise ValueError("upsert needs each key to stay on its partition, so not round_robin")
        return self

    @property
    def upsert(self) -> bool:
        return self.mode == "upsert" if self.mode else self.debezium_defaults
