import itertools
import os
import signal
from contextlib import ExitStack

import pytest

from tests.pipeline import Pipeline
from tests.servers.mysql import start
from tests.servers.s3 import S3

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["DO_NOT_TRACK"] = "1"

pytest_plugins = [
    "tests.servers.hadoop_fixtures",
    "tests.servers.kafka_fixtures",
    "tests.servers.object_stores",
    "tests.sinks.hudi_fixtures",
    "tests.clock_fixture",
]

SERVERS = [
    pytest.param(("8.4", True), id="8.4"),
    pytest.param(("8.4", False), id="8.4-offsets"),
    pytest.param(("5.7", True), id="5.7"),
    pytest.param(("5.7", False), id="5.7-offsets"),
    pytest.param(("9", True), id="9"),
    pytest.param(("mariadb", True), id="mariadb", marks=pytest.mark.system),
]
DATABASES = itertools.count()


def pytest_runtest_setup():
    """Restore Python's own handler of Ctrl-C, which some tests send.

    A shell makes its background jobs ignore it. Importing Polars makes it wait for any lock.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server_of(tmp_path_factory):
    """Starts each kind of server once. Tests that purge, reset or stop one start their own."""
    running = {}
    with ExitStack() as stack:

        def server(version, gtids=True):
            if (version, gtids) not in running:
                started = start(version, tmp_path_factory.mktemp("mysql"), gtids)
                running[version, gtids] = stack.enter_context(started)
            return running[version, gtids]

        yield server


@pytest.fixture(scope="session")
def mysql(server_of):
    return server_of("8.4")


@pytest.fixture(scope="session", params=SERVERS)
def any_mysql(request, server_of):
    return server_of(*request.param)


@pytest.fixture
def pipeline_on(tmp_path):
    """Makes a new database on a server, with a lake of its own."""
    with ExitStack() as stack:

        def pipeline(server, **settings):
            database = f"db{next(DATABASES)}"
            return stack.enter_context(Pipeline(server, tmp_path / database, database, **settings))

        yield pipeline


@pytest.fixture
def pipeline(pipeline_on, mysql):
    return pipeline_on(mysql)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """There is only one, since clients find it through the environment."""
    with S3(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server
