"""Kafka as a stream and as a sink."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from cdc_assets.config.kafka import TOPIC, KafkaClient, KafkaSource
from cdc_assets.errors import CdcError
from cdc_assets.jobs import records
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import SinkStep, StreamStep
from cdc_assets.jobs.work import Work, as_json
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.consumer import TopicReader
from cdc_assets.kafka.formats.columns import utf8
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import NOT_JSON
from cdc_assets.kafka.limits import TOO_DEEP, TOO_LARGE, TOO_MANY, TooMuch
from cdc_assets.kafka.messages import Messages, ints, mask
from cdc_assets.kafka.offsets import Offsets
from cdc_assets.kafka.producer import Transactions
from cdc_assets.model.arrow import from_numpy, from_strings
from cdc_assets.model.kafka import KafkaPosition, Partition

# Those that only the Java client has, or that the job's guarantee depends on.
_IGNORED = re.compile(
    r"(key|value)\.(de)?serializer|max\.poll\.records|buffer\.memory|max\.(block\.ms|request\.size)"
    r"|(send|receive)\.buffer\.bytes|fetch\.max\.wait\.ms|flink\..*|zookeeper\..*|acks|retries"
    r"|enable\.(auto\.commit|idempotence|partition\.eof)|auto\.commit\.interval\.ms"
)
_LENIENT = 'set "format.ignore-parse-errors": true. '
_STARTS = ("earliest", "latest", "fromgroupoffsets", "fromtimestamp")


def _client(options: Options, prefix: str) -> dict[str, Any]:
    brokers = ",".join(options.names(f"{prefix}bootstrap.servers"))
    given = {
        key: each for key, each in options.under(prefix).items() if not _IGNORED.fullmatch(key)
    }
    for key in ("bootstrap.servers", "group.id", "auto.offset.reset"):
        given.pop(key, None)
    login = re.findall(
        r"(username|password)\s*=\s*([\"'])(.*?)\2", given.pop("sasl.jaas.config", "")
    )
    given |= {f"sasl.{key}": value for key, _, value in login}
    settings = {"url": "kafka://" + re.sub(r"\w+://", "", brokers), "properties": given}
    try:
        KafkaClient.model_validate(settings)
    except ValidationError:
        raise options.fault(f"write {prefix}bootstrap.servers as host1:9092,host2:9092.") from None
    return settings


def _topics(options: Options) -> list[str]:
    topics = options.names("topics")
    if not all(map(TOPIC.fullmatch, topics)):
        raise options.fault("a topic's name may hold only letters, digits, dots, _ and -.")
    return topics


class KafkaTableStream(StreamStep):
    kind = "kafka"

    def configure(self, options: Options) -> None:
        plain = options.choice("format.type", ("json", "text", "string")) != "json"
        self.schema = "text" if plain else options.document("schema")
        self.shape = None if plain else records.shape_of(options, self.schema)
        self.group = options.name("consumer.group.id")
        self.start = options.choice("offset.reset", _STARTS, "fromGroupOffsets")
        fallback = options.name("consumer.auto.offset.reset", "").lower()
        late = self.start == "latest" or (self.start, fallback) == ("fromgroupoffsets", "latest")
        own = {"topics": _topics(options), "start": "latest" if late else "earliest"}
        self.settings = KafkaSource.model_validate(_client(options, "consumer.") | own)
        self.confirmed = options.names("offset.confirm_loss", [])
        options.ignore("schema", "rowtime.field", "watermark", "format.allow-comments")
        options.ignore("format.field-delimiter")
        self.lenient = options.flag("format.ignore-parse-errors", False)

    def prepare(self, work: Work) -> None:
        self._fill(work, from_strings([]), from_strings([]))

    def sample(self, work: Work, file: Path | None) -> None:
        if file and self.shape:
            text = next(records.json_pieces(work, file))
        elif file:
            with records.opened(file) as lines:
                text = from_strings(line.rstrip("\n") for line in itertools.islice(lines, 10_000))
        else:
            listed = self.schema if isinstance(self.schema, list) else [self.schema]
            text = from_strings(map(records.encode, listed))
        self._fill(work, text, from_strings(map(str, range(len(text)))))

    def begin(self, work: Work) -> bool:
        cluster = Cluster(self.settings)
        self._key = f"kafka/{self.name}"
        stored = work.state.get(self._key, KafkaPosition)
        self._offsets = offsets = Offsets(cluster, self.name, stored)
        if offsets.lost and offsets.token not in self.confirmed:
            raise CdcError(
                f"{min(offsets.lost)}. If the brokers are the right ones, raise the topic's "
                "retention or run the job more often. To go on from what is left, give this "
                f'step "offset.confirm_loss": "{offsets.token}"'
            )
        if not stored and self.start == "fromgroupoffsets":
            offsets.next |= self._committed(cluster)
        self._cluster = cluster
        # Committed before the first message, so that a crash cannot move "latest".
        work.pending[self._key] = offsets.position()
        return offsets.position() != stored or offsets.lag > 0

    def batches(self, work: Work) -> Iterator[None]:
        offsets = self._offsets
        if not offsets.lag:
            return
        self._reader = work.enter_context(TopicReader(self._cluster, self.group))
        for messages in self._reader.read(dict(offsets.next), offsets.end):
            self._take(work, messages)
            offsets.next |= messages.ends()
            work.pending[self._key] = offsets.position()
            yield

    def finish(self, work: Work) -> None:
        if self._offsets.lag:
            # The last offsets held no messages, only the markers of transactions.
            self._offsets.next |= self._offsets.end
            work.state.commit({self._key: self._offsets.position()})
        if hasattr(self, "_reader"):
            self._reader.mirror(self._offsets.next)
            del self._reader

    def _committed(self, cluster: Cluster) -> dict[Partition, int]:
        """Find where Filling stopped, as far as Kafka still has that."""
        from confluent_kafka import Consumer, TopicPartition

        ends = self._offsets.end
        consumer = cluster.client(Consumer, {"group.id": self.group, "enable.auto.commit": False})
        try:
            with cluster.explained():
                found = consumer.committed(
                    [TopicPartition(*each) for each in ends], cluster.timeout
                )
        finally:
            consumer.close()
        earliest = cluster.offsets(ends, "earliest")
        stored = {Partition(each.topic, each.partition): each.offset for each in found}
        # It is past our end if Filling still runs, or has read into an open transaction.
        return {each: min(at, ends[each]) for each, at in stored.items() if earliest[each] <= at}

    def _take(self, work: Work, messages: Messages) -> None:
        """Fill the table. Only the job file can have a message skipped, or a value left out."""
        kept = np.ones(len(messages), np.bool_)
        for partition, _, offset in (each.rpartition(":") for each in self.confirmed):
            if offset.isdigit():
                kept &= (messages.offset != int(offset)) | ~mask(
                    pc.equal(messages.places(), partition)
                )
        work.note(self.name, "skipped, by offset.confirm_loss", int((~kept).sum()))
        messages = messages[kept]
        text = utf8(messages.value)
        try:
            documents = Documents(text) if self.shape else None
        except TooMuch:
            raise self._refusal(messages, ints(pc.binary_length(text)).argmax(), TOO_MANY) from None
        for at in np.flatnonzero(messages.oversized):
            raise self._refusal(messages, at, TOO_LARGE)
        for at in np.flatnonzero(documents.too_deep) if documents else ():
            raise self._refusal(messages, at, TOO_DEEP)
        unfit = self._fill(work, text, _ids(messages), documents)
        if self.lenient:
            return
        # A tombstone has nothing in it to lose.
        sent = ints(pc.binary_length(messages.value)) > 0
        read = documents.objects if documents else mask(text.is_valid())
        for at in np.flatnonzero(sent & ~read):
            reason = NOT_JSON if documents else "it is not UTF-8"
            raise self._refusal(messages, at, reason, f"To skip all such, {_LENIENT}")
        if unfit:
            first, why = unfit
            fix = f"Correct the sample in schema, or to read all such values as NULL, {_LENIENT}"
            raise self._refusal(messages, first, f"its {why}", fix)

    def _refusal(self, messages: Messages, at: Any, reason: str, fix: str = "") -> CdcError:
        place = f"{messages.place(at)}:{messages.offset[at]}"
        return CdcError(
            f"the message at {place} cannot be read: {reason}. Nothing is lost. {fix}To skip it, "
            f'give this step "offset.confirm_loss": "{",".join([*self.confirmed, place])}"'
        )

    def _fill(
        self, work: Work, text: pa.Array, ids: pa.Array, documents: Documents | None = None
    ) -> tuple[int, str] | None:
        """Fill the table, and find the first message with a value that does not fit."""
        order, op = from_numpy(np.arange(len(text))), pa.nulls(len(text), pa.string())
        carried = {"_cdc_id": ids, "_cdc_order": order, "_cdc_op": op}
        if self.shape:
            documents = documents or Documents(text)
            return records.read_json(work, self.name, self.shape, documents, **carried)
        rows = pa.table({"text": text, **carried})
        items = "text AS message, * EXCLUDE (text)"
        select = f"SELECT {items} FROM _cdc_given WHERE text IS NOT NULL"
        work.create(self.name, select, _cdc_given=rows)
        work.note(self.name, "skipped, empty or not UTF-8", text.null_count)
        return None


def _ids(messages: Messages) -> pa.Array:
    """Make the messages' ids. With the time in them, a recreated topic overwrites nothing."""
    places = from_strings(f"{topic}-{number}" for topic, number in messages.partitions)
    offset, millis = (
        from_numpy(each).cast(pa.string()) for each in (messages.offset, messages.timestamp // 1000)
    )
    place, dash = places.take(from_numpy(messages.partition)), from_strings("-")[0]
    return pc.binary_join_element_wise(place, offset, millis, dash)


class KafkaSink(SinkStep):
    kind = "kafka"
    repeatable = False

    def configure(self, options: Options) -> None:
        self.topics = _topics(options)
        self.settings = KafkaClient.model_validate(_client(options, "producer."))
        self.target = f"{self.settings.brokers}/{','.join(self.topics)}"

    def begin(self, work: Work) -> None:
        cluster = Cluster(self.settings)
        if missing := set(self.topics) - cluster.topics().keys():
            cluster.create(missing, None, None, {})
        self._producer = work.enter_context(
            Transactions(cluster, f"cdc-assets-job-{work.identity}-{self.name}")
        )

    def select(self, work: Work) -> str:
        return self.in_order(as_json(self.columns(work)))

    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        for piece in filter(len, pieces):
            with self._producer.transaction():
                for topic, batch in itertools.product(self.topics, piece.to_batches()):
                    values = batch[0].cast(pa.binary())
                    self._producer.send(values.nbytes, itertools.repeat(topic), values.to_pylist())
