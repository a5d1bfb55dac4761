"""The URL of a HiveServer2, a Spark Thrift Server or Kyuubi."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import Field, SecretStr, ValidationError

from cdc_assets.config.base import Duration, LowerCase, Section

# The account ends at the last @ before the hosts, so a password may hold any character.
_URL = re.compile(
    r"(?:hive|hive2|jdbc:hive2)://(?:(?P<user>[^:?]*)(?::(?P<password>.*))?@)?"
    r"(?P<hosts>[][\w.:,-]+)(?:/(?P<database>\w*))?(?:\?(?P<options>.*))?",
    re.IGNORECASE | re.DOTALL,
)
# A URL as the JDBC driver takes it, with its options after semicolons.
_JDBC = re.compile(r"(jdbc:hive2://[][\w.:,-]+/\w*);(\w+=[^?#]*)", re.IGNORECASE)
_JDBC_NAMES = {"transportmode": "transport", "httppath": "http_path", "ssl": "tls"}


class HiveUrl(Section):
    # They are tried in turn.
    hosts: tuple[tuple[str, int], ...]
    # A session begins in it, so the account needs the right to use it.
    database: str = "default"
    user: str | None = None
    password: SecretStr | None = None
    # Left out: ldap with a password, else kerberos if cdc.yaml has that section, else none.
    auth: Annotated[Literal["none", "nosasl", "ldap", "kerberos"] | None, LowerCase] = None
    # The server's principal is service/principal_host.
    service: str = "hive"
    principal_host: str | None = None
    transport: Annotated[Literal["binary", "http"], LowerCase] = "binary"
    http_path: str = Field("cliservice", pattern=r"^[\w./-]*$")
    # With it, the hosts are ZooKeeper's, and this is the namespace that lists the servers.
    zookeeper: str | None = Field(None, min_length=1)
    # Left out: off, but then no password is sent.
    tls: bool | None = None
    ca: Path | None = None
    # Kyuubi allows an engine three minutes to start.
    timeout: Duration = Field(timedelta(minutes=4), gt=timedelta(0))


def parse_hive_url(url: SecretStr) -> HiveUrl:
    """Parse a hive:// URL, or raise a ValueError that does not quote it."""
    jdbc = _JDBC.fullmatch(url.get_secret_value())
    found = _URL.fullmatch(jdbc[1] if jdbc else url.get_secret_value())
    try:
        servers = [urlsplit(f"//{host}") for host in found["hosts"].split(",")] if found else []
        hosts = [(server.hostname, server.port) for server in servers if server.hostname]
    except ValueError:
        hosts = []
    if not found or not hosts:
        raise ValueError("write it as hive://[user[:password]@]host[:port][?option=value&...]")
    options = _jdbc_options(jdbc[2]) if jdbc else dict(parse_qsl(found["options"]))
    options |= {key: unquote(found[key]) for key in ("user", "password", "database") if found[key]}
    usual = 10001 if options.get("transport", "").lower() == "http" else 10000
    usual = 2181 if "zookeeper" in options else usual
    try:
        return HiveUrl.model_validate(
            {**options, "hosts": [(host, port or usual) for host, port in hosts]}
        )
    except ValidationError as error:
        first = error.errors()[0]
        fault = first["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join(["in the URL", *map(str, first["loc"]), fault])) from None


def principal_options(principal: str) -> dict[str, str]:
    """Convert a server's principal, such as hive/_HOST@REALM, to a URL's options."""
    service, _, host = principal.partition("@")[0].partition("/")
    options = {"auth": "kerberos", "service": service}
    return options if host in ("", "_HOST") else options | {"principal_host": host}


def _jdbc_options(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split(";") if each)
    options = {_JDBC_NAMES.get(name.lower(), name.lower()): value for name, _, value in pairs}
    if options.get("servicediscoverymode", "").lower() == "zookeeper":
        del options["servicediscoverymode"]
        options["zookeeper"] = options.pop("zookeepernamespace", "hiveserver2")
    if principal := options.pop("principal", None):
        options |= principal_options(principal)
    return options
