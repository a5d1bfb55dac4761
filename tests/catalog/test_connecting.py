"""The ways to reach a HiveServer2: HTTP, TLS, ZooKeeper, and each kind of login."""

import socket
import threading
import time
from datetime import timedelta

import pytest
from pydantic import SecretStr
from tenacity import Retrying, stop_after_delay, wait_fixed

from cdc_assets.config.hive import parse_hive_url
from cdc_assets.demo.server import free_port
from cdc_assets.errors import CdcError
from cdc_assets.hive.discovery import published
from cdc_assets.hive.hiveserver import connect
from tests.catalog.readers import Reader
from tests.servers import certificates, hive, ldap
from tests.servers.kdc import REALM

HTTP = {"hive.server2.transport.mode": "http", "hive.server2.thrift.http.path": "gateway/hive"}


def options(url, entry=None):
    parsed = parse_hive_url(SecretStr(url))
    parsed = parsed if entry is None else published(parsed, entry)
    return parsed and parsed.model_dump(exclude_defaults=True)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("hive://a/shop", {"hosts": (("a", 10000),), "database": "shop"}),
        ("hive://a?transport=HTTP", {"hosts": (("a", 10001),), "transport": "http"}),
        ("hive://a,b:1?zookeeper=n", {"hosts": (("a", 2181), ("b", 1)), "zookeeper": "n"}),
        (
            "jdbc:hive2://a:1,b:2/;serviceDiscoveryMode=zooKeeper;zooKeeperNamespace=hs2",
            {"hosts": (("a", 1), ("b", 2)), "zookeeper": "hs2"},
        ),
        (
            "jdbc:hive2://a:1/shop;transportMode=http;httpPath=x/y;ssl=true;principal=k/b@R",
            {"hosts": (("a", 1),), "database": "shop", "transport": "http", "http_path": "x/y"}
            | {"tls": True, "auth": "kerberos", "service": "k", "principal_host": "b"},
        ),
        (
            "hive://me:1;a=b@h?timeout=1s",
            {"hosts": (("h", 10000),), "user": "me", "password": SecretStr("1;a=b")}
            | {"timeout": timedelta(seconds=1)},
        ),
    ],
)
def test_urls(url, expected):
    assert options(url) == expected


def test_a_password_that_looks_like_jdbc_options_stays_a_password():
    assert options("hive://me:1;a=b@h")["password"] == SecretStr("1;a=b")


@pytest.mark.parametrize("query", ["", "?transport=http", "?auth=none"])
def test_a_password_is_sent_in_the_clear_only_if_the_url_says_so(query):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"hive://etl:s3cret@127.0.0.1:{listener.getsockname()[1]}{query}"
        with (
            pytest.raises(CdcError, match=r"in the clear.*tls=false"),
            connect(SecretStr(url), None),
        ):
            pass
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_an_entry_in_zookeeper_cannot_override_the_url():
    entry = "hive.server2.thrift.bind.host=h;hive.server2.thrift.port=7;hive.server2.use.SSL=false"
    assert options("hive://z?zookeeper=n&tls=true", entry)["tls"]
    assert "tls" not in options("hive://etl:s3cret@z?zookeeper=n", entry)
    assert options("hive://z?zookeeper=n", "kyuubi:10009")["hosts"] == (("kyuubi", 10009),)
    assert options("hive://z?zookeeper=n", "") is None


def fault_of(url, kerberos=None):
    with pytest.raises(CdcError) as raised:
        Reader(url, kerberos).sql("SELECT 1")
    return str(raised.value)


def assert_registers(pipeline, reader):
    pipeline.configure(**reader.sections)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    reader.assert_equal(pipeline)


def tls_settings(keys):
    return {
        "hive.server2.use.SSL": "true",
        "hive.server2.keystore.path": keys.keystore,
        "hive.server2.keystore.password": certificates.PASSWORD,
    }


def kerberos_settings(kdc, host):
    keytab = kdc.keytab(f"hive/{host}", f"HTTP/{host}")
    return {
        "hadoop.security.authentication": "kerberos",
        "hive.server2.authentication": "KERBEROS",
        "hive.server2.authentication.kerberos.principal": f"hive/{host}@{REALM}",
        "hive.server2.authentication.kerberos.keytab": keytab,
        "hive.server2.authentication.spnego.principal": f"HTTP/{host}@{REALM}",
        "hive.server2.authentication.spnego.keytab": keytab,
        "yarn.resourcemanager.principal": f"hive/{host}@{REALM}",
    }


