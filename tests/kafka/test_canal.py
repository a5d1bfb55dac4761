from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cdc_assets.kafka.widening import wider
from cdc_assets.mysql.ddl import parse_column_type
from tests.kafka.downstream import canal, ddl


@pytest.fixture
def lake(source):
    return source("canal-json")


def test_values_are_those_that_a_select_gives(source):
    cases = {
        "SERIAL": ("18446744073709551615", Decimal(2**64 - 1)),
        "INT(8) zerofill": ("4294967295", 2**32 - 1),
        "BOOL": ("true", 1),
        "decimal(8, 3)": ("1.5", Decimal("1.500")),
        "FIXED(40,2)": ("-7", "-7.00"),
        "DOUBLE PRECISION": ("1.0E10", 1e10),
        "bit(64)": ("5", Decimal(5)),
        "binary(3)": ("ÿ", b"\xff\0\0"),
        "enum('2','b')": ("1", "2"),
        "set('a','b','c')": ("5", "a,c"),
        "date": ("0000-00-00", None),
        "DATE": ("2023-02-31", None),
        "Date": ("1000-01-01", date(1000, 1, 1)),
        "timestamp(1)": ("2024-03-05 08:00:00.5", datetime(2024, 3, 5, 0, 0, 0, 500000, UTC)),
        "time": ("-100:00:00", "-100:00:00"),
        "year": ("0000", 0),
        "no such type": ("x", "x"),
    }
    lake = source("canal-json", timezone="Asia/Shanghai")
    types = {f"c{index}": kind for index, kind in enumerate(cases)}
    row = {name: cases[kind][0] for name, kind in types.items()}
    lake.sync(canal("INSERT", {"id": 1, **row}, types=types))
    assert lake.rows() == [(1, *(value for _, value in cases.values()))]
    assert lake.query("SELECT _cdc_raw_c11 FROM shop_changes.items") == [("2023-02-31",)]


def test_other_producers_dialects(lake):
    flink = """{"data":[{"id":1,"d":12345678901234567890.123456789}],"type":"INSERT",
        "database":"shop","table":"flink","pkNames":["id"]}"""
    ticdc = canal("INSERT", {"id": 1, "d": "1.25", "e": 2}, types={"d": "decimal", "e": "enum"})
    lake.sync(
        "\ufeff" + flink,
        ticdc,
        canal("TIDB_WATERMARK"),
        canal("XACOMMIT", sql="XA COMMIT 'x'"),
        canal("UPDATE", sql="UPDATE items SET d = 1.25"),
    )
    assert lake.rows("shop.flink") == [(1, "12345678901234567890.123456789")]
    assert lake.rows() == [(1, "1.25", "2")]


def test_old_rebuilds_each_rows_before_image_and_a_moved_key_leaves_nothing(lake):
    lake.sync(
        canal("INSERT", {"id": 1, "n": None}, {"id": 2, "n": 2}),
        canal("UPDATE", {"id": 1, "n": 5}, {"id": 3, "n": 2}, old=[{"n": None}, {"id": "2"}]),
    )
    assert lake.rows() == [(1, 5), (3, 2)]
    assert lake.query("SELECT _cdc_op, id, n, _cdc_pos FROM shop_changes.items ORDER BY _cdc_seq")[
        2:
    ] == [
        ("update_before", 1, None, 1),
        ("update_after", 1, 5, 1),
        ("update_before", 2, 2, 1),
        ("update_after", 3, 2, 1),
    ]


@pytest.mark.parametrize("odd", [{}, {"extra": "7"}, {"s": None}])
def test_row_with_other_columns_than_its_neighbour_keeps_its_own(lake, odd):
    message = canal("INSERT", {"id": 1, "s": "a,b"}, {"id": 2, "s": "c"}, types={"s": "text"})
    message["data"][1] = {name: text for name, text in (message["data"][1] | odd).items() if text}
    lake.sync(canal("INSERT", {"id": 3}, table="other"), message)
    assert lake.read().to_pylist()[1] == {"id": 2, "s": "c"} | odd
    assert lake.rows("shop.other") == [(3,)]


