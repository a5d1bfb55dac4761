"""The arrays that the scanning kernel works in."""

import struct
import uuid
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from cdc_assets.jit import Bytes
from cdc_assets.model.definition import TableName
from cdc_assets.model.gtid import GtidSet
from cdc_assets.mysql.binlog.chunks import Chunk, DamagedLog
from cdc_assets.mysql.binlog.kernels.gtids import MAX_ORIGIN
from cdc_assets.mysql.binlog.kernels.keys import BUCKETS, KEY, UNASKED, UNWANTED, WANTED
from cdc_assets.mysql.binlog.kernels.layout import Records
from cdc_assets.mysql.binlog.kernels.scanning import BUFFERED, DONE, MAP, SCAN, scan

# The tables that one statement and its triggers write.
_MAX_MAPS = 1 << 14


class EventBuffer(NamedTuple):
    """Rows events and savepoints, in log order, and the bytes that they point into."""

    store: Bytes
    entries: Records


class Scanner:
    def __init__(self) -> None:
        self.state: Any = np.zeros(1, SCAN)[0]
        self.state["keys"] = 1
        self._kept = np.empty(0, BUFFERED)
        self._store = np.empty(0, np.uint8)
        self._done = np.empty(0, DONE)
        self._maps = np.empty(_MAX_MAPS, MAP)
        self._buckets = np.zeros(BUCKETS, np.int64)
        self._keys = np.zeros(1, KEY)
        self._pool = np.empty(0, np.uint8)
        self._origin = np.empty(MAX_ORIGIN, np.uint8)
        self._table_maps: dict[int, tuple[TableName, bytes]] = {}

    def scan(self, chunk: Chunk) -> int:
        state, events, size = self.state, len(chunk.events) + 1, len(chunk.buffer)
        self._reserve(events, size)
        self._done = _grown(self._done, state["done"], events)
        self._keys = _grown(self._keys, state["keys"], events)
        self._pool = _grown(self._pool, state["pooled"], size)
        outputs = (self._kept, self._store, self._done, self._maps)
        keys = (self._buckets, self._keys, self._pool)
        return scan(state, chunk.buffer, chunk.events, *outputs, *keys, self._origin)

    @property
    def committed_bytes(self) -> int:
        return self._bytes_before(self.state["committed"])

    @property
    def uncommitted(self) -> EventBuffer:
        return EventBuffer(self._store, self._kept[self.state["committed"] : self.state["kept"]])

    def take(self, count: int) -> EventBuffer:
        """Get the first entries, which are valid until they are released."""
        return EventBuffer(self._store, self._kept[:count])

    def release(self, count: int) -> None:
        state, size = self.state, self._bytes_before(count)
        rest = self._kept[count : state["kept"]].copy()
        store = self._store[size : state["stored"]]
        state["kept"] = state["stored"] = 0
        state["committed"] = max(0, state["committed"] - count)
        self._append(store, rest, size)

    def cut(self, count: int) -> EventBuffer:
        """Remove and return the open transaction's entries after its first `count`."""
        state = self.state
        first = state["committed"] + count
        size = self._bytes_before(first)
        entries = self._kept[first : state["kept"]].copy()
        entries["start"] -= size
        entries["end"] -= size
        kept = EventBuffer(self._store[size : state["stored"]].copy(), entries)
        state["kept"], state["stored"] = first, size
        return kept

    def add(self, kept: EventBuffer) -> None:
        """Put what was cut into the open transaction."""
        self._append(kept.store, kept.entries, 0)

    def _append(self, store: Bytes, entries: Records, base: int) -> None:
        state = self.state
        self._reserve(len(entries), len(store))
        added = self._kept[state["kept"] : state["kept"] + len(entries)]
        added[:] = entries
        added["start"] += state["stored"] - base
        added["end"] += state["stored"] - base
        self._store[state["stored"] : state["stored"] + len(store)] = store
        state["kept"] += len(entries)
        state["stored"] += len(store)

    def _reserve(self, events: int, size: int) -> None:
        self._kept = _grown(self._kept, self.state["kept"], events)
        self._store = _grown(self._store, self.state["stored"], size)

    def _bytes_before(self, count: int) -> int:
        return int(self._kept[count - 1]["end"]) if count else 0

    @property
    def last_table(self) -> int:
        return int(self._maps[self.state["maps"] - 1]["table"])

    def want(self, table: int, wanted: bool) -> None:
        self._keys[table]["wanted"] = WANTED if wanted else UNWANTED

    def ask_again(self) -> None:
        self._keys["wanted"][: self.state["keys"]] = UNASKED

    def table_map(self, table: int) -> tuple[TableName, bytes]:
        """Get a table's name, and its map from the column count on."""
        if table not in self._table_maps:
            rest, names = self._key(table), []
            for _ in range(2):
                if not rest or len(rest) < rest[0] + 3:
                    raise DamagedLog("a table map is cut short")
                names.append(rest[1 : 1 + rest[0]].decode(errors="replace"))
                rest = rest[rest[0] + 2 :]
            self._table_maps[table] = TableName(*names), rest
        return self._table_maps[table]

    def gtid_prefix(self, origin: int) -> str:
        """Format a GTID up to its number."""
        key = self._key(origin)
        if len(key) == 8:
            return "{}-{}-".format(*struct.unpack("<II", key))
        tag = key[16:].decode("ascii", errors="replace").lower()
        server = uuid.UUID(bytes=key[:16])
        return f"{server}:{tag}:" if tag else f"{server}:"

    def take_gtids(self) -> GtidSet:
        """Take the GTIDs of the transactions that have ended since the last call."""
        done, gtids = self._done[: self.state["done"]], GtidSet()
        self.state["done"] = 0
        for origin in np.flatnonzero(np.bincount(done["origin"])).tolist():
            numbers = np.sort(done["number"][done["origin"] == origin], kind="stable")
            key = self._key(origin)
            if len(key) == 8:
                domain, server = struct.unpack("<II", key)
                gtids.update(GtidSet(domains={domain: (int(numbers[-1]), server)}))
            else:
                runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
                bounds = [(int(run[0]), int(run[-1])) for run in runs]
                gtids.add(self.gtid_prefix(origin)[:-1], bounds)
        return gtids

    def _key(self, number: int) -> bytes:
        return self._pool[self._keys[number]["start"] : self._keys[number]["end"]].tobytes()


def _grown(array: npt.NDArray[Any], used: int, more: int) -> npt.NDArray[Any]:
    if used + more <= len(array):
        return array
    larger = np.empty(2 * used + more, array.dtype)
    larger[:used] = array[:used]
    return larger
