"""A session on a HiveServer2, a Spark Thrift Server or Kyuubi."""

import logging
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pydantic import SecretStr

from cdc_assets.config.hive import HiveUrl, parse_hive_url
from cdc_assets.config.lake import KerberosSettings
from cdc_assets.errors import CdcError, ConfigError, missing_extra
from cdc_assets.hive.discovery import servers
from cdc_assets.hive.hiveql import StatementFailed
from cdc_assets.hive.transports import BROKEN, CONNECT_SECONDS, Channel, channel_to

try:
    from pyhive import exc, hive
    from TCLIService import ttypes
except ImportError:
    raise missing_extra("A hive:// server", "hive") from None

# Thrift logs each fault with a traceback, and raises it too.
logging.getLogger("thrift").addHandler(logging.NullHandler())
logging.getLogger("thrift").propagate = False

_State = ttypes.TOperationState
_RUNNING = (_State.INITIALIZED_STATE, _State.PENDING_STATE, _State.RUNNING_STATE)


class HiveSession:
    """A logged-in session, for one thread at a time. A broken connection is a CdcError."""

    def __init__(self, url: HiveUrl, kerberos: KerberosSettings | None) -> None:
        self._kerberos = kerberos
        faults = []
        for self.url in servers(url):
            [(host, port)] = self.url.hosts
            self.address = f"{host}:{port}"
            try:
                self._connection, self._channel = self._open()
                return
            except ConfigError:
                raise
            except CdcError as error:
                faults.append(str(error))
        raise CdcError(" ".join(faults))

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement, for however long it takes. An interrupt cancels it on the server."""
        cursor = self._connection.cursor(arraysize=10_000)
        with self._explained(sql):
            cursor.execute(sql, async_=True)
            try:
                while (status := cursor.poll(False)).operationState in _RUNNING:
                    # The server holds each poll for some seconds, unless it is set not to.
                    time.sleep(0.02)
            except BaseException:
                self._cancel(cursor._operationHandle)
                raise
            try:
                if status.operationState != _State.FINISHED_STATE:
                    raise self._failed(sql, status.errorMessage or "it was cancelled there")
                # After DDL, Spark tells of a column that it then does not send.
                names = [column[0] for column in cursor.description or ()]
                return list(cursor.fetchall()) if names not in ([], ["Result"]) else []
            finally:
                cursor.close()

    @cached_property
    def spark_zone(self) -> str | None:
        """The time zone in which Spark shows timestamps. None if the server is Hive."""
        (row,) = self.execute("SET spark.sql.session.timeZone")
        # Hive answers in one column.
        return str(row[1]) if len(row) > 1 else None

    @property
    def spark(self) -> bool:
        return self.spark_zone is not None

    @cached_property
    def version(self) -> str:
        kind = ttypes.TGetInfoType.CLI_DBMS_VER
        with self._explained("GetInfo"):
            request = ttypes.TGetInfoReq(self._connection.sessionHandle, kind)
            value = self._connection.client.GetInfo(request).infoValue
        return str(value.stringValue if value else "")

    def interrupt(self) -> None:
        """Make another thread's `execute` cancel its query and fail."""
        self._channel.interrupt()

    def close(self) -> None:
        self._channel.set_timeout(CONNECT_SECONDS)
        # Whatever broke the connection has been reported already.
        with suppress(Exception):
            self._connection.close()
        self._channel.close()

    def _cancel(self, operation: Any) -> None:
        # This connection may be in the middle of an answer.
        self._channel.close()
        with suppress(Exception):
            other, _ = self._open()
            other.client.CancelOperation(ttypes.TCancelOperationReq(operation))
            other.close()

    def _open(self) -> tuple[Any, Channel]:
        channel, database = channel_to(self.url, self._kerberos), self.url.database
        try:
            transport = channel.connect()
        except BROKEN as error:
            cause = getattr(error, "inner", None) or error
            fix = "Check that the server is running, and the host and port in its hive:// URL."
            if isinstance(cause, ssl.SSLCertVerificationError):
                fix = "Name the host as its certificate does, and give its CA with ?ca=PATH."
            raise CdcError(f"Could not connect to Hive at {self.address}: {cause}. {fix}") from None
        channel.set_timeout(self.url.timeout.total_seconds())
        try:
            connection = hive.Connection(
                thrift_transport=transport, username=channel.user, database=database
            )
        except exc.Error as error:
            raise CdcError(
                f"Hive at {self.address} refused a session in the database {database}: "
                f"{_reason(error)}. To begin in another one, write hive://HOST:PORT/DATABASE."
            ) from None
        except BROKEN as error:
            raise CdcError(
                f"Hive at {self.address} did not accept a login with auth={channel.auth} and "
                f"transport={self.url.transport}: {error}. "
                + ("Check the user and password. " if channel.auth == "ldap" else "")
                + "End the hive:// URL with the server's own kind: ?auth=kerberos, ldap, none or "
                "nosasl, &transport=binary or http with its &http_path, and &tls=true for TLS."
            ) from None
        return connection, channel

    def _failed(self, sql: str, reason: object) -> StatementFailed:
        start = " ".join(sql.split()[:7])[:100]
        return StatementFailed(f"Hive at {self.address} failed {start} ...: {_reason(reason)}")

    @contextmanager
    def _explained(self, sql: str) -> Iterator[None]:
        try:
            yield
        except exc.Error as error:
            raise self._failed(sql, error) from None
        except BROKEN as error:
            raise CdcError(
                f"The connection to Hive at {self.address} broke: {error}. Check that the server "
                "is running, and run again."
            ) from None


@contextmanager
def connect(url: SecretStr, kerberos: KerberosSettings | None) -> Iterator[HiveSession]:
    try:
        parsed = parse_hive_url(url)
    except ValueError as error:
        raise ConfigError(f"A hive:// URL is wrong: {error}.") from None
    session = HiveSession(parsed, kerberos)
    try:
        yield session
    finally:
        session.close()


def _reason(error: object) -> str:
    """Extract the server's message, without its stack."""
    if isinstance(error, exc.Error):
        status = getattr(error.args[0], "status", None)
        error = status.errorMessage if status else error
    first = str(error).strip().partition("\n")[0]
    return re.sub(r"(?:\w+\.){2,}\w+(?:Exception|Error): |Error running query: ", "", first)[:600]
