import json
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from random import Random

import pytest
from msgspec.structs import replace
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import WriteRowsEvent

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.decode import PARTIAL_UPDATE, Mismatch, charsets
from cdc_assets.mysql.decode.json_diff import INSERT as INSERT_DIFF
from cdc_assets.mysql.decode.json_diff import REMOVE, apply_diff
from cdc_assets.mysql.tables import read_rows
from tests.mysql.charset_tables import characters, table_charsets
from tests.mysql.fuzz_decode import samples
from tests.mysql.random_values import document, double, fill_table, quoted, random_table
from tests.mysql.row_events import Scratch, assert_same, comparable

SEEDS = range(int(os.environ.get("DECODE_SEEDS", 4)))


@pytest.fixture
def conn(any_mysql):
    with connect(MySQLSource(url=any_mysql.url)) as conn:
        yield conn


def with_column(definition, index, **changes):
    columns = list(definition.columns)
    columns[index] = replace(columns[index], **changes)
    return replace(definition, columns=tuple(columns))


@contextmanager
def row_metadata(conn, wanted):
    """MySQL 5.7 has none."""
    found = conn.query("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'")
    for name, _ in found:
        conn.query(f"SET GLOBAL {name} = {wanted}")
    try:
        yield bool(found)
    finally:
        for name, was in found:
            conn.query(f"SET GLOBAL {name} = {was}")


def test_random_types_and_values_equal_select(any_mysql, conn):
    for seed in SEEDS:
        random = Random(seed)
        columns, values = random_table(random, conn, 40)
        metadata = ("DEFAULT", "FULL")[seed % 2]
        with row_metadata(conn, metadata), Scratch(any_mysql, columns) as table:
            fill_table(table, random, values, 150)
            table.check()


def test_every_character_of_every_set_converts_as_the_server_converts_it(any_mysql, conn):
    names = table_charsets(conn)
    columns = ", ".join(f"{name}_ MEDIUMTEXT CHARACTER SET {name}" for name in names)
    with Scratch(any_mysql, f"id INT PRIMARY KEY, {columns}") as table:
        codes = [b"".join(code for code, *_ in characters(conn, name)) for name in names]
        values = ", ".join(f"_{n} X'{code.hex()}'" for n, code in zip(names, codes, strict=True))
        table.sql(f"INSERT INTO t VALUES (1, {values})")
        table.check()


def test_unicode_sets_keep_every_plane(mysql):
    names = [*charsets.UNICODE, "gb18030"]
    columns = ", ".join(f"{name}_ MEDIUMTEXT CHARACTER SET {name}" for name in names)
    points = [*range(0xD800), *range(0xE000, 0x10000), *range(0x10000, 0x110000, 251), 0x10FFFF]
    with Scratch(mysql, f"id INT PRIMARY KEY, {columns}") as table:
        table.sql(f"SET @all = {quoted(''.join(map(chr, points)))}")
        table.sql(f"INSERT INTO t VALUES (1{', @all' * len(names)})")
        table.check()


def test_text_that_utf8_does_not_keep_apart_has_its_bytes_in_raw(mysql):
    with Scratch(mysql, "k VARCHAR(4) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY") as table:
        table.sql("INSERT INTO t VALUES (X'81E0'), (X'8790')")
        [read] = read_rows(table.conn, table.name, table.definition)
        for rows in (table.decode().rows, read):
            assert rows.columns[0].to_pylist() == ["≒", "≒"]
            assert rows.raw[0].to_pylist() == [None, "8790"]


def test_surrogates_never_reach_the_lake_as_invalid_utf8(any_mysql):
    with Scratch(any_mysql, "a TEXT CHARACTER SET ucs2, b TEXT CHARACTER SET utf8") as table:
        table.sql("INSERT INTO t (a) VALUES (_ucs2 X'0041D800')", "UPDATE t SET b = a")
        [read] = read_rows(table.conn, table.name, table.definition)
        logged = comparable(table.definition, table.decode().rows)[-1:]
        assert logged == comparable(table.definition, read) == [("A?", "A���")]
        assert [read.raw[index].to_pylist() for index in (0, 1)] == [["0041d800"], ["41eda080"]]


