"""What an administrator does to a server's binlog, in each version's words."""

import time

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import log_end


def run(server, sql):
    if server.sql("SELECT VERSION()")[0][0].startswith(("8.4", "9")):
        sql = sql.replace("RESET MASTER", "RESET BINARY LOGS AND GTIDS")
        sql = sql.replace("CHANGE MASTER", "CHANGE REPLICATION SOURCE")
        sql = sql.replace("MASTER", "SOURCE").replace("SLAVE", "REPLICA")
    return server.sql(sql)


def _end(server):
    with connect(MySQLSource(url=server.url)) as conn:
        return log_end(conn), conn.mariadb


def until(done):
    deadline = time.monotonic() + 60
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reset(server):
    run(server, "RESET MASTER")


def purge(server):
    """Leave one new file."""
    server.sql("FLUSH BINARY LOGS")
    newest = server.sql("SHOW BINARY LOGS")[-1][0]
    # A file outlives its first purge while a reader or a checkpoint holds it.
    until(lambda: len(server.sql("PURGE BINARY LOGS TO %s; SHOW BINARY LOGS", newest)) == 1)


def replicate(replica, primary, paused=False):
    end, mariadb = _end(primary)
    follow = "MASTER_USE_GTID = slave_pos" if mariadb else "MASTER_AUTO_POSITION = 1"
    if end.gtids is None:
        follow = f"MASTER_LOG_FILE = '{end.file}', MASTER_LOG_POS = {end.offset}"
    run(
        replica,
        "STOP SLAVE; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root',"
        f" MASTER_PORT = {primary.port}, {follow}" + ("" if paused else "; START SLAVE"),
    )


def catch_up(replica, primary):
    end, mariadb = _end(primary)
    if end.gtids is None:
        replica.sql("SELECT MASTER_POS_WAIT(%s, %s, 60)", end.file, end.offset)
    else:
        wait = "MASTER_GTID_WAIT" if mariadb else "WAIT_FOR_EXECUTED_GTID_SET"
        assert replica.sql(f"SELECT {wait}(%s, 60)", end.gtids) == [(0,)]


def promote(replica):
    run(replica, "STOP SLAVE; RESET SLAVE ALL")
