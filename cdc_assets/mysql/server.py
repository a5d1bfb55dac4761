"""Where a server's binlog stands, and whether it still leads on from a checkpoint."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from cdc_assets.config.mysql import Address, MySQLSource
from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition, file_number
from cdc_assets.mysql.connection import Connection, ServerError, connect
from cdc_assets.mysql.dump import FIRST_OFFSET, MAX_OFFSET, fingerprint, first_after_gtids
from cdc_assets.mysql.requirements import faults, log_status

# The end of a MariaDB Galera node's identity.
_GALERA = "-galera"
# A commit seldom takes longer, so a transaction that owns its GTID this long may still be open.
_COMMIT_SECONDS = 1


class BinlogPurged(CdcError):
    """The log no longer leads on from the checkpoint. The tables must be read again."""


class UnrelatedServer(CdcError):
    """This is not the server that the lake was read from, nor a replica that has caught up."""


def connect_at(source: MySQLSource, checkpoint: BinlogPosition | None) -> Connection:
    """Connect to the first host whose binlog leads on from the checkpoint.

    Failing that, take one from which the tables can be read again, or else any that answers.
    """
    if len(source.addresses) == 1:
        return connect(source)
    passed: list[Address] = []
    purged: list[Address] = []
    while True:
        with ExitStack() as stack:
            try:
                conn = stack.enter_context(connect(source, passed))
                # Aurora's readers have no binlog.
                if log_status(conn):
                    if checkpoint:
                        check_position(conn, checkpoint)
                    stack.pop_all()
                    return conn
            except BinlogPurged:
                purged.append(conn.address)
            except UnrelatedServer:
                pass
            except SourceUnavailable:
                if not passed:
                    raise
                # The caller's own check will say what is wrong with it.
                return connect(source, set(source.addresses) - {purged[0]} if purged else ())
            passed.append(conn.address)


def check_server(conn: Connection) -> None:
    if found := faults(conn):
        raise CdcError("\n".join(map(str, found)))


def server_clock(conn: Connection) -> int:
    """Read the server's clock, in microseconds since the epoch."""
    return int(conn.query("SELECT UNIX_TIMESTAMP(NOW(6)) * 1000000")[0][0])


def functions_may_replace(conn: Connection) -> bool:
    """Tell whether one of MariaDB's stored functions may run a REPLACE, itself or by a call."""
    try:
        [(found,)] = conn.query(
            "SELECT MAX(type <> 'PROCEDURE') AND MAX(body_utf8 RLIKE %s)"
            " FROM mysql.proc WHERE db <> 'sys'",
            r"(?i)\breplace\b(?!\s*\()",
        )
    except ServerError:
        return True
    return bool(found)


def server_identity(conn: Connection) -> str:
    if not conn.mariadb:
        return str(conn.query("SELECT @@server_uuid")[0][0])
    # MariaDB has no UUID. Its folder and the age of a system table tell installations apart.
    [(server_id, installation)] = conn.query(
        "SELECT @@global.server_id, CRC32(CONCAT_WS(' ', @@datadir, MAX(create_time)))"
        " FROM information_schema.tables"
        " WHERE table_schema = 'mysql' AND table_name = 'time_zone_leap_second'"
    )
    galera = conn.query("SHOW GLOBAL VARIABLES LIKE 'wsrep_on'") == [("wsrep_on", "ON")]
    return f"{server_id}-{installation:08x}{_GALERA if galera else ''}"


def log_end(conn: Connection) -> BinlogPosition:
    """Get the end of the binlog, for comparisons. A checkpoint begins at `current_position`.

    Under writes its GTIDs can trail its offset, but they are never ahead of it.
    """
    if conn.mariadb:
        [(gtids,)] = conn.query("SELECT @@gtid_binlog_pos")
        file, offset, *_ = _log_status(conn)
    else:
        file, offset, _, _, executed = _log_status(conn)
        gtids = executed if conn.query("SELECT @@gtid_mode") == [("ON",)] else None
    gtids = gtids and str(GtidSet.parse(gtids))
    return BinlogPosition(file, int(offset), gtids, server_identity(conn))


def current_position(conn: Connection) -> BinlogPosition:
    """Get the end of the binlog, with the fingerprint that identifies its file."""
    while (end := log_end(conn)).offset >= MAX_OFFSET:
        _wait(conn, end, lambda: log_end(conn).file != end.file)
    return replace(end, created=fingerprint(conn, end.file)[0])


