"""Which topic and partition a message goes to."""

import re
import string
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.config.base import matches, suggest
from cdc_assets.config.kafka import NAME_FIELDS, KafkaSinkSettings, Partitioning, template_fields
from cdc_assets.errors import CdcError
from cdc_assets.kafka.formats import canal
from cdc_assets.kafka.formats.columns import content, join
from cdc_assets.kafka.formats.writing import ChangeRows, Target
from cdc_assets.kafka.messages import Ints
from cdc_assets.model.definition import TableName
from cdc_assets.model.schema import Column

# Left to the client, which hashes the key as Java's does.
BY_KEY = -1
_REGEX_SIGNS = frozenset("*?+|(){}[]\\$^")


def topic_of(sink: KafkaSinkSettings, source: str, name: TableName) -> tuple[str, bool]:
    """Name a table's topic, and tell whether other tables may have the same one."""
    if sink.canal and (topic := _canal_topic(sink.canal.dynamic_topic, name)):
        return _legal(topic), True
    rules = (rule.topic for rule in sink.topics if matches(rule.match, name))
    template = next(rules, sink.topic)
    topic = named(template, source, name)
    own = {"database", "table"} <= set(template_fields(template))
    return topic, not own or _legal(str(name)) != str(name)


def named(template: str, source: str, name: TableName) -> str:
    return _legal(template.format(source=source, **name._asdict()))


def _legal(topic: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", topic)[:249]


@dataclass
class Router:
    """The partitions of one table's messages."""

    sink: KafkaSinkSettings
    target: Target
    count: int

    def __post_init__(self) -> None:
        rules = (rule for rule in self.sink.partition if matches(rule.match, self.target.name))
        fallback = Partitioning(number=0) if self.sink.canal else Partitioning(by="key")
        self._rule = next(rules, fallback)
        self._canal = (
            self.sink.canal if self.sink.canal and self.sink.canal.partition_hash else None
        )
        if self._rule.by == "key" and not self.target.schema.key:
            self._rule = Partitioning(by="table")
        if (self._rule.number or 0) >= self.count:
            raise CdcError(
                f"partition is {self._rule.number}, but the topic {self.target.topic} has only "
                f"{self.count}, numbered from 0. Lower it, or add partitions."
            )

    @property
    def by_key(self) -> bool:
        return self._rule.by == "key" and not self._canal

    @property
    def home(self) -> int:
        """The partition for DDL: the table's only one, or else the first, as with Canal."""
        if self._canal or self._rule.by != "table":
            return 0 if self._canal else self._rule.number or 0
        return int(self._spread(java_hash(pa.array([str(self.target.name)])))[0])

    def partitions(self, images: ChangeRows, seqs: Ints) -> Ints:
        """Choose a partition for each image."""
        rule, count = self._rule, len(images.rows)
        if self._canal:
            return np.broadcast_to(self._spread(self._canal_hash(images)), count)
        if rule.by == "round_robin":
            return np.arange(seqs[0], seqs[0] + count) % self.count
        if not (rule.columns or rule.template):
            return np.full(count, BY_KEY if rule.by == "key" else self.home)
        names = dict(zip(NAME_FIELDS, (self.target.source, *self.target.name), strict=True))
        pieces: list[pa.Array | str] = [pa.repeat("", count)]
        for column in rule.columns:
            pieces += [self._text(images, column), "\0"]
        for text, field, _, _ in string.Formatter().parse(rule.template or ""):
            pieces += [text, names.get(field) or self._text(images, field)] if field else [text]
        return self._spread(java_hash(join(*pieces[: -1 if rule.columns else None])))

    def _spread(self, hashes: npt.NDArray[np.int32]) -> Ints:
        return np.abs(hashes.astype(np.int64)) % self.count

    def _column(self, name: str) -> Column | None:
        return next(
            (each for each in self.target.columns if each.name.lower() == name.lower()), None
        )

    def _text(self, images: ChangeRows, name: str) -> pa.Array:
        if (column := self._column(name)) is None:
            hint = suggest(name, (each.name for each in self.target.columns))
            raise CdcError(
                f"partition names the column {name}, which {self.target.name} lacks. {hint} "
                "A rule with `match` applies to some tables only."
            )
        return images.text(column).fill_null("")

    def _canal_hash(self, images: ChangeRows) -> npt.NDArray[np.int32]:
        assert self._canal
        name = self.target.name
        for rule in _canal_rules(self._canal.partition_hash):
            pattern, colon, listed = rule.rpartition(":")
            if not _canal_matches(pattern if colon else rule, str(name)):
                continue
            if not colon:
                return java_hash(pa.array([name.table]))
            hashes = java_hash(pa.array([name.database if self._canal.database_hash else ""]))
            by_key = listed.lower() == "$pk$"
            columns = self.target.schema.key if by_key else map(self._column, listed.split("^"))
            for column in filter(None, columns):
                text = canal.Writer(self.sink, self.target).text(images, column)
                hashes = hashes ^ java_hash(text.fill_null(""))
            return hashes
        return np.zeros(1, np.int32)


def java_hash(text: pa.Array) -> npt.NDArray[np.int32]:
    """Compute String.hashCode: each UTF-16 unit times 31 to the number of those after it."""
    data, bounds = content(text)
    units = np.frombuffer(data.tobytes().decode().encode("utf-16-le"), "<u2").astype(np.uint32)
    # A byte that starts a character gives one unit, or two if it starts one of four bytes.
    given = ((data & 0xC0) != 0x80).astype(np.int64) + (data >= 0xF0)
    edges = np.concatenate([[0], np.cumsum(given)])[bounds]
    after = np.repeat(edges[1:], np.diff(edges)) - 1 - np.arange(len(units))
    powers = np.cumprod(np.full(after.max(initial=0), 31, np.uint32), dtype=np.uint32)
    terms = units * np.concatenate([np.ones(1, np.uint32), powers])[after]
    sums = np.concatenate([np.zeros(1, np.uint32), np.cumsum(terms, dtype=np.uint32)])
    return np.asarray(np.diff(sums[edges]).view(np.int32))


def _canal_rules(rules: str) -> list[str]:
    """Split a list of rules, in which a properties file has doubled each backslash."""
    return [rule.strip() for rule in re.split("[,;]", rules.replace("\\\\", "\\")) if rule.strip()]


def _canal_matches(pattern: str, name: str) -> bool:
    if _REGEX_SIGNS.isdisjoint(pattern):
        return pattern.lower() == name.lower()
    return re.fullmatch(pattern, name, re.IGNORECASE) is not None


def _canal_topic(rules: str, name: TableName) -> str | None:
    for subject in (str(name), name.database):
        for rule in _canal_rules(rules):
            topic, _, pattern = rule.rpartition(":")
            # A regex without a dot of its own is about databases.
            for_tables = "\\." in pattern or _REGEX_SIGNS.isdisjoint(pattern)
            if (for_tables or subject == name.database) and _canal_matches(pattern, subject):
                return topic or subject.lower().replace(".", "_")
    return None
