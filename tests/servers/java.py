"""Running Java servers that were not made for tests."""

import subprocess
from pathlib import Path

import psutil

from cdc_assets.demo.server import cached, install


def java_8():
    return cached("openjdk-8", lambda to: install("openjdk=8", to)) / "bin/java"


def on_loopback(paths, main):
    """The end of a Java command line."""

    def compile(folder):
        folder.mkdir()
        source = Path(__file__).with_name("OnLoopback.java")
        subprocess.run(["javac", "--release", "8", "-d", folder, source], check=True)

    paths = ":".join(map(str, [*paths, cached("on-loopback-1", compile)]))
    return ["-Djava.net.preferIPv4Stack=true", "-cp", paths, "OnLoopback", main]


def checked(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    addresses = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    if addresses != {"127.0.0.1"}:
        server.stop()
        raise RuntimeError(f"The server listens on {addresses}, and not on loopback alone.")
    return server
