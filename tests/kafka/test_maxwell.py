import itertools
from decimal import Decimal

import pytest

from cdc_assets.steps.status import source_status

XIDS = itertools.count(1)


@pytest.fixture
def lake(source):
    return source("maxwell-json")


def maxwell(kind, data=None, **more):
    own = {"database": "shop", "table": "items", "type": kind, "ts": 1_700_000_000, "data": data}
    if kind in ("insert", "update", "delete"):
        own |= {"xid": next(XIDS), "commit": True}
    return own | more


def said(sql, table="items", after=None):
    own = {"sql": sql, "ts": 1_700_000_000_000, "table": table, "def": {"table": after or table}}
    return maxwell("table-alter", **own)


def test_types_come_from_ddl_and_old_has_only_what_changed(lake):
    row = {"id": 1, "d": 1.5, "s": ["a", "b"], "j": {"k": [1, 2]}, "b": "AQ==", "p": "POINT (1 2)"}
    lake.sync(
        said(
            "CREATE TABLE items (id INT PRIMARY KEY, d DECIMAL(4,2), s SET('a','b'), j JSON, "
            "b BINARY(2), p POINT)"
        ),
        maxwell("insert", row),
        maxwell("update", row | {"id": 2}, old={"id": 1}),
    )
    point = bytes.fromhex("000000000101000000000000000000f03f0000000000000040")
    assert lake.rows() == [(2, Decimal("1.50"), "a,b", '{"k": [1, 2]}', b"\1\0", point)]
    assert "no TRUNCATE" in source_status(lake.lake(), "bus").warnings[0]


def test_bootstrap_makes_a_table_whole_and_the_kafka_key_names_its_key(lake):
    keys = [{"database": "shop", "table": "items", "pk.id": n} for n in (1, 0, 1, 2)]
    rows = [maxwell("bootstrap-insert", {"ID": n}) for n in (1, 2)]
    lake.sync(maxwell("insert", {"ID": 1}), maxwell("bootstrap-start", {}), *rows, keys=keys)
    assert lake.table().incomplete
    lake.sync(maxwell("bootstrap-complete", {}))
    assert (lake.rows(), lake.table().incomplete) == ([(1,), (2,)], None)


def test_bootstrap_over_the_rows_of_a_keyless_table_marks_it(lake):
    lake.sync(
        said("CREATE TABLE items (n INT)"),
        maxwell("insert", {"n": 1}),
        maxwell("bootstrap-start", {}),
        maxwell("bootstrap-insert", {"n": 1}),
        maxwell("bootstrap-complete", {}),
    )
    assert "doubled" in str(lake.table().incomplete)


def test_statement_that_comes_for_each_of_its_tables_is_applied_once(lake):
    lake.sync(maxwell("insert", {"a": 1}), maxwell("insert", {"b": 2}, table="other"))
    swap = "RENAME TABLE items TO tmp, other TO items, tmp TO other"
    lake.sync(said(swap, "items", "tmp"))
    lake.sync(said(swap, "other", "items"), said(swap, "tmp", "other"))
    assert (lake.rows(), lake.rows("shop.other")) == ([(2,)], [(1,)])


def test_equal_rows_of_a_transaction_count_and_its_redelivery_does_not(lake):
    last = maxwell("insert", {"n": 1})
    earlier = {name: value for name, value in last.items() if name != "commit"}
    for _ in range(2):
        lake.sync(earlier, earlier, last)
    assert lake.rows() == [(1,)] * 3


def test_null_that_is_left_out_is_stored(lake):
    own = {"primary_key_columns": ["id"]}
    lake.sync(
        maxwell("insert", {"id": 1, "n": 1}, **own),
        maxwell("update", {"id": 1}, old={"n": 1}, **own),
    )
    assert lake.rows() == [(1, None)]


def test_encrypted_and_key_only_rows_are_dead_letters(lake):
    lake.sync(maxwell("insert", encrypted={}), maxwell("insert", {"id": 1}, reason="big"), faults=1)
    assert [each[-12:] for each in lake.reasons()] == ["ch as insert", "ts row's key"]
