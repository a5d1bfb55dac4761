"""What the stores send over HTTPS, and whom they trust."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

from cdc_assets.config.root import parse_config
from cdc_assets.errors import CdcError
from cdc_assets.storage.stores import open_store, with_s3_client
from cdc_assets.storage.tls import client_context
from tests.servers.certificates import Certificates


class Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.answer(b'{"FileStatus": {"length": 7}}')

    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.puts.append((self.headers, body))
        self.answer(b"")

    def answer(self, body):
        self.send_response_only(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def server(certificates):
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.socket = certificates.server_context().wrap_socket(server.socket, server_side=True)
        server.puts = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def strict_tls(monkeypatch):
    """The default of Python 3.13."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def test_hdfs_trusts_the_systems_cas(server, certificates, store_of, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    lake = {"url": f"swebhdfs://localhost:{server.server_port}/lake", "hdfs": {"timeout": "0.2s"}}
    with pytest.raises(CdcError, match=r"lake\.hdfs\.ca must name"):
        store_of({"lake": lake}).size("file")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    assert store_of({"lake": lake}).size("file") == 7


def test_a_named_ca_needs_no_key_usage(server, certificates, store_of, strict_tls):
    address = "localhost", server.server_port
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(ssl.create_default_context(cafile=certificates.ca), address)
    shake_hands(client_context(certificates.ca), address)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shake_hands(client_context(certificates.ca), ("127.0.0.1", server.server_port))
    url = f"swebhdfs://localhost:{server.server_port}/lake"
    assert store_of({"lake": {"url": url, "hdfs": {"ca": str(certificates.ca)}}}).size("f") == 7


def shake_hands(context, address):
    with ssl.create_connection(address) as plain:
        context.wrap_socket(plain, server_hostname=address[0]).close()


def test_an_s3_look_alike_gets_plain_bodies(server, certificates, tmp_path):
    client = boto3.Session("test", "test", region_name="us-east-1").client(
        "s3", endpoint_url=f"https://localhost:{server.server_port}", verify=str(certificates.ca)
    )
    config = parse_config({"sources": {"main": "mysql://unused"}}, tmp_path)
    open_store("s3://bucket/lake", with_s3_client(config, client)).write("file", b"data")
    [(headers, body)] = server.puts
    assert body == b"data" and not [name for name in headers if "checksum" in name.lower()]
