"""MySQL and MariaDB servers for tests. `python -m tests.servers.mysql 8.4` runs one."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from cdc_assets.demo.server import PACKAGES, Server, as_user, cached, start_mysql

__all__ = ["Server", "start"]

GTIDS = ("--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--log-slave-updates")
SMALL_MARIADB = ("--innodb-log-file-size=32M",)


def start(version, folder, gtids=True, options=()):
    """Start "5.7", "8.0", "8.4", "9" or "mariadb", which always has GTIDs."""
    folder = Path(folder)
    if version == "mariadb":
        return start_mariadb(folder, options)
    return start_mysql(version, folder, [*(GTIDS if gtids else ()), *options])


def start_mariadb(folder, options):
    program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    found = program and shutil.which("mariadb-install-db")
    assert found, "Install MariaDB: apt-get install mariadb-server-core mariadb-client-core"

    def initialize(data):
        command = ["mariadb-install-db", "--no-defaults", f"--datadir={data}", "--skip-test-db"]
        command += ["--auth-root-authentication-method=normal", *as_user(), *SMALL_MARIADB]
        subprocess.run([*command, f"--tmpdir={data.parent}"], check=True, capture_output=True)

    data = shutil.copytree(cached("mariadb-data", initialize), folder / "data")
    return Server(Path(program), data, [*SMALL_MARIADB, "--log-slave-updates", *options])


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
