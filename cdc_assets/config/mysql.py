"""A MySQL source."""

import math
import re
from datetime import datetime, time, timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import parse_qsl, unquote
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, ByteSize, Field, PlainValidator, SecretStr, model_validator

from cdc_assets.config.base import Duration, LocalPath, Names, Patterns, Section, Selection
from cdc_assets.model.definition import TableName

SYSTEM_DATABASES = frozenset({"mysql", "sys", "information_schema", "performance_schema"})
# One for queries, and one for the binlog.
CAPTURE_CONNECTIONS = 2
_READ_CONNECTIONS = 4
# One connection reads this many rows a second with ease.
_ROWS_A_CONNECTION = 100_000

# The account ends at the last @, so a password may hold any character.
_URL = re.compile(
    r"(?:mysql|mariadb)(?:\+\w+)?://(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?"
    r"(?P<hosts>[^@/?]+)(?:/(?P<database>[^@/?]*))?(?:\?(?P<options>[^@]*))?",
    re.IGNORECASE | re.DOTALL,
)
_ADDRESS = re.compile(r"(?:\[(?P<v6>[^]]+)]|(?P<host>[^:\s]+))(?::(?P<port>\d{1,5}))?")
_MYSQL_GTIDS = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:(?::[a-z_]\w*)?:\d+(?:-\d+)?)+"
_GTIDS = re.compile(rf"(?:(?:{_MYSQL_GTIDS})(?:,|$))+|(?:\d+-\d+-\d+(?:,|$))+", re.IGNORECASE)

Normalized = BeforeValidator(lambda value: str(value).lower().replace("-", "_"))
ServerId = Annotated[int, Field(ge=1, lt=2**32)]


class Address(NamedTuple):
    # Without a port, it is the path of a socket.
    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tls(Section):
    # As MySQL's --ssl-mode. Left out: the most that the other settings allow, or else preferred.
    mode: (
        Annotated[
            Literal["disabled", "preferred", "required", "verify_ca", "verify_identity"], Normalized
        ]
        | None
    ) = None
    ca: LocalPath | None = None
    cert: LocalPath | None = None
    key: LocalPath | None = None
    # The name that the certificate is for, where the host is a tunnel or an address.
    server_name: str | None = None


def _tls(given: Any) -> Any:
    if isinstance(given, bool):
        return {"mode": "required" if given else "disabled"}
    return {"mode": given} if isinstance(given, str) else given


class PauseAbove(Section):
    threads_running: int | None = Field(None, ge=1)
    replica_delay: Duration | None = Field(None, gt=timedelta(0))


def _pause_above(given: Any) -> Any:
    return {"threads_running": given} if isinstance(given, int | str) else given


class Hours(NamedTuple):
    """A window in each day, which may pass midnight."""

    begin: time
    end: time

    def are_now(self, zone: str) -> bool:
        moment = datetime.now(ZoneInfo(zone)).time()
        if self.begin < self.end:
            return self.begin <= moment < self.end
        return moment >= self.begin or moment < self.end

    def __str__(self) -> str:
        return f"{self.begin:%H:%M}-{self.end:%H:%M}"


def _hours(given: Any) -> Any:
    if isinstance(given, Hours):
        return given
    hour = r"([01]?\d|2[0-4])(?::([0-5]\d))?"
    found = re.fullmatch(rf"{hour} *(?:-|\u2013|to) *{hour}", str(given).strip())
    if not found:
        raise ValueError("write it as 22:00-06:00")
    return Hours(*(time(int(found[at]) % 24, int(found[at + 1] or 0)) for at in (1, 3)))


class FileOffset(NamedTuple):
    file: str
    offset: int


def _start(given: Any) -> datetime | FileOffset | str:
    """Tell a time, a file and offset, and a GTID set apart."""
    if isinstance(given, datetime | FileOffset):
        return given
    text = str(given).strip()
    if found := re.fullmatch(r"(\S+\.\d{6,}) *: *(\d+)", text):
        return FileOffset(found[1], int(found[2]))
    # A date alone could also be read as one of MariaDB's GTIDs.
    if re.match(r"\d{4}-\d\d-\d\d($|[ Tt])", text):
        return datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
    # The server's own client prints the line breaks of a set as \n.
    if _GTIDS.fullmatch(gtids := "".join(text.replace("\\n", "").split())):
        return gtids
    raise ValueError(
        "write it as a GTID set, as a file and offset such as binlog.000042:1337, or as a time "
        "such as 2027-01-31 14:00:00"
    )


def _server(given: Any) -> Any:
    return {"url": given} if isinstance(given, str) else given


