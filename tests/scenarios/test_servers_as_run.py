"""Servers as people run them: clusters, encrypted logs, and those of cloud vendors."""

import re

import pytest

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError
from cdc_assets.mysql import catalog, requirements
from cdc_assets.mysql.connection import GRANTS, connect
from tests.servers.mysql import galera_nodes, start, start_encrypted_mariadb
from tests.servers.replication import until


@pytest.mark.system
def test_failover_between_galera_nodes_skips_no_transaction(pipeline_on, tmp_path):
    with galera_nodes(tmp_path) as (first, second):
        url = f"{first.url},127.0.0.1:{second.port}"
        pipeline = pipeline_on(first, source={"url": url, "exclude": "*.own"})
        # The writes to MyISAM take GTIDs on the first node alone.
        pipeline.check("""
            CREATE TABLE t (id INT PRIMARY KEY);
            CREATE TABLE own (id INT) ENGINE=MyISAM;
            INSERT INTO t VALUES (1);
            INSERT INTO own VALUES (1);
            INSERT INTO own VALUES (2);
        """)
        pipeline.run(";\n".join(f"INSERT INTO t VALUES ({n})" for n in range(2, 8)))
        until(lambda: second.sql(f"SELECT COUNT(*) FROM {pipeline.database}.t") == [(7,)])
        first.stop()
        pipeline.server = second
        until(lambda: second.sql("SHOW STATUS LIKE 'wsrep_cluster_size'")[0][1] == "1")
        pipeline.reconnect()
        assert pipeline.check().snapshots
        assert not pipeline.check("INSERT INTO t VALUES (8)").snapshots


@pytest.mark.system
def test_encrypted_binlog_is_read_on_from_each_checkpoint(pipeline_on, tmp_path):
    with start_encrypted_mariadb(tmp_path) as server:
        pipeline = pipeline_on(server)
        pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
        for n in range(4):
            assert not pipeline.check(f"INSERT INTO t VALUES ({n})").snapshots
            assert not pipeline.check("FLUSH LOGS" if n == 1 else "").snapshots


def test_row_id_that_the_catalog_hides_is_passed_over(pipeline, monkeypatch):
    """This stands in for Alibaba's RDS, which gives a table without a primary key such a column."""
    shown = catalog._create_statements

    def hiding(*arguments):
        hidden = r",\n  (`row_id`|PRIMARY KEY)[^\n]*[^,\n]"
        return {name: re.sub(hidden, "", sql) for name, sql in shown(*arguments).items()}

    monkeypatch.setattr(catalog, "_create_statements", hiding)
    pipeline.run("CREATE TABLE t (n INT, row_id BIGINT AUTO_INCREMENT PRIMARY KEY INVISIBLE)")
    pipeline.sync()
    pipeline.run("INSERT INTO t VALUES (1), (1), (2);\nUPDATE t SET n = 3 LIMIT 1")
    assert not pipeline.sync().snapshots
    assert pipeline.query("SELECT n FROM {db}.t ORDER BY n") == [(1,), (2,), (3,)]


def test_unlogged_column_is_not_taken_for_a_hidden_row_id(pipeline):
    pipeline.check("CREATE TABLE t (n INT)")
    pipeline.check("""
        SET sql_log_bin = 0;
        ALTER TABLE t ADD big BIGINT NOT NULL;
        SET sql_log_bin = 1;
        INSERT INTO t VALUES (1, 2);
    """)


@pytest.mark.parametrize(
    ("vendor", "fix"),
    [
        ({"azure_server_name": "shop"}, "server parameter binlog_expire_logs_seconds"),
        ({"basedir": "/rdsdbbin/mysql-8.4.3.R1/"}, "rds_set_configuration"),
    ],
)
def test_default_retention_in_a_cloud_is_none_at_all(mysql, monkeypatch, vendor, fix):
    own = requirements._settings
    vendor = {"binlog_expire_logs_seconds": "0", **vendor}
    monkeypatch.setattr(requirements, "_settings", lambda conn: own(conn) | vendor)
    with connect(MySQLSource(url=mysql.url)) as conn:
        [warning] = [each for each in requirements.warnings(conn) if "0 hours" in each.problem]
    assert fix in warning.fix


def test_host_without_a_binlog_is_passed_over(pipeline, tmp_path):
    with start("8.4", tmp_path, options=["--skip-log-bin", "--skip-log-slave-updates"]) as reader:
        pipeline.configure({"url": f"{reader.url},127.0.0.1:{pipeline.server.port}"})
        pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
        pipeline.check("INSERT INTO t VALUES (2)")


def test_open_transaction_that_owns_a_gtid_holds_no_read_up(pipeline):
    pipeline.configure({"timeout": "5s"})
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    with pipeline.server.connect() as session:
        session.query("SET gtid_next = '0a1b2c3d-0000-0000-0000-000000000001:7'")
        session.query("BEGIN")
        pipeline.check()


def test_limits_of_an_account_are_named(pipeline):
    server, name = pipeline.server, f"{pipeline.database}.t"
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, private INT)")
    server.sql("CREATE USER limited WITH MAX_USER_CONNECTIONS 1")
    try:
        server.sql(
            f"{GRANTS.replace('SELECT, ', '')} limited; GRANT SELECT (id) ON {name} TO limited"
        )
        with connect(MySQLSource(url=server.url.replace("root", "limited"))) as conn:
            with pytest.raises(CdcError, match="may not SELECT all of"):
                catalog.describe(conn, catalog.list_tables(conn))
            with pytest.raises(CdcError, match="Raise the account's limit"):
                conn.another()
    finally:
        server.sql("DROP USER limited")
