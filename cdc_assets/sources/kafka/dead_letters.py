"""Dead letters: setting unreadable messages aside, and reading them once their cause is fixed."""

import json
import re
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import same
from cdc_assets.errors import CdcError
from cdc_assets.kafka.client import Cluster
from cdc_assets.kafka.consumer import TopicReader
from cdc_assets.kafka.formats import format_module
from cdc_assets.kafka.messages import Ints, Mask, Messages, ints, joined
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.files import laid_out, read_file, stored_columns, write_file
from cdc_assets.lake.source_log import DEAD_LETTERS
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.kafka import DeadLetterFile, DeadLetters, Partition
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_BEFORE, Changes
from cdc_assets.model.schema import FILE, POS, SEQ, SOURCE_TS, TEXT, Field
from cdc_assets.model.stream import Cause, ChangeSet, Reset
from cdc_assets.model.types import LakeType
from cdc_assets.sources.kafka.batch import MessageBatch
from cdc_assets.sources.kafka.recent import load_recent
from cdc_assets.sources.kafka.state import load_state
from cdc_assets.sources.kafka.tables import TopicTables, has_masks
from cdc_assets.sources.requests import ReplaceDeadLetters
from cdc_assets.tables import select

_NUMBER, _BYTES = LakeType("int64"), LakeType("binary")
_TYPES = {"topic": TEXT, "partition": _NUMBER, "offset": _NUMBER, "timestamp": _NUMBER}
_TYPES |= {"reason": TEXT, "key": _BYTES, "value": _BYTES}
_FIELDS = [Field(number, *pair) for number, pair in enumerate(_TYPES.items(), 1)]
# The log sums up this many causes of a file's. The last stands for the rest.
_CAUSES = 20
Texts = npt.NDArray[np.object_]


def set_aside(writer: StreamWriter, messages: Messages, faults: dict[int, str], seq: int) -> None:
    if not faults:
        return
    chosen = np.array(sorted(faults))
    messages, reasons = messages[chosen], np.array([faults[each] for each in chosen], object)
    # Nothing could mask a message that cannot be read.
    masked = messages.oversized | has_masks(writer.lake)
    files = _write(
        writer.lake, writer.source.id, messages, reasons, seq, masked, writer.attempt.stage
    )
    for name, file in files.items():
        writer.attempt.set(DEAD_LETTERS + name, file)


def blanked(
    lake: Lake, source: str, entry: str, stored: DeadLetterFile, keys: Sequence[Sequence[str]]
) -> ReplaceDeadLetters | None:
    """Write a file anew, with just the offsets of the messages that mention one of these keys."""
    messages, reasons = _stored(lake, stored)
    found = np.zeros(len(messages), np.bool_)
    for key in keys:
        found |= np.all([_mentions(messages, part) for part in key], axis=0)
    if not found.any():
        return None
    files = _write(lake, source, messages, reasons, stored.seq, found, lambda path: path)
    return ReplaceDeadLetters((), entry, files)


def _mentions(messages: Messages, text: str) -> Mask:
    """Find the messages with this word, plain or escaped as in JSON. They need not be UTF-8."""
    listed = {text, *(json.dumps(text, ensure_ascii=each)[1:-1] for each in (False, True))}
    either = b"|".join(re.escape(each.encode()) for each in listed)
    word = re.compile(rb"(?<!\w)(?:%s)(?!\w)" % either, re.IGNORECASE)
    pairs = zip(messages.key.to_pylist(), messages.value.to_pylist(), strict=True)
    return np.array([any(map(word.search, filter(None, pair))) for pair in pairs], np.bool_)


def _write(
    lake: Lake,
    source: str,
    messages: Messages,
    reasons: Texts,
    seq: int,
    masked: Mask,
    stage: Callable[[str], str],
) -> dict[str, DeadLetterFile]:
    """Write dead letters. The `masked` ones go to a file of their own, without their bytes."""
    files = {}
    for bare, which in ((True, masked), (False, ~masked)):
        if which.any():
            name, chosen, why = secrets.token_hex(8), messages[which], reasons[which].tolist()
            path = f"{layout.source_log(source)}/dead-letters/{name}.parquet"
            file = write_file(lake, [_table(chosen, why, bare)], _FIELDS, 0, path, stage(path))
            files[name] = DeadLetterFile(file, seq, _summary(chosen, why), bare)
    return files


def _table(messages: Messages, reasons: list[str], masked: bool) -> pa.Table:
    numbers = np.array([number for _, number in messages.partitions])[messages.partition]
    columns = {"topic": messages.topics(), "reason": pa.array(reasons)}
    columns |= {"partition": numbers, "offset": messages.offset, "timestamp": messages.timestamp}
    if not masked:
        columns |= {"key": messages.key, "value": messages.value}
    return pa.table(columns)


def _summary(messages: Messages, reasons: list[str]) -> tuple[DeadLetters, ...]:
    causes = list(zip(messages.partition.tolist(), reasons, strict=True))
    counts = Counter(causes)
    listed = list(counts)[:_CAUSES]
    counts[listed[-1]] += len(causes) - sum(counts[cause] for cause in listed)
    firsts = (causes.index(cause) for cause in listed)
    return tuple(
        DeadLetters(*messages.place(at), int(messages.offset[at]), reasons[at], counts[causes[at]])
        for at in firsts
    )


