"""What following a statement depends on, besides the statement."""

from cdc_assets.steps.sync import sync
from tests.servers.mysql import start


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
        """)
        pipeline.sync()
        assert pipeline.rows_fetched() == before
        pipeline.assert_equal()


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
    assert [outcome.table.name.table for outcome in pipeline.check().snapshots] == ["written"]


def test_a_table_whose_rows_are_kept_elsewhere_is_refused(pipeline):
    pipeline.check("CREATE TABLE part (id INT) ENGINE=MyISAM")
    pipeline.run("CREATE TABLE whole (id INT) ENGINE=MERGE UNION=(part)")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "whole shows rows that are kept elsewhere" in fault
    pipeline.check("DROP TABLE whole;\nINSERT INTO part VALUES (1)")