def test_json_text_is_that_of_a_select(any_mysql, conn):
    random = Random(1)
    documents = [
        [double(random) for _ in range(3000 * len(SEEDS))],
        [0.0, -0.0, 1.0, 1e14, 1e15, 1e-15, 1e-16, 1e23, 5e-324, 1234567890123456.8, 2**64 - 1],
        {"large": "x" * 70_000, "inline": [70_000, -70_000, 2**32 - 1, True], "": {}},
        json.loads("[" * 30 + "]" * 30),
        "".join(map(chr, range(256))) * 3,
    ]
    values = [quoted(json.dumps(each)) for each in documents]
    if not conn.mariadb:
        values += [
            "JSON_ARRAY(CAST(-12.50 AS DECIMAL(30,4)), 0.000, -0.5, CAST(7 AS DECIMAL))",
            "JSON_ARRAY(DATE '0001-02-03', TIMESTAMP '2020-01-02 03:04:05.06', TIME '-838:00:01')",
            "JSON_ARRAY(X'', X'00', X'FFFE', CAST(REPEAT('ab', 57) AS BINARY), b'101')",
            "JSON_ARRAY(CAST(REPEAT('abc', 100) AS BINARY), TIME '00:00:00.5')",
            f"'{'[' * 99}{']' * 99}'",
        ]
    with Scratch(any_mysql, "id INT AUTO_INCREMENT PRIMARY KEY, body JSON") as table:
        table.sql(*(f"INSERT INTO t (body) VALUES ({value})" for value in values))
        table.check()


def test_json_column_given_no_value_reads_as_json_null(mysql):
    with Scratch(mysql, "id INT PRIMARY KEY, body JSON NOT NULL") as table:
        table.sql("INSERT INTO t (id) VALUES (1)")
        table.check()


def test_json_diffs_apply_to_the_before_image(mysql):
    random = Random(2)
    start = {
        "pad": "p" * 900,
        "a": [1, [2, 3], {"b": 1.5}],
        'o "d"': {"é": "x" * 40},
        "z": "y" * 40,
    }
    paths = ["a[0]", "a[1][1]", "a[last]", "a[7]", "a[2].b", '"o \\"d\\"".é', "z", "new", '""', "é"]
    with Scratch(mysql, "id INT PRIMARY KEY, other JSON, n INT, body JSON") as table:
        table.sql("SET binlog_row_value_options = PARTIAL_JSON")
        for number in range(60):
            table.sql(f"INSERT INTO t VALUES ({number}, '[1]', 0, {quoted(json.dumps(start))})")
            for _ in range(3):
                change = "body"
                for path in (quoted(f"$.{path}") for path in random.sample(paths, 2)):
                    value = f"CAST({quoted(json.dumps(document(random, 1)))} AS JSON)"
                    setting = f"JSON_SET({change}, {path}, {value})"
                    change = random.choice((setting, setting, f"JSON_REMOVE({change}, {path})"))
                table.sql(f"UPDATE t SET n = n + 1, body = {change} WHERE id = {number}")
        start = table.start
        assert PARTIAL_UPDATE in table.events().kinds
        table.start = start
        table.check()


def test_json_diff_that_does_not_fit_is_refused():
    assert apply_diff(b"[1, 2]", INSERT_DIFF, b"[1]", b"7") == b"[1, 7, 2]"
    for path in (b".a", b"[2]", b"[0][0]", b"[", b""):
        assert apply_diff(b"[1, 2]", REMOVE, path, b"") is None


def test_json_diff_without_its_before_image_needs_a_resnapshot(mysql):
    with Scratch(mysql, "id INT PRIMARY KEY, body JSON") as table:
        table.sql("INSERT INTO t VALUES (1, JSON_OBJECT('a', 1, 'pad', REPEAT('p', 200)))")
        table.sql("SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL")
        table.sql("UPDATE t SET body = JSON_SET(body, '$.a', 2)")
        decoded = table.decode()
        assert "body" in decoded.resnapshot_reason
        assert decoded.missing[:, 1].tolist() == [False, True, True]


def test_partial_images_say_what_they_lack(any_mysql):
    with Scratch(any_mysql, "id INT PRIMARY KEY, a INT, b TEXT") as table:
        table.sql("INSERT INTO t VALUES (1, 2, 'b')", "SET binlog_row_image = MINIMAL")
        table.sql("UPDATE t SET a = NULL", "DELETE FROM t")
        decoded = table.decode()
        assert decoded.op.tolist() == [INSERT, UPDATE_BEFORE, UPDATE_AFTER, DELETE]
        assert decoded.images.tolist() == [1, 2, 1]
        assert decoded.rows.columns[0].to_pylist() == [1] * 4
        assert decoded.missing.astype(int).tolist() == [[0, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 1]]


