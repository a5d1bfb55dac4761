"""Writing a batch of parsed messages to the streams, in the source's order."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cdc_assets.kafka.formats.reading import FormatReader, Images, Notice, Parsed
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import Ints, Mask, Messages, runs
from cdc_assets.model.days import now
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import Block, Changes
from cdc_assets.model.stream import Cause
from cdc_assets.sources.kafka.rows import convert, merged, taken
from cdc_assets.sources.kafka.statements import TopicDdl
from cdc_assets.sources.kafka.tables import TopicTables


@dataclass(eq=False)
class _Group:
    images: Images
    # Each image's message's place in the source's order.
    place: Ints
    written: int = 0


@dataclass
class MessageBatch:
    tables: TopicTables
    reader: FormatReader
    messages: Messages
    parsed: Parsed
    # The topics with all their messages in one partition, and those read from their beginning.
    ordered: frozenset[str]
    whole: frozenset[str]
    # Picks the changes that are still wanted, when old messages are replayed.
    wanted: Callable[[Changes], Mask] | None = None

    def write(self, skipped: Mask) -> None:
        """Write all but these messages. Those that do not fit are added to `parsed.faults`."""
        self._order = _source_order(self.messages, self.parsed)
        self._place = np.argsort(self._order)
        self._waiting: dict[_Group, None] = {}
        self._flushed = 0
        skipped = skipped | self._refused()
        notices = [notice for notice in self.parsed.notices if not skipped[notice.message]]
        steps: list[tuple[int, Notice | tuple[_Group, int]]] = [
            (int(self._place[notice.message]), notice) for notice in notices
        ]
        steps += self._runs(skipped, np.sort([place for place, _ in steps]))
        # The groups that are known to fit their tables.
        fitting: set[_Group] = set()
        for place, step in sorted(steps, key=lambda step: step[0]):
            if isinstance(step, Notice):
                ts = int(self.parsed.source_ts[step.message])
                ddl = TopicDdl(self.tables, ts)
                if found := ddl.effects(step):
                    self._flush(place)
                    self.tables.writer.advance(min(ts, now()))
                    ddl.apply(found)
                    fitting.clear()
                continue
            group, ts = step
            self._waiting[group] = None
            if group not in fitting:
                version = self._version(group.images.table)
                fits = self._admit(group.images, ts, place)
                if version and version != self._version(group.images.table):
                    fitting.clear()
                if fits:
                    fitting.add(group)
        self._flush(len(self.messages))

    def _version(self, name: TableName) -> int:
        table = self.tables.followed(name)
        return table.schema if table else 0

    def _refused(self) -> Mask:
        refused = np.zeros(len(self.messages), np.bool_)
        refused[list(self.parsed.faults)] = True
        return refused

    def _runs(self, skipped: Mask, notices: Ints) -> Iterator[tuple[int, tuple[_Group, int]]]:
        """Yield each table's runs of alike messages: where each begins, and its newest time."""
        by_table: dict[TableName, list[_Group]] = defaultdict(list)
        for images in self.parsed.images:
            kept = np.flatnonzero(~skipped[images.message])
            kept = kept[np.argsort(self._place[images.message[kept]], kind="stable")]
            if len(kept) < len(images.op) or (np.diff(kept) < 0).any():
                images = images[kept]
            if len(kept):
                by_table[images.table].append(_Group(images, self._place[images.message]))
        times = self.parsed.source_ts[self._order]
        for groups in by_table.values():
            place = np.concatenate([group.place for group in groups])
            index = np.repeat(np.arange(len(groups)), [len(group.place) for group in groups])
            order = np.argsort(place, kind="stable")
            place, index = place[order], index[order]
            starts = [
                run.start for run in runs(np.searchsorted(notices, place) * len(groups) + index)
            ]
            newest = np.maximum.reduceat(times[place], starts).tolist()
            for at, which, ts in zip(
                place[starts].tolist(), index[starts].tolist(), newest, strict=True
            ):
                yield at, (groups[which], ts)

    def _admit(self, images: Images, ts: int, place: int) -> bool:
        name, names = images.table, {name.lower() for name in images.wires}
        key = self.tables.chosen_key(name) or images.key
        if self.tables.followed(name):
            names |= {column.name.lower() for column in self.tables.definition(name).columns}
            names |= self.tables.history(name).renamed.keys()
        if not 0 < len(names) <= MAX_COLUMNS:
            reason = f"it would give {name} no columns, or over {MAX_COLUMNS}"
        elif not all(each and "\0" not in each for each in (*names, *name)):
            reason = "a name in it is empty or has a NUL character"
        elif not {column.lower() for column in key} <= names:
            reason = f"it lacks the key of {name}, which is {', '.join(key)}"
        else:
            topic = self.messages.topic(images.message[0])
            return self.tables.admit(
                images,
                ts,
                ordered=topic in self.ordered,
                first=topic in self.whole,
                flush=partial(self._flush, place),
            )
        self.parsed.refuse(images.message, reason)
        return True

    def _flush(self, end: int) -> None:
        """Write the rows of the messages before this place."""
        start, self._flushed = self._flushed, end
        pieces = []
        for group in [group for group in self._waiting if group.place[group.written] < end]:
            rows = slice(group.written, int(np.searchsorted(group.place, end)))
            name, group.written = group.images.table, rows.stop
            if rows.stop == len(group.place):
                del self._waiting[group]
            if self.tables.followed(name):
                schema, history = self.tables.writer.schema(name), self.tables.history(name)
                pieces.append(
                    convert(group.images[rows], schema, history, self.reader, self.parsed)
                )
            elif (table := self.tables.writer.tables.get(name)) and not (
                table.retired and table.retired.cause is Cause.DROPPED
            ):
                reason = f"it came after {name} was {table.retired}"
                self.parsed.refuse(group.images.message[rows], reason)
        if self.parsed.faults:
            refused = self._refused()
            pieces = [taken(piece, ~refused[piece.event]) for piece in pieces]
        if self.wanted:
            pieces = [taken(piece, self.wanted(piece)) for piece in pieces]
        if pieces := [piece for piece in pieces if len(piece.op)]:
            self._append(pieces, self._order[start:end], start)

    def _append(self, pieces: list[Changes], messages: Ints, start: int) -> None:
        # A message's images are all in one piece, where they are neighbours.
        counts = np.zeros(len(messages), np.int64)
        for piece in pieces:
            piece.event = (self._place[piece.event] - start).astype(np.int32)
            np.add.at(counts, piece.event, 1)
        ends = np.cumsum(counts)
        by_table: dict[TableName, list[Changes]] = defaultdict(list)
        for piece in pieces:
            later = np.cumsum(counts[piece.event] * (np.diff(piece.event, prepend=-1) != 0))
            piece.ordinal = ends[piece.event] - later + np.arange(len(later))
            by_table[piece.table].append(piece)
        times = np.where(counts > 0, self.parsed.source_ts[messages], 0)
        block = Block(
            int(ends[-1]),
            [merged(each) for each in by_table.values()],
            times,
            self.parsed.gtid.take(messages),
            self.messages.places().take(messages),
            self.messages.offset[messages],
        )
        self.tables.writer.append(block, now())
        self.tables.untouched -= by_table.keys()
        for changes in block.tables:
            if times[changes.event].min() < self.tables.history(changes.table).read_by:
                self.tables.remember(changes.table, read_by=0)
                self.tables.invalidate(
                    [changes.table], "it has no key, and was read ahead of the topic"
                )


def _source_order(messages: Messages, parsed: Parsed) -> Ints:
    """Order by the source's time and position, but never against the order of a partition."""
    stretches = messages.stretches()
    if len(stretches) < 2:
        return np.arange(len(messages))
    rank = np.argsort(np.lexsort([*reversed(parsed.order), parsed.source_ts]))
    for stretch in stretches:
        np.maximum.accumulate(rank[stretch], out=rank[stretch])
    return np.argsort(rank, kind="stable")
