"""Rows that come after something that was later in the source, on another partition or again."""

from dataclasses import dataclass

import numpy as np

from cdc_assets.kafka.formats.reading import Images
from cdc_assets.kafka.messages import Ints, Mask
from cdc_assets.kafka.ordering import OFFSET_BITS, Order, Timeline
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import INSERT, Changes
from cdc_assets.sources.kafka.columns import matched
from cdc_assets.sources.kafka.tables import TopicTables


@dataclass
class LateRows:
    """Judges a batch's rows by their tables' `TableOrder`, and keeps that up to date."""

    tables: TopicTables
    timeline: Timeline

    def outdated(self, name: TableName, messages: Ints) -> Mask:
        """Mark the rows that a TRUNCATE, DROP or RENAME has taken from the table since."""
        reset = self.tables.order(name).reset
        if reset is None:
            return np.zeros(len(messages), np.bool_)
        return np.asarray(self.timeline.compare(messages, reset) == Order.BEFORE)

    def problems(self, images: Images) -> dict[TableName, str]:
        """Find the tables that these rows may leave wrong, by where they stand, and say why."""
        tables, name, messages = self.tables, images.table, images.message
        order, found = tables.order(name), {}
        if order.reset:
            known = self.timeline.compare(messages, order.reset)
            if order.handed_to and (known <= Order.UNSURE).any():
                found[order.handed_to] = f"a row of it came under its old name, {name}"
            if (known == Order.UNSURE).any():
                found[name] = "a row of it may be older than its last TRUNCATE, CREATE or RENAME"
            messages = messages[known != Order.BEFORE]
        if not len(messages) or not tables.followed(name):
            return found
        reused = order.name_reused
        if reused and (self.timeline.compare(messages, reused) <= Order.UNSURE).any():
            found[name] = "a row of it came after a column's name was given to another column"
        restarted = order.last_row and self.timeline.positions.restarts[messages[0]]
        if restarted and self.timeline.order(messages[0], order.last_row) in (
            Order.AFTER,
            Order.UNSURE,
        ):
            found.pop(name, None)
            if not tables.is_empty(name):
                found[name] = "its producer took another snapshot, which tells of no deleted row"
            # The positions that follow may be those of another log.
            place = self.timeline.place(messages[0])
            tables.note(name, last_row=place, last_removal=None, reset=None, reshaped=place)
            tables.note(name, name_reused=None, statement=None)
        return found

    def by_key(self, images: Images) -> bool:
        """Tell whether Kafka keeps each row's changes in order, by having them on one partition."""
        definition, history = (
            self.tables.definition(images.table),
            self.tables.history(images.table),
        )
        key = {name.lower() for name in definition.key}
        return bool(key) and matched(images.key, definition, history).keys() <= key

    def record(self, changes: Changes, messages: Ints, *, by_key: bool) -> str | None:
        """Note the places of written rows. Returns why their order matters, if it does."""
        name, timeline = changes.table, self.timeline
        order, removals = self.tables.order(name), messages[changes.op != INSERT]
        why = None
        if not by_key and self._out_of_order(name, messages, changes.op != INSERT):
            why = "its rows came late or again, and have no key that would keep them in order"
        first, last = self._ends(messages)
        fields = {}
        if not order.first_row or timeline.order(first, order.first_row) <= Order.UNSURE:
            fields["first_row"] = timeline.place(first)
        known, place = timeline.order(last, order.last_row), timeline.place(last)
        # Within one partition, a lower position at a later time is that of a new log.
        new_log = (
            known is Order.UNSURE and order.last_row and order.last_row.partition == place.partition
        )
        if known > Order.UNSURE or new_log:
            fields["last_row"] = place
        if (
            len(removals)
            and not by_key
            and timeline.order(removals[-1], order.last_removal) > Order.UNSURE
        ):
            fields["last_removal"] = timeline.place(removals[-1])
        if fields:
            self.tables.note(name, **fields)
        return why

    def _ends(self, messages: Ints) -> tuple[int, int]:
        """Find the earliest and the latest of some messages, in the log of the last to come."""
        given = self.timeline.positions
        if not given.position[messages[-1]] % 2**OFFSET_BITS:
            return int(messages[0]), int(messages[-1])
        log = given.log[messages] ^ given.server[messages]
        first, own = messages[log == log[0]], messages[log == log[-1]][::-1]
        return int(first[np.argmin(given.position[first])]), int(
            own[np.argmax(given.position[own])]
        )

    def _out_of_order(self, name: TableName, messages: Ints, removals: Mask) -> bool:
        timeline, order = self.timeline, self.tables.order(name)
        given = timeline.positions
        # Only a position in the source's log can show this. A snapshot's rows are in no order.
        placed = (given.position[messages] % 2**OFFSET_BITS != 0) & ~given.restarts[messages]
        messages, removals = messages[placed], removals[placed]
        position, log = given.position[messages], given.log[messages] ^ given.server[messages]
        if ((np.diff(position) < 0) & (np.diff(log) == 0)).any():
            return True
        if (
            order.last_removal
            and (timeline.compare(messages, order.last_removal) == Order.BEFORE).any()
        ):
            return True
        if order.last_row is None:
            return False
        late = timeline.compare(messages, order.last_row) == Order.BEFORE
        partitions = np.unique(timeline.messages.partition[messages[late]])
        again = order.last_row.partition in (
            str(timeline.messages.partitions[each]) for each in partitions
        )
        return again or bool((late & removals).any())
