"""Reading a source's binlog between two positions."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress

from msgspec.structs import replace

from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.binlog.blocks import DefinitionOf
from cdc_assets.mysql.binlog.chunks import DamagedLog
from cdc_assets.mysql.binlog.tail import BinlogTail
from cdc_assets.mysql.binlog.walk import Item, RolledBackRanges, TransactionAssembler
from cdc_assets.mysql.connection import Connection, ServerError
from cdc_assets.mysql.dump import CANNOT_SEND_LOG
from cdc_assets.mysql.events import Boundary, Rewind
from cdc_assets.mysql.server import (
    BinlogPurged,
    check_position,
    log_end,
    server_identity,
    wait_until_visible,
)

_MAX_FAULTS = 5


class BinlogReader:
    """Reads a binlog. `definition_of` gives None for a table whose rows are not wanted.

    It is asked again after each `Statement` and `Undecodable`.
    """

    def __init__(self, definition_of: DefinitionOf, tail: BinlogTail | None = None) -> None:
        self._definition_of = definition_of
        self._tail = tail
        self._undone: RolledBackRanges = {}
        self._faults: Counter[str] = Counter()

    def read(
        self,
        conn: Connection,
        start: BinlogPosition,
        until: BinlogPosition,
        *,
        proven: bool = False,
    ) -> Generator[Item]:
        """Yield what was committed after `start`, ending with a `Boundary` that covers `until`.

        After `Rewind`, call this again from an earlier boundary, on the same reader. `proven` is
        as for `check_position`.
        """
        by_offset = check_position(conn, start, proven=proven)
        identity = server_identity(conn)
        if until.server != identity:
            wait_until_visible(conn, replace(until, file="", offset=0))
            until = log_end(conn)
        if by_offset:
            start = replace(start, server=identity)
        else:
            wait_until_visible(conn, until)
            start = BinlogPosition("", 0, start.gtids)
        if by_offset and start.covers(until):
            yield Boundary(_arrived(start, start, until))
        elif self._tail and self._tail.reaches(start, until):
            yield from self._read_tail(self._tail, conn, start, until)
        else:
            if self._tail:
                self._tail.close()
            yield from self._walk(conn, start, until)

    def _read_tail(
        self, tail: BinlogTail, conn: Connection, start: BinlogPosition, until: BinlogPosition
    ) -> Iterator[Item]:
        walk = TransactionAssembler(conn, self._definition_of, self._undone, start)
        with suppress(CdcError):
            tail.open(conn, start)
            yield from walk.along(tail, until)
        if not (walk.reached and tail.is_at(walk.position())):
            # A new dump, after a new check of the checkpoint, tells what is wrong.
            tail.close()
            self._tail = None
            raise Rewind
        yield Boundary(_arrived(walk.position(), start, until))

    def _walk(
        self, conn: Connection, start: BinlogPosition, until: BinlogPosition
    ) -> Iterator[Item]:
        for _ in range(2):
            walk = TransactionAssembler(conn, self._definition_of, self._undone, start)
            try:
                yield from walk.to(until)
            except (DamagedLog, ServerError) as error:
                raise self._after_fault(conn, walk.place, error) from None
            position = walk.position()
            # After GTIDs, the server does not say how far it has skipped.
            skipped = not start.file and walk.resumable and position.file == until.file
            if walk.reached or skipped:
                offset = until.offset if skipped and not walk.reached else position.offset
                yield Boundary(_arrived(replace(position, offset=offset), start, until))
                return
            if not (start.file and walk.resumable):
                break
            # The end of the log is not sent before it is on disk.
            wait_until_visible(conn, until)
            start = position
        raise self._after_fault(conn, walk.place, DamagedLog(f"it ends before {until}"))

    def _after_fault(self, conn: Connection, place: str, error: CdcError) -> Exception:
        """Choose what to raise for damage. Reading again tells whether it is in the file."""
        fault = str(error).rstrip(".")
        if isinstance(error, ServerError) and error.code != CANNOT_SEND_LOG:
            return error
        if "same server_uuid" in fault:
            return SourceUnavailable(f"{error} Give the source other server_ids.")
        self._faults[place] += 1
        if self._faults[place] > 1:
            return BinlogPurged(
                f"The binlog of {conn.address} cannot be read past {place}: {fault}."
            )
        if len(self._faults) > _MAX_FAULTS:
            return SourceUnavailable(
                f"The binlog of {conn.address} keeps arriving damaged, each time in another place: "
                f"{fault}. Nothing is lost. Check the network and any proxy, then run again."
            )
        return Rewind()


def _arrived(
    position: BinlogPosition, start: BinlogPosition, until: BinlogPosition
) -> BinlogPosition:
    """Add the GTIDs of `until` to a position that has passed it."""
    if until.gtids is None:
        return replace(position, gtids=None, server=until.server)
    gtids = GtidSet.parse(until.gtids)
    # Else a transaction that was read from another server may lie further on in this log.
    by_offset = start.file or gtids.covers(GtidSet.parse(start.gtids or ""))
    gtids.update(GtidSet.parse(position.gtids or ""))
    return replace(position, gtids=str(gtids), server=until.server if by_offset else "")
