"""A session on a MySQL or MariaDB server."""

import contextlib
import re
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from typing import Any, Self

import pymysql

from cdc_assets.config.mysql import Address, MySQLSource, Tls
from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable
from cdc_assets.model.definition import TableName
from cdc_assets.model.names import backticks
from cdc_assets.mysql.passwords import CLEAR_PLUGINS, password_of

MAX_PACKET = 0xFFFFFF
GRANTS = "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO"

_CONNECT_SECONDS = 10
_KILL_TIMEOUT = timedelta(seconds=3)
# A session that was closed may count for a moment longer, and a waiting dump for a second.
_LINGER_PAUSES = (0.02, 0.1, 0.4, 0.8)
_ACCESS_DENIED = frozenset({1045, 1698})
_GRANT_MISSING = frozenset({1044, 1142, 1143, 1227})
# The account's own limits: max_user_connections, and those of ALTER USER.
_ACCOUNT_LIMIT = frozenset({1203, 1226})
_SERVER_FULL = 1040
_OLD_TLS = re.compile(r"WRONG_VERSION_NUMBER|UNSUPPORTED_PROTOCOL|ALERT_PROTOCOL_VERSION")
_TLS_DEMANDED, _TLS_UNSUPPORTED, _UNKNOWN_LOGIN = 3159, 2026, 2059
# Too many connections, a shutdown, a killed session, a lock wait, a network fault.
_PASSING = frozenset({1040, 1053, 1203, 1205, 1213, 1226, 1317, 1927, 4031, *range(1152, 1162)})
# The server must wait for a reader that is busy writing the lake.
_SESSION = (
    "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES',"
    " sql_select_limit = 18446744073709551615,"
    " sql_big_selects = 1, sql_auto_is_null = 0, sql_quote_show_create = 1,"
    " net_write_timeout = 3600, wait_timeout = 28800"
)

# So that a process stays with one of several hosts, and waits for a dead one only once.
_last_answered: dict[tuple[Address, ...], Address] = {}


class ServerError(CdcError):
    """The server refused a statement or a command."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class NoMoreConnections(SourceUnavailable):
    """The server or the account has all the connections that it may."""


quote = backticks


def quote_table(name: TableName) -> str:
    return f"{quote(name.database)}.{quote(name.table)}"


def connect(source: MySQLSource, passing_over: Collection[Address] = ()) -> "Connection":
    """Open a session on the first of the source's hosts that answers."""
    addresses = tuple(source.addresses)
    faults = []
    for address in sorted(addresses, key=lambda each: each != _last_answered.get(addresses)):
        if address in passing_over:
            continue
        try:
            connection = Connection(source, address)
        except SourceUnavailable as error:
            faults.append(error)
        else:
            _last_answered[addresses] = address
            return connection
    raise faults[0] if len(faults) == 1 else SourceUnavailable("\n".join(map(str, faults)))


