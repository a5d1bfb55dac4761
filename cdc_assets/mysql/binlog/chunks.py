"""A dump's bytes as chunks of plain, checked events."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.jit import Bytes
from cdc_assets.model.arrow import allocate
from cdc_assets.mysql.binlog.kernels import framing
from cdc_assets.mysql.binlog.kernels.layout import EVENT, HEADER, NEXT_AT, PAYLOAD, SIZE_AT, Records
from cdc_assets.mysql.binlog.kernels.splicing import PART, SPLICING, gather, splice
from cdc_assets.mysql.binlog.oversize import HEAD_BYTES, discard, stub_of
from cdc_assets.mysql.connection import MAX_PACKET, Connection

CHUNK_BYTES, CHUNK_SECONDS = 2 << 20, 0.25
_CHUNKS_AHEAD = 8


class DamagedLog(CdcError):
    """The bytes are not a binlog. The message says what is wrong with them."""


class Chunk(NamedTuple):
    buffer: Bytes
    events: Records


def read_chunks(conn: Connection, *, waiting: bool = False) -> Iterator[Chunk]:
    """Read the events of a dump that has been asked for, up to the end of the log.

    A dump that is `waiting` there gives an empty chunk whenever nothing more has come.
    """
    state = np.zeros(1, framing.FRAMING)[0]
    state["sequence"] = 1
    rest, limit = np.empty(0, np.uint8), conn.source.max_row_size
    while True:
        while waiting and not conn.readable():
            yield Chunk(rest, np.empty(0, EVENT))
        buffer = _with_room(rest)
        filled, broken = _fill(conn, buffer.data, len(rest), waiting)
        buffer = buffer[:filled]
        events = np.empty(filled // HEADER, EVENT)
        status = framing.frame(state, buffer, events, framing.CRC_TABLES)
        chunk, rest = Chunk(buffer[: state["at"]], events[: state["count"]]), buffer[state["at"] :]
        if state["packed"]:
            yield from _inflate(chunk, "zstd" if state["packed"] == PAYLOAD else "gzip", limit)
        elif state["count"]:
            yield chunk
        if status == framing.ENDED:
            return
        if status == framing.REFUSED:
            raise conn.packet_error(rest[4:1024].tobytes())
        if status == framing.BAD_CHECKSUM:
            raise DamagedLog("an event does not match its checksum")
        if status == framing.BAD_PACKET:
            raise DamagedLog("an event does not match its packet")
        if broken:
            raise broken
        if len(rest) > HEAD_BYTES and rest[4] == 0:
            size, head = _field(rest[5:], SIZE_AT), rest[5:]
            stated = _field(rest, 0) & MAX_PACKET == min(size + 1, MAX_PACKET)
            if stated and (stub := stub_of(head, size, limit)) is not None:
                packets = (size + 1) // MAX_PACKET + 1
                discard(conn.read_into, size + 1 + 4 * packets - len(rest))
                state["sequence"] += packets
                yield _alone(stub, _field(head, NEXT_AT), size)
                rest = rest[:0]


def _field(header: Bytes, at: int) -> int:
    return int.from_bytes(header[at : at + 4].tobytes(), "little")


def _alone(stub: Bytes, next_offset: int, size: int) -> Chunk:
    return Chunk(stub, np.array([(0, len(stub), next_offset, size, -1)], EVENT))


def _with_room(rest: Bytes, after: int = 0) -> Bytes:
    """Allocate a buffer that begins with `rest`. A size that is only claimed does not count."""
    buffer: Bytes = allocate((max(CHUNK_BYTES, 2 * len(rest)) + after,), np.uint8)
    buffer[: len(rest)] = rest
    return buffer


def _fill(
    conn: Connection, buffer: memoryview, filled: int, waiting: bool
) -> tuple[int, CdcError | None]:
    """Read until the buffer is full, ends in what may be the last packet, or is overdue."""
    due = monotonic() + CHUNK_SECONDS
    try:
        while filled < len(buffer) and monotonic() < due:
            filled += conn.read_into(buffer[filled:])
            if filled >= 9 and buffer[filled - 5] == 0xFE and buffer[filled - 9] == 5:
                break
            if waiting and not conn.readable():
                break
    except SourceUnavailable as error:
        # What has come may end in an error packet, which says more.
        return filled, error
    return filled, None


def _inflate(chunk: Chunk, codec: str, limit: int) -> Iterator[Chunk]:
    parts = np.empty(len(chunk.events), PART)
    compressed = np.empty(len(chunk.buffer), np.uint8)
    size = gather(*chunk, parts, compressed)
    if size < 0:
        raise DamagedLog("a compressed event has a bad header")
    stream = pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(compressed[:size])), codec)
    plain = int((parts["kept"] - chunk.events["start"]).sum())
    state = np.zeros(1, SPLICING)[0]
    rest = np.empty(0, np.uint8)
    while state["at"] < len(parts):
        room = max(CHUNK_BYTES, 2 * len(rest))
        out = _with_room(rest, room + plain)
        try:
            inflated = len(rest) + stream.readinto(out.data[len(rest) : room])
        except OSError:
            raise DamagedLog("a compressed event cannot be inflated") from None
        events = np.empty(inflated // HEADER + len(parts), EVENT)
        whole = splice(state, *chunk, parts, out, inflated, events)
        ended = state["at"] == len(parts)
        if not whole or (state["taken"] < inflated if ended else inflated < room):
            raise DamagedLog("a compressed event is not of the size that it states")
        rest = out[state["taken"] : inflated]
        if count := state["count"]:
            yield Chunk(out[: max(inflated, events["end"][:count].max())], events[:count])
        if len(rest) > HEAD_BYTES:
            event, part = chunk.events[state["at"]], parts[state["at"]]
            kept = chunk.buffer[event["start"] : part["kept"]]
            size = int(part["due"]) if len(kept) else _field(rest, SIZE_AT)
            if (stub := stub_of(np.append(kept, rest[:HEAD_BYTES]), size, limit)) is not None:
                with suppress(OSError):
                    if discard(stream.readinto, size - len(rest)):
                        part["due"] -= size
                        state["at"] += part["due"] == 0
                        rest = rest[:0]
                if len(rest):
                    raise DamagedLog("a compressed event cannot be inflated")
                yield _alone(stub, event["next"], event["size"])


def read_ahead(chunks: Iterator[Chunk], interrupt: Callable[[], None]) -> Generator[Chunk]:
    """Get the chunks in another thread, a bounded number of bytes ahead."""
    ready: queue.SimpleQueue[Chunk | Exception | None] = queue.SimpleQueue()
    room = threading.Semaphore(_CHUNKS_AHEAD)
    closed = threading.Event()

    def weight(chunk: Chunk) -> int:
        return min(_CHUNKS_AHEAD, max(1, len(chunk.buffer) // CHUNK_BYTES))

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                for _ in range(weight(chunk)):
                    room.acquire()
                if closed.is_set():
                    break
        except Exception as error:
            ready.put(error)
        ready.put(None)

    thread = threading.Thread(target=produce, name="binlog", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
            room.release(weight(item))
    finally:
        closed.set()
        room.release(_CHUNKS_AHEAD)
        interrupt()
        thread.join()
