"""A session on a HiveServer2, a Spark Thrift Server or Kyuubi."""

import getpass
import logging
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from socket import SHUT_RDWR
from typing import Any

from pydantic import SecretStr

from cdc_assets.config.hive import HiveUrl, parse_hive_url
from cdc_assets.config.lake import KerberosSettings
from cdc_assets.errors import CdcError, ConfigError, missing_extra
from cdc_assets.hive.hiveql import StatementFailed

try:
    from pyhive import exc, hive
    from TCLIService import ttypes
    from thrift.Thrift import TException
    from thrift.transport import TSocket, TSSLSocket, TTransport
    from thrift_sasl import TSaslClientTransport
except ImportError:
    raise missing_extra("A hive:// server", "hive") from None

# Thrift logs each fault with a traceback, and raises it too.
logging.getLogger("thrift").addHandler(logging.NullHandler())
logging.getLogger("thrift").propagate = False

_CONNECT_SECONDS = 10
_State = ttypes.TOperationState
_RUNNING = (_State.INITIALIZED_STATE, _State.PENDING_STATE, _State.RUNNING_STATE)


class HiveSession:
    """A logged-in session, for one thread at a time. A broken connection is a CdcError."""

    def __init__(self, url: HiveUrl, kerberos: KerberosSettings | None) -> None:
        self._url = url
        self._kerberos = kerberos
        self._auth = url.auth or ("ldap" if url.password else "kerberos" if kerberos else "none")
        faults = []
        for self._host, self._port in url.hosts:
            self.address = f"{self._host}:{self._port}"
            try:
                self._connection, self._socket = self._open()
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
        with suppress(OSError, AttributeError):
            self._socket.handle.shutdown(SHUT_RDWR)

    def close(self) -> None:
        self._socket.setTimeout(_CONNECT_SECONDS * 1000)
        # Whatever broke the connection has been reported already.
        with suppress(Exception):
            self._connection.close()
        self._socket.close()

    def _cancel(self, operation: Any) -> None:
        # This connection may be in the middle of an answer.
        self._socket.close()
        with suppress(Exception):
            other, _ = self._open()
            other.client.CancelOperation(ttypes.TCancelOperationReq(operation))
            other.close()

    def _open(self) -> tuple[Any, Any]:
        socket = self._new_socket()
        transport = self._transport(socket)
        try:
            socket.setTimeout(_CONNECT_SECONDS * 1000)
            socket.open()
            socket.setTimeout(self._url.timeout.total_seconds() * 1000)
        except TException as error:
            raise CdcError(
                f"Could not connect to Hive at {self.address}: {error.inner or error}. Check that "
                "the server is running, and the host and port in its hive:// URL."
            ) from None
        try:
            if self._auth == "nosasl":
                socket.close()
            return hive.Connection(thrift_transport=transport, username=self._user), socket
        except exc.Error as error:
            raise CdcError(f"Hive at {self.address} refused a session: {_reason(error)}") from None
        except (TException, OSError, EOFError) as error:
            raise CdcError(
                f"Hive at {self.address} did not accept a login with auth={self._auth}: {error}. "
                + ("Check the user and password. " if self._auth == "ldap" else "")
                + "End the hive:// URL with the server's own kind: ?auth=kerberos, ldap, none or "
                "nosasl, and &tls=true if it uses TLS. Its transport mode must be binary."
            ) from None

    @property
    def _user(self) -> str:
        return self._url.user or getpass.getuser()

    def _new_socket(self) -> Any:
        if not (self._url.tls or self._url.ca):
            return TSocket.TSocket(self._host, self._port, socket_keepalive=True)
        try:
            context = ssl.create_default_context(cafile=self._url.ca)
        except OSError as error:
            raise ConfigError(f"ca={self._url.ca} is not a PEM certificate: {error}") from None
        # The context has checked the host's name by the time of the callback.
        return TSSLSocket.TSSLSocket(
            self._host, self._port, ssl_context=context, validate_callback=lambda *_: None
        )

    def _transport(self, socket: Any) -> Any:
        if self._auth == "nosasl":
            return TTransport.TBufferedTransport(socket)
        if self._auth != "kerberos":
            password = self._url.password.get_secret_value() if self._url.password else "none"
            plain = hive.get_pure_sasl_client(self._host, "PLAIN", None, self._user, password)
            return TSaslClientTransport(lambda: plain, "PLAIN", socket)
        if self._kerberos is None:
            raise ConfigError("auth=kerberos needs kerberos: {principal, keytab} in cdc.yaml.")
        from cdc_assets.storage.kerberos import SaslClient

        host = self._url.principal_host or self._host
        client = SaslClient(self._kerberos, self._url.service, host)
        return TSaslClientTransport(lambda: client, "GSSAPI", socket)

    def _failed(self, sql: str, reason: object) -> StatementFailed:
        start = " ".join(sql.split()[:7])[:100]
        return StatementFailed(f"Hive at {self.address} failed {start} ...: {_reason(reason)}")

    @contextmanager
    def _explained(self, sql: str) -> Iterator[None]:
        try:
            yield
        except exc.Error as error:
            raise self._failed(sql, error) from None
        except (TException, OSError, EOFError) as error:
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
