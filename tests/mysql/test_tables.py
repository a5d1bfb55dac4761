from collections import Counter
from random import Random

import pyarrow as pa
import pytest
from msgspec.structs import replace

from cdc_assets.errors import SourceUnavailable
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql.connection import ServerError
from cdc_assets.mysql.decode import Mismatch
from cdc_assets.mysql.ranges import key_ranges
from cdc_assets.mysql.tables import literals, read_keys, read_rows
from tests.mysql.random_values import random_column
from tests.mysql.row_events import Scratch, comparable
from tests.mysql.test_decode import SEEDS, with_column

HUNDRED = "(SELECT a.n * 10 + b.n n FROM {0} a, {0} b) numbers".format(
    f"({' UNION ALL '.join(f'SELECT {n} n' for n in range(10))})"
)
# The columns, the values for each n, and the most rows that a range of ten may hold.
KEYS = {
    "dense": ("k INT PRIMARY KEY", "n - 50", 40),
    "skewed": ("k BIGINT UNSIGNED PRIMARY KEY", "IF(n < 90, n, 18446744073709551615 - n)", 10),
    "collated": ("k VARCHAR(9) PRIMARY KEY", "CONCAT(ELT(n % 4 + 1, 'a', 'B', 'é', '_'), n)", 10),
    "lossy": (
        "k VARCHAR(9) CHARACTER SET cp932 COLLATE cp932_bin PRIMARY KEY",
        "CONCAT(IF(n % 2, _cp932 X'81E0', _cp932 X'8790'), n DIV 2)",
        10,
    ),
    "enum": ("e ENUM('z', '1', 'a'), k INT, PRIMARY KEY (e, k)", "n % 4, n", 10),
    "zero dates": (
        "d DATE, t TIMESTAMP DEFAULT 0, PRIMARY KEY (d, t)",
        "ELT(n % 3 + 1, '0000-00-00', '2020-02-31', '2020-00-01'), FROM_UNIXTIME(n DIV 3)",
        10,
    ),
    "descending": ("a INT, b INT, PRIMARY KEY (a, b DESC)", "n DIV 5, n", 14),
    "prefix": ("k TEXT, PRIMARY KEY (k(4))", "CONCAT(n, 'abcdef')", 100),
    "set": ("k SET('c', 'b', 'a', 'd', 'e', 'f', 'g') PRIMARY KEY", "n", 100),
    "none": ("k INT", "n % 7", 100),
}


def check_ranges_and_keys(table, most):
    arguments = table.conn, table.name, table.definition
    rows = Counter(table.select())
    parts = [table.read(where) for where in key_ranges(*arguments, 10)]
    assert Counter(row for part in parts for row in part) == rows
    assert max(map(len, parts)) <= most
    if table.definition.key:
        [keys] = read_rows(*arguments)
        odd = Rows([c[1:] for c in keys.columns], {i: raw[1:] for i, raw in keys.raw.items()})
        found = [
            row for each in read_keys(*arguments, odd) for row in comparable(table.definition, each)
        ]
        assert Counter(found) == Counter(comparable(table.definition, odd))


@pytest.mark.parametrize("kind", KEYS)
def test_ranges_cover_the_table_once_and_keys_find_their_rows(any_mysql, kind):
    columns, values, most = KEYS[kind]
    with Scratch(any_mysql, columns) as table:
        table.sql(f"INSERT INTO t SELECT {values} FROM {HUNDRED}")
        check_ranges_and_keys(table, most)


def test_ranges_and_keys_of_random_types(any_mysql):
    with Scratch(any_mysql, "n INT") as first:
        server = first.conn
    for seed in range(6 * len(SEEDS)):
        random, parts = Random(seed), []
        while len(parts) < 1 + seed % 3:
            kind, value = random_column(random, server)
            if not any(word in kind for word in ("TEXT", "BLOB", "JSON", "COMPRESSED", "(0)")):
                parts.append((f"k{len(parts)} {kind} NOT NULL", value))
        key = ", ".join(f"k{index}" for index in range(len(parts)))
        columns = f"{', '.join(column for column, _ in parts)}, PRIMARY KEY ({key})"
        with Scratch(any_mysql, columns) as table:
            rows = (", ".join(str(value()) for _, value in parts) for _ in range(80))
            table.sql(f"INSERT IGNORE INTO t VALUES ({'), ('.join(rows)})")
            check_ranges_and_keys(table, 80)


@pytest.mark.parametrize("name", ["time", "uuid", "inet4", "inet6", "decimal", "json", "date"])
def test_key_that_does_not_fit_its_type_stays_one_literal(mysql, name):
    texts = pa.array(["o'clock", "1 OR 1", "back\\", "1, 2"])
    kind = ColumnType(name, precision=65)
    for literal in literals(kind, texts, texts if name == "date" else None):
        [(value,)] = mysql.sql(f"SELECT {literal}")
        assert name == "time" or value in texts.to_pylist()


def test_prefix_key_is_not_sorted_for_each_range_where_plans_are_trees(mysql):
    with Scratch(mysql, KEYS["prefix"][0]) as table:
        table.sql(f"INSERT INTO t SELECT {KEYS['prefix'][1]} FROM {HUNDRED}")
        table.conn.query("SET explain_format = TREE")
        assert key_ranges(table.conn, table.name, table.definition, 10) == [""]


def test_empty_table_has_one_range_and_no_batch(mysql):
    with Scratch(mysql, "k INT PRIMARY KEY") as table:
        assert key_ranges(table.conn, table.name, table.definition, 10) == [""]
        assert table.read() == []
        assert table.sql("SELECT 'é'") == [("é",)]


def test_large_results_come_in_bounded_batches(mysql):
    with Scratch(mysql, "k INT PRIMARY KEY, body BLOB") as table:
        table.sql(f"INSERT INTO t SELECT n, REPEAT('x', 65000 - n) FROM {HUNDRED}")
        batches = list(read_rows(table.conn, table.name, table.definition))
        assert len(batches) > 2
        table.check()


def test_read_of_a_column_whose_type_changed_is_refused(mysql):
    with Scratch(mysql, "k INT") as table:
        kind = replace(table.definition.columns[0].type, unsigned=True)
        with pytest.raises(Mismatch, match="k is no longer this INT"):
            list(read_rows(table.conn, table.name, with_column(table.definition, 0, type=kind)))


def test_error_after_some_rows_is_raised_and_not_taken_for_the_end(mysql):
    with Scratch(mysql, "k INT PRIMARY KEY") as table:
        table.sql(f"INSERT INTO t SELECT n FROM {HUNDRED}")
        with pytest.raises(ServerError, match="more than 1 row"):
            table.read("(SELECT 1 FROM t u WHERE u.k = 0 OR t.k > 50)")


def test_connection_cut_in_mid_result_is_an_error(mysql):
    with Scratch(mysql, "k INT PRIMARY KEY, body MEDIUMBLOB") as table:
        table.sql(f"INSERT INTO t SELECT n, REPEAT('x', 300000) FROM {HUNDRED}")
        batches = read_rows(table.conn, table.name, table.definition)
        next(batches)
        mysql.sql(f"KILL {table.conn.id}")
        with pytest.raises(SourceUnavailable):
            list(batches)
