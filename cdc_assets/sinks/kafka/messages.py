"""From batches of change rows to Kafka's messages, in commit order."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.config.kafka import KafkaSinkSettings
from cdc_assets.errors import CdcError
from cdc_assets.kafka import routing
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.formats import format_module
from cdc_assets.kafka.formats.columns import only
from cdc_assets.kafka.formats.statements import statement
from cdc_assets.kafka.formats.writing import (
    TOMBSTONE,
    UPDATE,
    ChangeRows,
    FormatWriter,
    MessageChanges,
    Target,
)
from cdc_assets.kafka.messages import Ints, ints, mask
from cdc_assets.kafka.producer import Transactions
from cdc_assets.lake import Lake
from cdc_assets.model.rows import DELETE, INSERT, OPS, UPDATE_AFTER, UPDATE_BEFORE
from cdc_assets.model.schema import MISSING, OP, POS, TableSchema
from cdc_assets.model.stream import Table
from cdc_assets.sinks.batches import Definition, Part, SinkBatch

# What is held as text at a time, reckoning each column's name and schema at `_COLUMN_BYTES`.
_CHUNK_BYTES = 48 << 20
_COLUMN_BYTES = 300


@dataclass
class _Encoded:
    topic: str
    # Of the rows that the messages come from, within their part.
    row: Ints
    value: pa.Array
    key: pa.Array
    partition: Ints


class Sender:
    def __init__(self, lake: Lake, sink: KafkaSinkSettings, cluster: Cluster) -> None:
        self.last_topic: str | None = None
        self._sink = sink
        self._cluster = cluster
        self._topics = cluster.topics()
        self._sources = {source_id: name for name, source_id in lake.source_ids().items()}
        self._writers: dict[tuple[str, int], FormatWriter] = {}

    def send(self, batch: SinkBatch, transactions: Transactions) -> None:
        writers = [self._writer(part.table, part.schema) for part in batch.parts]
        self._create({writer.target.topic for writer in writers})
        for definition in batch.definitions:
            self._define(definition, transactions)
        if not batch.parts:
            return
        ops = [
            ints(pc.index_in(part.rows[OP.name].combine_chunks(), pa.array(OPS)))
            for part in batch.parts
        ]
        ranks = [_ranks(part, op) for part, op in zip(batch.parts, ops, strict=True)]
        sizes = [len(part.rows) for part in batch.parts]
        order = batch.order()
        holder = np.repeat(np.arange(len(sizes)), sizes)[order]
        weights = [
            part.rows.nbytes // len(part.rows) + _COLUMN_BYTES * len(part.schema.columns)
            for part in batch.parts
        ]
        chunk = np.cumsum(np.array(weights)[holder]) // _CHUNK_BYTES
        # An update's second image stays with its first.
        after = np.flatnonzero(np.concatenate(ops)[order] == UPDATE_AFTER)
        chunk[after] = chunk[np.maximum(after - 1, 0)]
        done = [0] * len(sizes)
        for holders in np.split(holder, np.flatnonzero(np.diff(chunk)) + 1):
            encoded, places = [], []
            by_part = np.argsort(holders, kind="stable")
            indices, counts = np.unique(holders, return_counts=True)
            for index, own in zip(indices, np.split(by_part, np.cumsum(counts)[:-1]), strict=True):
                rows = slice(done[index], done[index] + len(own))
                done[index] = rows.stop
                part = batch.parts[index]
                encoded.append(self._encode(writers[index], part, rows, ops[index], ranks[index]))
                places.append(own[encoded[-1].row])
            self._produce(encoded, np.concatenate(places), transactions)

    def _writer(self, table: Table, schema: TableSchema) -> FormatWriter:
        if (table.id, schema.version) not in self._writers:
            source = self._sources[table.source]
            target = Target(
                source, table.name, schema, *routing.topic_of(self._sink, source, table.name)
            )
            writer = format_module(self._sink.format).Writer(self._sink, target)
            self._writers[table.id, schema.version] = writer
        return self._writers[table.id, schema.version]

    def _create(self, topics: set[str]) -> None:
        if missing := topics - self._topics.keys():
            sink = self._sink
            settings = sink.partitions, sink.replication_factor, sink.topic_config
            self._topics = self._cluster.create(missing, *settings)

    def _define(self, definition: Definition, transactions: Transactions) -> None:
        writer = self._writer(definition.table, definition.schema)
        if not (template := writer.statement_topic()):
            return
        target = writer.target
        topic = routing.named(template, target.source, target.name)
        sql = statement(target, definition.previous)
        created = definition.previous is None
        if message := sql and writer.statement(sql, created, definition.seq, definition.ts):
            self._create({topic})
            own = topic == target.topic
            partition = routing.Router(self._sink, target, self._topics[topic]).home if own else 0
            transactions.send(len(message[1]), [topic], [message[1]], [message[0]], [partition])
            self.last_topic = topic

    def _encode(
        self, writer: FormatWriter, part: Part, rows: slice, ops: Ints, ranks: Ints
    ) -> _Encoded:
        sink, target = self._sink, writer.target
        images, op = ChangeRows(part.rows[rows].combine_chunks()), ops[rows]
        router = routing.Router(sink, target, self._topics[target.topic])
        keyed = bool(target.schema.key)
        if sink.upsert and not keyed and not writer.sends_deletes:
            raise CdcError(
                f"{target.name} has no key, which mode: upsert needs. Give it one, leave it out "
                "with exclude, or use mode: append."
            )
        with_keys = keyed and (sink.upsert or router.by_key or writer.always_keyed)
        keys = writer.keys(images) if with_keys else pa.nulls(len(op), pa.string())
        partitions = router.partitions(images, part.seqs[rows])

        kind = op.astype(np.int8)
        before = np.flatnonzero(op[:-1] == UPDATE_BEFORE)
        # Where the key decides a message's place, the old key's history must end with a delete.
        moved = mask(pc.not_equal(keys.take(before), keys.take(before + 1)))
        if sink.upsert:
            moved = moved | (partitions[before] != partitions[before + 1])
        # As a delete and an insert, a partial image would lose the values that it leaves out.
        partial = mask(images[MISSING.name].is_valid())[before + 1]
        if sink.upsert and not writer.sends_deletes and partial.any():
            raise CdcError(
                f"An update of {target.name} has only part of its row, and mode: upsert needs all "
                "of it. Set binlog_row_image = FULL in MySQL, and use mode: append to get past it."
            )
        moved = moved & ~partial
        kind[before[moved]], kind[before[moved] + 1] = DELETE, INSERT
        as_one = sink.updates == "one" or (sink.upsert and not writer.sends_deletes)
        joined = before[~moved & (partial | as_one)]
        kind[joined], kind[joined + 1] = -1, UPDATE
        row, kind = _with_tombstones(kind, writer, sink.upsert and keyed)
        adds = np.isin(kind, (INSERT, UPDATE_AFTER, UPDATE))
        old = np.where(kind == UPDATE, row - 1, np.where(adds, -1, row))
        changes = MessageChanges(
            images, kind, old, np.where(adds, row, -1), ranks[rows][row], part.snapshot
        )
        values = only(writer.values(changes), kind != TOMBSTONE)
        return _Encoded(target.topic, row, values, keys.take(row), partitions[row])

    def _produce(self, encoded: list[_Encoded], places: Ints, transactions: Transactions) -> None:
        def column(arrays: list[pa.Array]) -> npt.NDArray[np.object_]:
            return np.concatenate(
                [each.view(pa.binary()).to_numpy(zero_copy_only=False) for each in arrays]
            )

        order = np.argsort(places, kind="stable")
        topics = np.array([each.topic for each in encoded], object)
        transactions.send(
            sum(each.value.nbytes for each in encoded),
            repeat(topics[0])
            if len(set(topics)) == 1
            else np.repeat(topics, [len(each.row) for each in encoded])[order],
            column([each.value for each in encoded])[order],
            column([each.key for each in encoded])[order],
            np.concatenate([each.partition for each in encoded])[order].tolist(),
        )
        self.last_topic = encoded[-1].topic


def _with_tombstones(
    kind: npt.NDArray[np.int8], writer: FormatWriter, wanted: bool
) -> tuple[Ints, npt.NDArray[np.int8]]:
    """Add the tombstones, and return each message's row and kind."""
    ending = (kind == DELETE) & wanted
    row = np.repeat(np.arange(len(kind)), (kind >= 0).astype(int) + (ending & writer.sends_deletes))
    kinds = kind[row]
    kinds[np.searchsorted(row, np.flatnonzero(ending), "right") - 1] = TOMBSTONE
    return row, kinds


def _ranks(part: Part, op: Ints) -> Ints:
    """Number each image among the rows of its event. An update's two images share a number."""
    pos = ints(part.rows[POS.name].combine_chunks())
    counted = np.cumsum(op != UPDATE_AFTER)
    first = np.concatenate([[True], (pos[1:] != pos[:-1]) | (pos[1:] == 0)])
    return np.asarray(counted - np.maximum.accumulate(np.where(first, counted, 0)))
