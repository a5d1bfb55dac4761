"""How far a replica is behind its primary, whose changes are the ones that count."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from cdc_assets.errors import SourceUnavailable
from cdc_assets.model.gtid import GtidSet
from cdc_assets.mysql.connection import Connection, ServerError

_FILTER = re.compile(r"replicate_(wild_)?(do|ignore|rewrite)_", re.IGNORECASE)
_GROUP_NAME = "group_replication_group_name"
_GROUP_MEMBER = (
    "SELECT (SELECT member_state FROM performance_schema.replication_group_members"
    " WHERE member_id = @@server_uuid),"
    " (SELECT count_transactions_in_queue FROM performance_schema.replication_group_member_stats"
    " WHERE member_id = @@server_uuid),"
    " (SELECT received_transaction_set FROM performance_schema.replication_connection_status"
    " WHERE channel_name = 'group_replication_applier')"
)
# A member certifies this many transactions well within the second that counts as its delay.
_GROUP_IN_FLIGHT = 100


class ReplicaStatus(NamedTuple):
    # The server has applied all that its primary committed this many seconds ago. It is 0 on a
    # server that is no replica, and None where it is not known.
    delay: int | None = 0
    # Why changes do not reach the server, and the fix.
    fault: str | None = None


def replica_status(conn: Connection) -> ReplicaStatus:
    """Ask a server whether it replicates, and how well."""
    cluster = _galera_status(conn) or _group_status(conn) or ReplicaStatus()
    if cluster.delay is None:
        return cluster
    own = _channels_status(conn)
    return own._replace(delay=None if own.delay is None else max(own.delay, cluster.delay))


def _channels_status(conn: Connection) -> ReplicaStatus:
    try:
        channels = replication_channels(conn)
    except ServerError:
        if not conn.mariadb:
            raise
        return _without_monitor_grant(conn)
    for channel in channels:
        for thread in ("IO", "SQL"):
            if channel[f"Replica_{thread}_Running"] != "Yes":
                # The error's text may quote a row.
                code = channel[f"Last_{thread}_Errno"]
                state = f"its {thread} thread is not running" + (f" (error {code})" if code else "")
                return ReplicaStatus(None, _stopped(conn, state))
    delays = [channel["Seconds_Behind_Source"] for channel in channels]
    if None in delays:
        return ReplicaStatus(None)
    # The server counts whole seconds, and not what is still on its way.
    return ReplicaStatus(max(delays) + 1 if delays else 0)


def replication_channels(conn: Connection) -> list[dict[str, Any]]:
    """Get the status of each channel that the server replicates from, in MySQL 8's words."""
    word = "REPLICA" if conn.version >= (8, 0, 22) else "SLAVE"
    rows = conn.records("SHOW ALL SLAVES STATUS" if conn.mariadb else f"SHOW {word} STATUS")
    return [
        {key.replace("Slave", "Replica").replace("Master", "Source"): row[key] for key in row}
        for row in rows
    ]


def replication_filters(conn: Connection) -> list[str]:
    """Name the settings by which a replica leaves some changes out."""
    if conn.mariadb:
        settings = dict(conn.query("SHOW GLOBAL VARIABLES LIKE 'replicate%'"))
    else:
        channels = replication_channels(conn)
        settings = {name: value for each in channels for name, value in each.items() if value}
    return [name.lower() for name, value in settings.items() if value and _FILTER.match(name)]


def _stopped(conn: Connection, state: str) -> str:
    word = "REPLICA" if conn.version >= (8, 0, 22) else "SLAVE"
    return (
        f"{conn.address} is a replica, and {state}, so it lacks its primary's latest changes. "
        f"See SHOW {word} STATUS, then run START {word}. If it is the primary now, run "
        f"RESET {word} ALL."
    )


def _without_monitor_grant(conn: Connection) -> ReplicaStatus:
    """Tell what can be told on MariaDB without SLAVE MONITOR, which is a fourth grant."""
    if _status(conn, "Slaves_running") != "0":
        # These two tell of the connection without a name, which has a heartbeat if it is in use.
        if (
            float(_status(conn, "Slave_heartbeat_period"))
            and _status(conn, "Slave_running") != "ON"
        ):
            return ReplicaStatus(None, _stopped(conn, "one of its threads is not running"))
        return ReplicaStatus(None)
    [(applied, logged, server_id, read_only)] = conn.query(
        "SELECT @@gtid_slave_pos, @@gtid_binlog_pos, @@global.server_id, @@read_only"
    )
    # A replica that was promoted has since logged writes of its own.
    writers = {writer for _, writer in GtidSet.parse(logged).domains.values()}
    if not applied or (server_id in writers and read_only in (0, "OFF")):
        return ReplicaStatus()
    fault = _stopped(conn, "its SQL thread is not running")
    return ReplicaStatus(None, f"{fault} Only with the grant SLAVE MONITOR can that be seen.")


def _galera_status(conn: Connection) -> ReplicaStatus | None:
    """Tell whether a Galera node has applied what its cluster committed. None if it is no node."""
    status = dict(
        conn.query(
            "SHOW GLOBAL STATUS WHERE variable_name IN"
            " ('wsrep_connected', 'wsrep_cluster_status', 'wsrep_local_state_comment')"
        )
    )
    if status.get("wsrep_connected") != "ON":
        return None
    if status["wsrep_cluster_status"] != "Primary":
        fault = f"{conn.address} is cut off from its Galera cluster. Let it join again."
        return ReplicaStatus(None, fault)
    if status["wsrep_local_state_comment"] != "Synced":
        return ReplicaStatus(None)
    # The queue's length leaves out what is being applied. A causal read waits for both.
    conn.query("SET wsrep_sync_wait = 1")
    try:
        conn.query("SELECT 1")
    except SourceUnavailable:
        # It timed out, unless the next statement fails too.
        return ReplicaStatus(None)
    finally:
        conn.query("SET wsrep_sync_wait = DEFAULT")
    return ReplicaStatus()


@lru_cache(maxsize=16)
def _has_group(conn: Connection) -> bool:
    return any(name for _, name in conn.query(f"SHOW GLOBAL VARIABLES LIKE '{_GROUP_NAME}'"))


def _group_status(conn: Connection) -> ReplicaStatus | None:
    """Tell whether a Group Replication member has applied its queue. None if it is no member."""
    if conn.mariadb or not _has_group(conn):
        return None
    try:
        [(state, uncertified, received)] = conn.query(_GROUP_MEMBER)
    except ServerError:
        fault = (
            f"{conn.address} is a member of a replication group, and its delay cannot be seen. "
            f"Run: GRANT SELECT ON performance_schema.* TO '{conn.source.user}'@'%';"
        )
        return ReplicaStatus(None, fault)
    if state != "ONLINE":
        fault = (
            f"{conn.address} is {state or 'OFFLINE'} in its replication group, so it lacks the "
            f"latest changes. Run START GROUP_REPLICATION. If it has left for good, clear its "
            f"{_GROUP_NAME}."
        )
        return ReplicaStatus(None, fault)
    [(late,)] = conn.query("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 1)", received or "")
    return ReplicaStatus(None if late or (uncertified or 0) > _GROUP_IN_FLIGHT else 1)


def _status(conn: Connection, name: str) -> str:
    return str(conn.query("SHOW GLOBAL STATUS LIKE %s", name)[0][1])