def replay_file(tables: TopicTables, entry: str, file: DeadLetterFile) -> None:
    """Take in what can now be read of one file, and set the rest aside again."""
    writer, settings, lake = tables.writer, tables.settings, tables.writer.lake
    stored = _stored(lake, file)[0]
    if file.masked:
        stored = _fetched(Cluster(settings), settings.group_of(tables.name), stored)
    memory = load_recent(lake.store, load_state(writer.source)).memory
    memory.deleting = set()
    tables.unfiltered = memory.version is not None
    reader = format_module(settings.format).Reader(lake.config, tables.name, memory)
    for messages, parsed in reader.read(stored):
        wanted = partial(_not_overtaken, tables, messages, parsed.source_ts, file.seq)
        batch = MessageBatch(tables, reader, messages, parsed, frozenset(), frozenset(), wanted)
        batch.write(np.zeros(len(messages), np.bool_))
        if settings.snapshot_from:
            tables.invalidate({each.table for each in parsed.images}, "dead letters were replayed")
        set_aside(writer, messages, parsed.faults, file.seq)
    ReplaceDeadLetters((), entry, {}).apply(tables)


def _stored(lake: Lake, stored: DeadLetterFile) -> tuple[Messages, Texts]:
    table = read_file(lake, stored.file, _FIELDS)
    topic, number, offset, timestamp, reason, key, value = (
        each.combine_chunks() for each in table.columns
    )
    places = list(map(Partition, topic.to_pylist(), number.to_pylist()))
    index = {place: at for at, place in enumerate(dict.fromkeys(places))}
    partition = np.array([index[place] for place in places])
    parts = ints(offset), ints(timestamp), key, value, np.zeros(len(places), np.bool_)
    return Messages(list(index), partition, *parts), np.array(reason.to_pylist(), object)


def _fetched(cluster: Cluster, group: str, wanted: Messages) -> Messages:
    pieces = []
    with TopicReader(cluster, group) as reader:
        for stretch in wanted.stretches():
            index, offsets = int(wanted.partition[stretch.start]), wanted.offset[stretch]
            partition, count = wanted.partitions[index], 0
            first = max(int(offsets[0]), cluster.offsets([partition], "earliest")[partition])
            for batch in reader.read({partition: first}, {partition: int(offsets[-1]) + 1}):
                pieces.append(batch[np.isin(batch.offset, offsets)])
                pieces[-1].partitions, pieces[-1].partition[:] = wanted.partitions, index
                count += len(pieces[-1])
            if count < len(offsets):
                raise CdcError(
                    f"Kafka no longer has offset {offsets[0]} of {partition.topic} partition "
                    f"{partition.number}, and the lake kept no copy. "
                    "Give these messages up with: cdc-assets unreadable --discard"
                )
    return joined(pieces)


def _not_overtaken(
    tables: TopicTables, messages: Messages, times: Ints, since: int, changes: Changes
) -> Mask:
    """Pick the changes whose keys no later message has written."""
    writer, order = tables.writer, tables.order(changes.table)
    lake, table = writer.lake, writer.source.table(writer.tables[changes.table].id)
    wanted = np.ones(len(changes.op), np.bool_)
    if table is None:
        return wanted
    stream, schema = Stream(lake, table), writer.schema(changes.table)
    entries = stream.entries(since)
    for entry in entries:
        if isinstance(entry, Reset) and entry.reason.cause not in (Cause.NEW, Cause.CREATED):
            # The entry's own time is when it was captured, which may be after later messages.
            moment = order.reset.ts if order.reset else entry.ts
            wanted &= times[changes.event] > moment
            if (times[changes.event] == moment).any():
                tables.mark(changes.table, "a dead letter may be older or newer than its reset")
            if order.handed_to and not wanted.all():
                tables.mark(order.handed_to, f"a dead letter has its old name, {changes.table}")
    sets = [entry for entry in entries if isinstance(entry, ChangeSet)]
    if not schema.key or not sets:
        return wanted
    own = {
        SEQ.name: pa.array(np.arange(len(wanted))),
        FILE.name: messages.places().take(changes.event),
        POS.name: pa.array(messages.offset[changes.event]),
        SOURCE_TS.name: pa.array(times[changes.event], pa.timestamp("us", "UTC")),
    }
    fields = [SEQ, FILE, POS, SOURCE_TS, *schema.key_fields]
    rows = laid_out(stored_columns(lake, schema, changes.rows) | own, fields, len(wanted))
    with DuckDB(lake) as engine:
        overtaken = engine.rows(
            f"SELECT old._cdc_seq FROM {engine.load([rows], fields)} AS old "
            f"SEMI JOIN ({select.changes(engine, stream, sets, schema, since)}) AS new "
            f"ON {same(schema.key_fields, 'old', 'new')} "
            "AND CASE WHEN old._cdc_file = new._cdc_file "
            "THEN new._cdc_pos > old._cdc_pos ELSE new._cdc_source_ts > old._cdc_source_ts END"
        )
    wanted[[row for (row,) in overtaken]] = False
    # Half an update, which moved a key, is a delete or an insert.
    before = np.flatnonzero(changes.op == UPDATE_BEFORE)
    halved = before[wanted[before] != wanted[before + 1]]
    changes.op = changes.op.copy()
    changes.op[halved], changes.op[halved + 1] = DELETE, INSERT
    return wanted
