"""MySQL and MariaDB servers for tests. `python -m tests.servers.mysql 8.4` runs one."""

import argparse
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from cdc_assets.demo.server import PACKAGES, Server, as_user, cached, free_port, start_mysql
from tests.servers.replication import until

__all__ = ["Server", "start"]

GTIDS = ("--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--log-slave-updates")
SMALL_MARIADB = ("--innodb-log-file-size=32M",)
# A Galera node begins as a copy of its donor, which so hands over nothing but a position.
STATE_TRANSFER = """#!/bin/sh
position=$(dirname "$0")/position
while [ $# -gt 0 ]; do
  case $1 in --role) role=$2;; --gtid) gtid=$2;; esac
  shift
done
if [ "$role" = donor ]; then
  echo "$gtid 0" > "$position"
  echo "done $gtid"
else
  echo "ready 127.0.0.1"
  for _ in $(seq 600); do [ -s "$position" ] || sleep 0.1; done
  cat "$position"
fi
"""


def start(version, folder, gtids=True, options=()):
    """Start "5.7", "8.0", "8.4", "9" or "mariadb", which always has GTIDs."""
    folder = Path(folder)
    if version == "mariadb":
        return start_mariadb(folder, options)
    return start_mysql(version, folder, [*(GTIDS if gtids else ()), *options])


def start_mariadb(folder, options, data=None):
    program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    found = program and shutil.which("mariadb-install-db")
    assert found, "Install MariaDB: apt-get install mariadb-server-core mariadb-client-core"

    def initialize(data):
        command = ["mariadb-install-db", "--no-defaults", f"--datadir={data}", "--skip-test-db"]
        command += ["--auth-root-authentication-method=normal", *as_user(), *SMALL_MARIADB]
        subprocess.run([*command, f"--tmpdir={data.parent}"], check=True, capture_output=True)

    data = data or shutil.copytree(cached("mariadb-data", initialize), folder / "data")
    return Server(Path(program), data, [*SMALL_MARIADB, "--log-slave-updates", *options])


def debian_file(package, path):
    """A file of a Debian package, which is unpacked in the cache and not installed."""

    def unpack(folder):
        folder.mkdir()
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        run(["apt-get", "download", package])
        run(["dpkg-deb", "--extract", *folder.glob("*.deb"), "."])

    return cached(f"debian-{package}", unpack) / path


def start_encrypted_mariadb(folder):
    plugins = debian_file("mariadb-server", "usr/lib/mysql/plugin")
    (folder / "keys").write_text(f"1;{secrets.token_hex(32)}\n")
    options = [f"--plugin-dir={plugins}", "--plugin-load-add=file_key_management"]
    options += [f"--file-key-management-filename={folder / 'keys'}", "--encrypt-binlog=ON"]
    return start_mariadb(folder, options)


@contextmanager
def galera_nodes(folder):
    """Two MariaDB servers of one cluster."""
    provider = debian_file("galera-4", "usr/lib/galera/libgalera_smm.so")
    ports = free_port(), free_port()

    def options(port, *others):
        listen = f"gmcast.listen_addr=tcp://127.0.0.1:{port};ist.recv_addr=127.0.0.1:{free_port()}"
        return [
            *("--wsrep-on=ON", f"--wsrep-provider={provider}", "--wsrep-sst-method=empty"),
            f"--wsrep-node-address=127.0.0.1:{port}",
            f"--wsrep-provider-options={listen};gcache.size=8M;pc.ignore_sb=true",
            f"--wsrep-cluster-address=gcomm://{','.join(f'127.0.0.1:{each}' for each in others)}",
        ]

    def ready(node):
        return node.sql("SHOW STATUS LIKE 'wsrep_ready'")[0][1] == "ON"

    script = folder / "wsrep_sst_empty"
    script.write_text(STATE_TRANSFER)
    script.chmod(0o755)
    with ExitStack() as stack:
        with patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"):
            first = stack.enter_context(start_mariadb(folder / "first", options(ports[0])))
            until(partial(ready, first))
            first.stop()
            data = shutil.copytree(first.data, folder / "second" / "data")
            first.restart()
            until(partial(ready, first))
            second = stack.enter_context(start_mariadb(folder, options(ports[1], ports[0]), data))
            until(partial(ready, second))
        yield first, second


@contextmanager
def replication_group(folder):
    """A primary and a secondary of one group, which talk over the servers' own loopback ports."""
    options = ["--plugin-load-add=group_replication.so", "--report-host=127.0.0.1"]
    options += [
        f"--group-replication-group-name={uuid.uuid4()}",
        "--group-replication-communication-stack=MYSQL",
        "--group-replication-start-on-boot=OFF",
    ]
    with (
        start("8.4", folder / "first", options=options) as first,
        start("8.4", folder / "second", options=options) as second,
    ):
        for member in (first, second):
            member.sql(
                f"SET GLOBAL group_replication_local_address = '127.0.0.1:{member.port}',"
                f" GLOBAL group_replication_group_seeds = '127.0.0.1:{first.port}',"
                f" GLOBAL group_replication_bootstrap_group = {member is first};"
                " START GROUP_REPLICATION USER = 'root'"
            )
        online = (
            "SELECT SUM(member_state = 'ONLINE') FROM performance_schema.replication_group_members"
        )
        until(lambda: second.sql(online) == [(2,)])
        yield first, second


def main():
    parser = argparse.ArgumentParser(description="Run a server until stopped, and print its URL.")
    parser.add_argument("version", choices=[*PACKAGES, "mariadb"])
    parser.add_argument("--no-gtids", action="store_true")
    args, options = parser.parse_known_args()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    with (
        tempfile.TemporaryDirectory(prefix="mysql-") as folder,
        start(args.version, folder, not args.no_gtids, options) as server,
    ):
        print(server.url, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
