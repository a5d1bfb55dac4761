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
    r"(?P<hosts>[][\w.:,-]+)(?:/\w*)?(?:\?(?P<options>.*))?",
    re.IGNORECASE | re.DOTALL,
)


class HiveUrl(Section):
    # Tried in turn.
    hosts: tuple[tuple[str, int], ...]
    user: str | None = None
    password: SecretStr | None = None
    # Left out: ldap with a password, else kerberos if cdc.yaml has that section, else none.
    auth: Annotated[Literal["none", "nosasl", "ldap", "kerberos"] | None, LowerCase] = None
    # The server's principal is service/principal_host.
    service: str = "hive"
    principal_host: str | None = None
    tls: bool = False
    ca: Path | None = None
    # Kyuubi allows an engine three minutes to start.
    timeout: Duration = Field(timedelta(minutes=4), gt=timedelta(0))


def parse_hive_url(url: SecretStr) -> HiveUrl:
    """Parse a hive:// URL, or raise a ValueError that does not quote it."""
    found = _URL.fullmatch(url.get_secret_value())
    try:
        servers = [urlsplit(f"//{host}") for host in found["hosts"].split(",")] if found else []
        hosts = [(server.hostname, server.port or 10000) for server in servers if server.hostname]
    except ValueError:
        hosts = []
    if not found or not hosts:
        raise ValueError("write it as hive://[user[:password]@]host[:port][?option=value&...]")
    account = {key: unquote(found[key]) for key in ("user", "password") if found[key]}
    try:
        return HiveUrl.model_validate(
            {**dict(parse_qsl(found["options"])), **account, "hosts": hosts}
        )
    except ValidationError as error:
        first = error.errors()[0]
        fault = first["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join(["in the URL", *map(str, first["loc"]), fault])) from None
