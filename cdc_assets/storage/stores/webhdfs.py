"""Calls to WebHDFS: logging in, finding the active NameNode, and explaining what went wrong."""

import atexit
import base64
import getpass
import itertools
import logging
import os
import re
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import parse_qs, quote, unquote, urlsplit

from cdc_assets.config.lake import HdfsSettings, KerberosSettings
from cdc_assets.errors import CdcError, ConfigError, Denied, missing_extra
from cdc_assets.storage.stores.remote import CONNECTIONS, LoginWanted
from cdc_assets.storage.tls import client_context

try:
    import hdfs
    import requests
    import urllib3
except ImportError:
    raise missing_extra("A store on HDFS", "hdfs") from None

T = TypeVar("T")
logging.getLogger("hdfs").setLevel(logging.WARNING)
_CONNECT_SECONDS = 10
_ROUNDS = 3
_NOT_ACTIVE = re.compile("StandbyException|RetriableException|SafeModeException|ObserverRetry")
_INTACT = "and run again: nothing is lost."


class _Answer(Exception):
    """A server's refusal."""

    def __init__(self, response: requests.Response) -> None:
        self.status, self.request = response.status_code, response.request
        try:
            remote = response.json()["RemoteException"]
            self.kind, message = remote["exception"], remote.get("message") or ""
        except (ValueError, KeyError, TypeError):
            self.kind, message = f"HTTP {self.status}", response.reason or ""
        # A delegation token is as good as a password.
        first = re.sub(r"delegation=[\w-]+", "delegation=...", message.partition("\n")[0])
        super().__init__(f"{self.kind}: {first[:400].rstrip('.')}")


