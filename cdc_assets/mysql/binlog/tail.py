"""A dump that stays open at the end of the log, for reads that follow each other closely."""

from collections.abc import Iterator
from time import monotonic

from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.binlog.chunks import Chunk, read_chunks
from cdc_assets.mysql.binlog.kernels.layout import HEARTBEAT, TYPE_AT
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.dump import dump_from_offset

# A dump of its own reads a larger backlog faster, since it reads ahead in a thread.
_MOST_BYTES = 16 << 20
_STALLED_SECONDS = 3.0


class BinlogTail:
    def __init__(self) -> None:
        self._dump: Connection | None = None
        self._chunks: Iterator[Chunk] = iter(())
        self._unread: Chunk | None = None
        # Where the unread events begin. None during a read.
        self._place: tuple[str, str, int] | None = None

    def is_at(self, position: BinlogPosition) -> bool:
        """Tell whether the open dump goes on from here, which proves that the log is the same."""
        return self._place == _place(position)

    def reaches(self, start: BinlogPosition, until: BinlogPosition) -> bool:
        return start.file == until.file and until.offset - start.offset <= _MOST_BYTES

    def open(self, conn: Connection, start: BinlogPosition) -> None:
        """Have the dump go on from a position that has been checked on this connection."""
        if not self.is_at(start):
            self.close()
            self._dump = conn.another()
            dump_from_offset(self._dump, start.file, start.offset, wait=True)
            self._chunks = read_chunks(self._dump, waiting=True)
            self._place = _place(start)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the events as they come, until the server has sent none for a while."""
        assert self._dump
        self._place, due = None, monotonic() + _STALLED_SECONDS
        if self._unread:
            yield self._unread
        for buffer, events in self._chunks:
            logged = events[buffer[events["start"] + TYPE_AT] != HEARTBEAT]
            if len(logged):
                self._unread = Chunk(buffer, logged)
                yield self._unread
                due = monotonic() + _STALLED_SECONDS
            elif monotonic() > due:
                return
            elif not len(events):
                self._dump.readable(due - monotonic())

    def pause(self, position: BinlogPosition, taken: int) -> None:
        """End a read at this position, which lies after so many events of the last chunk."""
        assert self._unread
        self._unread = self._unread._replace(events=self._unread.events[taken:])
        self._place = _place(position)

    def close(self) -> None:
        if self._dump:
            self._dump.close()
        self._dump, self._chunks, self._unread, self._place = None, iter(()), None, None


def _place(position: BinlogPosition) -> tuple[str, str, int]:
    return position.server, position.file, position.offset
