"""Hadoop's XML files, and the URLs of stores and of Hive."""

import pytest
from pydantic import SecretStr

from cdc_assets.config.hive import parse_hive_url
from cdc_assets.demo.server import free_port
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.storage.stores.hadoop_site import Site
from tests.servers.hdfs import write_site

HA = {
    "dfs.nameservices": "other,\n  prod",
    "dfs.ha.namenodes.prod": "a, b",
    "dfs.namenode.rpc-address.prod.a": "one.example:8020",
    "dfs.namenode.http-address.prod.a": "0.0.0.0:${port}",
    "dfs.namenode.http-address.prod.b": "two.example:1",
    "dfs.namenode.https-address.prod.b": "two.example:2",
    "port": "${loop}7",
    "loop": "",
}


@pytest.mark.parametrize(
    ("settings", "url", "expected"),
    [
        (HA, "hdfs://prod", ["http://one.example:7", "http://two.example:1"]),
        (HA, "hdfs://one.example:8020", ["http://one.example:7"]),
        (HA, "swebhdfs://nn.example:5", ["https://nn.example:5"]),
        (
            HA | {"dfs.http.policy": "HTTPS_ONLY"},
            "hdfs://prod",
            ["https://one.example:9871", "https://one.example:50470", "https://two.example:2"],
        ),
        ({}, "hdfs://nn:8020", ["http://nn:9870", "http://nn:50070"]),
        (
            {"fs.defaultFS": "hdfs://nn", "dfs.namenode.http-address": "0.0.0.0:3"},
            "hdfs://nn",
            ["http://nn:3"],
        ),
    ],
)
def test_namenodes_are_found_as_hadoop_finds_them(tmp_path, settings, url, expected):
    write_site(tmp_path / "hdfs-site.xml", settings)
    assert Site(tmp_path).web_addresses(*url.split("://")) == expected


def test_includes_final_values_and_files_saved_on_windows(tmp_path):
    (tmp_path / "core-site.xml").write_bytes(
        b'\xef\xbb\xbf<?xml version="1.0"?>\r\n'
        b'<configuration xmlns:xi="http://www.w3.org/2001/XInclude"><xi:include href="more.xml"/>'
        b'<xi:include href="absent.xml"><xi:fallback/></xi:include><property><name>a</name>'
        b"<value>\r\n kept </value><final>true</final></property></configuration>"
    )
    write_site(tmp_path / "more.xml", {"fs.defaultFS": "hdfs://prod/", "self": "${self}"})
    write_site(tmp_path / "hdfs-site.xml", {"a": "overridden"})
    site = Site(tmp_path)
    assert (site.default_authority(), site.get("a"), site.get("self")) == (
        "prod",
        "kept",
        "${self}",
    )


def test_mistakes_in_a_stores_url_name_the_fix(tmp_path, store_of):
    write_site(tmp_path / "hdfs-site.xml", HA)
    for url, words in (
        ("hdfs://prd/lake", r"no nameservice prd \(it has other, prod\)"),
        ("hdfs:///lake", "no hdfs:// fs.defaultFS"),
        ("webhdfs://me:secret@localhost:1/lake", "cannot hold an account"),
        ("ftp://localhost/lake", "not a kind of store"),
    ):
        with pytest.raises(ConfigError, match=words):
            store_of({"lake": {"url": url, "hdfs": {"conf_dir": str(tmp_path)}}})
    with pytest.raises(CdcError, match=r"NameNode .* is out of reach: Connection refused"):
        store_of({"lake": {"url": f"webhdfs://127.0.0.1:{free_port()}/lake"}}).names("")


def test_a_hive_url_holds_any_password_and_errors_do_not():
    url = parse_hive_url(SecretStr("hive://etl:p@ss/w?rd%21@a,[::1]:9/default?auth=LDAP&tls=true"))
    assert (url.hosts, url.user, url.auth, url.tls) == (
        (("a", 10000), ("::1", 9)),
        "etl",
        "ldap",
        True,
    )
    assert url.password.get_secret_value() == "p@ss/w?rd!"
    for wrong, words in (
        ("hive://u:secret@h?servise=x", "Did you mean 'service'"),
        ("hive://u:secret@h?auth=magic", "auth: Input should be"),
        ("hive://u:secret@h:99999", "write it as"),
        ("thrift://u:secret@h", "write it as"),
    ):
        with pytest.raises(ValueError, match=words) as raised:
            parse_hive_url(SecretStr(wrong))
        assert "secret" not in str(raised.value)
