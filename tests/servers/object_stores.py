"""Azurite, fake-gcs-server and MinIO. Each gives cdc.yaml's `lake`, with a dummy login."""

import base64
import os
import secrets
import subprocess
import time
from urllib.request import urlopen

import boto3
import pytest

from cdc_assets.demo.server import cached, free_port, install
from tests.servers.process import Process

AZURITE = "3.35.0"
FAKE_GCS = "v1.56.1"
MINIO = "2025.01.20.14.49.07"


def _conda(name, package):
    return cached(name, lambda folder: install(package, folder)) / "bin"


def _new_name():
    return f"bucket-{secrets.token_hex(4)}"


class Azurite(Process):
    account, key = "test", base64.b64encode(b"a dummy key").decode()

    def __init__(self, folder):
        def fetch(target):
            options = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefix", target]
            subprocess.run(["npm", "install", *options, f"azurite@{AZURITE}"], check=True)

        program = cached(f"azurite-{AZURITE}", fetch) / "node_modules/.bin/azurite-blob"
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}/{self.account}"
        self.connection_string = (
            f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.endpoint}"
        )
        command = [program, "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"]
        command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
        super().__init__(command, folder, port, {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"})

    def container(self, name):
        from azure.storage.blob import ContainerClient

        return ContainerClient.from_connection_string(self.connection_string, name)

    def lake(self, name=None):
        self.container(name := name or _new_name()).create_container()
        return {
            "url": f"abfss://{name}@{self.account}.dfs.core.windows.net/some/prefix/",
            "azure": {"endpoint_url": self.endpoint, "account_key": self.key},
        }


class FakeGcs(Process):
    def __init__(self, folder):
        def build(target):
            module = f"github.com/fsouza/fake-gcs-server@{FAKE_GCS}"
            env = os.environ | {"GOBIN": str(target)}
            subprocess.run(["go", "install", module], env=env, check=True)

        program = cached(f"fake-gcs-server-{FAKE_GCS}", build) / "fake-gcs-server"
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        command = [program, "-scheme", "http", "-host", "127.0.0.1", "-port", port]
        command += ["-backend", "memory", "-external-url", self.endpoint, "-log-level", "error"]
        super().__init__(command, folder, port)

    def client(self):
        from google.cloud.storage import Client
        from google.oauth2.credentials import Credentials

        return Client("test", Credentials("dummy"), client_options={"api_endpoint": self.endpoint})

    def lake(self, *, versioned=False):
        bucket = self.client().bucket(_new_name())
        bucket.versioning_enabled = versioned
        bucket.create()
        return {
            "url": f"gs://{bucket.name}/some/prefix/",
            "gcs": {"endpoint_url": self.endpoint, "access_token": "dummy"},
        }


class Minio(Process):
    user, password = "test", "a-dummy-secret"

    def __init__(self, folder):
        program, port = _conda(f"minio-{MINIO}", f"minio-server={MINIO}") / "minio", free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        env = {"MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder)}
        super().__init__(
            [program, "server", "--address", f"127.0.0.1:{port}", "data"], folder, port, env
        )
        # It listens before it can serve.
        while self.process.poll() is None:
            try:
                urlopen(f"{self.endpoint}/minio/health/cluster").close()
                return
            except OSError:
                time.sleep(0.1)

    def lake(self):
        session = boto3.Session(self.user, self.password, region_name="us-east-1")
        session.client("s3", endpoint_url=self.endpoint).create_bucket(Bucket=(name := _new_name()))
        login = {"access_key_id": self.user, "secret_access_key": self.password}
        return {
            "url": f"s3://{name}/some/prefix/",
            "s3": {"endpoint_url": self.endpoint, "region": "us-east-1", **login},
        }


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with FakeGcs(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server