class Connection:
    def __init__(self, source: MySQLSource, address: Address, *, kills: bool = True) -> None:
        self.source = source
        self.address = address
        # Called while the session is idle between bulk reads, with what the next one waits for.
        self.between_reads: Callable[[str | None], None] = lambda _: None
        self._interrupted, self._kills = False, False
        self._client: Any = _log_in(source, address)
        self._socket: socket.socket = self._client._sock
        self.id: int = self._client.thread_id()
        [(version,)] = self.query("SELECT VERSION()")
        self.mariadb = "mariadb" in version.lower()
        self.version = tuple(int(part) for part in re.findall(r"\d+", version)[:3])
        limit = "max_statement_time" if self.mariadb else "max_execution_time"
        self.query(f"{_SESSION}, {limit} = 0" if self.version >= (5, 7) else _SESSION)
        self.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._kills = kills

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def open(self) -> bool:
        return bool(self._client.open)

    def close(self) -> None:
        if self.open:
            self._client.close()

    def interrupt(self) -> None:
        """Make a read that another thread is waiting in fail."""
        self._interrupted = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def give_up(self, sql: str) -> None:
        """Close the session, and kill its query: the server would notice only at its next row."""
        self.close()
        if not self._kills:
            return
        brief = self.source.model_copy(update={"timeout": min(self.source.timeout, _KILL_TIMEOUT)})
        with contextlib.suppress(CdcError), Connection(brief, self.address, kills=False) as spare:
            running = spare.query(
                "SELECT info FROM information_schema.processlist WHERE id = %s", self.id
            )
            # After a restart, another session may have the id.
            if any((info or "").startswith(sql.partition("%")[0][:30]) for (info,) in running):
                spare.query(f"KILL {self.id}")

    def another(self) -> "Connection":
        """Open a second session on the same host."""
        for pause in _LINGER_PAUSES:
            try:
                return Connection(self.source, self.address)
            except NoMoreConnections:
                time.sleep(pause)
        return Connection(self.source, self.address)

    def query(self, sql: str, *args: object) -> list[tuple[Any, ...]]:
        return self._fetch(pymysql.cursors.Cursor, sql, args)

    def records(self, sql: str) -> list[dict[str, Any]]:
        """Run a query, and give each row by its columns' names."""
        return self._fetch(pymysql.cursors.DictCursor, sql, ())

    def _fetch(self, kind: type, sql: str, args: tuple[object, ...]) -> list[Any]:
        try:
            with self._client.cursor(kind) as cursor:
                cursor.execute(sql, args or None)
                return list(cursor.fetchall())
        except pymysql.MySQLError as error:
            code, text = _code_and_text(error)
            if self._interrupted or "timed out" in text:
                self.give_up(sql)
            raise self._error(code, text) from None
        except KeyboardInterrupt:
            self.give_up(sql)
            raise

    @contextlib.contextmanager
    def unconverted(self) -> Iterator[None]:
        """Make the server send text as bytes in its own character set, within the block."""
        self.query("SET character_set_results = binary")
        try:
            yield
        finally:
            with contextlib.suppress(CdcError):
                self.query("SET character_set_results = utf8mb4")

    def literal(self, value: object) -> str:
        return str(self._client.escape(value))

    def send(self, command: int, payload: bytes = b"") -> None:
        """Send a command. Read all of its answer with `read_packet` or `read_into`, or close."""
        try:
            self._client._execute_command(command, payload)
        except pymysql.MySQLError as error:
            raise self._error(*_code_and_text(error)) from None

    def readable(self, seconds: float = 0) -> bool:
        """Wait for so long until more of the answer has come."""
        if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            return True
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(max(0, seconds * 1000)))

    def read_into(self, buffer: memoryview) -> int:
        """Read at least one byte of the answer, packet headers included."""
        try:
            count = self._socket.recv_into(buffer)
        except OSError as error:
            raise self._lost(str(error)) from None
        if not count:
            raise self._lost("closed by the other side")
        return count

    def read_packet(self) -> bytes:
        """Read one packet's payload and no more. An error packet is raised."""
        payload = b""
        while True:
            size = int.from_bytes(self.read_exactly(4)[:3], "little")
            payload += self.read_exactly(size)
            if size < MAX_PACKET:
                break
        if payload[:1] == b"\xff":
            raise self.packet_error(payload)
        return payload

    def packet_error(self, payload: bytes) -> CdcError:
        """Turn the payload of an error packet into an exception."""
        text = payload[9:] if payload[3:4] == b"#" else payload[3:]
        return self._error(int.from_bytes(payload[1:3], "little"), text.decode(errors="replace"))

    def read_exactly(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            rest = rest[self.read_into(rest) :]
        return data

    def _error(self, code: int, text: str) -> CdcError:
        if _is_passing(code):
            return self._lost(text)
        message = f"{self.address} answered: {text.rstrip('.')} (error {code})."
        if code in _GRANT_MISSING | _ACCESS_DENIED:
            message += f" As an administrator, run: {GRANTS} '{self.source.user}'@'%';"
        return ServerError(code, message)

    def _lost(self, cause: str) -> SourceUnavailable:
        if "timed out" in cause:
            seconds = self.source.timeout.total_seconds()
            return SourceUnavailable(
                f"{self.address} has sent nothing for {seconds:g} s. Nothing is lost: run again, "
                "and if the server is only slow, raise the source's timeout."
            )
        return SourceUnavailable(
            f"The connection to {self.address} broke ({cause}). "
            "Nothing is lost: run again once the server is back."
        )


def _code_and_text(error: pymysql.MySQLError) -> tuple[int, str]:
    if len(error.args) == 2 and isinstance(error.args[0], int):
        return error.args[0], str(error.args[1]) or "it is closed"
    return 0, str(error)


def _is_passing(code: int) -> bool:
    return code == 0 or code in _PASSING or 2000 <= code < 3000


def _log_in(source: MySQLSource, address: Address) -> Any:
    tls = source.tls
    implied = "required" if tls.cert else "preferred"
    implied = "verify_ca" if tls.ca else implied
    mode = tls.mode or ("verify_identity" if tls.server_name else implied)
    # Within one machine TLS only costs time, so there it is the second choice.
    local = bool(source.socket or re.fullmatch(r"localhost|::1|127\.\d+\.\d+\.\d+", address.host))
    choices = [not local, local] if mode == "preferred" else [mode != "disabled"]
    faults = []
    for encrypted in choices:
        try:
            return _handshake(source, address, _tls_context(tls, mode) if encrypted else None)
        except pymysql.MySQLError as error:
            code, text = _code_and_text(error)
            faults.append(_login_error(source, address, code, text))
            if code not in ({_TLS_UNSUPPORTED} if encrypted else {_TLS_DEMANDED, *_ACCESS_DENIED}):
                break
        except RuntimeError as error:
            # PyMySQL names the package that the account's way of logging in needs.
            raise CdcError(f"Cannot log in to {address}: {error}. Install it with pip.") from None
        except (ValueError, IndexError, struct.error):
            raise _no_mysql(address) from None
    raise faults[0 if code == _TLS_UNSUPPORTED else -1]


def _handshake(source: MySQLSource, address: Address, context: ssl.SSLContext | None) -> Any:
    seconds = source.timeout.total_seconds()
    verified = source.socket or (context and context.verify_mode == ssl.CERT_REQUIRED)
    return pymysql.connect(
        host="localhost" if source.socket else address.host,
        port=address.port,
        unix_socket=address.host if source.socket else None,
        user=source.user,
        password=password_of(source),
        auth_plugin_map={} if verified else CLEAR_PLUGINS,
        charset="utf8mb4",
        autocommit=True,
        ssl=context,
        ssl_disabled=context is None,
        connect_timeout=min(seconds, _CONNECT_SECONDS),
        read_timeout=seconds,
        write_timeout=seconds,
        program_name="cdc-assets",
    )


class _NamingContext(ssl.SSLContext):
    """PyMySQL checks a certificate against the host that it connects to, and no other name."""

    server_name: str | None = None

    def wrap_socket(self, sock: socket.socket, *args: Any, **options: Any) -> ssl.SSLSocket:
        options["server_hostname"] = self.server_name or options["server_hostname"]
        return super().wrap_socket(sock, *args, **options)


def _tls_context(tls: Tls, mode: str) -> ssl.SSLContext:
    context = _NamingContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = tls.server_name
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif tls.ca:
            context.load_verify_locations(tls.ca)
        else:
            context.load_default_certs()
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.ca, tls.cert, tls.key) if path)
        raise ConfigError(
            f"The TLS files ({files}) cannot be used: {error.strerror}. "
            "Give PEM files, and a key without a passphrase."
        ) from None
    return context


