import random
from pathlib import Path

import pytest

import cdc_assets
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import FileKind, Gap
from cdc_assets.steps.merge import merge
from cdc_assets.tables import partial, ranges
from cdc_assets.tables.select import of_kind
from tests.iceberg.readers import assert_iceberg_equal
from tests.lakes import files_holding


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 20)


@pytest.fixture
def patches(monkeypatch, small_ranges):
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 1)
    monkeypatch.setattr(ranges, "SMALL_DELTA_BYTES", 0)


@pytest.fixture
def patched(pipeline, patches):
    """A table of five ranges. Three have patches, from an update, a delete and a moved key."""
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT, note TEXT)")
    pipeline.check(f"INSERT INTO t VALUES {', '.join(f'({2 * n}, {n}, NULL)' for n in range(100))}")
    before = files_of(pipeline, "t")
    pipeline.check("""
        UPDATE t SET note = 'private' WHERE id = 10;
        DELETE FROM t WHERE id = 50;
        UPDATE t SET id = 191 WHERE id = 12;
    """)
    assert before < files_of(pipeline, "t")
    assert current(pipeline).rows == 99
    return pipeline


def current(pipeline):
    return pipeline.lake().current(pipeline.table("t"))


def files_of(pipeline, name):
    return {file.path for file in pipeline.lake().current(pipeline.table(name)).files}


def test_primary_key_update_leaves_one_row(pipeline):
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, v TEXT, at DATETIME, price DECIMAL(9,2));
        INSERT INTO t VALUES (1, 'a', NOW(), 1.5), (2, 'b', NULL, NULL);
    """)
    pipeline.check("UPDATE t SET id = id + 1 ORDER BY id DESC")
    assert pipeline.query("SELECT id, v FROM {db}.t ORDER BY id") == [(2, "a"), (3, "b")]
    assert pipeline.query("SELECT _cdc_op, id FROM {db}_changes.t ORDER BY _cdc_seq") == [
        ("update_before", 2),
        ("update_after", 3),
        ("update_before", 1),
        ("update_after", 2),
    ]


def test_only_touched_ranges_are_rewritten(pipeline, small_ranges):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    pipeline.check(f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(200))}")
    before = files_of(pipeline, "t")
    pipeline.check("UPDATE t SET v = 1 WHERE id IN (50, 199)")
    assert len(before) == 10
    assert len(before - files_of(pipeline, "t")) == 2


def test_a_column_with_no_default_rewrites_nothing(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    before = files_of(pipeline, "t")
    pipeline.check("ALTER TABLE t ADD note TEXT")
    assert files_of(pipeline, "t") == before


def test_a_range_is_written_whole_once_its_patches_grow(patched):
    patched.check("UPDATE t SET v = -1 WHERE id IN (10, 14);\nINSERT INTO t VALUES (12, 0, 'back')")
    assert current(patched).ranges[0].has_deltas
    patched.check("UPDATE t SET v = -2 WHERE id < 30")
    assert [each.has_deltas for each in current(patched).ranges] == [
        False,
        True,
        False,
        False,
        True,
    ]
    assert current(patched).rows == 100


@pytest.mark.parametrize(
    "change",
    [
        "ADD more INT",
        "ADD more INT DEFAULT 3",
        "MODIFY id BIGINT",
        "DROP PRIMARY KEY, ADD PRIMARY KEY (v)",
        "DROP PRIMARY KEY, DROP id, ADD PRIMARY KEY (v)",
        "DROP PRIMARY KEY",
    ],
)
def test_patches_keep_their_meaning_across_a_schema_change(patched, change):
    patched.check(f"ALTER TABLE t {change};\nUPDATE t SET note = 'later' WHERE v IN (5, 80)")
    patched.check("RENAME TABLE t TO u")


def test_outside_readers_are_never_given_patches(patched):
    script = "".join(cdc_assets.ddl(patched.config_file))
    assert not current(patched).has_deltas
    assert all(Path(file.path).parent.name in script for file in current(patched).files)
    patched.check("DELETE FROM t WHERE id = 0")
    assert current(patched).has_deltas
    patched.configure(catalog={"url": "hive://localhost"})
    lake = patched.lake()
    merge(lake, lake.tables())
    assert not current(patched).has_deltas
    patched.assert_equal()


def test_erasing_reaches_patches_and_those_that_they_replaced(patched):
    patched.check("DELETE FROM t WHERE id = 14")
    cdc_assets.erase(f"{patched.database}.t", [14], config=patched.config_file)
    patched.check("DELETE FROM t WHERE id = 10;\nUPDATE t SET v = 0 WHERE id = 16")
    cdc_assets.erase(f"{patched.database}.t", [10], config=patched.config_file)
    assert not any(b"private" in path.read_bytes() for path in patched.folder.rglob("*.parquet"))
    assert current(patched).rows == len(patched.read("t")) == 97


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_random_writes_over_many_ranges_of_every_kind_of_key(pipeline, patches, image):
    rng = random.Random(image)
    keys = {
        "by_number": ", PRIMARY KEY (n)",
        "by_text": ", PRIMARY KEY (s, n)",
        "by_zero_date": ", PRIMARY KEY (d, b, n)",
        "keyless": "",
    }
    values = {
        "n": lambda: rng.randrange(-150, 150),
        "s": lambda: rng.choice(["'a'", "'B'", "'é'", "''", "'it''s'", "'x\\0y'", "'😀'"]),
        "d": lambda: rng.choice(["'0000-00-00'", "'2020-00-00'", "'2020-01-02'", "'0001-01-01'"]),
        "b": lambda: rng.choice(["0x00", "0xFF", "0x80", "''"]),
        "v": lambda: rng.choice(["NULL", "1", "2"]),
    }
    pipeline.run(f"SET sql_mode = '', binlog_row_image = {image}")
    for name, key in keys.items():
        columns = "n INT, s VARCHAR(9), d DATE, b VARBINARY(4), v INT"
        pipeline.run(f"CREATE TABLE {name} ({columns}{key})")
    for step in range(4):
        for name in keys:
            for _ in range(25):
                row = f"({', '.join(str(value()) for value in values.values())})"
                column, n = rng.choice(list(values)), values["n"]()
                near = f"WHERE n BETWEEN {n} AND {n + 6}"
                pipeline.run(f"INSERT IGNORE INTO {name} VALUES {row}, {row}")
                pipeline.run(f"UPDATE IGNORE {name} SET {column} = {values[column]()} {near}")
                pipeline.run(f"UPDATE IGNORE {name} SET n = n + 1 {near} ORDER BY n DESC")
            pipeline.run(f"DELETE FROM {name} {near} LIMIT 3")
        report = pipeline.check()
        assert bool(report.snapshots) == (step == 0)
    assert_iceberg_equal(pipeline.lake())
    assert all(len(files_of(pipeline, name)) > 1 for name in keys)


def test_a_merge_appends_and_earlier_deltas_get_deletes(pipeline, patches, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 1000)
    rng, shapes = random.Random(5), set()
    rows = ", ".join(f"({n}, 0, NULL)" for n in range(0, 800, 2))
    pipeline.check(
        f"CREATE TABLE t (id INT PRIMARY KEY, v INT, note TEXT);\nINSERT INTO t VALUES {rows}"
    )
    pipeline.check("UPDATE t SET note = IF(id = 6, 'private', NULL), v = 1 WHERE id < 80")
    [oldest] = of_kind(current(pipeline).files, FileKind.DELTA)
    for step, count in enumerate((9, 2, 1, 1, 4, 1, 1)):
        keys = ", ".join(map(str, rng.sample(range(10, 100, 2), count)))
        pipeline.run("ALTER TABLE t ADD more INT" if step == 3 else "")
        pipeline.check(f"""
            UPDATE t SET v = v + 1, id = id + {step % 2} WHERE id IN ({keys});
            DELETE FROM t WHERE id = {6 + 12 * step};
        """)
        assert_iceberg_equal(pipeline.lake(), readers=["pyiceberg", "clickhouse"])
        files = current(pipeline).files
        deltas = {file.path for file in of_kind(files, FileKind.DELTA)}
        targets = {each.path for file in files for each in file.deletes_from}
        shapes.add((len(deltas), len(deltas & targets)))
        assert oldest in files and current(pipeline).rows == len(pipeline.read("t"))
    assert max(shapes) >= (3, 1) and len(shapes) > 1

    cdc_assets.erase(f"{pipeline.database}.t", [6], config=pipeline.config_file)
    assert files_holding(pipeline.folder / "lake", "private") == []
    pipeline.check("UPDATE t SET v = -1 WHERE id IN (2, 20, 700)")
    assert_iceberg_equal(pipeline.lake())


def test_a_partial_image_before_its_column_is_widened_twice(pipeline):
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, v SMALLINT, w INT);
        INSERT INTO t VALUES (1, 7, 0);
    """)
    pipeline.check("""
        SET binlog_row_image = MINIMAL;
        UPDATE t SET w = 1;
        ALTER TABLE t MODIFY v INT;
        ALTER TABLE t MODIFY v BIGINT;
    """)


