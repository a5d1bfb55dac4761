"""Where a password comes from, and when it may be sent as it is."""

import subprocess
import time
from typing import Any, NoReturn

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, SourceUnavailable

# A capture connects several times, and a secrets manager may take a second to answer.
REUSE_SECONDS = 10.0
_recent: dict[tuple[str, ...], tuple[float, bytes]] = {}


class ClearPassword(CdcError):
    """The account's way of logging in would send the password to a server that is not verified."""


def password_of(source: MySQLSource) -> bytes:
    if not (command := source.password_command):
        return source.password.get_secret_value().encode()
    until, password = _recent.get(command, (0.0, b""))
    if time.monotonic() >= until:
        password = _run(command, source.timeout.total_seconds())
        _recent[command] = time.monotonic() + REUSE_SECONDS, password
    return password


def _run(command: tuple[str, ...], seconds: float) -> bytes:
    # Neither its arguments nor its output are shown, since both may hold secrets.
    name, fix = f"password_command ({command[0].partition(' ')[0]})", "Run it by hand to see why."
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise SourceUnavailable(f"{name} gave no answer in {seconds:g} s.", fix) from None
    except OSError as error:
        raise CdcError(
            f"{name} cannot be run: {error.strerror}.", "Write it as [program, argument, ...]."
        ) from None
    if done.returncode:
        raise SourceUnavailable(f"{name} exited with {done.returncode}.", fix)
    return done.stdout.rstrip(b"\r\n")


class RefuseClearPassword:
    """Stands in for PyMySQL's plugins that send the password itself."""

    def __init__(self, _client: object) -> None:
        pass

    def authenticate(self, _request: object) -> NoReturn:
        raise ClearPassword(
            "The server asks for the password in the clear, as it does for PAM, LDAP and RDS's IAM "
            "tokens, and has not proved who it is.",
            "Set tls to verify_identity or verify_ca, with its ca.",
        )


CLEAR_PLUGINS: dict[str, Any] = dict.fromkeys(
    ("mysql_clear_password", "dialog"), RefuseClearPassword
)