def test_update_that_leaves_columns_out_keeps_them(lake):
    lake.sync(
        canal("INSERT", {"id": 1, "a": 1, "b": 1}, {"id": 2, "a": 2, "b": 2}),
        canal("UPDATE", {"id": 1, "a": 9}, old=[{"a": "1"}], at=1),
        canal("DELETE", {"id": 2}, at=2),
    )
    assert lake.rows() == [(1, 9, 1)]


def test_columns_come_and_go_without_ddl(lake):
    lake.sync(canal("INSERT", {"id": 1, "a": 1}), canal("INSERT", {"id": 2, "a": 2, "b": 2}))
    assert lake.rows() == [(1, 1, None), (2, 2, 2)]
    lake.sync(canal("INSERT", {"id": 3, "b": 3}, at=1))
    assert lake.rows() == [(1, None), (2, 2), (3, 3)]


def test_late_message_of_an_older_shape_changes_no_column(lake):
    lake.send(canal("INSERT", {"id": 1, "old": 1}), partition=1)
    lake.sync(canal("INSERT", {"id": 2, "new": 2}, at=5))
    lake.sync(canal("INSERT", {"id": 3, "old": 3}, at=5), partition=1)
    assert lake.read().column_names == ["id", "new"]
    assert lake.rows() == [(1, None), (2, 2), (3, None)]


def test_column_that_was_only_left_out_marks_the_table(lake):
    lake.sync(
        ddl("CREATE TABLE items (id INT PRIMARY KEY, a INT)"),
        canal("INSERT", {"id": 1, "a": 1}, at=1),
        canal("INSERT", {"id": 2}, at=2),
        canal("INSERT", {"id": 3, "a": 3}, at=3),
        canal("INSERT", {"id": 4}, at=4),
    )
    assert "left out its column a" in str(lake.table().incomplete)
    assert (3, 3) in lake.rows()


def test_types_widen_and_what_fits_no_type_becomes_text(lake):
    was = {"a": "int", "b": "bigint", "c": "int", "d": "decimal(4,1)"}
    now = {"a": "bigint", "b": "int", "c": "varchar(5)", "d": "decimal(4,3)"}
    lake.sync(canal("INSERT", {"id": 1, "a": 1, "b": 2**40, "c": 1, "d": 100.5}, types=was))
    lake.sync(canal("INSERT", {"id": 2, "a": 2**40, "b": 2, "c": "x", "d": 0.125}, types=now))
    assert lake.rows() == [
        (1, 1, 2**40, "1", Decimal("100.5")),
        (2, 2**40, 2, "x", Decimal("0.125")),
    ]


@pytest.mark.parametrize(
    ("old", "new", "lake_type"),
    [
        ("int unsigned", "int", "int64"),
        ("bigint unsigned", "tinyint", "decimal(20,0)"),
        ("float", "double", "double"),
        ("int", "float", "double"),
        ("bigint", "double", "text"),
        ("decimal(38,0)", "decimal(10,5)", "text"),
        ("date", "datetime", "datetime"),
        ("datetime", "timestamp", "text"),
    ],
)
def test_wider_type_holds_both_in_either_order(old, new, lake_type):
    old, new = parse_column_type(old), parse_column_type(new)
    assert str(wider(old, new).lake) == str(wider(new, old).lake) == lake_type


def test_ddl_gives_what_rows_alone_cannot(lake):
    lake.sync(
        ddl("/* hi */ CREATE TABLE items (id INT PRIMARY KEY, a INT) CHARSET gbk"),
        canal("INSERT", {"id": 1, "a": 1}),
        ddl("ALTER TABLE shop.items RENAME COLUMN a TO b, ADD c VARCHAR(3) NOT NULL DEFAULT 'x'"),
        ddl("GRANT ALL ON *.* TO someone"),
    )
    assert (lake.read().to_pylist(), lake.table().incomplete) == (
        [{"id": 1, "b": 1, "c": "x"}],
        None,
    )
    lake.sync(canal("INSERT", {"id": 1, "a": 1}))
    assert lake.read().to_pylist() == [{"id": 1, "b": 1, "c": "x"}]
    lake.sync(ddl("TRUNCATE items", at=1))
    assert lake.rows() == []
    lake.sync(ddl("DROP TABLE items", at=2))
    assert str(lake.table().retired) == "dropped"


