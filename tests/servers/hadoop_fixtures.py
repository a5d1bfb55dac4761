from contextlib import ExitStack, nullcontext
from datetime import timedelta

import pytest

from cdc_assets.config.root import parse_config
from cdc_assets.hive import hiveserver
from cdc_assets.storage.stores import open_store
from tests.catalog.readers import Reader
from tests.servers import hdfs as hdfs_server
from tests.servers import hive, hive2, ldap, spark
from tests.servers import kdc as kdc_server


def with_environment(server):
    with server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def kdc(tmp_path_factory):
    yield from with_environment(kdc_server.start(tmp_path_factory.mktemp("kdc")))


@pytest.fixture(scope="session")
def etl(kdc):
    return kdc.user("etl")


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory, kdc):
    with hdfs_server.start(tmp_path_factory.mktemp("hdfs"), kdc) as server:
        yield server


@pytest.fixture(scope="session")
def spark_utc(tmp_path_factory):
    """It asks for an LDAP password."""
    with ldap.start(tmp_path_factory.mktemp("ldap")) as directory:
        login = {
            "hive.server2.authentication": "LDAP",
            "hive.server2.authentication.ldap.url": f"ldap://127.0.0.1:{directory.port}",
            "hive.server2.authentication.ldap.baseDN": ldap.BASE,
            "hive.server2.enable.doAs": "false",
        }
        with spark.start(tmp_path_factory.mktemp("spark"), hiveconf=login) as server:
            yield Reader(f"hive://{ldap.USER}:{ldap.PASSWORD}@localhost:{server.port}?tls=false")


@pytest.fixture(scope="session")
def spark_east(tmp_path_factory, kdc, hdfs, etl):
    """It is in UTC+8, reads HDFS, asks for a ticket and encrypts."""
    login = {
        "hive.server2.authentication": "KERBEROS",
        "hive.server2.authentication.kerberos.principal": f"hive/localhost@{kdc_server.REALM}",
        "hive.server2.authentication.kerberos.keytab": kdc.keytab("hive/localhost"),
        "hive.server2.thrift.sasl.qop": "auth-conf",
        "hive.server2.enable.doAs": "false",
    }
    folder = tmp_path_factory.mktemp("spark")
    with spark.start(
        folder,
        "Asia/Shanghai",
        conf={
            "spark.sql.warehouse.dir": f"file://{folder}/warehouse",
            "spark.hadoop.yarn.resourcemanager.principal": f"hive/localhost@{kdc_server.REALM}",
        },
        hiveconf=login,
        java_options=[kdc.java_option],
        env={"HADOOP_CONF_DIR": str(hdfs.conf_dir)},
    ) as server:
        yield Reader(server.url, etl)


@pytest.fixture(scope="session")
def hive_process(tmp_path_factory):
    with hive2.start(tmp_path_factory.mktemp("hive"), "Asia/Shanghai") as session:
        yield session


@pytest.fixture
def hive_east(hive_process, monkeypatch):
    """Hive 2.3 in UTC+8, in the place of every hive:// connection."""
    monkeypatch.setattr(hiveserver, "connect", lambda *_: nullcontext(hive_process))
    return Reader("hive://localhost")


@pytest.fixture(scope="session")
def hive_of(tmp_path_factory):
    """Starts a HiveServer2 of each version and time zone once."""
    running = {}
    with ExitStack() as stack:

        def server(version, zone="Asia/Shanghai"):
            if (version, zone) not in running:
                started = hive.start(tmp_path_factory.mktemp("hive"), version, zone)
                running[version, zone] = Reader(stack.enter_context(started).url)
            return running[version, zone]

        yield server


@pytest.fixture(scope="session")
def hive3_east(hive_of):
    return hive_of("3.1.3")


@pytest.fixture(scope="session")
def hive4_east(hive_of):
    return hive_of("4.0.1")


@pytest.fixture
def on_hdfs(hdfs, etl):
    """Sections of cdc.yaml for a new folder on the Kerberized HDFS."""
    return {"lake": {"url": hdfs.home(), "hdfs": {"conf_dir": str(hdfs.conf_dir)}}, "kerberos": etl}


OBJECT_STORES = [pytest.param(each, marks=pytest.mark.system) for each in ("minio", "gcs", "azure")]
REMOTE_STORES = ["s3", *OBJECT_STORES, pytest.param("hdfs", marks=pytest.mark.jvm)]


@pytest.fixture(params=["local", *REMOTE_STORES])
def anywhere(request, tmp_path):
    """Sections of cdc.yaml for a new lake on each kind of store."""
    if request.param == "hdfs":
        return request.getfixturevalue("on_hdfs")
    if request.param == "s3":
        return {"lake": {"url": f"{request.getfixturevalue('s3').bucket()}/some/prefix/"}}
    if request.param == "local":
        return {"lake": {"url": str(tmp_path / "lake")}}
    return {"lake": request.getfixturevalue(request.param).lake()}


@pytest.fixture
def store_of(tmp_path):
    def open(sections):
        config = parse_config({"sources": {"main": "mysql://unused"}, **sections}, tmp_path)
        return open_store(config.lake.url, config)

    return open


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr("cdc_assets.lake.lake.GRACE", timedelta(0))
