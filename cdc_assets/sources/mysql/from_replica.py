"""Placing a replica's reads in the binlog of the server that is captured.

A read counts from a position that the replica has applied, up to the log's end when it is over.
"""

from cdc_assets.errors import CdcError
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.replica import replica_status, replication_filters
from cdc_assets.mysql.server import log_end, wait_until_visible
from cdc_assets.mysql.throttle import Wait


def check_replica(primary: Connection, replica: Connection) -> None:
    """Refuse a `snapshot_from` whose rows need not be the source's."""
    at = f"snapshot_from, {replica.address},"
    gtids = log_end(primary).gtids
    if gtids is None:
        raise CdcError(
            f"{primary.address} has no GTIDs, so nothing tells when {at} has caught up.",
            "Set gtid_mode=ON on both, or remove snapshot_from.",
        )
    if filters := replication_filters(replica):
        raise CdcError(
            f"{at} has {filters[0]} set, so it may lack changes.",
            "Use a replica without replication filters.",
        )
    status, applied = replica_status(replica), applied_gtids(replica)
    if status.fault:
        raise CdcError(status.fault)
    # A new replica has applied nothing yet. Every MariaDB has the domain 0, whoever writes to it.
    shared = _origins(str(applied)) & _origins(_history(primary))
    if not shared and (status.delay == 0 or (replica.mariadb and applied.domains)):
        raise CdcError(f"{at} does not replicate from {primary.address}.", "Check its address.")


def logged_so_far(primary: Connection) -> tuple[BinlogPosition, GtidSet]:
    """Get the log's end, and GTIDs that cover all before it."""
    end = log_end(primary)
    wait_until_visible(primary, end)
    return end, GtidSet.parse(log_end(primary).gtids or "")


def wait_until_applied(replica: Connection, gtids: GtidSet) -> None:
    wait = Wait(replica.between_reads)
    while not applied_gtids(replica).covers(gtids):
        if fault := replica_status(replica).fault:
            raise CdcError(fault)
        wait.pause(f"the replica {replica.address} to catch up", 0.05)
    replica.between_reads(None)


def end_after(applied: GtidSet, primary: Connection) -> BinlogPosition:
    """Get a position past all that the replica has. The source may be a replica too, and behind."""
    own = GtidSet.parse(log_end(primary).gtids or "")
    # The replica's own writes never reach the source.
    runs = {origin: each for origin, each in applied.runs.items() if origin in own.runs}
    domains = {domain: each for domain, each in applied.domains.items() if domain in own.domains}
    wait_until_visible(primary, BinlogPosition("", 0, str(GtidSet(runs, domains))))
    return log_end(primary)


def applied_gtids(replica: Connection) -> GtidSet:
    name = "gtid_slave_pos" if replica.mariadb else "gtid_executed"
    return GtidSet.parse(replica.query(f"SELECT @@global.{name}")[0][0])


def _history(conn: Connection) -> str:
    name = "gtid_binlog_state" if conn.mariadb else "gtid_executed"
    return str(conn.query(f"SELECT @@global.{name}")[0][0])


def _origins(gtids: str) -> set[object]:
    """List the servers that wrote some GTIDs. MariaDB's state may name a domain several times."""
    found: set[object] = set()
    for each in map(GtidSet.parse, gtids.split(",")):
        found |= {*each.runs, *((domain, by) for domain, (_, by) in each.domains.items())}
    return found