def test_insert_that_leaves_columns_out_takes_their_defaults(any_mysql):
    columns = """id INT PRIMARY KEY, a INT, b BIGINT UNSIGNED DEFAULT 18446744073709551615,
        c DECIMAL(9,2) DEFAULT -1.5, d DECIMAL(50,3) DEFAULT 7, e FLOAT DEFAULT 0.1,
        f DATE DEFAULT '0000-00-00', g DATETIME(3) DEFAULT '2020-02-03 04:05:06.7',
        h TIMESTAMP NULL DEFAULT '2001-01-01', i TIME(1) DEFAULT '-1:2:3', j BIT(9) DEFAULT 257,
        k BINARY(3) DEFAULT 'a', l CHAR(3) CHARACTER SET latin1 DEFAULT 'é', m YEAR DEFAULT 1999,
        n ENUM('x', 'y') NOT NULL, o SET('x', 'y') DEFAULT 'y,x', p DATETIME DEFAULT '2020-02-31'"""
    with Scratch(any_mysql, columns) as table:
        table.sql("SET binlog_row_image = MINIMAL", "INSERT INTO t (id) VALUES (1), (2)")
        table.sql("INSERT INTO t (id, c, f, p) VALUES (3, NULL, '2000-00-01', NULL)")
        table.check()


def test_unknown_label_needs_a_resnapshot_and_is_never_guessed(mysql):
    with Scratch(mysql, "e ENUM('a', 'b'), s SET('a', 'b')") as table:
        table.sql("INSERT INTO t VALUES ('a', 'a'), ('b', 'a,b'), (NULL, NULL)")
        events = table.events()
        for index, column in enumerate(table.definition.columns):
            for changes in ({"unsure_labels": (1,)}, {"type": replace(column.type, labels=("a",))}):
                definition = with_column(table.definition, index, **changes)
                decoded = table.decoder(events.table_map, definition).decode(*events.arguments())
                assert column.name in decoded.resnapshot_reason
                assert decoded.missing[:, index].tolist() == [False, True, False]


def test_hidden_columns_of_indexes_are_passed_over(any_mysql, conn):
    indexes = "KEY (n)"
    if conn.mariadb:
        indexes = "UNIQUE (body)"
    elif conn.version >= (8,):
        indexes = (
            "KEY ((n + 1)), KEY ((CAST(j AS UNSIGNED ARRAY))), KEY ((CAST(j AS CHAR(9) ARRAY)))"
        )
    columns = f"id INT PRIMARY KEY, n INT, j JSON, body TEXT, v INT AS (n * 2) VIRTUAL, {indexes}"
    with Scratch(any_mysql, columns) as table:
        table.sql("INSERT INTO t (id, n, j, body) VALUES (1, 2, '[3, 4]', 'a'), (2, 3, '[]', 'b')")
        table.sql("UPDATE t SET n = 7, j = '[5]'", "DELETE FROM t WHERE id = 2")
        table.check()


def test_rows_larger_than_a_buffer_or_a_packet_arrive_whole(mysql):
    with Scratch(mysql, "id INT PRIMARY KEY, body LONGBLOB, shape GEOMETRY") as table:
        # The row with 0xFFFFFF - 10 bytes fills one packet exactly, so an empty one follows it.
        for number, size in enumerate((5, 3 << 20, 0xFFFFFF - 10, 0, 17 << 20)):
            table.sql(f"INSERT INTO t VALUES ({number}, REPEAT('x', {size}), NULL)")
        table.sql("INSERT INTO t VALUES (9, '', ST_GeomFromText('POINT(1 2)', 4326))")
        table.check()


def test_vectors_and_shapes_keep_their_bytes(server_of):
    columns = "id INT PRIMARY KEY, v VECTOR(3), g POINT, t TEXT CHARACTER SET latin1, u TEXT"
    with Scratch(server_of("9"), columns) as table:
        table.sql("INSERT INTO t VALUES (1, STRING_TO_VECTOR('[1.5, -2]'), POINT(1, 2), 'é', 'é')")
        table.check()


