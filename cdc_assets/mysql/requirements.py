"""What a server must offer, and what it had better."""

from typing import Any, NamedTuple

from cdc_assets.model.definition import TableName
from cdc_assets.model.gtid import GtidSet
from cdc_assets.mysql.catalog import folds_names
from cdc_assets.mysql.connection import GRANTS, Connection, ServerError
from cdc_assets.mysql.dump import CANNOT_SEND_LOG, dump_from_offset
from cdc_assets.mysql.replica import replica_status, replication_channels

_SAFE_RETENTION_HOURS = 24
_VARIABLES = (
    *("log_bin", "binlog_format", "binlog_row_image", "binlog_checksum", "sync_binlog"),
    *("log_slave_updates", "log_replica_updates", "gtid_mode", "server_id", "wsrep_on"),
    *("binlog_expire_logs_seconds", "expire_logs_days", "binlog_expire_logs_auto_purge"),
    *("innodb_read_only", "aurora_version", "azure_server_name", "basedir"),
    "binlog_storage_engine",
)


class Finding(NamedTuple):
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def faults(conn: Connection) -> list[Finding]:
    """List the reasons why changes on this server cannot be captured, or would be missed."""
    at = conn.address
    if conn.version < ((10, 2) if conn.mariadb else (5, 7)):
        version = ".".join(map(str, conn.version))
        return [Finding(f"{at} runs version {version}.", "Use MySQL 5.7, MariaDB 10.6 or later.")]
    settings = _settings(conn)
    if settings["log_bin"] != "ON":
        fix = "Start it with log_bin, a server_id and binlog_format=ROW. On RDS, turn on backups."
        if settings.get("innodb_read_only") == "ON":
            fix = "It is a reader, which keeps none. On Aurora, use the cluster's writer endpoint."
        elif "aurora_version" in settings:
            fix = "Set binlog_format to ROW in the cluster's parameter group, then reboot it."
        return [Finding(f"The binlog of {at} is off.", fix)]
    found = []
    if settings["binlog_format"] != "ROW":
        found.append(
            Finding(
                f"{at} has binlog_format={settings['binlog_format']}, which leaves rows out.",
                "Run SET GLOBAL binlog_format = 'ROW'; put it in my.cnf too, and let clients "
                "reconnect.",
            )
        )
    if settings.get("binlog_storage_engine"):
        found.append(
            Finding(
                f"{at} keeps its binlog in InnoDB, whose positions cannot be followed.",
                "Restart it without binlog_storage_engine.",
            )
        )
    if settings["server_id"] == "0":
        found.append(Finding(f"{at} has no server_id.", "Run SET GLOBAL server_id = 1;"))
    if missing := _missing_grants(conn):
        [(account,)] = conn.query("SELECT CURRENT_USER()")
        user, _, host = account.rpartition("@")
        fix = f"As an administrator, run: {GRANTS} {conn.literal(user)}@{conn.literal(host)};"
        return [*found, Finding(f"{account} lacks {' and '.join(missing)} on {at}.", fix)]
    updates = "log_replica_updates" if "log_replica_updates" in settings else "log_slave_updates"
    if settings[updates] != "ON" and (settings.get("wsrep_on") == "ON" or _is_replica(conn)):
        found.append(
            Finding(
                f"{at} is a replica that leaves what it replicates out of its binlog.",
                f"Restart it with {updates}=ON, or read from its primary. "
                "If it no longer replicates, reset its replication settings.",
            )
        )
    if unlogged := _unlogged_databases(conn):
        found.append(
            Finding(
                f"{at} leaves {', '.join(unlogged)} out of its binlog.",
                "Restart it without binlog_do_db and binlog_ignore_db, or exclude those tables.",
            )
        )
    return found


