"""Kerberos tickets for HDFS and Hive.

Each keytab's tickets are kept in this process's memory and handed to GSSAPI by name. So runs
never share a cache file, and the environment stays as it was.
"""

import base64
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cdc_assets.config.lake import KerberosSettings
from cdc_assets.errors import CdcError, missing_extra

try:
    import gssapi
    from gssapi.raw.misc import GSSError
    from krbcontext import krbContext
except ImportError:
    raise missing_extra("Kerberos", "kerberos") from None

_lock = threading.Lock()
_PLAIN, _SIGNED, _SEALED = 1, 2, 4
# By words in MIT's and Heimdal's messages.
_FIXES = {
    "server not found": "The KDC does not know that service. Give the host's name as it is in the "
    "server's principal, not an address or an alias.",
    "not found in kerberos database": "Check kerberos.principal, with its realm.",
    "cannot contact": "Check the realm's KDC in krb5.conf, and that this machine reaches it.",
    "cannot find kdc": "Check the realm in kerberos.principal, and its KDC in krb5.conf.",
    "skew": "Set this machine's clock.",
}


def begin(settings: KerberosSettings, service: str, host: str) -> tuple[Any, bytes]:
    """Return a security context with service/host and its first token, renewing the ticket."""
    target = gssapi.Name(f"{service}@{host}", gssapi.NameType.hostbased_service)
    with _lock, _explained(settings, f"{service}/{host}"):
        context = gssapi.SecurityContext(name=target, creds=_credentials(settings))
        return context, context.step() or b""


def negotiate(settings: KerberosSettings, service: str, host: str) -> str:
    """Make the Authorization header for one HTTP request. A server refuses it a second time."""
    _, token = begin(settings, service, host)
    return f"Negotiate {base64.b64encode(token).decode()}"


def default_login() -> KerberosSettings:
    """Find whose ticket `kinit` has got, or whose keytab KRB5_CLIENT_KTNAME names."""
    try:
        with _lock:
            return KerberosSettings(principal=str(gssapi.Credentials(usage="initiate").name))
    except GSSError:
        raise CdcError(
            "HDFS asks for a login, and there is no valid Kerberos ticket.",
            "Run kinit, or set KRB5_CLIENT_KTNAME to the path of a keytab.",
        ) from None


def check_kerberos(settings: KerberosSettings) -> str:
    """Get a ticket, for `doctor`."""
    with _lock, _explained(settings, "the KDC"):
        minutes = _credentials(settings).lifetime // 60
    renewal = "is renewed from the keytab" if settings.keytab else "must be renewed with kinit"
    return f"{settings.principal} has a ticket for {minutes} minutes, which {renewal}"


class SaslClient:
    """SASL's GSSAPI mechanism (RFC 4752), as thrift_sasl calls it. PyHive's own cannot encrypt."""

    def __init__(self, settings: KerberosSettings, service: str, host: str) -> None:
        self._context, self._first = begin(settings, service, host)
        self._explained = partial(_explained, settings, f"{service}/{host}")
        self._layer = _PLAIN

    def start(self, mechanism: str) -> tuple[bool, str, bytes]:
        return True, mechanism, self._first

    def step(self, challenge: bytes) -> tuple[bool, bytes]:
        with self._explained():
            if not self._context.complete:
                return True, self._context.step(challenge) or b""
            offer = self._context.unwrap(challenge).message
            self._layer = next((each for each in (_SEALED, _SIGNED) if offer[0] & each), _PLAIN)
            largest = bytes(3) if self._layer == _PLAIN else b"\xff\xff\xff"
            answer = bytes([self._layer]) + largest + bytes(self._context.initiator_name)
            return True, self._context.wrap(answer, False).message

    def encode(self, data: bytes) -> tuple[bool, bytes]:
        if self._layer == _PLAIN:
            return True, data
        with self._explained():
            wrapped = self._context.wrap(data, self._layer == _SEALED).message
        return True, len(wrapped).to_bytes(4, "big") + wrapped

    def decode(self, frame: bytes) -> tuple[bool, bytes]:
        with self._explained():
            return True, self._context.unwrap(frame[4:]).message


@contextmanager
def _explained(settings: KerberosSettings, server: str) -> Iterator[None]:
    try:
        yield
    except GSSError as error:
        found = "; ".join(error.get_all_statuses(error.min_code, False)) if error.min_code else ""
        if found in ("", "Success", "Unknown error"):
            found = "; ".join(error.get_all_statuses(error.maj_code, True))
        if found.lower().startswith("server "):
            found = f"Server not found: {found}"
        fix = next((fix for words, fix in _FIXES.items() if words in found.lower()), None)
        if not fix and settings.keytab:
            fix = f"Check that `klist -k {settings.keytab}` lists that principal's current key."
        elif not fix:
            fix = f"Run `kinit {settings.principal}`, or set kerberos.keytab to have it renewed."
        raise CdcError(
            f"Kerberos did not let {settings.principal} in to {server}: {found}. {fix}"
        ) from None


def _credentials(settings: KerberosSettings) -> Any:
    name = gssapi.Name(settings.principal, gssapi.NameType.kerberos_principal)
    if settings.keytab is None:
        return gssapi.Credentials(name=name, usage="initiate")
    keytab = str(settings.keytab)
    try:
        settings.keytab.open("rb").close()
    except OSError as error:
        raise CdcError(f"kerberos.keytab {keytab} cannot be read: {error.strerror}.") from None
    cache = f"MEMORY:cdc-assets:{settings.principal}:{keytab}"
    krbContext(True, settings.principal, keytab, cache).init_with_keytab()
    store: dict[bytes | str, bytes | str] = {"ccache": cache, "client_keytab": keytab}
    return gssapi.Credentials(name=name, usage="initiate", store=store)