def test_definition_that_differs_from_the_table_map_is_refused(any_mysql, conn):
    columns = """a INT, b VARCHAR(10), c DECIMAL(9,2), d DATETIME(3), e BIT(9), f TEXT,
        g CHAR(3) CHARACTER SET latin1, x BLOB, z FLOAT UNSIGNED, u INT UNSIGNED, s INT"""
    wrong = [
        (0, {"name": "bigint"}),
        (1, {"length": 11}),
        (2, {"scale": 3}),
        (3, {"scale": 4}),
        (3, {"name": "timestamp"}),
        (4, {"length": 10}),
        (5, {"name": "mediumtext"}),
        (6, {"charset": "gbk"}),
    ]
    if conn.version >= (8,) and not conn.mariadb:
        wrong += [(9, {"unsigned": False}), (10, {"unsigned": True})]
        wrong += [(5, {"charset": "latin1"}), (6, {"charset": "cp1251"})]
    with Scratch(any_mysql, columns) as table:
        table.sql("INSERT INTO t (a) VALUES (1)")
        table_map, right = table.events().table_map, table.definition
        table.decoder(table_map)
        for index, changes in wrong:
            column = right.columns[index]
            with pytest.raises(Mismatch, match=f" {column.name} "):
                kind = replace(column.type, **changes)
                table.decoder(table_map, with_column(right, index, type=kind))
        with pytest.raises(Mismatch, match="11 columns, and the definition 10"):
            table.decoder(table_map, replace(right, columns=right.columns[1:]))


def test_full_row_metadata_is_checked_too(any_mysql, conn):
    columns = "y YEAR, b BIT(3), d DECIMAL(3) UNSIGNED, s INT, u INT UNSIGNED, e ENUM('a'), t TEXT"
    with row_metadata(conn, "FULL") as has_metadata, Scratch(any_mysql, columns) as table:
        table.sql("INSERT INTO t (s) VALUES (1)")
        table_map = table.events().table_map
        table.decoder(table_map)
        if has_metadata:
            with pytest.raises(Mismatch, match="another name"):
                table.decoder(table_map, with_column(table.definition, 3, name="other"))
            relabelled = replace(table.definition.columns[5].type, labels=("b",))
            with pytest.raises(Mismatch, match="other labels"):
                table.decoder(table_map, with_column(table.definition, 5, type=relabelled))


def test_old_temporal_formats(any_mysql, conn):
    """Only MariaDB can still make them. Without a fraction they are those of MySQL 5.5."""
    kinds = [f"{name}({n})" for name in ("DATETIME", "TIMESTAMP", "TIME") for n in range(7)]
    columns = ", ".join(f"c{index} {kind} NULL" for index, kind in enumerate(kinds))
    if conn.mariadb:
        conn.query("SET GLOBAL mysql56_temporal_format = OFF")
    try:
        table = Scratch(any_mysql, f"id INT PRIMARY KEY, {columns}")
    finally:
        if conn.mariadb:
            conn.query("SET GLOBAL mysql56_temporal_format = ON")
    cases = [
        ("2031-12-30 23:58:57.123456", "-838:58:57.123456"),
        ("0000-00-00", "00:00:00"),
        ("9999-00-31 01:02:03.000001", "-00:00:00.5"),
        ("1970-01-01 00:00:01", "838:59:59"),
    ]
    with table:
        for number, (moment, time) in enumerate(cases):
            values = ", ".join([f"'{moment}'"] * 14 + [f"'{time}'"] * 7)
            table.sql(f"INSERT INTO t VALUES ({number}, {values})")
        table.check()


def test_mysql_replication_reads_the_same_values(mysql):
    columns = "id INT PRIMARY KEY, n BIGINT, d DECIMAL(30,9), f DOUBLE, t VARCHAR(300)"
    random = Random(3)
    with Scratch(mysql, columns) as table:
        start = table.start
        rows = (
            f"({n}, {random.getrandbits(63) - 2**62}, {random.uniform(-1e9, 1e9)},"
            f" {double(random):.17e}, REPEAT('é', {n}))"
            for n in range(300)
        )
        table.sql(f"INSERT INTO t VALUES {', '.join(rows)}")
        stream = BinLogStreamReader(
            {"host": "127.0.0.1", "port": mysql.port, "user": "root"},
            server_id=77,
            log_file=start.file,
            log_pos=start.offset,
            resume_stream=True,
            only_events=[WriteRowsEvent],
        )
        theirs = [tuple(row["values"].values()) for event in stream for row in event.rows]
        stream.close()
        assert_same(table.definition, comparable(table.definition, table.decode().rows), theirs)


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def test_damaged_input_is_an_error_and_never_a_crash(server_of, version, tmp_path):
    (tmp_path / "samples").write_bytes(pickle.dumps(samples(server_of(version), 25)))
    command = [sys.executable, "-m", "tests.mysql.fuzz_decode", "15000", "0", tmp_path / "samples"]
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, env=checked, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert 3000 < int(done.stdout) < 14000
