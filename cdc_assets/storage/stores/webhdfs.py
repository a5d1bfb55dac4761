"""Calls to WebHDFS: logging in, finding the active NameNode, and explaining what went wrong."""

import base64
import getpass
import itertools
import logging
import os
import re
import time
from collections.abc import Callable
from http.cookiejar import DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlsplit

from cdc_assets.config.lake import HdfsSettings, KerberosSettings
from cdc_assets.errors import CdcError, Denied, missing_extra
from cdc_assets.storage.stores.remote import CONNECTIONS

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
        self._token: str | None = None
        session = requests.Session()
        session.auth = self._log_in
        session.hooks["response"].append(self._inspect)
        # Each call logs in anew, since threads cannot share a cookie jar.
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        if settings.ca:
            # With trust_env, REQUESTS_CA_BUNDLE would win.
            session.verify, session.trust_env = str(settings.ca), False
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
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
                    waiting = waiting or bool(_NOT_ACTIVE.search(str(answer)))
                except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                    faults.append(self._unreachable(error))
                else:
                    self._active = index % count
                    return result
                self._token = None
            # A standby may be about to take over. Without one, waiting would only hide a typo.
            if time.monotonic() > deadline or (round >= _ROUNDS and not waiting):
                break
            time.sleep(min(0.1 * 2**round, 2))
        raise CdcError(
            f"HDFS failed for {url}. {' '.join(dict.fromkeys(faults))} Fix that {_INTACT}"
        )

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
        elif (token := self._token) and query.get("op") in (["OPEN"], ["CREATE"]):
            # Otherwise the NameNode makes a token for each file, and keeps it for a day.
            request.prepare_url(url.geturl(), {"delegation": token})
        else:
            from cdc_assets.storage.kerberos import begin

            _, ticket = begin(self._kerberos, "HTTP", url.hostname or "")
            request.headers["Authorization"] = f"Negotiate {base64.b64encode(ticket).decode()}"
        return request

    def _inspect(self, response: requests.Response, **_: Any) -> None:
        if not response.ok:
            raise _Answer(response)
        if response.is_redirect:
            query = parse_qs(urlsplit(response.headers["location"]).query)
            self._token = query.get("delegation", [self._token])[0]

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
            fix = "If it uses Kerberos, add kerberos: {principal, keytab} to cdc.yaml."
            if self._kerberos:
                fix = f"Check that it trusts {self._kerberos.principal}, and this machine's clock."
            elif self._settings.password:
                fix = "Check lake.hdfs.user and lake.hdfs.password."
            raise CdcError(f"HDFS did not accept the login for {url}. {said} {fix}")
        if answer.kind == "HTTP 404":
            return f"{said} That must be its web port, such as 9870, with dfs.webhdfs.enabled."
        return said


def _server(url: str | None) -> str:
    parts = urlsplit(url or "")
    return f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