def log_files(conn: Connection) -> dict[str, int]:
    """Get the size of each binlog file, oldest first."""
    return {name: int(size) for name, size, *_ in conn.query("SHOW BINARY LOGS")}


def _log_status(conn: Connection) -> tuple[Any, ...]:
    rows = log_status(conn)
    if not rows:
        check_server(conn)
    return rows[0]


def wait_until_visible(conn: Connection, position: BinlogPosition) -> None:
    """Wait until a SELECT sees all before `position`: a commit is logged before it shows."""
    if position.gtids:
        wanted = GtidSet.parse(position.gtids)
        _wait(conn, position, lambda: executed_gtids(conn).covers(wanted))
    if conn.mariadb:
        if position.server == server_identity(conn):
            _wait(
                conn,
                position,
                lambda: committed_position(conn).covers(replace(position, gtids=None)),
            )
    elif position.gtids is not None:
        # A transaction owns its GTID from before it is logged until it shows.
        if owned := _owned(conn):
            _wait_for_owned_gtids(conn, position, owned)
    else:
        _wait_for_anonymous_commits(conn, position)


def _wait_for_owned_gtids(
    conn: Connection, position: BinlogPosition, owned: set[tuple[str, str]]
) -> None:
    """Wait for those that are logged. A replica's long ALTER owns its GTID while it runs."""
    due = time.monotonic() + _COMMIT_SECONDS

    def settled() -> bool:
        nonlocal due
        if owned.isdisjoint(_owned(conn)):
            return True
        if time.monotonic() < due:
            return False
        end = (
            position
            if position.file and position.server == server_identity(conn)
            else log_end(conn)
        )
        unseen = first_after_gtids(conn, str(executed_gtids(conn)))
        due = time.monotonic() + _COMMIT_SECONDS
        return unseen is None or unseen.covers(end)

    _wait(conn, position, settled)


def _wait_for_anonymous_commits(conn: Connection, position: BinlogPosition) -> None:
    """Wait for commits without GTIDs. Their count may never be 0, but they end in order."""
    began = time.monotonic()
    before = falls = 0

    def settled() -> bool:
        nonlocal before, falls
        count = sum(map(int, _status(conn, "ongoing_anonymous_transaction_count").values()))
        falls += count < before
        before = count
        return count == 0 or (falls >= 5 and time.monotonic() - began > 0.25)

    _wait(conn, position, settled)


