"""Finding the place in a binlog that a GTID set, a file and offset, or a time stands for."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from cdc_assets.errors import ConfigError
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.model.days import to_datetime
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.binlog.chunks import read_chunks
from cdc_assets.mysql.binlog.kernels import layout
from cdc_assets.mysql.binlog.kernels.layout import Records
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.dump import FIRST_OFFSET, dump_after_gtids, dump_from_offset, fingerprint
from cdc_assets.mysql.server import (
    current_position,
    executed_gtids,
    log_end,
    log_files,
    purged_gtids,
    server_clock,
    server_identity,
)

_SECOND = 1_000_000
_BEGINS = (layout.GTID, layout.ANONYMOUS_GTID, layout.TAGGED_GTID, layout.MARIADB_GTID)
_MARIADB_CHECKPOINT = 161
_BETWEEN = (layout.ROTATE, layout.STOP, _MARIADB_CHECKPOINT)
# In MySQL 8's GTID event. The top bit says that the time on the first server follows.
_COMMIT_TIME_AT, _TIME_SIZE, _ORIGINAL_FOLLOWS = layout.HEADER + 42, 7, 1 << 55


class Boundaries(NamedTuple):
    """Some places between transactions, in one file."""

    file: str
    offsets: Int64s
    # When the transaction that begins there committed, or 0 if none begins there.
    times: Int64s


def at_gtids(conn: Connection, text: str) -> BinlogPosition:
    """Check that the log has every transaction after a GTID set."""
    if log_end(conn).gtids is None:
        raise ConfigError(
            f"start is a GTID set, but {conn.address} has no GTIDs.",
            "Give a file and offset, or a time.",
        )
    gtids, purged = GtidSet.parse(text), purged_gtids(conn)
    if not executed_gtids(conn).covers(gtids):
        raise ConfigError(
            f"start has transactions that {conn.address} lacks: it has {log_end(conn).gtids}.",
            "Check the address. If it is a replica, let it catch up.",
        )
    if not gtids.covers(purged):
        gtids.update(purged)
        raise _too_early(conn, str(gtids))
    return BinlogPosition("", 0, str(gtids))


def at_offset(conn: Connection, file: str, offset: int) -> BinlogPosition:
    """Find the start of the transaction that an offset lies in, as Debezium's and Canal's may."""
    files = log_files(conn)
    first, last = next(iter(files)), next(reversed(files))
    if file not in files:
        raise ConfigError(
            f"start names {file}, but {conn.address} has only {first} to {last}.",
            f"The earliest start that works is {first}:{FIRST_OFFSET}",
        )
    if offset > files[file]:
        raise ConfigError(
            f"start is past the end of {file}, which has {files[file]} bytes on {conn.address}.",
            "An offset holds only on the server that it was taken from.",
        )
    found = offset if offset == files[file] else FIRST_OFFSET
    with closing(_boundaries(conn, BinlogPosition(file, FIRST_OFFSET))) as pieces:
        for piece in pieces:
            if piece.file != file or found == offset:
                break
            found = int(piece.offsets.max(where=piece.offsets <= offset, initial=found))
            if piece.offsets[-1] > offset:
                break
    return BinlogPosition(file, found, server=server_identity(conn))


def next_boundary(conn: Connection, file: str, offset: int) -> BinlogPosition:
    """Find the first place between transactions from the end of an event on."""
    end = log_end(conn)
    with closing(_boundaries(conn, BinlogPosition(file, offset))) as pieces:
        piece = next(pieces, None)
    return BinlogPosition(piece.file, int(piece.offsets[0]), server=end.server) if piece else end


def at_time(conn: Connection, ts: int) -> BinlogPosition:
    """Find the first transaction that committed at or after a time."""
    end, clock = current_position(conn), server_clock(conn)
    if ts > clock:
        raise ConfigError(
            f"start has yet to come: on {conn.address} it is {_iso(clock)}.",
            "Check its time zone, which is lake.timezone unless it has an offset.",
        )
    for file in reversed(log_files(conn)):
        # A file tells only the second in which it was begun.
        begun = (fingerprint(conn, file)[0] + 1) * _SECOND
        if begun <= ts:
            break
    else:
        raise _too_early(conn, _iso(begun))
    with closing(_boundaries(conn, BinlogPosition(file, FIRST_OFFSET))) as pieces:
        for piece in pieces:
            # A time of whole seconds stands for any moment in that second.
            latest = np.where(piece.times % _SECOND, piece.times, piece.times + _SECOND - 1)
            if len(offsets := piece.offsets[latest >= ts]):
                return BinlogPosition(piece.file, int(offsets[0]), server=end.server)
    return end


def next_commit_time(conn: Connection, position: BinlogPosition) -> int | None:
    """Tell when the first transaction after a position committed, if there is one."""
    with closing(_boundaries(conn, position)) as pieces:
        return next((int(time) for piece in pieces for time in piece.times if time), None)


def _too_early(conn: Connection, earliest: str) -> ConfigError:
    return ConfigError(
        f"start is before the first changes that {conn.address} still has in its binlog.",
        f"The earliest start that works is {earliest}",
    )


def _iso(ts: int) -> str:
    return to_datetime(ts).isoformat(timespec="seconds")


def _boundaries(conn: Connection, start: BinlogPosition) -> Generator[Boundaries]:
    with conn.another() as dump:
        if start.file:
            dump_from_offset(dump, start.file, start.offset)
        else:
            dump_after_gtids(dump, start.gtids or "")
        file = start.file
        for buffer, events in read_chunks(dump):
            rotations = np.flatnonzero(buffer[events["start"] + layout.TYPE_AT] == layout.ROTATE)
            # Each run of events but the last ends with a rotation, which names the next one's file.
            for number, run in enumerate(np.split(events, rotations + 1)):
                kinds = buffer[run["start"] + layout.TYPE_AT]
                chosen = run[np.isin(kinds, _BEGINS + _BETWEEN) & (run["next"] > 0)]
                if len(chosen):
                    yield Boundaries(file, chosen["next"] - chosen["size"], _times(buffer, chosen))
                if number < len(rotations):
                    name = buffer[run[-1]["start"] + layout.HEADER + 8 : run[-1]["end"]]
                    file = name.tobytes().decode(errors="replace")


def _times(buffer: Bytes, events: Records) -> Int64s:
    """Read the commit times as `_cdc_source_ts` has them."""
    starts = events["start"]
    kinds = buffer[starts + layout.TYPE_AT]
    times = np.where(np.isin(kinds, _BEGINS), _numbers(buffer, starts, 4) * _SECOND, 0)
    exact = np.isin(kinds, (layout.GTID, layout.ANONYMOUS_GTID))
    exact &= starts + _COMMIT_TIME_AT + _TIME_SIZE <= events["end"]
    places = starts[exact] + _COMMIT_TIME_AT
    own = _numbers(buffer, places, _TIME_SIZE)
    original = _numbers(buffer, places + (own >= _ORIGINAL_FOLLOWS) * _TIME_SIZE, _TIME_SIZE)
    times[exact] = np.where(original, original, own % _ORIGINAL_FOLLOWS)
    return times


def _numbers(buffer: Bytes, places: Int64s, size: int) -> Int64s:
    numbers: Int64s = buffer[places[:, None] + np.arange(size)] @ (256 ** np.arange(size))
    return numbers
