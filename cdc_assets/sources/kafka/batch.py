"""Writing a batch of parsed messages to the streams, in the source's order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cdc_assets.kafka.formats.reading import Bootstrap, FormatReader, Images, Notice, Parsed
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import Ints, Mask, Messages, pick, runs
from cdc_assets.kafka.ordering import Timeline
from cdc_assets.model.days import now
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import Block, Changes
from cdc_assets.model.stream import Cause
from cdc_assets.sources.kafka.admission import admit, mask_twin
from cdc_assets.sources.kafka.cascades import mark_cascades
from cdc_assets.sources.kafka.columns import matched, names_of
from cdc_assets.sources.kafka.late_rows import LateRows
from cdc_assets.sources.kafka.lossy_values import LossyValue, LossyValues
from cdc_assets.sources.kafka.rows import convert, merged, taken
from cdc_assets.sources.kafka.statements import TopicDdl
from cdc_assets.sources.kafka.tables import TopicTables, is_partial

_RENAME = "RENAME TABLE "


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

    def write(self, skipped: Mask, unsure: Mask | None = None) -> None:
        """Write all but these messages. Those that do not fit are added to `parsed.faults`.

        `unsure` are the skipped ones that may not be repeats after all.
        """
        parsed = self.parsed
        self._timeline = Timeline(self.messages, parsed.source_ts, parsed.positions)
        self._late = LateRows(self.tables, self._timeline)
        self._lossy = LossyValues(self.tables, self.reader, parsed)
        self._order = self._timeline.sorted(parsed.order)
        self._place = np.argsort(self._order)
        self._waiting: dict[_Group, None] = {}
        self._flushed = 0
        skipped = skipped | self._refused()
        events: list[Notice | Bootstrap] = [*self._notices(skipped), *parsed.bootstraps]
        steps: list[tuple[int, Notice | Bootstrap | tuple[_Group, int]]] = [
            (int(self._place[each.message]), each) for each in events if not skipped[each.message]
        ]
        steps += self._runs(skipped, np.sort([place for place, _ in steps]))
        # The groups that are known to fit their tables.
        fitting: set[_Group] = set()
        coming = {images.table for images in parsed.images}
        for place, step in sorted(steps, key=lambda step: step[0]):
            if isinstance(step, Bootstrap):
                self._flush(place)
                self._bootstrap(step)
            elif isinstance(step, Notice):
                # Whether a statement is late goes by the rows that have been written.
                self._flush(place)
                ddl = TopicDdl(self.tables, step, self._timeline)
                if found := ddl.effects(coming):
                    self.tables.writer.advance(min(int(parsed.source_ts[step.message]), now()))
                    ddl.apply(found)
                    fitting.clear()
            else:
                group, newest = step
                self._waiting[group] = None
                if group not in fitting:
                    version = self._version(group.images.table)
                    fits = self._admit(group.images, newest, place)
                    if version and version != self._version(group.images.table):
                        fitting.clear()
                    if fits:
                        fitting.add(group)
        self._flush(len(self.messages))
        if unsure is not None and unsure.any():
            names = {each.table for each in parsed.images if unsure[each.message].any()}
            why = "it has no key, and equal rows came at one position: a repeat, or two changes"
            self.tables.invalidate([name for name in names if not self._has_key(name)], why)

    def _notices(self, skipped: Mask) -> list[Notice]:
        """List the statements. Debezium splits a RENAME of several tables, which this joins."""
        found: list[Notice] = []
        position = self.parsed.positions.position
        for notice in (each for each in self.parsed.notices if not skipped[each.message]):
            last = found[-1] if found and notice.unfiltered else None
            if not (
                last
                and all(each.sql.startswith(_RENAME) for each in (last, notice))
                and position[last.message] == position[notice.message] != 0
                and last.database == notice.database
            ):
                found.append(notice)
            # An equal piece is a redelivery.
            elif f" {(piece := notice.sql.removeprefix(_RENAME))}," not in f"{last.sql},":
                found[-1] = replace(last, sql=f"{last.sql}, {piece}")
        return found

    def _bootstrap(self, step: Bootstrap) -> None:
        tables, name = self.tables, step.table
        if not (table := tables.followed(name)):
            return
        # A bootstrap formats some values otherwise than later changes do, so without their types
        # those changes find their rows only by a key.
        matchable = tables.definition(name).key or tables.history(name).exact
        if step.finished and matchable and is_partial(table, Cause.BEGINNING_UNSEEN):
            tables.writer.set_incomplete(name, None)
        elif not step.finished and not tables.definition(name).key and not tables.is_empty(name):
            tables.invalidate([name], "it has no key, so a bootstrap has doubled its rows")

    def _version(self, name: TableName) -> int:
        table = self.tables.followed(name)
        return table.schema if table else 0

    def _refused(self) -> Mask:
        refused = np.zeros(len(self.messages), np.bool_)
        refused[list(self.parsed.faults)] = True
        return refused

    def _runs(self, skipped: Mask, notices: Ints) -> Iterator[tuple[int, tuple[_Group, int]]]:
        """Yield each table's runs of alike messages: where each begins, and its last message."""
        by_table: dict[TableName, list[_Group]] = defaultdict(list)
        for images in self.parsed.images:
            kept = np.flatnonzero(~skipped[images.message])
            kept = kept[np.argsort(self._place[images.message[kept]], kind="stable")]
            if len(kept) < len(images.op) or (np.diff(kept) < 0).any():
                images = images[kept]
            if len(kept):
                by_table[images.table].append(_Group(images, self._place[images.message]))
        for groups in by_table.values():
            place = np.concatenate([group.place for group in groups])
            index = np.repeat(np.arange(len(groups)), [len(group.place) for group in groups])
            order = np.argsort(place, kind="stable")
            place, index = place[order], index[order]
            starts = [
                run.start for run in runs(np.searchsorted(notices, place) * len(groups) + index)
            ]
            newest = self._order[np.maximum.reduceat(place, starts)].tolist()
            for at, which, last in zip(
                place[starts].tolist(), index[starts].tolist(), newest, strict=True
            ):
                yield at, (groups[which], last)

    def _admit(self, images: Images, newest: int, place: int) -> bool:
        name, tables = images.table, self.tables
        tables.take_over_twin(name)
        if not self.wanted and self._late.outdated(name, np.array([newest])).all():
            return False
        if images.tombstones and not self._has_key(name):
            return False
        names, key = {name.lower() for name in images.wires}, tables.key_for(images)
        if tables.followed(name):
            definition, history = tables.definition(name), tables.history(name)
            names |= names_of(definition) | matched(names, definition, history).keys()
            names |= history.renamed.keys()
        if not 0 < len(names) <= MAX_COLUMNS:
            reason = f"it would give {name} no columns, or over {MAX_COLUMNS}"
        elif not all(each and "\0" not in each for each in (*names, *name)):
            reason = "a name in it is empty or has a NUL character"
        elif not {column.lower() for column in key} <= names:
            reason = f"it lacks the key of {name}, which is {', '.join(key)}"
        elif refusal := mask_twin(tables, images, partial(self._flush, place)):
            reason = refusal
        else:
            topic = self.messages.topic(images.message[0])
            return admit(
                tables,
                images,
                self._timeline,
                newest,
                ordered=topic in self.ordered,
                first=topic in self.whole,
                flush=partial(self._flush, place),
            )
        self.parsed.refuse(images.message, reason)
        return True

    def _has_key(self, name: TableName) -> bool:
        tables = self.tables
        return bool(
            tables.chosen_key(name) or (tables.followed(name) and tables.definition(name).key)
        )

    def _flush(self, end: int) -> None:
        """Write the rows of the messages before this place."""
        start, self._flushed = self._flushed, end
        pieces, unkeyed = [], set()
        problems: dict[TableName, str] = {}
        lossy: list[tuple[TableName, LossyValue]] = []
        for group in [group for group in self._waiting if group.place[group.written] < end]:
            rows = slice(group.written, int(np.searchsorted(group.place, end)))
            name, group.written = group.images.table, rows.stop
            if rows.stop == len(group.place):
                del self._waiting[group]
            images = group.images[rows]
            if images.tombstones and not self._has_key(name):
                continue
            if not self.wanted:
                problems |= self._late.problems(images)
            if self.tables.followed(name):
                if (
                    not self.wanted
                    and (outdated := self._late.outdated(name, images.message)).any()
                ):
                    images = images[~outdated]
                if len(images.op):
                    schema, history = self.tables.writer.schema(name), self.tables.history(name)
                    pieces.append(convert(images, schema, history, self.reader, self.parsed))
                    if found := self._lossy.find(images, pieces[-1]):
                        lossy.append((name, found))
                    unkeyed |= set() if self._late.by_key(images) else {name}
            elif (table := self.tables.writer.tables.get(name)) and not (
                table.retired and table.retired.cause is Cause.DROPPED
            ):
                self.parsed.refuse(images.message, f"it came after {name} was {table.retired}")
        if self.parsed.faults:
            refused = self._refused()
            pieces = [taken(piece, ~refused[piece.event]) for piece in pieces]
        if self.wanted:
            pieces = [taken(piece, self.wanted(piece)) for piece in pieces]
        if pieces := [piece for piece in pieces if len(piece.op)]:
            messages = self._order[start:end]
            for changes in self._append(pieces, messages, start):
                by_key = changes.table not in unkeyed or bool(self.wanted)
                if why := self._late.record(changes, messages[changes.event], by_key=by_key):
                    problems[changes.table] = why
                if not self.parsed.logs_cascades:
                    mark_cascades(self.tables, changes)
        for name, why in problems.items():
            self.tables.invalidate(list(filter(self.tables.followed, [self._current(name)])), why)
        for name, found in lossy:
            if found.in_snapshot:
                self.tables.invalidate([name], found.reason)
            else:
                self.tables.mark(name, found.reason)

    def _current(self, name: TableName) -> TableName:
        """Follow the renames of a table."""
        seen = set()
        while (
            name not in seen and (table := self.tables.writer.tables.get(name)) and table.renamed_to
        ):
            seen.add(name)
            name = table.renamed_to
        return name

    def _append(self, pieces: list[Changes], messages: Ints, start: int) -> Sequence[Changes]:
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
            pick(self.parsed.gtid, messages),
            pick(self.messages.places(), messages),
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
        return block.tables
