"""The server that the workload writes to, the one that the lake reads, and their administrator."""

import time
from contextlib import contextmanager

from cdc_assets.model.definition import TableName
from tests.servers import replication


class ReplicaBroke(Exception):
    """MySQL's own replication has stopped on a statement, which is no fault of ours."""


class Servers:
    def __init__(self, primary, replica=None):
        self.primary, self.replica, self.source = primary, replica, replica or primary
        self.url = self.source.url.replace("root", "soak")
        if replica:
            replication.replicate(replica, primary)

    def prepare(self, databases):
        """Make the databases anew, and an account with no more grants than capture needs."""
        self.primary.sql(
            "DROP USER IF EXISTS soak; CREATE USER soak;"
            " GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO soak"
        )
        if "MariaDB" in self.primary.sql("SELECT VERSION()")[0][0]:
            self.primary.sql("GRANT SLAVE MONITOR ON *.* TO soak")
        for name in databases:
            self.primary.sql(
                f"DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name} CHARACTER SET utf8mb4;"
                f" GRANT SELECT ON {name}.* TO soak"
            )

    def tables(self, databases):
        return [
            TableName(database, name)
            for database in databases
            for (name,) in self.source.sql(f"SHOW TABLES FROM {database}")
        ]

    def set_clock(self, moment):
        """Have the server's clock go on from this moment for the lake's account, or be right."""
        behind = moment and round(time.time() - moment.timestamp())
        statement = f"SET timestamp = UNIX_TIMESTAMP(NOW(6)) - {behind}" if moment else ""
        self.source.sql("SET GLOBAL init_connect = %s", statement)

    def catch_up(self):
        if self.replica:
            try:
                replication.catch_up(self.replica, self.primary)
            except AssertionError:
                raise ReplicaBroke(self.replica.sql("SHOW REPLICA STATUS")[0][18:20]) from None

    @contextmanager
    def grant_revoked(self, database):
        self.source.sql(f"SET sql_log_bin = 0; REVOKE SELECT ON {database}.* FROM soak")
        try:
            yield
        finally:
            self.source.sql(f"SET sql_log_bin = 0; GRANT SELECT ON {database}.* TO soak")

    @contextmanager
    def replica_stopped(self):
        self.replica.sql("STOP REPLICA SQL_THREAD")
        try:
            yield
        finally:
            self.replica.sql("START REPLICA SQL_THREAD")
