"""Finding the servers that a hive:// URL stands for, through ZooKeeper if it says so."""

import logging
import random
from contextlib import suppress
from typing import Any

from cdc_assets.config.hive import HiveUrl, principal_options
from cdc_assets.errors import CdcError, missing_extra

_SECONDS = 10


def servers(url: HiveUrl) -> list[HiveUrl]:
    """List a URL of one host for each server, in the order in which to try them."""
    if not url.zookeeper:
        return [url.model_copy(update={"hosts": (host,)}) for host in url.hosts]
    quorum = ",".join(f"{host}:{port}" for host, port in url.hosts)
    entries = _entries(quorum, f"/{url.zookeeper.strip('/')}")
    found = [server for entry in entries if (server := published(url, entry))]
    if not found:
        raise CdcError(
            f"ZooKeeper at {quorum} lists no server under {url.zookeeper}. Check that a "
            "HiveServer2 is running, and that ?zookeeper= in the hive:// URL is its "
            "hive.server2.zookeeper.namespace."
        )
    random.shuffle(found)
    return found


def published(url: HiveUrl, entry: str) -> HiveUrl | None:
    """Apply a server's entry to the URL, whose own options win. None if it is no server's."""
    pairs = (each.partition("=") for each in entry.split(";"))
    settings = {name.removeprefix("hive.server2."): value for name, _, value in pairs}
    transport = settings.get("transport.mode", "").lower()
    if host := settings.get("thrift.bind.host"):
        port = settings.get("thrift.http.port" if transport == "http" else "thrift.port", "")
    else:
        # Kyuubi and Hive 1 publish only their address.
        host, _, port = entry.rpartition(":")
    if not host or not port.isdecimal():
        return None
    # Only the URL itself may allow a password in the clear.
    options: dict[str, Any] = {"tls": True} if settings.get("use.SSL", "").lower() == "true" else {}
    if transport == "http":
        options |= {"transport": "http", "http_path": settings.get("thrift.http.path", "")}
    auth = settings.get("authentication", "").lower()
    if auth == "kerberos" and not url.password:
        options |= principal_options(settings.get("authentication.kerberos.principal", "hive"))
    elif auth in ("none", "nosasl"):
        options["auth"] = auth
    options = {name: value for name, value in options.items() if name not in url.model_fields_set}
    return url.model_copy(update=options | {"hosts": ((host, int(port)),)})


def _entries(quorum: str, path: str) -> list[str]:
    try:
        from kazoo.client import KazooClient
        from kazoo.exceptions import KazooException, NoAuthError, NoNodeError
        from kazoo.handlers.threading import KazooTimeoutError
    except ImportError:
        raise missing_extra("ZooKeeper discovery", "hive") from None

    # Kazoo logs each try to connect, and raises the outcome too.
    quiet = logging.Logger("kazoo", logging.CRITICAL)
    client = KazooClient(quorum, timeout=_SECONDS, read_only=True, logger=quiet)
    entries = []
    try:
        client.start(_SECONDS)
        for name in client.get_children_async(path).get(timeout=_SECONDS):
            # A server may stop meanwhile, and other nodes lie among the servers'.
            with suppress(NoNodeError, NoAuthError):
                data, _ = client.get_async(f"{path}/{name}").get(timeout=_SECONDS)
                entries.append((data or b"").decode(errors="replace"))
    except NoNodeError:
        return []
    except (KazooException, KazooTimeoutError) as error:
        raise CdcError(
            f"Could not read {path} in ZooKeeper at {quorum}: {str(error) or type(error).__name__}."
            " Check the hosts and ports in the hive:// URL, and that anyone may read that node."
        ) from None
    finally:
        client.stop()
        client.close()
    return entries