class MySQLSource(Selection):
    # It fills in those of the next five that are not given.
    url: SecretStr | None = None
    # Several are tried in turn. Each may carry its own port.
    host: Names = ()
    port: int = Field(3306, ge=1, le=65535)
    user: str = "root"
    password: SecretStr = SecretStr("")
    # A program and its arguments, which prints the password.
    password_command: Names = Field((), repr=False)
    # A Unix socket, in place of the host.
    socket: LocalPath | None = None
    tls: Annotated[Tls, BeforeValidator(_tls)] = Field(default_factory=Tls)
    interval: Duration = timedelta(minutes=1)
    # A server that is silent for this long is given up on.
    timeout: Duration = Field(timedelta(minutes=1), gt=timedelta(0))
    # The first and last replica server_id that connections may take.
    server_ids: tuple[ServerId, ServerId] = (4_100_000_000, 4_199_999_999)
    # Whether a table without a key that is never at rest may be read under a share lock.
    lock_keyless_tables: bool = False
    # Tables whose writes in statement format reach no other, by a trigger or a function.
    harmless_writes: Patterns = ()
    # A table with a larger row is refused. Memory grows by about six times the largest row.
    max_row_size: ByteSize = Field(ByteSize(128 << 20), ge=4 << 20, le=1 << 30)
    # Limits on full reads, verify and repairs.
    max_connections: int | None = Field(None, ge=CAPTURE_CONNECTIONS, le=64)
    max_rows_per_second: float | None = Field(None, ge=1)
    pause_above: Annotated[PauseAbove, BeforeValidator(_pause_above)] | None = None
    snapshot_hours: Annotated[Hours, BeforeValidator(_hours)] | None = None
    # A replica that takes the full reads.
    snapshot_from: Annotated["MySQLSource | None", BeforeValidator(_server)] = None
    # Where a new lake's capture begins. Text is a GTID set.
    start: Annotated[datetime | FileOffset | str, PlainValidator(_start)] | None = None
    # The identity of a server that is meant to replace the one that the lake was read from.
    confirm_server: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("url") is None:
            return given
        url = given["url"]
        text = url.get_secret_value() if isinstance(url, SecretStr) else str(url)
        return _url_settings(text) | {key: item for key, item in given.items() if item is not None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.addresses:
            raise ValueError("give a url, such as mysql://user:password@host:3306, or a host")
        if self.server_ids[0] > self.server_ids[1]:
            raise ValueError("write server_ids as [first, last]")
        return self

    @property
    def addresses(self) -> list[Address]:
        if self.socket:
            return [Address(str(self.socket), 0)]
        return [_address(one, self.port) for hosts in self.host for one in hosts.split(",")]

    @property
    def read_connections(self) -> int:
        """How many queries may read rows at once."""
        most = _READ_CONNECTIONS
        if self.max_connections:
            most = max(1, self.max_connections - CAPTURE_CONNECTIONS)
        if self.max_rows_per_second:
            return min(most, math.ceil(self.max_rows_per_second / _ROWS_A_CONNECTION))
        return most

    @property
    def captures_take_turns(self) -> bool:
        """Whether there are too few connections for two captures, or for one and a verify."""
        return self.max_connections is not None and self.max_connections < 2 * CAPTURE_CONNECTIONS

    @property
    def replica(self) -> Self | None:
        """The settings of `snapshot_from`, which takes from this source what it leaves out."""
        if (given := self.snapshot_from) is None:
            return None
        own = {*given.model_fields_set, "host", "port", "socket", "snapshot_from"}
        if own & {"password", "password_command"}:
            own |= {"password", "password_command"}
        return self.model_copy(update={key: getattr(given, key) for key in own})

    def selects(self, name: TableName) -> bool:
        return name.database.lower() not in SYSTEM_DATABASES and super().selects(name)


def _url_settings(url: str) -> dict[str, Any]:
    found = _URL.fullmatch(url.strip())
    if not found:
        raise ValueError("write the url as mysql://user:password@host:3306")
    settings: dict[str, Any] = {"host": found["hosts"]}
    settings |= {key: unquote(found[key]) for key in ("user", "password") if found[key]}
    if found["database"]:
        settings["include"] = re.sub(r"[*?[]", r"[\g<0>]", unquote(found["database"])) + ".*"
    for key, value in parse_qsl(found["options"] or ""):
        option = re.fullmatch(r"ssl[-_]?(mode|ca|cert|key)", key.lower())
        if not option:
            raise ValueError("the url takes only the options ssl-mode, ssl-ca, ssl-cert, ssl-key")
        settings.setdefault("tls", {})[option[1]] = value
    return settings


def _address(text: str, port: int) -> Address:
    found = _ADDRESS.fullmatch(text.strip())
    if not found or not 0 < int(found["port"] or port) < 65536:
        # Not quoted: in a url that lacks its @, this is the password.
        raise ValueError("write each host as name or name:port, and an IPv6 address in brackets")
    return Address(found["v6"] or found["host"], int(found["port"] or port))