def _wait(conn: Connection, position: BinlogPosition, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + conn.source.timeout.total_seconds()
    pause = 0.001
    while not done():
        if time.monotonic() > deadline:
            raise SourceUnavailable(
                f"{conn.address} has not finished committing what it logged before {position}. "
                "Look for a stalled commit in SHOW PROCESSLIST, then run again."
            )
        time.sleep(pause)
        pause = min(pause * 2, 0.02)


def _status(conn: Connection, pattern: str) -> dict[str, str]:
    return {name.lower(): value for name, value in conn.query("SHOW STATUS LIKE %s", pattern)}


def committed_position(conn: Connection) -> BinlogPosition:
    """Get the position of MariaDB's consistent snapshot in this session, or of its last commit."""
    status = _status(conn, "binlog_snapshot_%")
    return BinlogPosition(status["binlog_snapshot_file"], int(status["binlog_snapshot_position"]))


def _owned(conn: Connection) -> set[tuple[str, str]]:
    [(owned,)] = conn.query("SELECT @@global.gtid_owned")
    origins = [origin.strip().split(":") for origin in owned.split(",")]
    return {(uuid, piece) for uuid, *pieces in origins for piece in pieces if "#" in piece}


def executed_gtids(conn: Connection) -> GtidSet:
    name = "gtid_binlog_state" if conn.mariadb else "gtid_executed"
    return GtidSet.parse(conn.query(f"SELECT @@global.{name}")[0][0])


def check_position(conn: Connection, checkpoint: BinlogPosition, *, proven: bool = False) -> bool:
    """Check that the log leads on from a checkpoint: by its offset (True), or by its GTIDs.

    `proven` says that a dump has just shown its last event, which spares another connection.
    """
    end = log_end(conn)
    files = log_files(conn)
    same_server = checkpoint.server == end.server
    # An upgrade or a new grant can change MariaDB's identity. The last event still proves the log.
    provable = same_server or (
        conn.mariadb and _namesakes(checkpoint, end) and checkpoint.last_event
    )
    listed = checkpoint.offset <= files.get(checkpoint.file, 0)
    if provable and listed and (proven or _has_last_event(conn, checkpoint)):
        if not conn.mariadb and end.gtids and checkpoint.gtids is not None:
            _check_nothing_unlogged(conn, checkpoint.gtids)
        return True
    if not same_server:
        _check_successor(conn, checkpoint, end)
    elif checkpoint.file in files or file_number(checkpoint.file) > file_number(end.file):
        raise BinlogPurged(
            f"The binlog of {conn.address} no longer holds {checkpoint} as it was read: "
            "the log was reset, or the server was restored."
        )
    if checkpoint.gtids is not None and end.gtids is not None:
        known, purged = GtidSet.parse(checkpoint.gtids), purged_gtids(conn)
        # With its file, all that was read from this server has gone, unless it was reset too.
        if known.covers(purged) and (purged.covers(known) or not same_server):
            return False
    raise BinlogPurged(
        f"{conn.address} has purged its binlog past {checkpoint}, which was still to be read."
    )


def _has_last_event(conn: Connection, checkpoint: BinlogPosition) -> bool:
    offset, crc = checkpoint.last_event or (FIRST_OFFSET, 0)
    created, found = fingerprint(conn, checkpoint.file, offset)
    return bool(created) and checkpoint.created in (0, created) and found == crc


def _namesakes(one: BinlogPosition, other: BinlogPosition) -> bool:
    """Tell whether two MariaDB servers share a server_id, which a primary and replica cannot."""
    return one.server.partition("-")[0] == other.server.partition("-")[0]


def _check_nothing_unlogged(conn: Connection, gtids: str) -> None:
    if not GtidSet.parse(gtids).covers(purged_gtids(conn)):
        raise BinlogPurged(
            f"{conn.address} has had transactions that are not in its binlog: it was loaded "
            "from a dump, or it replicated without log_replica_updates."
        )


def purged_gtids(conn: Connection) -> GtidSet:
    if conn.mariadb:
        [(purged,)] = conn.query("SELECT BINLOG_GTID_POS(%s, 4)", next(iter(log_files(conn))))
    else:
        [(purged,)] = conn.query("SELECT @@global.gtid_purged")
    return GtidSet.parse(purged or "")


def _check_successor(conn: Connection, checkpoint: BinlogPosition, end: BinlogPosition) -> None:
    known = GtidSet.parse(checkpoint.gtids or "")
    if conn.mariadb:
        # Every MariaDB counts from 0-1-1, so the server that wrote each GTID must match too.
        [(state,)] = conn.query("SELECT @@gtid_binlog_state")
        lasts = [GtidSet.parse(gtid).domains for gtid in state.split(",")]
        theirs = {(domain, by): number for last in lasts for domain, (number, by) in last.items()}
        ours = {(domain, by): number for domain, (number, by) in known.domains.items()}
        shared = bool(ours.keys() & theirs.keys())
        if shared and any(each.server.endswith(_GALERA) for each in (checkpoint, end)):
            raise BinlogPurged(
                f"{conn.address} is not the node that the lake was read from, and the nodes of a "
                "Galera cluster need not give a transaction the same GTID."
            )
        related = shared and not _namesakes(checkpoint, end)
        complete = all(theirs.get(origin, 0) >= number for origin, number in ours.items())
    else:
        executed = executed_gtids(conn)
        related = end.gtids is not None and bool(known.runs.keys() & executed.runs.keys())
        complete = executed.covers(known)
    if (related and complete) or (checkpoint.gtids == "" and not checkpoint.server):
        return
    if conn.source.confirm_server == end.server:
        raise BinlogPurged(f"{conn.address} is confirmed as a new server, with a log of its own.")
    found = (
        f"lacks transactions that the lake already has ({checkpoint.gtids}). "
        "If it is a replica, let it catch up."
        if related
        else f"is not the server that the lake was read from ({checkpoint.server or checkpoint}). "
        "Check the address."
    )
    raise UnrelatedServer(
        f"{conn.address} {found} To go on from this server as it is, and read every table again, "
        f'add this to the source in cdc.yaml: confirm_server: "{end.server}"'
    )
