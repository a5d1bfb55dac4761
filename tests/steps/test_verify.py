import threading
from unittest import mock

import pytest

from cdc_assets.sources.mysql.repair import buckets
from cdc_assets.steps.verify import verify

NUMBERS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)"
KEYS = {"by_id": ", PRIMARY KEY (id)", "by_name": ", PRIMARY KEY (name)", "keyless": ""}


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 50)
    monkeypatch.setattr(buckets, "SHARE_ROWS", 300)


@pytest.fixture
def loaded(pipeline):
    for name, key in KEYS.items():
        pipeline.run(f"""
            CREATE TABLE {name}
              (id BIGINT UNSIGNED, name VARCHAR(9), word VARCHAR(9), f DOUBLE{key});
            INSERT INTO {name} {NUMBERS} SELECT i, CONCAT('n', i), 'word', 0.1 FROM n;
        """)
    pipeline.sync()
    return pipeline


def verdicts(pipeline, **options):
    lake = pipeline.lake()
    found = verify(lake, lake.tables(), **options).verdicts
    return {verdict.table.name.table: verdict for verdict in found}


def unlogged(pipeline, script):
    pipeline.run(f"SET sql_log_bin = 0;\n{script};\nSET sql_log_bin = 1")


def test_names_the_keys_that_differ_by_a_letter_or_a_bit_and_mends_them(loaded):
    for name in KEYS:
        unlogged(
            loaded,
            f"""UPDATE {name} SET word = 'Word' WHERE id = 7;
            UPDATE {name} SET f = 0.10000000000000002 WHERE id = 500;
            DELETE FROM {name} WHERE id = 999;
            INSERT INTO {name} VALUES (18446744073709551615, 'new', NULL, NULL)""",
        )
    found = verdicts(loaded)
    assert found["by_id"].examples == [
        "id=999: only in the lake",
        "id=7: differs in word",
        "id=500: differs in f",
        "id=18446744073709551615: missing from the lake",
    ]
    assert "name=n7: differs in word" in found["by_name"].examples
    assert {name: each.differing for name, each in found.items()} == {
        "by_id": 4,
        "by_name": 4,
        "keyless": 6,
    }
    assert all(each.repaired for each in verdicts(loaded, repair=True).values())
    loaded.assert_equal()
    assert loaded.query("SELECT COUNT(*) FROM {db}_changes.by_id WHERE _cdc_repair") == [(6,)]
    assert not any(each.differing for each in verdicts(loaded).values())


def test_equal_rows_of_every_type_are_not_transferred(pipeline_on, any_mysql, monkeypatch):
    pipeline = pipeline_on(any_mysql)
    pipeline.check("""
        SET sql_mode = '';
        CREATE TABLE t (id INT PRIMARY KEY, z INT(5) ZEROFILL, y YEAR, b BIT(64), d DECIMAL(9,2),
          part DECIMAL(4,4), wide DECIMAL(50,5) ZEROFILL, f FLOAT, g DOUBLE, day DATE, at DATETIME,
          fine DATETIME(3), ts TIMESTAMP(6) NULL, span TIME(2), l VARCHAR(9) CHARSET latin1,
          w CHAR(4) CHARSET utf16, u TEXT, e ENUM('a', 'é'), s SET('a', 'b'), j JSON, bin BINARY(3),
          body BLOB, p POINT);
        INSERT INTO t VALUES
          (1, 7, 0, 0xFFFFFFFFFFFFFFFF, -0.5, -0.25, 1.5, 0.1, 1e100, '0000-00-00', '0001-01-01',
           '2020-01-02 03:04:05.100', '2020-01-02 03:04:05', '-1:02:03', 'é€', '東', '😀', 'é',
           'a,b', '{"a": [1, 2.5]}', 'a', 0xFF00, POINT(1, 2)),
          (2, 0, 2000, 0, 0, 0, 0, 0, -0.5, '2020-01-02', '2020-00-00 01:00:00', '0000-00-00',
           '0000-00-00', 0, '', '', '', 'x', '', 'null', '', '', POINT(0, 0));
        INSERT INTO t (id) VALUES (3);
    """)
    read = []
    monkeypatch.setattr(buckets, "read_rows", lambda *args: read.append(args) or ())
    [verdict] = verdicts(pipeline).values()
    assert (verdict.rows, verdict.differing, verdict.fault, read) == (3, 0, None, [])