def test_ddl_applies_to_a_table_known_only_from_its_rows(lake):
    lake.sync(
        canal("INSERT", {"id": 1, "s": "a"}, types={"s": "varchar(3)"}),
        ddl("ALTER TABLE items ADD t TEXT, ADD n INT DEFAULT 4, ADD INDEX (s)"),
        canal("DELETE", {"id": 2}, key=()),
    )
    assert lake.rows() == [(1, "a", None, 4)]
    assert "beginning" in str(lake.table().incomplete)


def test_cut_over_hands_the_rows_to_the_new_name(lake):
    lake.sync(
        canal("INSERT", {"id": 1}),
        ddl("CREATE TABLE _items_gho (id INT PRIMARY KEY, n INT)"),
        canal("INSERT", {"id": 1, "n": 5}, table="_items_gho"),
        ddl("RENAME TABLE items TO _items_del, _items_gho TO items", at=1),
        canal("INSERT", {"id": 2, "n": 6}, at=2),
    )
    assert (lake.rows(), lake.table().incomplete) == ([(1, 5), (2, 6)], None)
    assert lake.rows("shop._items_del") == [(1,)]


def test_cut_over_from_a_table_that_is_not_followed_marks_the_table(source):
    lake = source("canal-json", include="shop.items")
    lake.sync(
        ddl("CREATE TABLE items (id INT PRIMARY KEY)"),
        canal("INSERT", {"id": 1}),
        ddl("RENAME TABLE items TO _items_del, _items_gho TO items", at=1),
    )
    assert lake.rows() == [(1,)] and lake.table().incomplete and lake.table().described


def test_row_that_comes_after_its_table_was_renamed_is_kept(lake):
    lake.sync(canal("INSERT", {"id": 1}), ddl("RENAME TABLE items TO goods", at=1))
    lake.sync(canal("INSERT", {"id": 2}), partition=1, faults=1)
    assert lake.reasons() == ["it came after shop.items was renamed to shop.goods"]


def test_ddl_that_changes_rows_unseen_marks_the_table(lake):
    lake.sync(
        ddl("CREATE TABLE items (id INT PRIMARY KEY)"),
        ddl("ALTER TABLE items TRUNCATE PARTITION p0", at=1),
    )
    assert lake.table().incomplete


def test_table_that_leaves_the_selection_is_retired(source):
    lake = source("canal-json", exclude="shop.other")
    lake.sync(canal("INSERT", {"id": 1}), canal("INSERT", {"id": "x"}, table="other"))
    lake.configure(exclude="shop.*")
    lake.sync(canal("INSERT", {"id": 2}))
    assert [str(table.retired) for table in lake.lake().tables(retired=True)] == [
        "no longer selected"
    ]


@pytest.mark.parametrize("said", [{"onlyHandleKey": True}, {"claimCheckLocation": "s3://b/1.json"}])
def test_key_that_ticdc_sends_for_a_large_row_drops_no_columns(lake, said):
    whole = canal("INSERT", {"id": 1, "n": 1}, _tidb={"commitTs": 1})
    lake.sync(whole, canal("INSERT", {"id": 2}, at=1, _tidb=said), faults=1)
    assert lake.rows() == [(1, 1)] and "only its key" in lake.reasons()[0]


def test_swap_of_two_tables_leaves_no_third(lake):
    lake.sync(canal("INSERT", {"id": 1, "a": 1}), canal("INSERT", {"id": 2}, table="other"))
    lake.sync(ddl("RENAME TABLE items TO tmp, other TO items, tmp TO other", at=1))
    assert (lake.rows(), lake.rows("shop.other")) == ([(2,)], [(1, 1)])
    assert len(lake.lake().tables(retired=True)) == 2