class _TlsAdapter(requests.adapters.HTTPAdapter):
    """An adapter with its own TLS context. Without one, requests ignores the system's CAs."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__(pool_maxsize=CONNECTIONS)

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=self._context, **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=self._context, **options)


@dataclass
class _Tokens:
    """The delegation tokens that a cluster gave one principal. A NameNode keeps each for days."""

    current: str | None = None
    issued: set[str] = field(default_factory=set)


# All the stores of a process share their tokens, which are cancelled when it ends.
_tokens: dict[tuple[str, ...], _Tokens] = {}


class WebHdfs:
    def __init__(
        self, addresses: list[str], settings: HdfsSettings, kerberos: KerberosSettings | None
    ) -> None:
        self._settings = settings
        self._kerberos = None if settings.password else kerberos
        self._user = settings.user or os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
        self._timeout = settings.timeout.total_seconds()
        self._addresses = list(dict.fromkeys(addresses))
        self._active = 0
        self._twice: bool | None = None
        # A second keytab for the same principal must not get in by the first one's token.
        login = repr(self._kerberos) if self._kerberos else self._user
        self._tokens = _tokens.setdefault((login, *self._addresses), _Tokens())
        self._session = session = requests.Session()
        session.auth = self._log_in
        session.hooks["response"].append(self._inspect)
        # Each call logs in anew, since threads cannot share a cookie jar.
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        if settings.ca:
            # With trust_env, REQUESTS_CA_BUNDLE would win.
            session.verify, session.trust_env = str(settings.ca), False
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
        if any(address.lower().startswith("https:") for address in addresses):
            try:
                session.mount("https://", _TlsAdapter(client_context(settings.ca)))
            except OSError as error:
                raise ConfigError(
                    f"lake.hdfs.ca: {settings.ca} is not a PEM certificate: {error}"
                ) from None
        limits = min(_CONNECT_SECONDS, self._timeout), self._timeout
        # A client for each NameNode. The library's own failover neither waits nor covers uploads.
        self._clients = [hdfs.Client(url, "/", None, limits, session) for url in self._addresses]

    def call(self, url: str, action: Callable[[Any], T]) -> T:
        """Run `action`, which must be safe to repeat, with the active NameNode's client."""
        deadline = time.monotonic() + self._timeout
        count, first = len(self._clients), self._active
        for round in itertools.count(1):
            faults, waiting = [], False
            for index in range(first, first + count):
                try:
                    result = action(self._clients[index % count])
                except _Answer as answer:
                    faults.append(self._describe_transient(url, answer))
                    if not _NOT_ACTIVE.search(str(answer)):
                        # The token may have expired.
                        self._tokens.current = None
                    waiting = waiting or bool(_NOT_ACTIVE.search(str(answer)))
                except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                    faults.append(self._unreachable(error))
                else:
                    self._active = index % count
                    return result
            # A standby may be about to take over. Without one, waiting would only hide a typo.
            if time.monotonic() > deadline or (round >= _ROUNDS and not waiting):
                break
            time.sleep(min(0.1 * 2**round, 2))
        raise CdcError(
            f"HDFS failed for {url}. {' '.join(dict.fromkeys(faults))} Fix that {_INTACT}"
        )

    def decodes_twice(self, url: str) -> bool:
        """Ask whether the server decodes paths twice, as Hadoop 3.1.1 does (HDFS-14423)."""
        if self._twice is None:
            try:
                # To such a server, this is the root.
                self.call(url, lambda client: client.status("/%2F"))
            except (FileNotFoundError, Denied):
                self._twice = False
            else:
                self._twice = True
        return self._twice

    def cancel_tokens(self) -> None:
        """Cancel the delegation tokens. One that cannot be cancelled now expires by itself."""
        self._tokens.current = None
        while self._tokens.issued:
            query = {"op": "CANCELDELEGATIONTOKEN", "token": self._tokens.issued.pop()}
            for address in self._addresses:
                with suppress(_Answer, CdcError, requests.RequestException):
                    self._session.put(f"{address}/webhdfs/v1/", params=query, timeout=2)
                    break

    def _log_in(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        url = urlsplit(request.url or "")
        query = parse_qs(url.query)
        if not self._is_namenode(request):
            # A DataNode's URL says all, and it must not be sent a password.
            return request
        if password := self._settings.password:
            account = f"{self._user}:{password.get_secret_value()}".encode()
            request.headers["Authorization"] = f"Basic {base64.b64encode(account).decode()}"
        elif not self._kerberos:
            if "user.name" not in query:
                request.prepare_url(url.geturl(), {"user.name": self._user})
        elif (token := self._tokens.current) and query.get("op") in (["OPEN"], ["CREATE"]):
            # Otherwise the NameNode makes a token for each file, and keeps it for a day.
            request.prepare_url(url.geturl(), {"delegation": token})
        else:
            from cdc_assets.storage.kerberos import negotiate

            request.headers["Authorization"] = negotiate(self._kerberos, "HTTP", url.hostname or "")
        return request

    def _inspect(self, response: requests.Response, **_: Any) -> None:
        if not response.ok:
            raise _Answer(response)
        if response.is_redirect:
            target = urlsplit(response.headers["location"])
            query = parse_qs(target.query)
            if self._twice and query.get("op") == ["OPEN"]:
                # The NameNode has encoded the path once, and the DataNode will decode it twice.
                path = quote(quote(unquote(target.path)))
                response.headers["location"] = target._replace(path=path).geturl()
            for token in query.get("delegation", []) if self._kerberos else []:
                if not self._tokens.issued:
                    atexit.register(self.cancel_tokens)
                self._tokens.issued.add(token)
                self._tokens.current = token

    def _is_namenode(self, request: requests.PreparedRequest) -> bool:
        return any(_server(request.url) == _server(address) for address in self._addresses)

    def _named(self, request: requests.PreparedRequest) -> str:
        kind = "gateway" if self._settings.gateway else "NameNode"
        return f"The {kind if self._is_namenode(request) else 'DataNode'} {_server(request.url)}"

    def _unreachable(self, error: Exception) -> str:
        # The error's own text holds the URL, and so the token.
        cause = re.search(r"\[(?:Errno -?\d+|SSL[^]]*)] ([^'\")(]+)|(timed out)", str(error))
        why = (cause[1] or cause[2]).strip() if cause else "the connection broke"
        request = getattr(error, "request", None)
        if request is None:
            return f"A download failed: {why}."
        found = f"{self._named(request)} is out of reach: {why}."
        if isinstance(error, requests.exceptions.SSLError):
            return f"{found} lake.hdfs.ca must name the site's CA certificate."
        if self._is_namenode(request):
            return found
        return f"{found} This machine must reach every DataNode, or lake.hdfs.gateway an HttpFS."

    def _describe_transient(self, url: str, answer: _Answer) -> str:
        """Describe a refusal that another try may not get. Raises for the others."""
        said = f"{self._named(answer.request)} said {answer}."
        if answer.kind == "FileNotFoundException":
            raise FileNotFoundError(url)
        if _NOT_ACTIVE.search(str(answer)):
            return said
        if "QuotaExceeded" in str(answer) or "is exceeded" in str(answer):
            raise CdcError(
                f"HDFS has no room for {url}. {said} Raise the quota (hdfs dfsadmin -setQuota or "
                f"-setSpaceQuota) or free some space, {_INTACT}"
            )
        if "Permission denied" in str(answer):
            user = self._kerberos.principal if self._kerberos else self._user
            raise Denied(
                f"HDFS denied {user} access to {url}. {said} Give that user the folder, with "
                "hdfs dfs -chown or -setfacl."
            )
        with_token = "delegation=" in (answer.request.url or "")
        if answer.kind in ("HTTP 401", "HTTP 403", "SecurityException") and not with_token:
            refused = f"HDFS did not accept the login for {url}. {said}"
            if self._kerberos:
                fix = f"Check that it trusts {self._kerberos.principal}, and this machine's clock."
                raise CdcError(f"{refused} {fix}")
            if self._settings.password:
                raise CdcError(f"{refused} Check lake.hdfs.user and lake.hdfs.password.")
            fix = "If it uses Kerberos, add kerberos: {principal, keytab} to cdc.yaml."
            raise LoginWanted(f"{refused} {fix}")
        if answer.kind == "HTTP 404":
            return f"{said} That must be its web port, such as 9870, with dfs.webhdfs.enabled."
        return said


def _server(url: str | None) -> str:
    parts = urlsplit(url or "")
    return f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