def test_values_that_swap_their_columns_or_rows_are_noticed(pipeline):
    pipeline.check("""
        SET sql_mode = '';
        CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, x TEXT, y TEXT, z TEXT, day DATE);
        INSERT INTO t VALUES (1, 1, 2, 'x', 'y', '', NULL), (2, 3, 4, 'y', 'x', NULL, NULL);
    """)
    for change in ("a = 3 - a, b = 3 - b", "a = 2 - a", "z = x, x = ''", "day = '0000-00-00'"):
        unlogged(pipeline, f"UPDATE t SET {change}")
        assert verdicts(pipeline, repair=True)["t"].differing == 2


def test_rows_that_swap_a_late_column_of_a_wide_table_are_noticed(pipeline):
    columns = ", ".join(f"c{n} INT DEFAULT 0" for n in range(60))
    pipeline.check(f"""
        CREATE TABLE t (id INT PRIMARY KEY, {columns});
        INSERT INTO t (id, c59) VALUES (1, 1), (2, 0);
    """)
    with mock.patch.object(buckets, "read_rows") as read:
        assert not verdicts(pipeline)["t"].differing
    assert not read.called
    pipeline.run("SET sql_log_bin = 0;\nUPDATE t SET c59 = 1 - c59")
    assert verdicts(pipeline)["t"].differing == 2


def test_writes_and_cascades_during_the_check_raise_no_alarm(loaded):
    loaded.check(f"""
        CREATE TABLE child (id INT PRIMARY KEY, up BIGINT UNSIGNED,
          FOREIGN KEY (up) REFERENCES by_id (id) ON DELETE CASCADE);
        INSERT INTO child {NUMBERS} SELECT i, i FROM n;
    """)
    done = threading.Event()

    def write():
        for n in range(1, 1000):
            if done.wait(0.01):
                return
            for name in KEYS:
                loaded.run(f"UPDATE {name} SET f = f + 1 WHERE id = {1000 - n}")
                loaded.run(f"DELETE FROM {name} WHERE id = {n}")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        found = verdicts(loaded)
    finally:
        done.set()
        writer.join()
    assert [(each.examples, each.fault) for each in found.values()] == [([], None)] * 4


def test_turns_check_bounded_shares_that_cover_the_table(loaded):
    for name in KEYS:
        unlogged(loaded, f"UPDATE {name} SET word = '' WHERE id % 100 = 0")
    turns = [verdicts(loaded, turn=turn) for turn in range(4)]
    for name in ("by_id", "by_name"):
        assert all(turn[name].rows < 600 for turn in turns)
        assert len({example for turn in turns for example in turn[name].examples}) == 10


def test_a_damaged_file_is_named_and_repair_reads_the_table_again(loaded):
    lake = loaded.lake()
    [file] = lake.current(loaded.table("by_id")).files
    (lake.store.folder / file.path).write_bytes(b"not parquet")
    assert file.path in verdicts(loaded)["by_id"].fault
    assert verdicts(loaded, repair=True)["by_id"].repaired
    loaded.assert_equal()


def test_a_hashed_column_is_checked_and_stays_hashed(pipeline):
    pipeline.configure(
        tables={"*.t": {"hash": ["mail"]}}, hash_key="a key of some good length 0123456"
    )
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, mail TEXT)")
    pipeline.run("INSERT INTO t VALUES (1, 'one'), (2, 'two')")
    pipeline.sync()
    unlogged(pipeline, "UPDATE t SET mail = 'one' WHERE id = 2")
    assert verdicts(pipeline, repair=True)["t"].examples == ["id=2: differs in mail"]
    [(first,), (second,)] = pipeline.query("SELECT mail FROM {db}.t")
    assert first == second != "one"
