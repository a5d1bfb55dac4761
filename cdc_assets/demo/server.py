"""A throwaway MySQL on loopback, which needs neither root nor Docker."""

import asyncio
import atexit
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import pymysql
from filelock import FileLock
from platformdirs import user_cache_path
from pymysql.constants import CLIENT

from cdc_assets.errors import CdcError, missing_extra

PACKAGES = {
    "5.7": "mysql=5.7",
    "8.0": "mysql-server=8.0",
    "8.0.33": "mysql-server=8.0.33",
    "8.4": "mysql-server=8.4",
    "9": "mysql-server=9",
}
START_SECONDS = 180
# Small and quick, at the cost of surviving a power cut. "loose" ones are unknown to some versions.
SETTINGS = (
    "--bind-address=127.0.0.1",
    "--loose-mysqlx=OFF",
    "--socket=mysqld.sock",
    "--pid-file=mysqld.pid",
    "--log-bin=binlog",
    "--binlog-format=ROW",
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
    "--skip-innodb-doublewrite",
    "--innodb-use-native-aio=0",
    "--max-allowed-packet=1G",
    "--performance-schema=ON",
)


class Server:
    """One mysqld process. Its root account has no password."""

    def __init__(self, program: Path, data: Path, options: Sequence[str] = ()) -> None:
        self.data = data
        self.port = free_port()
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        # Each server has an id of its own, so that any of them can replicate from another.
        self._command = _command(
            program, data, *SETTINGS, f"--port={self.port}", f"--server-id={self.port}", *options
        )
        self._start()

    def connect(self, **options: Any) -> "pymysql.Connection[Any]":
        options = {"user": "root", "autocommit": True, "ssl_disabled": True, **options}
        connection: pymysql.Connection[Any]
        connection = pymysql.connect(host="127.0.0.1", port=self.port, **options)
        return connection

    def sql(self, text: str, *args: object) -> list[tuple[Any, ...]]:
        """Run statements, separated by semicolons, in a new session. Gives the last one's rows."""
        many = CLIENT.MULTI_STATEMENTS
        with self.connect(client_flag=many) as connection, connection.cursor() as cursor:
            cursor.execute(text, args or None)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(START_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        atexit.unregister(self.kill)

    def restart(self, *options: str) -> None:
        """Start again on the same port and data, with any further options."""
        self.stop()
        self._command += options
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _start(self) -> None:
        log = self.data.with_suffix(".log")
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        atexit.register(self.kill)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
            except OSError:
                time.sleep(0.05)
            else:
                return
        self.kill()
        raise CdcError(f"MySQL did not start:\n{log.read_text(errors='replace')[-2000:]}")


def start_mysql(version: str, folder: Path, options: Sequence[str] = ()) -> Server:
    """Start conda-forge's MySQL on empty data under the folder, downloading it on first use."""
    program = (
        cached(f"mysql-{version}", lambda to: install(PACKAGES[version], to)) / "bin" / "mysqld"
    )
    empty = cached(f"mysql-{version}-data", lambda to: _initialize(program, to))
    return Server(program, shutil.copytree(empty, folder / "data"), options)


def cached(name: str, make: Callable[[Path], None]) -> Path:
    """Make a folder in the user's cache, once, however many processes ask for it."""
    folder = user_cache_path("cdc-assets", ensure_exists=True) / name
    done = folder.with_name(f"{name}.done")
    with FileLock(folder.with_name(f"{name}.lock")):
        if not (done.exists() and folder.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def as_user() -> list[str]:
    """List the options that let mysqld run as root, if this process does."""
    return ["--user=root"] if os.geteuid() == 0 else []


def _command(program: Path, data: Path, *options: str) -> list[str]:
    base = program.parent.parent
    data = data.resolve()
    # A starting server deletes the temporary tables that it finds, so none may share a folder.
    places = [f"--basedir={base}", f"--datadir={data}", f"--tmpdir={data.parent}"]
    if (messages := base / "share" / "mysql").is_dir():
        places.append(f"--lc-messages-dir={messages}")
    return [str(program), "--no-defaults", *as_user(), *places, *options]


def install(package: str, prefix: Path) -> None:
    """Install a package from conda-forge, such as "mysql-server=8.4"."""
    try:
        import rattler
    except ImportError:
        raise missing_extra("The demo's MySQL", "demo") from None

    async def download() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    try:
        asyncio.run(download())
    except Exception as error:  # rattler's errors have no base class of their own
        raise CdcError(
            f"Could not download {package} from conda-forge: {error}\n"
            "Check the network, or try your own server with: cdc-assets init mysql://USER@HOST"
        ) from error


def _initialize(program: Path, data: Path) -> None:
    small = ["--loose-innodb-redo-log-capacity=8M", "--skip-innodb-doublewrite"]
    command = _command(program, data, "--initialize-insecure", "--skip-log-bin", *small)
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise CdcError(f"MySQL could not make its data folder:\n{result.stderr[-2000:]}")
    # Without this file each copy makes up a server UUID of its own.
    (data / "auto.cnf").unlink()
