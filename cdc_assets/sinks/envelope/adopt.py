"""Going on where an existing envelope table ends."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from cdc_assets.config.base import suggest
from cdc_assets.config.envelope import EnvelopeSink
from cdc_assets.errors import CdcError, ConfigError, missing_extra
from cdc_assets.lake import Lake
from cdc_assets.model.gtid import GtidSet
from cdc_assets.sources import source_of
from cdc_assets.storage.stores import Store, open_store

if TYPE_CHECKING:
    import pyarrow as pa

_ROW_EVENTS = ("insert", "update", "delete")


class Ending(Struct):
    """Where the table ends. NiFi may have been stopped inside its last transaction."""

    # By server, the number of the last transaction that the table has in full, or in part.
    whole: dict[str, int]
    begun: dict[str, int]
    # By "database.table", how many rows of that last transaction it has.
    rows: dict[str, int]
    sequence_id: int
    timestamp: int
    # The lake's rows after this `_cdc_seq` are known to be new. None until capture gets there.
    until: int | None = None

    def new_rows(self, events: "pa.Table", table: str) -> "pa.Table":
        """Pick those of one table's next events that the adopted table lacks."""
        import numpy as np

        from cdc_assets.sinks.envelope.rows import split_gtids

        if not len(events) or (self.until is not None and events["seq"][0].as_py() > self.until):
            return events
        origins, numbers = (
            each.to_numpy(zero_copy_only=False) for each in split_gtids(events["gtid"])
        )
        # A row that was read again has no GTID.
        old = events["gtid"].is_null().to_numpy() & (
            events["timestamp"].to_numpy() <= self.timestamp
        )
        last = np.zeros(len(events), np.bool_)
        for origin, begun in self.begun.items():
            old |= (origins == origin) & (numbers <= self.whole[origin])
            last |= (origins == origin) & (numbers <= begun) & ~old
        extra = events["extra"].to_numpy()
        had, counted = self.rows.get(table, 0), np.cumsum(last & ~extra)
        self.rows[table] = max(had - int(counted[-1]), 0)
        return events.filter(~(old | (last & (counted + extra <= had))))


@dataclass
class _Transaction:
    tops: dict[str, int]
    ids: dict[str, set[int]] = field(default_factory=dict)


def as_set(tops: dict[str, int]) -> GtidSet:
    return GtidSet({origin: [(1, top)] for origin, top in tops.items() if top})


def first_gtids(lake: Lake, source: str) -> str | None:
    """Find where a new source must begin, so that the adopting sinks miss nothing."""
    starts = [
        ending(open_store(sink.url, lake.config)).whole
        for sink in lake.config.sinks.values()
        if isinstance(sink, EnvelopeSink) and sink.adopt and adopted_source(lake, sink) == source
    ]
    if not starts:
        return None
    return str(
        as_set({origin: min(each.get(origin, 0) for each in starts) for origin in starts[0]})
    )


def adopted_source(lake: Lake, sink: EnvelopeSink) -> str:
    names = [
        name for name in lake.config.sources if source_of(lake.config, name).has_binlog_positions
    ]
    chosen = [name for name in names if sink.adopt in (True, name)]
    if len(chosen) != 1:
        raise ConfigError(
            f"`adopt` must name the MySQL source that NiFi read. {suggest(str(sink.adopt), names)}"
        )
    return chosen[0]


def days(store: Store) -> list[str]:
    return sorted(name.removeprefix("dt=") for name in store.names("") if name.startswith("dt="))


def data_files(store: Store, folder: str) -> list[str]:
    # Hive skips the others too. NiFi writes a file under such a name until it is whole.
    return [f"{folder}/{name}" for name in store.names(folder) if name[0] not in "._"]


def ending(store: Store) -> Ending:
    """Find where the table ends, from its last two days: times are not quite in order."""
    # The two largest GTID sets, by how many transactions they hold.
    latest: dict[int, _Transaction] = {}
    sequence_id = timestamp = -1
    text, transaction, full_days = None, None, 0
    for day in reversed(days(store)):
        found = False
        for row in _rows(store, f"dt={day}"):
            found = True
            sequence_id = max(sequence_id, row["cdc_sequence_id"])
            timestamp = max(timestamp, row["timestamp"])
            if row["binlog_gtidset"] != text:
                text = row["binlog_gtidset"]
                transaction = _place(latest, text or "")
            if transaction and row["type"] in _ROW_EVENTS:
                table = f"{row['database']}.{row['table_name']}"
                transaction.ids.setdefault(table, set()).add(row["cdc_sequence_id"])
        if found:
            full_days += 1
        if full_days == 2:
            break
    if not latest:
        what = "rows with a binlog_gtidset" if full_days else "dt=... folders with rows"
        raise CdcError(
            f"There is nothing to adopt: {store.url()} has no {what}. Correct the sink's url, or "
            "leave `adopt` out and begin a new table in an empty folder."
        )
    last, before = latest[max(latest)], latest[min(latest)]
    # The last transaction is the newest of a server whose number has moved.
    whole = {
        origin: top - 1 if before is last or before.tops.get(origin) != top else top
        for origin, top in last.tops.items()
    }
    rows = {table: len(ids) for table, ids in last.ids.items()}
    return Ending(whole, last.tops, rows, sequence_id, timestamp)


def _place(latest: dict[int, _Transaction], text: str) -> _Transaction | None:
    tops = {origin: runs[-1][1] for origin, runs in GtidSet.parse(text).runs.items()}
    if size := sum(tops.values()):
        latest.setdefault(size, _Transaction(tops))
    if len(latest) > 2:
        del latest[min(latest)]
    return latest.get(size)


def _rows(store: Store, folder: str) -> Iterator[dict[str, Any]]:
    try:
        import fastavro
    except ImportError:
        raise missing_extra("The envelope's `adopt`", "avro") from None

    for path in data_files(store, folder):
        data = store.read(path)
        try:
            row: Any
            for row in fastavro.reader(io.BytesIO(data)) if data else ():
                yield {
                    **dict.fromkeys(("binlog_gtidset", "database", "table_name")),
                    **row,
                    **{key: int(row[key]) for key in ("cdc_sequence_id", "timestamp")},
                    "type": row["type"],
                }
        except (ValueError, EOFError, KeyError, TypeError, IndexError, StopIteration):
            raise CdcError(
                f"{store.url(path)} is not a whole Avro file of the NiFi flow's "
                "columns. Stop the flow, and move that file away."
            ) from None
