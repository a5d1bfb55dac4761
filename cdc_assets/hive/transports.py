"""HiveServer2's two transports, binary and HTTP, with their logins."""

import base64
import getpass
import http.client
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from socket import SHUT_RDWR, create_connection
from typing import Any

from cdc_assets.config.hive import HiveUrl
from cdc_assets.config.lake import KerberosSettings
from cdc_assets.errors import ConfigError, missing_extra
from cdc_assets.storage.tls import client_context

try:
    from pyhive import hive
    from thrift.Thrift import TException
    from thrift.transport import THttpClient, TSocket, TSSLSocket, TTransport
    from thrift_sasl import TSaslClientTransport
except ImportError:
    raise missing_extra("A hive:// server", "hive") from None

CONNECT_SECONDS = 10
# What a transport raises when its connection breaks.
BROKEN = (TException, OSError, EOFError, http.client.HTTPException)


class Channel(ABC):
    """A connection to the one host of a URL."""

    def __init__(self, url: HiveUrl, kerberos: KerberosSettings | None) -> None:
        [(self.host, self.port)] = url.hosts
        self.url = url
        self.user = url.user or getpass.getuser()
        self.auth = url.auth or ("ldap" if url.password else "kerberos" if kerberos else "none")
        if self.auth == "kerberos" and kerberos is None:
            raise ConfigError("auth=kerberos needs kerberos: {principal, keytab} in cdc.yaml.")
        self._kerberos = kerberos if self.auth == "kerberos" else None
        self._principal = url.service, url.principal_host or self.host
        self._password = url.password.get_secret_value() if url.password else "none"
        if url.password and not self._kerberos and url.tls is None and not url.ca:
            raise ConfigError(
                f"The password for Hive at {self.host}:{self.port} would be sent in the clear.",
                "Add the option tls=true to the hive:// URL, or on a network that you trust, "
                "tls=false.",
            )
        self._tls: ssl.SSLContext | None = None
        try:
            self._tls = client_context(url.ca) if url.tls or url.ca else None
        except OSError as error:
            raise ConfigError(f"ca={url.ca} is not a PEM certificate: {error}") from None

    @abstractmethod
    def connect(self) -> Any:
        """Reach the server, and return the Thrift transport that will log in."""

    @abstractmethod
    def set_timeout(self, seconds: float) -> None: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Make another thread's call, or its next one, fail."""

    @abstractmethod
    def close(self) -> None: ...


class BinaryChannel(Channel):
    def connect(self) -> Any:
        if self._tls:
            # The context has checked the host's name by the time of the callback.
            self._socket = TSSLSocket.TSSLSocket(
                self.host, self.port, ssl_context=self._tls, validate_callback=lambda *_: None
            )
        else:
            self._socket = TSocket.TSocket(self.host, self.port, socket_keepalive=True)
        transport = self._transport()
        self.set_timeout(CONNECT_SECONDS)
        self._socket.open()
        if self.auth == "nosasl":
            # This transport insists on opening the socket itself.
            self._socket.close()
        return transport

    def set_timeout(self, seconds: float) -> None:
        self._socket.setTimeout(seconds * 1000)

    def interrupt(self) -> None:
        with suppress(OSError, AttributeError):
            self._socket.handle.shutdown(SHUT_RDWR)

    def close(self) -> None:
        # A TLS socket cannot be closed twice.
        if self._socket.handle:
            self._socket.close()

    def _transport(self) -> Any:
        if self.auth == "nosasl":
            return TTransport.TBufferedTransport(self._socket)
        if self._kerberos is None:
            plain = hive.get_pure_sasl_client(self.host, "PLAIN", None, self.user, self._password)
            return TSaslClientTransport(lambda: plain, "PLAIN", self._socket)
        from cdc_assets.storage.kerberos import SaslClient

        client = SaslClient(self._kerberos, *self._principal)
        return TSaslClientTransport(lambda: client, "GSSAPI", self._socket)


class HttpChannel(Channel):
    def connect(self) -> Any:
        host = f"[{self.host}]" if ":" in self.host else self.host
        url = f"{'https' if self._tls else 'http'}://{host}:{self.port}/"
        self._client = _HttpClient(url + self.url.http_path.strip("/"), self._tls, self._login)
        if not self._client.using_proxy():
            # A call would wait for a host that is down as long as for an answer.
            reached = create_connection((self.host, self.port), CONNECT_SECONDS)
            if self._tls:
                reached = self._tls.wrap_socket(reached, server_hostname=self.host)
            reached.close()
        return self._client

    def set_timeout(self, seconds: float) -> None:
        self._client.setTimeout(seconds * 1000)

    def interrupt(self) -> None:
        self._client.interrupted = True

    def close(self) -> None:
        self._client.close()

    def _login(self) -> str:
        if self._kerberos is None:
            return f"Basic {base64.b64encode(f'{self.user}:{self._password}'.encode()).decode()}"
        from cdc_assets.storage.kerberos import negotiate

        return negotiate(self._kerberos, *self._principal)


class _HttpClient(THttpClient.THttpClient):  # type: ignore[misc]
    """Thrift's client, with a login for each call, lasting cookies and a check of the status."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, login: Callable[[], str]) -> None:
        super().__init__(url, ssl_context=tls)
        self.interrupted = False
        self._login = login
        self._cookies: dict[str, str] = {}

    def flush(self) -> None:
        # A server that filters for forged requests only asks that these two be there.
        headers = {"Authorization": self._login(), "X-XSRF-HEADER": "true", "X-CSRF-TOKEN": "true"}
        if self._cookies:
            # They spare the directory a login, and keep a load balancer on the session's server.
            headers["Cookie"] = "; ".join(self._cookies.values())
        self.setCustomHeaders(headers)
        super().flush()
        for cookie in self.headers.get_all("Set-Cookie", []):
            self._cookies[cookie.partition("=")[0]] = cookie.partition(";")[0]
        # Thrift would send the first of them again, with its attributes.
        del self.headers["Set-Cookie"]
        if self.code != http.client.OK:
            raise http.client.HTTPException(f"HTTP {self.code} {self.message}")
        if self.interrupted:
            self.interrupted = False
            raise InterruptedError("it was interrupted")

    def close(self) -> None:
        if self.isOpen():
            super().close()


def channel_to(url: HiveUrl, kerberos: KerberosSettings | None) -> Channel:
    return HttpChannel(url, kerberos) if url.transport == "http" else BinaryChannel(url, kerberos)