def warnings(conn: Connection) -> list[Finding]:
    """List the settings that work at a cost or a risk, on a server that has no faults."""
    at = conn.address
    settings = _settings(conn)
    found = []
    hours, fix = retention(conn)
    if hours is not None and hours < _SAFE_RETENTION_HOURS:
        problem = f"{at} keeps {hours:g} hours of binlog: a longer pause means reading every table."
        found.append(Finding(problem, fix))
    if settings["binlog_row_image"] != "FULL":
        problem = (
            f"{at} has binlog_row_image={settings['binlog_row_image']}, so changes lack columns."
        )
        found.append(Finding(problem, "Run SET GLOBAL binlog_row_image = 'FULL';"))
    if settings["binlog_checksum"] == "NONE":
        problem = f"{at} writes no checksums, so damage to its binlog can go unseen."
        found.append(Finding(problem, "Run SET GLOBAL binlog_checksum = 'CRC32';"))
    if settings["sync_binlog"] != "1":
        problem = f"{at} can lose the end of its binlog in a power cut."
        found.append(Finding(problem, "Run SET GLOBAL sync_binlog = 1;"))
    if any(log_status(conn)[0][2:4]):
        problem = f"{at} filters its binlog, so DDL run from another database can be left out."
        found.append(Finding(problem, "Restart it without binlog_do_db and binlog_ignore_db."))
    replica = replica_status(conn)
    if conn.mariadb and replica.delay is None and not replica.fault:
        problem = f"{at} is a replica whose delay cannot be seen, so its lag grows while it idles."
        found.append(Finding(problem, "Grant the account SLAVE MONITOR ON *.*."))
    if conn.mariadb and len(conn.source.addresses) > 1 and settings.get("wsrep_on") == "ON":
        problem = f"{at} is a Galera node, so going on from another host means reading every table."
        found.append(Finding(problem, "List first the node that is most often up."))
    if len(conn.source.addresses) > 1 and settings.get("gtid_mode", "ON") != "ON":
        problem = f"{at} has no GTIDs, so capture cannot go on from another of the hosts."
        found.append(Finding(problem, "Set gtid_mode=ON on all of them."))
    return found


def retention(conn: Connection) -> tuple[float | None, str]:
    """Get the hours of binlog that the server keeps (None for all), and how to keep more."""
    try:
        rds = conn.query(
            "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"
        )
    except ServerError:
        rds = []
    settings = _settings(conn)
    if rds or settings["basedir"].startswith("/rdsdbbin/"):
        # Left at NULL, RDS purges each file as soon as it can.
        fix = "Run CALL mysql.rds_set_configuration('binlog retention hours', 168);"
        if not rds:
            return (
                0,
                f"That is RDS's default: the account may not read mysql.rds_configuration. {fix}",
            )
        return float(rds[0][0] or 0), fix
    seconds = float(settings.get("binlog_expire_logs_seconds", 0))
    if "azure_server_name" in settings:
        # There 0, the default, purges each file as soon as nothing has it open.
        return seconds / 3600, "Set the server parameter binlog_expire_logs_seconds to 604800."
    hours = seconds / 3600 or float(settings.get("expire_logs_days", 0)) * 24
    purges = hours and settings.get("binlog_expire_logs_auto_purge") != "OFF"
    in_seconds = "binlog_expire_logs_seconds" in settings
    setting = "binlog_expire_logs_seconds = 604800" if in_seconds else "expire_logs_days = 7"
    return hours if purges else None, f"Run SET GLOBAL {setting}; and put it in my.cnf too."


def _settings(conn: Connection) -> dict[str, str]:
    return dict(conn.query("SHOW GLOBAL VARIABLES WHERE variable_name IN %s", _VARIABLES))


def _missing_grants(conn: Connection) -> list[str]:
    grants = [grant.partition(" ON ")[0] for (grant,) in conn.query("SHOW GRANTS")]
    missing = [] if any("SELECT" in grant or " ALL " in grant for grant in grants) else ["SELECT"]
    # These two go by several names, so they are tried.
    try:
        conn.query("SHOW BINARY LOGS")
    except ServerError:
        missing.append("REPLICATION CLIENT")
    with conn.another() as probe:
        try:
            dump_from_offset(probe, "no file", 4)
            probe.read_packet()
        except ServerError as error:
            if error.code != CANNOT_SEND_LOG:
                missing.append("REPLICATION SLAVE")
    return missing


def _is_replica(conn: Connection) -> bool:
    if conn.mariadb:
        # SHOW SLAVE STATUS needs a fourth grant here.
        [(applied,)] = conn.query("SELECT @@gtid_slave_pos")
        [(logged,)] = conn.query("SELECT @@gtid_binlog_pos")
        running = conn.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'")[0][1] != "0"
        return running or not GtidSet.parse(logged).covers(GtidSet.parse(applied))
    return bool(replication_channels(conn))


def log_status(conn: Connection) -> list[tuple[Any, ...]]:
    """Get the binlog's file, offset, two filters and GTIDs. There is no row if it is off."""
    renamed = not conn.mariadb and conn.version >= (8, 2)
    return conn.query("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")


def _unlogged_databases(conn: Connection) -> list[str]:
    [(_, _, only, ignored, *_)] = log_status(conn)
    if not only and not ignored:
        return []
    tables = conn.query(
        "SELECT table_schema, table_name FROM information_schema.tables"
        " WHERE table_type = 'BASE TABLE'"
    )
    source = conn.source.folded() if folds_names(conn) else conn.source
    captured = {name[0] for name in tables if source.selects(TableName(*name))}
    return sorted(captured - set(only.split(",")) if only else captured & set(ignored.split(",")))