@pytest.mark.jvm
def test_https_with_an_ldap_password(pipeline, tmp_path):
    keys = certificates.Certificates(tmp_path)
    with ldap.start(tmp_path / "ldap") as directory:
        login = {
            "hive.server2.authentication": "LDAP",
            "hive.server2.authentication.ldap.url": f"ldap://127.0.0.1:{directory.port}",
            "hive.server2.authentication.ldap.baseDN": ldap.BASE,
            "hive.server2.xsrf.filter.enabled": "true",
        }
        settings = HTTP | login | tls_settings(keys)
        with hive.start(tmp_path / "hive", "4.0.1", settings=settings) as server:
            plain = f"hive://{ldap.USER}:{ldap.PASSWORD}@localhost:{server.port}?transport=http"
            url = f"{plain}&http_path=gateway/hive&ca={keys.ca}"
            assert_registers(pipeline, Reader(url))
            for wrong, words in (
                (url.replace(ldap.PASSWORD, "wrong-secret"), "HTTP 401"),
                (f"{plain}&ca={keys.ca}", "its &http_path"),
                (f"{plain}&tls=true", "?ca=PATH"),
                (url.replace("localhost", "127.0.0.1"), "as its certificate does"),
                (f"{plain}&tls=false", "&tls=true"),
                (url.replace("=http&", "=binary&") + "&timeout=2s", "transport=binary or http"),
            ):
                fault = fault_of(wrong)
                assert words in fault and "wrong-secret" not in fault and ldap.PASSWORD not in fault


@pytest.mark.jvm
def test_zookeeper_tells_the_transport_and_the_login(pipeline, tmp_path, kdc, etl):
    keys = certificates.Certificates(tmp_path)
    with hive.zookeeper(tmp_path / "zookeeper") as zookeeper:
        listed = {
            "hive.server2.support.dynamic.service.discovery": "true",
            "hive.zookeeper.quorum": f"127.0.0.1:{zookeeper.port}",
            "hive.zookeeper.kerberos.enabled": "false",
        }
        quorum = f"hive://127.0.0.1:{free_port()},127.0.0.1:{zookeeper.port}"
        reader = Reader(f"{quorum}?zookeeper=hiveserver2", etl)
        assert "lists no server under hiveserver2" in fault_of(reader.url, etl)
        settings = listed | HTTP | kerberos_settings(kdc, "balancer")
        with hive.start(tmp_path / "a", "4.0.1", "UTC", settings, java_options=[kdc.java_option]):
            wait_until_listed(reader)
            assert_registers(pipeline, reader)
        # The server that was killed is still listed, until its session in ZooKeeper ends.
        with hive.start(tmp_path / "b", "3.1.3", settings=listed):
            wait_until_listed(reader)
            assert [reader.sql("SELECT version()")[0][0][:5] for _ in range(6)] == ["3.1.3"] * 6
        secure = listed | tls_settings(keys) | {"hive.server2.zookeeper.namespace": "secure"}
        with hive.start(tmp_path / "c", "4.0.1", settings=secure):
            wait_until_listed(Reader(f"{quorum}?zookeeper=secure&ca={keys.ca}"))
            assert "?ca=PATH" in fault_of(f"{quorum}?zookeeper=secure")


def wait_until_listed(reader):
    """A server opens its port a moment before it tells ZooKeeper."""
    for attempt in Retrying(stop=stop_after_delay(30), wait=wait_fixed(0.5), reraise=True):
        with attempt:
            assert reader.sql("SELECT 1") == [(1,)]


@pytest.mark.jvm
def test_a_zookeeper_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr("cdc_assets.hive.discovery._SECONDS", 1)
    assert "in ZooKeeper at 127.0.0.1" in fault_of(f"hive://127.0.0.1:{free_port()}?zookeeper=n")


@pytest.mark.jvm
def test_an_interrupt_over_http_ends_the_call_and_the_session(pipeline, tmp_path):
    settings = HTTP | {"hive.server2.long.polling.timeout": "200ms"}
    with hive.start(tmp_path / "hive", "3.1.3", settings=settings) as server:
        reader = Reader(f"{server.url}?transport=http&http_path=gateway/hive")
        assert_registers(pipeline, reader)
        with reader.session() as session:
            session.execute("SET hive.fetch.task.conversion=none")
            threading.Timer(3, session.interrupt).start()
            began = time.monotonic()
            with pytest.raises(CdcError, match="interrupted"):
                session.execute(
                    "SELECT reflect('java.lang.Thread', 'sleep', CAST(id * 90000 AS bigint))"
                    f" FROM {pipeline.database}.t"
                )
        assert time.monotonic() - began < 80


@pytest.mark.jvm
def test_a_session_begins_in_the_urls_database(hive4_east):
    hive4_east.sql("CREATE DATABASE IF NOT EXISTS granted")
    assert Reader(f"{hive4_east.url}/granted").sql("SELECT current_database()") == [("granted",)]
    assert "hive://HOST:PORT/DATABASE" in fault_of(f"{hive4_east.url}/absent")