def _no_mysql(address: Address) -> CdcError:
    return SourceUnavailable(f"There is no MySQL server at {address}. Check the host and the port.")


def _login_error(source: MySQLSource, address: Address, code: int, text: str) -> CdcError:
    if code in _ACCESS_DENIED:
        fix = "Check the user and the password, and that the account may connect from this host."
        if source.url and "%" in source.url.get_secret_value():
            fix += " In a url, a password's own % is written %25."
        return ServerError(code, f"{address} refused the login: {text}. {fix}")
    if code == _TLS_DEMANDED:
        return ServerError(code, f"{address} accepts only TLS. Set the source's tls to required.")
    if code == _TLS_UNSUPPORTED:
        return ServerError(
            code, f"{address} has no TLS. Give it a certificate, or set tls to preferred."
        )
    if found := re.search(r"certificate verify failed: ([^(]*)", text):
        return ServerError(
            code,
            f"The certificate of {address} is not trusted: {found[1].strip(' .')}. Set tls.ca to "
            "the authority that signed it, and use the host name that it was made for.",
        )
    if _OLD_TLS.search(text):
        return ServerError(
            code,
            f"{address} offers only TLS 1.1 or older, which is no longer safe to use. Upgrade it, "
            "or add TLSv1.2 to its tls_version. On a network that you trust, set tls to disabled.",
        )
    if code == _SERVER_FULL:
        return NoMoreConnections(f"{address} has too many connections. Run again later.")
    if code in _ACCOUNT_LIMIT:
        return NoMoreConnections(
            f"{address} refused one more connection: {text}. Capture needs two. "
            "Raise the account's limit, as with ALTER USER ... WITH MAX_USER_CONNECTIONS 16."
        )
    if text.startswith("Packet sequence number wrong"):
        return _no_mysql(address)
    if _is_passing(code) and code != _UNKNOWN_LOGIN:
        cause = re.sub(r"^Can't connect to MySQL server on '.*?' \((.*)\)$", r"\1", text)
        return SourceUnavailable(
            f"Cannot connect to {address}: {cause}. "
            "Check the host and the port, and that the server is running."
        )
    return ServerError(code, f"{address} refused the login: {text} (error {code}).")
