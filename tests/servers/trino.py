"""Trino, from conda-forge, with default settings but for where Glue and S3 are."""

import json
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trino
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_fixed

from cdc_assets.demo.server import cached, free_port, install
from tests.servers.process import SMALL_JVM, START_SECONDS, Process


class Trino(Process):
    # For some seconds after it has started, it has yet to learn that its node serves the catalogs.
    @retry(
        retry=retry_if_exception_message(match=".*NO_NODES_AVAILABLE"),
        wait=wait_fixed(0.5),
        stop=stop_after_delay(START_SECONDS),
        reraise=True,
    )
    def sql(self, statement, **session):
        options = {"user": "tests", "timezone": "UTC", "session_properties": session}
        with closing(trino.dbapi.connect("127.0.0.1", self.port, **options)) as connection:
            return [tuple(row) for row in connection.cursor().execute(statement).fetchall()]

    def wait_for_workers(self):
        """Its port opens long before it can run a query."""
        deadline = time.monotonic() + START_SECONDS
        while "SERVER STARTED" not in (log := self.log.read_text(errors="replace")):
            assert self.process.poll() is None and time.monotonic() < deadline, log[-4000:]
            time.sleep(0.5)


def start(folder, s3, catalogs):
    """`catalogs` gives the connector of each. All use the Glue and the buckets of `s3`."""
    prefix = cached("trino-434", lambda to: install("trino-server=434", to))
    home, folder, port = prefix / "opt/trino-server", Path(folder), free_port()
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "plugin").mkdir()
    for connector in set(catalogs.values()):
        (folder / "plugin" / connector).symlink_to(home / "plugin" / connector)
    glue = _glue_in_full(s3)
    for name, connector in catalogs.items():
        settings = {
            "connector.name": connector,
            "iceberg.catalog.type" if connector == "iceberg" else "hive.metastore": "glue",
            "hive.metastore.glue.region": "us-east-1",
            "hive.metastore.glue.endpoint-url": glue,
            "hive.s3.endpoint": s3.endpoint,
            "hive.s3.path-style-access": "true",
        }
        _write(folder / f"etc/catalog/{name}.properties", settings)
    settings = {
        "node.environment": "tests",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": folder / "plugin",
    }
    _write(folder / "etc/config.properties", settings)
    command = [prefix / "lib/jvm/bin/java", *SMALL_JVM, "-Djdk.attach.allowAttachSelf=true"]
    command += ["-Dconfig=etc/config.properties", "-cp", f"{home}/lib/*"]
    server = Trino([*command, "io.trino.server.TrinoServer"], folder, port, s3.env)
    server.wait_for_workers()
    return server


def _glue_in_full(s3):
    """The URL of moto's Glue, with the empty lists that moto leaves out and Trino counts on."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            status, found = 200, {"ColumnStatisticsList": []}
            if "GetColumnStatistics" not in self.headers["X-Amz-Target"]:
                with closing(HTTPConnection(s3.endpoint.removeprefix("http://"))) as moto:
                    moto.request("POST", self.path, request, dict(self.headers))
                    answer = moto.getresponse()
                    status, found = answer.status, {"UnprocessedKeys": [], **json.load(answer)}
            body = json.dumps(found).encode()
            self.send_response_only(status)
            self.send_header("Content-Length", len(body))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{relay.server_port}"


def _write(path, settings):
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
