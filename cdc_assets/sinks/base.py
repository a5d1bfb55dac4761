"""What a sink is given: the tables that it is behind on, and where it begins in each."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Protocol
from zoneinfo import ZoneInfo

from msgspec import Struct

from cdc_assets.config.base import require_known
from cdc_assets.errors import ConfigError, Fault
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import end_of, now, to_datetime, to_micros
from cdc_assets.model.schema import Column
from cdc_assets.model.stream import ChangeSet, Progress, Reset, Table
from cdc_assets.storage.log import Commit, Key, Log

if TYPE_CHECKING:
    import pyarrow as pa

_BEGAN = Key("began", dict[str, int])
# A digest of the destination as cdc.yaml names it, and what it turned out to be.
_ADDRESS, _PLACE = Key("address", str), Key("place", str)


class Position(Struct, frozen=True, omit_defaults=True):
    """A sink's place in one table's stream. The sink commits it together with its data."""

    # Everything up to here is delivered.
    seq: int = 0
    # The sink has the table's earlier rows, or does without them: a reset is now a difference.
    loaded: bool = False
    # How many rows are delivered of the snapshot or difference that comes next.
    rows: int = 0


POSITIONS = Key("position/", Position)


@dataclass(frozen=True)
class Backlog:
    rows: int
    # As stored in the lake.
    bytes: int
    # The `_cdc_ts` of the oldest entry. None if nothing is pending.
    since: int | None
    resets: int


@dataclass(frozen=True)
class Keys:
    """Some keys, as one version of a table's schema stores them."""

    columns: Sequence[Column]
    # A row for each key, with the first field of each column.
    values: "pa.Table"

    @staticmethod
    def blind(column: Column) -> bool:
        """Tell whether, to MySQL, keys that differ only in case may be the same row's."""
        text = column.type.lake.name == "text" and not column.mask
        return text and (column.type.collation or "").endswith("_ci")


@dataclass(frozen=True)
class Erasure:
    """Rows that the lake no longer has, in any file of this table."""

    table: Table
    # By schema version.
    keys: Mapping[int, Keys]


def consumer_name(sink: str) -> str:
    """Give the name that the sink's progress is saved under."""
    return f"sink-{sink}"


def check_settings_fence(lake: Lake) -> None:
    """Stop a delivery if the masks have changed since its run began. It costs one look at the log.

    A destination has no log of the lake's, whose commit the fence could refuse.
    """
    lake.root.refresh()
    lake.fence.check()


class SinkConnection(Protocol):
    def close(self) -> None: ...


# By sink, what a process that delivers again and again keeps open in between.
Connections = dict[str, SinkConnection]


class Feed:
    """One run of one sink. The streams end where they did when the lake was last refreshed."""

    def __init__(
        self,
        lake: Lake,
        name: str,
        only: Collection[str] = (),
        connections: Connections | None = None,
    ) -> None:
        require_known("sink", name, lake.config.sinks)
        self.connections = connections
        self.lake = lake
        self.name = name
        self.settings = lake.config.sinks[name]
        self.consumer = Consumer(lake, consumer_name(name))
        # A dropped table still has its last entries to deliver.
        self.tables = [
            table
            for table in lake.tables(only=only, retired=True)
            if table.schema and self.settings.selects(table.name)
        ]
        # This run's outcome, by table id.
        self.rows: Counter[str] = Counter()
        self.faults: dict[str, Fault] = {}

    @cached_property
    def log(self) -> Log:
        """The sink's own log in the lake. Its "began", "address" and "place" are the feed's."""
        return self.lake.log(layout.sink_log(self.name))

    def pending(self) -> list[Table]:
        """List the tables that may have something new. The sink's own positions decide."""
        return [table for table in self.tables if table.seq > self.consumer.position(table).seq]

    def backlog(self) -> Backlog:
        entries = [
            entry
            for table in self.pending()
            for entry in Stream(self.lake, table).entries(self.consumer.position(table).seq)
        ]
        files = [file for entry in entries if isinstance(entry, ChangeSet) for file in entry.files]
        times = (entry.first_ts if isinstance(entry, ChangeSet) else entry.ts for entry in entries)
        return Backlog(
            sum(file.rows for file in files),
            sum(file.size for file in files),
            min(times, default=None),
            sum(isinstance(entry, Reset) for entry in entries),
        )

    @property
    def moved(self) -> bool:
        """Whether cdc.yaml names another destination than at the last run."""
        return self.log.get(_ADDRESS) != self._address

    def settle(self, place: str) -> None:
        """Note the destination. If it is really another, the sink starts again from `start`."""
        another = self.log.get(_PLACE) not in (None, place)
        if another:
            self.consumer.put(dict.fromkeys(self.consumer.progress))
            self.consumer.save()

        def change(commit: Commit) -> None:
            for table_id, _ in self.log.items(POSITIONS) if another else ():
                commit.set(POSITIONS + table_id, None)
            commit.set(_ADDRESS, self._address)
            commit.set(_PLACE, place)

        self.log.update(change)

    def begin(self) -> None:
        """Fix what `start: latest` means, once. A table that is made later is then sent whole."""
        self.check_start()
        if self.settings.start == "latest":
            sources = map(self.lake.source_by_id, self.lake.source_ids().values())
            self.log.set_once(_BEGAN, {source.id: source.checkpoint.seq for source in sources})

    def check_start(self) -> None:
        """Refuse a new sink whose `start` lies before the changes that the lake has."""
        if self._start_ts is None or any(each.seq for each in self.consumer.progress.values()):
            return
        earliest = max((_complete_from(Stream(self.lake, each)) for each in self.tables), default=0)
        if self._start_ts < earliest:
            moment = to_datetime(earliest + 999_999).replace(microsecond=0).isoformat()
            raise ConfigError(
                f"sinks.{self.name}.start is before the first changes that the lake has.",
                f"The earliest time that works is {moment}. For all that it has, write: earliest",
            )

    def start(self, table: Table) -> Position:
        """Find where `start` puts the sink in a table that it has no position for."""
        if self._start_ts is not None:
            return Position(Stream(self.lake, table).seq_at(self._start_ts - 1))
        began = self.log.get(_BEGAN) if self.settings.start == "latest" else None
        return Position(min(table.seq, (began or {}).get(table.source, 0)))

    @cached_property
    def _start_ts(self) -> int | None:
        if not isinstance(start := self.settings.start, datetime):
            return None
        zone = start.tzinfo or ZoneInfo(self.lake.config.lake.timezone)
        return to_micros(start.replace(tzinfo=zone))

    @cached_property
    def _address(self) -> str:
        return hashlib.sha256(self.settings.address.encode()).hexdigest()[:16]

    def note(self, seqs: Mapping[str, int], rows: Mapping[str, int] | None = None) -> None:
        """Save after a commit, by table id, how far the sink is and how many rows that added."""
        added, before = Counter(rows), self.consumer.progress
        self.rows += added
        for table_id, seq in seqs.items():
            total = before.get(table_id, Progress()).rows + added[table_id]
            self.consumer.put({table_id: Progress(seq, now(), total)})
        self.consumer.save()

    def fail(self, tables: Collection[Table], fault: Fault) -> None:
        """Leave these tables where they are, with the reason for `status` to show."""
        for table in tables:
            self.faults[table.id] = fault
            self.consumer.fail(table, fault.text)
        self.consumer.save()


def _complete_from(stream: Stream) -> int:
    """Find the time from which the lake has every change of a table's source that it took in."""
    horizon = stream.archive.horizon
    return end_of(horizon.dt, stream.archive.zone) if horizon else stream.source.checkpoint.first_ts
