"""One pass over a dump: which rows were committed, and where capture may pause."""

import re
import struct
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Literal

import numpy as np

from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition, Prepared, file_number
from cdc_assets.model.rows import Block
from cdc_assets.mysql.binlog.blocks import BlockMaker, DefinitionOf, repeated
from cdc_assets.mysql.binlog.chunks import Chunk, DamagedLog, read_ahead, read_chunks
from cdc_assets.mysql.binlog.kernels import layout, scanning
from cdc_assets.mysql.binlog.kernels.layout import HEADER, Records
from cdc_assets.mysql.binlog.oversize import LONG_STATEMENT
from cdc_assets.mysql.binlog.query import Query
from cdc_assets.mysql.binlog.scanner import EventBuffer, Scanner
from cdc_assets.mysql.binlog.tail import BinlogTail
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.dump import FIRST_OFFSET, MAX_OFFSET, dump_after_gtids, dump_from_offset
from cdc_assets.mysql.events import Boundary, Rewind, Statement, Undecodable
from cdc_assets.mysql.server import log_files

Item = Block | Statement | Undecodable | Boundary
# By transaction, the stretches of its events that were yielded once and then proved not to count.
RolledBackRanges = dict[tuple[object, ...], list[tuple[int, int]]]

# A larger transaction is yielded before its end is known.
MAX_HELD_BYTES = 32 << 20
# A boundary comes at least this often, also in a log of tables that are not wanted.
BOUNDARY_BYTES, BOUNDARY_SECONDS = 128 << 20, 1.0

_NEVER = 1 << 62
_UNREADABLE = {
    layout.INCIDENT: "the server logged that changes are missing from its binlog",
    LONG_STATEMENT: "a logged statement is longer than max_row_size",
}
_XA = re.compile(rb"XA (START|END|COMMIT|ROLLBACK) (X'\w*',X'\w*',-?\d+)( ONE PHASE)?")


@dataclass
class _Exposed:
    """The state of a transaction that is yielded before its end is known."""

    last_row: int = 0
    savepoints: dict[str, int] = field(default_factory=dict)


