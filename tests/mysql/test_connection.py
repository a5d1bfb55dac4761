"""Logging in, and what a server must offer."""

import contextlib
import socket
import threading
import time

import pytest
from cryptography.hazmat.primitives import serialization
from pydantic import ValidationError

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.demo.server import free_port
from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable
from cdc_assets.model.definition import TableName
from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.connection import GRANTS, connect
from cdc_assets.mysql.requirements import faults, retention, warnings
from cdc_assets.mysql.server import check_server, log_end, wait_until_visible
from tests.mysql.binlog.follower import Follower
from tests.servers.mysql import start

PASSWORD = "p@ss:w/rd#?é %"


@contextlib.contextmanager
def account(server, clause=""):
    server.sql(f"CREATE USER reader IDENTIFIED BY %s {clause}", PASSWORD)
    try:
        yield f"mysql://reader:{PASSWORD}@127.0.0.1:{server.port}"
    finally:
        server.sql("DROP USER reader")


def cipher(**settings):
    with connect(MySQLSource(**settings)) as conn:
        return conn.query("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]


def test_server_with_only_an_old_tls_is_named_as_such(mysql, tmp_path):
    # This build of 5.7 reads only the older format of a key.
    key = serialization.load_pem_private_key((mysql.data / "server-key.pem").read_bytes(), None)
    older = serialization.PrivateFormat.TraditionalOpenSSL
    pem = key.private_bytes(serialization.Encoding.PEM, older, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(pem)
    options = [f"--ssl-cert={mysql.data}/server-cert.pem", f"--ssl-key={tmp_path}/key.pem"]
    with start("5.7", tmp_path, options=[*options, "--tls-version=TLSv1,TLSv1.1"]) as old:
        with pytest.raises(CdcError, match=r"only TLS 1\.1 or older"):
            cipher(url=old.url, tls="required")
        assert cipher(url=old.url, tls="disabled") == ""


def test_url_gives_hosts_account_database_and_tls():
    source = MySQLSource(url="mysql://a%40b:x%2Fy@db1,db2:3307,[::1]:9/shop?ssl-mode=VERIFY_CA")
    assert list(map(str, source.addresses)) == ["db1:3306", "db2:3307", "[::1]:9"]
    assert (source.user, source.password.get_secret_value()) == ("a@b", "x/y")
    assert source.tls.mode == "verify_ca"
    assert source.selects(TableName("shop", "t"))
    assert not source.selects(TableName("other", "t"))
    assert "x/y" not in repr(source)
    assert MySQLSource(url="mysql://u:old@db", password=1234).password.get_secret_value() == "1234"


@pytest.mark.parametrize(
    "url",
    ["postgres://u:hush@db", "mysql://u:hush", "mysql://u:hush@db:99999", "mysql://db?hush=1"],
)
def test_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(ValidationError) as error:
        MySQLSource(url=url)
    assert "hush" not in str(error.value)


def test_positions_compare_by_number_and_across_servers_by_gtid():
    assert BinlogPosition("log.1000000", 4).covers(BinlogPosition("log.999999", 90))
    old, new = BinlogPosition("a.9", 9, "u:1-5", "a"), BinlogPosition("b.1", 4, "u:1-5,v:1", "b")
    assert new.covers(old)
    assert not old.covers(new)
    assert str(GtidSet.parse("U:3-4:1-2:7:Tag:1,\nu:6")) == "u:1-4:6-7:tag:1"
    assert not GtidSet.parse("0-1-9").covers(GtidSet.parse("0-1-9,1-1-1"))


def test_gtids_with_tags_are_formatted_as_the_server_prints_them(mysql):
    one, two = "1" * 8 + "-1111" * 3 + "-" + "1" * 12, "2" * 8 + "-2222" * 3 + "-" + "2" * 12
    given = f"{two}:z:4,{one}:b_2:7:a:1-2,{one}:1-5:9,{two}:_x:1,{one}:b:3"
    [(printed,)] = mysql.sql("SELECT GTID_SUBTRACT(%s, '')", given)
    assert str(GtidSet.parse(given)) == printed.replace("\n", "")


def test_three_grants_suffice_and_each_missing_one_is_named(any_mysql):
    with account(any_mysql) as url:
        for grant, lacking in [
            ("USAGE", "SELECT and REPLICATION CLIENT and REPLICATION SLAVE"),
            ("SELECT", "REPLICATION CLIENT and REPLICATION SLAVE"),
            ("REPLICATION CLIENT", "REPLICATION SLAVE"),
        ]:
            any_mysql.sql(f"GRANT {grant} ON *.* TO reader")
            with connect(MySQLSource(url=url)) as conn, pytest.raises(CdcError) as error:
                check_server(conn)
            assert f"lacks {lacking} on" in str(error.value)
            assert f"{GRANTS} 'reader'@'%';" in str(error.value)
        any_mysql.sql(f"{GRANTS} reader")
        log = Follower(any_mysql, url=url)
        with connect(log.source) as conn:
            check_server(conn)
            assert all(finding.fix for finding in warnings(conn))
            wait_until_visible(conn, log_end(conn))
        log.sql(log.insert([1]))
        log.check()


def test_grants_may_come_through_a_role(mysql):
    with account(mysql) as url:
        mysql.sql(f"CREATE ROLE cdc; {GRANTS} cdc; GRANT cdc TO reader")
        mysql.sql("SET DEFAULT ROLE cdc TO reader")
        with connect(MySQLSource(url=url)) as conn:
            assert faults(conn) == []


def test_wrong_password_is_named_and_not_shown(mysql):
    with account(mysql), pytest.raises(CdcError, match="Check the user and the password") as error:
        connect(MySQLSource(host="127.0.0.1", port=mysql.port, user="reader", password="hush"))
    assert "hush" not in str(error.value)
    assert not isinstance(error.value, SourceUnavailable)


def test_tls_is_used_where_it_is_asked_for_or_demanded(mysql, tmp_path):
    assert cipher(url=mysql.url, tls="required")
    assert cipher(url=mysql.url, tls={"ca": mysql.data / "ca.pem"})
    assert not cipher(url=mysql.url, tls=False)
    for tls in (
        {"ca": mysql.data / "client-cert.pem"},
        {"ca": mysql.data / "ca.pem", "mode": "verify_identity"},
    ):
        with pytest.raises(CdcError, match=r"certificate of .* is not trusted"):
            cipher(url=mysql.url, tls=tls)
    with pytest.raises(ConfigError, match=r"absent\.pem"):
        cipher(url=mysql.url, tls={"ca": tmp_path / "absent.pem"})
    with account(mysql, "REQUIRE SSL") as url:
        mysql.sql(f"{GRANTS} reader")
        assert cipher(url=url)
        log = Follower(mysql, url=url)
        log.sql(log.insert(range(30), 100_000))
        log.check()


def test_hosts_are_tried_in_turn(mysql):
    dead = f"127.0.0.1:{free_port()}"
    with connect(MySQLSource(host=[dead, f"127.0.0.1:{mysql.port}"])) as conn:
        assert conn.address.port == mysql.port
    with pytest.raises(SourceUnavailable, match=f"Cannot connect to {dead}"):
        connect(MySQLSource(host=dead))


@pytest.mark.parametrize("greeting", [b"SSH-2.0-OpenSSH\r\n", b"\5\0\0\0\x0b\x08\5\x1a\0"])
def test_port_of_another_service_is_named(greeting):
    def greet():
        with listener.accept()[0] as client:
            client.sendall(greeting)
            client.recv(1000)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        with pytest.raises(CdcError, match="no MySQL server at"):
            connect(MySQLSource(host="127.0.0.1", port=listener.getsockname()[1]))


def test_settings_that_lose_changes_are_faults_with_fixes(tmp_path):
    options = ["--binlog-format=MIXED", "--binlog-ignore-db=shop", "--expire-logs-days=3"]
    with start("5.7", tmp_path, False, options) as server:
        server.sql("CREATE DATABASE shop; CREATE TABLE shop.t (id INT)")
        with connect(MySQLSource(url=server.url)) as conn:
            mixed, filtered = faults(conn)
            assert "binlog_format = 'ROW'" in mixed.fix
            assert "leaves shop out" in filtered.problem
            assert retention(conn)[0] == 72
            server.sql(
                "CREATE TABLE mysql.rds_configuration"
                " SELECT 'binlog retention hours' AS name, NULL AS value"
            )
            assert any("rds_set_configuration" in finding.fix for finding in warnings(conn))
        with connect(MySQLSource(url=server.url, exclude="shop.*")) as conn:
            assert len(faults(conn)) == 1
        server.restart("--skip-log-bin")
        with connect(MySQLSource(url=server.url)) as conn, pytest.raises(CdcError, match="is off"):
            log_end(conn)


@pytest.mark.parametrize("gtids", [True, False])
def test_logged_commit_is_waited_for_until_it_shows(tmp_path, gtids):
    with start("5.7", tmp_path, gtids) as server, connect(MySQLSource(url=server.url)) as conn:
        log = Follower(server)
        server.sql("SET GLOBAL binlog_group_commit_sync_delay = 1000000, GLOBAL sync_binlog = 1")

        def logged(id):
            before = log_end(conn)
            threading.Thread(target=log.sql, args=[log.insert([id])]).start()
            while before.covers(position := log_end(conn)):
                time.sleep(0.005)
            return position

        position = logged(1)
        assert conn.query(f"SELECT id FROM {log.database}.t") == []
        wait_until_visible(conn, position)
        assert conn.query(f"SELECT id FROM {log.database}.t") == [(1,)]
        log.check()
        logged(2)
        log.read()
        assert (len(log.rows["t"]), log.rewinds) == (2, 0)
