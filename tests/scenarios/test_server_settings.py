"""What following a statement depends on, besides the statement."""

import pytest

from cdc_assets.steps.sync import sync
from tests.servers.mysql import start

SPARED_ROWS = (
    "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table"
    " WHERE object_schema = %s AND object_name = 'spared'"
)


def test_names_folded_to_lower_case_and_a_system_zone_east_of_utc(
    pipeline_on, tmp_path, monkeypatch
):
    with monkeypatch.context() as environment:
        environment.setenv("TZ", "CST-8")
        server = start("5.7", tmp_path, options=["--lower-case-table-names=1"])
    with server:
        pipeline = pipeline_on(server)
        pipeline.check("CREATE TABLE Orders (id INT PRIMARY KEY); \nINSERT INTO ORDERS VALUES (1)")
        before = pipeline.rows_fetched()
        pipeline.run(f"""
            ALTER TABLE {pipeline.database.upper()}.ORDERS ADD Seen DATETIME DEFAULT NOW(),
                ADD Due TIMESTAMP NULL DEFAULT '2030-01-01 00:00:00';
            CREATE TABLE Copy LIKE orDers;
            RENAME TABLE COPY TO Archive;
            INSERT INTO archive (id) VALUES (2);
            CREATE TABLE İL (id INT);
            CREATE TABLE ΟΔΟΣ (id INT);
            CREATE TABLE GROẞ (id INT);
        """)
        pipeline.sync()
        assert pipeline.rows_fetched() == before
        pipeline.assert_equal()

        pipeline.configure({"include": f"{pipeline.database.upper()}.*", "exclude": "*.ApiKeys"})
        pipeline.run("CREATE TABLE ApiKeys (id INT);\nCREATE TABLE Plain (id INT)")
        pipeline.sync()
        names = {table.name.table for table in pipeline.lake().tables()}
        assert names & {"apikeys", "plain", "orders"} == {"plain", "orders"}


def test_statement_writes_spare_other_tables_when_triggers_can_be_seen(pipeline, tmp_path):
    pipeline.check("""
        CREATE TABLE written (id INT PRIMARY KEY);
        CREATE TABLE spared (id INT PRIMARY KEY);
        INSERT INTO spared VALUES (1);
    """)
    (tmp_path / "ids").write_text("7\n8\n")
    pipeline.server.sql("SET GLOBAL local_infile = ON")
    with pipeline.server.connect(database=pipeline.database, local_infile=True) as session:
        session.query("SET binlog_format = STATEMENT")
        session.query(f"LOAD DATA LOCAL INFILE '{tmp_path}/ids' INTO TABLE written (id)")
        session.query("UPDATE written SET id = id + 10")
    before = pipeline.server.sql(SPARED_ROWS, pipeline.database)
    assert not pipeline.sync().snapshots
    assert pipeline.server.sql(SPARED_ROWS, pipeline.database) == before
    pipeline.assert_equal()


def test_a_table_whose_rows_are_kept_elsewhere_is_refused(pipeline):
    pipeline.check("CREATE TABLE part (id INT) ENGINE=MyISAM")
    pipeline.run("CREATE TABLE whole (id INT) ENGINE=MERGE UNION=(part)")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "whole shows rows that are kept elsewhere" in fault
    pipeline.check("DROP TABLE whole;\nINSERT INTO part VALUES (1)")


def test_a_table_that_keeps_no_rows_is_refused(pipeline):
    pipeline.run("CREATE TABLE t (id INT) ENGINE=BLACKHOLE")
    [fault] = sync(pipeline.lake()).faults
    assert "keeps none of the rows" in str(fault)


@pytest.mark.parametrize("version", ["8.4", "9"])
@pytest.mark.parametrize("older_than_the_lake", [False, True])
def test_labels_that_are_no_text_read_alike_from_log_and_snapshot(
    pipeline_on, server_of, version, older_than_the_lake
):
    pipeline = pipeline_on(server_of(version))
    pipeline.run("""
        CREATE TABLE t (id INT PRIMARY KEY, kind ENUM('purée', 'thé', 'eau')) CHARSET latin1;
        INSERT INTO t VALUES (1, 1);
    """)
    if not older_than_the_lake:
        pipeline.sync()
    for sql in (
        "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4",
        "INSERT INTO t VALUES (2, 1)",
        "INSERT INTO t VALUES (3, 2), (4, 3)",
    ):
        pipeline.run(sql)
        pipeline.sync()
    kinds = [kind for (kind,) in pipeline.query("SELECT kind FROM {db}.t ORDER BY id")]
    assert kinds == ["pur\ufffde", "pur\ufffde", "th\ufffd", "eau"]