class TransactionAssembler:
    def __init__(
        self,
        conn: Connection,
        definition_of: DefinitionOf,
        undone: RolledBackRanges,
        start: BinlogPosition,
        purpose: Literal["capture", "fetch", "search"] = "capture",
    ) -> None:
        """Begin at `start`, which is in the server's own log or else has only GTIDs.

        For XA, a walk starts others: to search for a prepared transaction, and to fetch its rows.
        """
        self._conn = conn
        self._definition_of = definition_of
        self._undone = undone
        self._start = start
        self._scanner = Scanner()
        self._maker = BlockMaker(self._scanner, definition_of, conn)
        self._state = state = self._scanner.state
        state["offset"], state["stop"] = start.offset, _NEVER
        state["mark"], state["mark_crc"] = start.last_event or (0, 0)
        self._file = self._next_file = start.file
        self._created = start.created
        self._gtids = GtidSet.parse(start.gtids or "")
        self._exposed = _Exposed()
        self._prepared = {each.xid: each for each in start.prepared}
        self._held: dict[str, EventBuffer] = {}
        self._purpose = purpose
        self.reached = False

    def to(self, until: BinlogPosition) -> Iterator[Item]:
        """Read to `until`, or to the end of the log if that comes first."""
        with self._conn.another() as dump:
            if self._start.file:
                dump_from_offset(dump, self._start.file, self._start.offset)
            else:
                dump_after_gtids(dump, self._start.gtids or "")
            with closing(read_ahead(read_chunks(dump), dump.interrupt)) as chunks:
                yield from self.over(chunks, until)

    def along(self, tail: BinlogTail, until: BinlogPosition) -> Iterator[Item]:
        """Read on in an open dump, to a position in the same file."""
        self._state["stop"] = until.offset
        yield from self.over(tail.chunks(), until)
        if self.reached:
            tail.pause(self.position(), int(self._state["at"]))

    def over(self, chunks: Iterable[Chunk], until: BinlogPosition) -> Iterator[Item]:
        scanner, state = self._scanner, self._state
        unreported, due = 0, monotonic() + BOUNDARY_SECONDS
        for chunk in chunks:
            yield from self._scan(chunk, until)
            if self.reached:
                break
            unreported += len(chunk.buffer)
            overdue = unreported >= BOUNDARY_BYTES or monotonic() >= due
            if overdue or scanner.committed_bytes >= self._maker.block_bytes:
                yield from self._flush_committed()
                if self.resumable:
                    yield Boundary(self.position())
                    unreported, due = 0, monotonic() + BOUNDARY_SECONDS
            limit = self._maker.block_bytes if state["exposed"] else MAX_HELD_BYTES
            if state["stored"] - scanner.committed_bytes >= min(limit, MAX_HELD_BYTES):
                yield from self._emit_uncommitted()
        yield from self._flush_committed()

    @property
    def resumable(self) -> bool:
        """Tell whether `position` lies after all that has been yielded."""
        state = self._state
        return bool(self._file and not state["exposed"] and state["safe_offset"] < MAX_OFFSET)

    @property
    def place(self) -> str:
        return f"{self._file}:{self._state['offset']}"

    def position(self) -> BinlogPosition:
        """Get the position after the last whole transaction."""
        state = self._state
        self._gtids.update(self._scanner.take_gtids())
        mark = (int(state["safe_mark"]), int(state["safe_crc"]))
        return BinlogPosition(
            self._file,
            int(state["safe_offset"]),
            None if self._start.gtids is None else str(self._gtids),
            self._start.server,
            self._created,
            mark if mark[0] else None,
            tuple(self._prepared.values()),
        )

    def _scan(self, chunk: Chunk, until: BinlogPosition) -> Iterator[Item]:
        scanner, state = self._scanner, self._state
        state["at"] = 0
        self._maker.note_writers(chunk)
        while (why := scanner.scan(chunk)) != scanning.SCANNED:
            if why == scanning.REACHED:
                self.reached = state["offset"] < MAX_OFFSET or self._purpose != "capture"
                if self.reached:
                    return
                state["stop"] = _NEVER
            elif why == scanning.NEW_TABLE:
                name, _ = scanner.table_map(scanner.last_table)
                definition = self._definition_of(name)
                scanner.want(scanner.last_table, definition is not None)
                self._maker.note_table(definition, chunk)
            elif why == scanning.CUT_SHORT:
                # The server crashed while it logged this one, so its GTID is still to be given.
                state["origin"] = 0
                yield from self._roll_back(0)
                state["phase"] = scanning.ENDING
            elif why == scanning.DAMAGED:
                raise DamagedLog("an event is cut short or out of place")
            else:
                event = chunk.events[state["at"] - 1]
                yield from self._handle(
                    chunk.buffer[event["start"] : event["end"]].tobytes(), until
                )

    def _handle(self, event: bytes, until: BinlogPosition) -> Iterator[Item]:
        kind = event[layout.TYPE_AT]
        if kind == layout.ROTATE:
            self._next_file = event[HEADER + 8 :].decode(errors="replace")
        elif kind == layout.FORMAT:
            yield from self._flush_committed()
            self._open_file(event, until)
        elif kind in (layout.QUERY, layout.LOAD_QUERY):
            yield from self._query(Query(event))
        elif kind == layout.XA_PREPARE:
            self._prepare(event)
        else:
            reason = _UNREADABLE.get(kind, f"the binlog has an event of type {kind}")
            time = int.from_bytes(event[:4], "little") * 1_000_000
            yield from self._in_its_place(Undecodable(None, reason, time))
            self._end_if_alone()

    def _open_file(self, description: bytes, until: BinlogPosition) -> None:
        state = self._state
        created, _, _, _, after = struct.unpack_from("<IBIII", description)
        if not re.fullmatch(r".*\.[0-9]{1,18}", self._next_file):
            raise DamagedLog("a file of the log has no number")
        if self._next_file != self._file:
            state["offset"], state["mark"] = FIRST_OFFSET, 0
        elif self._created not in (0, created):
            raise DamagedLog("the file was replaced")
        self._file, self._created = self._next_file, created
        state["offset"] = max(state["offset"], after)
        files_left = file_number(until.file) - file_number(self._file)
        stop = until.offset if files_left == 0 else 0
        state["stop"] = _NEVER if files_left > 0 else stop

    def _query(self, query: Query) -> Iterator[Item]:
        state = self._state
        if query.sql == b"ROLLBACK":
            yield from self._roll_back(0)
            state["phase"] = scanning.ENDING
        elif query.sql.startswith(b"ROLLBACK TO "):
            yield from self._roll_back(self._savepoint(query.sql[12:]))
        elif xa := _XA.fullmatch(query.sql):
            xid = xa[2].decode().lower()
            if xa[1] in (b"START", b"END"):
                state["phase"] = scanning.BEGUN
                return
            if xa[1] == b"COMMIT" and not xa[3] and self._purpose == "capture":
                yield from self._commit_prepared(xid)
            self._prepared.pop(xid, None)
            self._held.pop(xid, None)
            state["phase"] = scanning.ENDING
        else:
            if query.matters:
                # In a transaction, this is the definition that CREATE ... SELECT came to.
                generated = state["phase"] == scanning.BEGUN and query.sql.startswith(b"CREATE ")
                statement = query.statement(int(state["time"]), self._conn, generated)
                end = self._file, int(state["offset"])
                yield from self._in_its_place(replace(statement, end=end))
            self._end_if_alone()

    def _end_if_alone(self) -> None:
        if self._state["phase"] != scanning.BEGUN:
            self._state["phase"] = scanning.ENDING

    def _in_its_place(self, item: Statement | Undecodable) -> Iterator[Item]:
        yield from self._emit_uncommitted()
        yield item
        self._scanner.ask_again()

    def _flush_committed(self) -> Iterator[Item]:
        if count := int(self._state["committed"]):
            store, entries = self._scanner.take(count)
            yield from self._decode(EventBuffer(store, _rows_events(entries)))
            self._scanner.release(count)

    def _emit_uncommitted(self) -> Iterator[Item]:
        """Yield all buffered rows, also those of the transaction that has not ended."""
        yield from self._flush_committed()
        if not self._state["exposed"]:
            self._state["exposed"], self._exposed = True, _Exposed()
        store, entries = kept = self._scanner.uncommitted
        if not len(entries):
            return
        self._exposed.savepoints.update(reversed(list(_savepoints_from_last(kept))))
        rows = _rows_events(entries)
        for after, upto in self._undone.get(self._transaction, ()):
            rows = rows[(rows["nth"] <= after) | (rows["nth"] > upto)]
        if len(rows):
            self._exposed.last_row = int(rows["nth"][-1])
            yield from self._decode(EventBuffer(store, rows))
        self._scanner.release(len(entries))

    def _decode(self, kept: EventBuffer) -> Iterator[Item]:
        for item in self._maker.blocks(*kept, self._file):
            yield item
            if isinstance(item, Undecodable):
                self._scanner.ask_again()

    @property
    def _transaction(self) -> tuple[object, ...]:
        return self._file, self._created, int(self._state["began"]), self._purpose

    def _savepoint(self, quoted: bytes) -> int | None:
        name = _savepoint_name(quoted)
        for found, nth in _savepoints_from_last(self._scanner.uncommitted):
            if found == name:
                return nth
        return self._exposed.savepoints.get(name) if self._state["exposed"] else None

    def _drop_after(self, nth: int) -> EventBuffer:
        """Take the open transaction's later events out of the stream."""
        state = self._state
        if state["exposed"] and self._exposed.last_row > nth:
            self._undone.setdefault(self._transaction, []).append((nth, int(state["nth"])))
            raise Rewind
        earlier = np.searchsorted(self._scanner.uncommitted.entries["nth"], nth, side="right")
        return self._scanner.cut(int(earlier))

    def _roll_back(self, nth: int | None) -> Iterator[Item]:
        time = int(self._state["time"])
        if nth is None:
            reason = "a transaction went back to a savepoint that is not in the binlog"
            yield from self._in_its_place(Undecodable(None, reason, time))
            return
        # Servers log such tables' changes apart. Any that is here may have outlived the rollback.
        for table in set(_rows_events(self._drop_after(nth).entries)["table"].tolist()):
            name, _ = self._scanner.table_map(table)
            definition = self._definition_of(name)
            if definition and definition.engine != "innodb":
                reason = "a rollback undid changes that its engine may have kept"
                yield from self._in_its_place(Undecodable(name, reason, time))

    def _prepare(self, event: bytes) -> None:
        state = self._state
        if len(event) < HEADER + 13:
            raise DamagedLog("an XA event is cut short")
        one_phase, format_id, first, second = struct.unpack_from("<?iII", event, HEADER)
        if not one_phase and self._purpose != "fetch":
            data = event[HEADER + 13 :]
            xid = f"x'{data[:first].hex()}',x'{data[first : first + second].hex()}',{format_id}"
            kept = self._drop_after(0)
            self._prepared[xid] = Prepared(xid, self._file, int(state["began"]))
            held = len(kept.store) + sum(len(each.store) for each in self._held.values())
            if not state["exposed"] and held <= MAX_HELD_BYTES:
                self._held[xid] = kept
        state["phase"] = scanning.ENDING

    def _commit_prepared(self, xid: str) -> Iterator[Item]:
        state = self._state
        if (kept := self._held.get(xid)) is not None:
            self._stamp(kept.entries)
            self._scanner.add(kept)
            return
        prepared = self._prepared.get(xid) or self._search(xid)
        if (
            not prepared
            or prepared.offset >= MAX_OFFSET
            or prepared.file not in log_files(self._conn)
        ):
            reason = "an XA transaction committed whose rows are no longer in the binlog"
            yield from self._in_its_place(Undecodable(None, reason, int(state["time"])))
            return
        yield from self._emit_uncommitted()
        start = BinlogPosition(prepared.file, prepared.offset)
        walk = TransactionAssembler(self._conn, self._definition_of, self._undone, start, "fetch")
        for item in walk.to(BinlogPosition(prepared.file, prepared.offset + 1)):
            if isinstance(item, Block):
                stamps = self._stamp(np.zeros(len(item.pos), scanning.BUFFERED))
                gtids, files = self._maker.gtids(stamps), repeated(self._file, len(stamps))
                times, offsets = stamps["time"].copy(), stamps["pos"].copy()
                yield Block(item.count, item.tables, times, gtids, files, offsets)
            elif not isinstance(item, Boundary):
                yield replace(item, committed=int(state["time"]))
        if not walk.reached:
            raise DamagedLog("a prepared XA transaction has no end")
        self._scanner.ask_again()

    def _stamp(self, entries: Records) -> Records:
        """Give the rows of an XA transaction the time, GTID and position of its commit."""
        for name in ("time", "origin", "number"):
            entries[name] = self._state[name]
        entries["pos"] = self._state["offset"]
        return entries

    def _search(self, xid: str) -> Prepared | None:
        """Look back through the log for a transaction prepared before reading began."""
        for file, size in reversed(log_files(self._conn).items()):
            if file_number(file) > file_number(self._file):
                continue
            here = file == self._file
            start = BinlogPosition(file, FIRST_OFFSET)
            walk = TransactionAssembler(self._conn, lambda _: None, {}, start, "search")
            for _ in walk.to(BinlogPosition(file, int(self._state["began"]) if here else size)):
                pass
            if here:
                # Others that were under way at the same time will commit soon.
                self._prepared = walk._prepared | self._prepared
            if xid in walk._prepared:
                return walk._prepared[xid]
        return None


def _rows_events(entries: Records) -> Records:
    savepoints = entries["kind"] == scanning.SAVEPOINT
    return entries[~savepoints] if savepoints.any() else entries


def _savepoints_from_last(kept: EventBuffer) -> Iterator[tuple[str, int]]:
    for entry in kept.entries[kept.entries["kind"] == scanning.SAVEPOINT][::-1]:
        quoted = kept.store[entry["start"] : entry["end"]].tobytes()
        yield _savepoint_name(quoted), int(entry["nth"])


def _savepoint_name(quoted: bytes) -> str:
    """Normalize a savepoint's name as the server does: without quotes, case or accents."""
    name = quoted.decode(errors="replace")
    if name[:1] in ("`", '"'):
        name = name[1:-1].replace(name[0] * 2, name[0])
    letters = unicodedata.normalize("NFD", name.lower())
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
