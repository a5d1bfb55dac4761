"""MariaDB logs a REPLACE as an update, without the columns that went back to their defaults."""

import pytest

from cdc_assets.steps.sync import sync

pytestmark = pytest.mark.system
TABLE = "(id INT PRIMARY KEY, n INT DEFAULT 7, v INT, body TEXT)"
ROWS = "SELECT seq, 0, 0, 'old' FROM seq_1_to_200"


@pytest.fixture
def pipeline(pipeline_on, server_of):
    pipeline = pipeline_on(server_of("mariadb"))
    yield pipeline
    pipeline.run(f"DROP DATABASE {pipeline.database}")


def replace(table, key):
    return f"REPLACE INTO {table} (id, v) VALUES ({key}, 1)"


@pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
def test_replace_in_a_trigger_reads_only_its_row(pipeline, image):
    script, writes = [], [f"SET binlog_row_image = {image}"]
    pairs = [("InnoDB", "InnoDB"), ("InnoDB", "MyISAM"), ("MyISAM", "InnoDB")]
    for n, (outer, inner) in enumerate(pairs):
        script += [
            f"CREATE TABLE o{n} (id INT PRIMARY KEY, v INT) ENGINE={outer}",
            f"CREATE TABLE t{n} {TABLE} ENGINE={inner}",
            f"INSERT INTO t{n} {ROWS}",
            f"CREATE TRIGGER a{n} AFTER INSERT ON o{n} FOR EACH ROW {replace(f't{n}', 1)}",
            f"CREATE TRIGGER b{n} BEFORE UPDATE ON o{n} FOR EACH ROW"
            f" BEGIN UPDATE t{n} SET v = 5 WHERE id = 3; {replace(f't{n}', 2)}; END",
        ]
        writes += [
            f"INSERT INTO o{n} VALUES (1, 1)",
            f"UPDATE o{n} SET v = 2",
            f"UPDATE t{n} SET id = 1000 WHERE id = 2",
        ]
    pipeline.check(";\n".join(script))
    pipeline.run(";\n".join(writes))
    before = pipeline.rows_fetched()
    pipeline.sync()
    assert pipeline.rows_fetched() - before < 30
    pipeline.assert_equal()


def test_replace_in_a_function_after_an_update_of_the_same_table(pipeline):
    pipeline.check(f"""
        CREATE TABLE t {TABLE};
        INSERT INTO t {ROWS};
        CREATE PROCEDURE p() {replace("t", 1)};
        CREATE FUNCTION f() RETURNS INT DETERMINISTIC
          BEGIN UPDATE t SET v = 5 WHERE id = 2; CALL p(); RETURN 1; END;
    """)
    assert not pipeline.check("SET binlog_row_image = NOBLOB;\nDO f()").snapshots


def test_replace_in_a_function_that_has_been_dropped_since(pipeline):
    pipeline.check(f"CREATE TABLE t {TABLE};\nINSERT INTO t {ROWS}")
    report = pipeline.check(f"""
        CREATE FUNCTION f() RETURNS INT DETERMINISTIC
          BEGIN UPDATE t SET v = 5 WHERE id = 2; {replace("t", 1)}; RETURN 1; END;
        SET binlog_row_image = NOBLOB;
        DO f();
        DROP FUNCTION f;
    """)
    assert not report.snapshots


def test_virtual_column_that_follows_the_clock_is_refused_unless_dropped(pipeline):
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, born DATE, age INT AS (CURDATE() - born))")
    [fault] = sync(pipeline.lake()).faults
    assert "Put the column under drop" in str(fault)
    pipeline.configure(tables={"*.t": {"drop": ["age"]}})
    pipeline.sync()