def test_minus_zero_is_not_zero(pipeline):
    pipeline.check("""
        CREATE TABLE keyless (v DOUBLE, w FLOAT);
        CREATE TABLE keyed (v DOUBLE PRIMARY KEY, w FLOAT);
        INSERT INTO keyless VALUES (0, 0), (-0e0, -0e0), (-0e0, 1);
    """)
    pipeline.check("""
        INSERT INTO keyless VALUES (0, 1), (-0e0, 2);
        DELETE FROM keyless WHERE w = 1 AND CAST(v AS CHAR) = '0';
        INSERT INTO keyed VALUES (-0e0, -0e0), (1, 0);
    """)
    for name in ("keyless", "keyed"):
        rows = [tuple(row.values()) for row in pipeline.read(name).to_pylist()]
        assert sorted(map(repr, rows)) == sorted(map(repr, pipeline.run(f"SELECT * FROM {name}")))


def test_writes_logged_as_statements_are_repaired_with_no_further_gap(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (1, 0)")
    write = "SET binlog_format = {};\nUPDATE t SET v = v + 1;\n".format
    pipeline.check(write("STATEMENT") * 20 + write("ROW") + write("STATEMENT") * 20)
    entries = Stream(pipeline.lake(), pipeline.table("t")).entries()
    assert sum(isinstance(entry, Gap) for entry in entries) == 1


def test_partial_images_of_many_patterns_over_a_wide_table(pipeline, monkeypatch):
    monkeypatch.setattr(partial, "_GROUPS_AT_ONCE", 4)
    rng, columns = random.Random(3), ["rowid", *(f"c{n}" for n in range(13))]
    pipeline.check(f"CREATE TABLE t (id INT PRIMARY KEY, {' INT, '.join(columns)} INT)")
    rows = (f"({n}, {', '.join(str(rng.randrange(99)) for _ in columns)})" for n in range(12))
    pipeline.check(f"INSERT INTO t VALUES {', '.join(rows)}")
    pipeline.run("SET binlog_row_image = MINIMAL")
    for step in range(60):
        values = (f"{name} = {rng.choice(['NULL', step])}" for name in rng.sample(columns[:11], 2))
        move = ", id = id + 12" if step % 5 == 0 else ""
        pipeline.run(f"UPDATE t SET {', '.join(values)}{move} WHERE id % 12 = {rng.randrange(12)}")
    pipeline.check()
