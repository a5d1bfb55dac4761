"""Messages that are late, repeated or ahead of their DDL: each table is right or flagged."""

import json
import os
import random
import re

import pytest

from cdc_assets.kafka import redelivery
from cdc_assets.sources import source_of
from cdc_assets.steps.status import source_status
from cdc_assets.steps.unreadable import replay
from tests.kafka.disorder import disordered
from tests.kafka.downstream import SECOND, canal, ddl, debezium, following
from tests.lakes import files_holding

INTS = {"id": "int32", "n": "int32"}
CREATE = "CREATE TABLE items (id INT PRIMARY KEY, n INT)"
KEY = "0123456789abcdef" * 2


def said(statement, pos, at=0, **source):
    origin = {"version": "1.9.7.Final", "file": "bin.000001", "pos": pos, "db": "shop"}
    origin |= {"ts_ms": SECOND + 1000 * at} | source
    return {"source": origin, "databaseName": "shop", "ddl": statement}


def insert(id, pos, fields=INTS, at=0, source=(), **values):
    row = {"id": id} | (values or {"n": id})
    return debezium("c", None, row, fields, at, pos=pos, **dict(source))


@pytest.fixture
def lake(source):
    """Its DDL goes to partition 0."""
    lake = source("debezium-json", key="id")
    lake.sync(said(CREATE, 10))
    lake.sync(insert(1, 100), partition=1)
    return lake


@pytest.mark.parametrize("ddl_at", [5, -5])
def test_truncate_goes_by_its_position_whatever_its_time(lake, ddl_at):
    lake.send(insert(2, 150), insert(3, 300), partition=1)
    lake.sync(said("TRUNCATE items", 200, at=ddl_at))
    assert (lake.rows(), lake.table().incomplete) == ([(3, 3)], None)


def test_truncate_after_later_rows_destroys_none_and_marks_the_table(lake):
    lake.sync(insert(3, 300), partition=1)
    lake.sync(said("TRUNCATE items", 200, at=1))
    assert (3, 3) in lake.rows() and "TRUNCATE came after" in str(lake.table().incomplete)
    lake.sync(said("TRUNCATE items", 400, at=2))
    assert (lake.rows(), lake.table().incomplete) == ([], None)


def test_row_from_before_a_truncate_does_not_come_back(lake):
    lake.sync(said("TRUNCATE items", 200))
    lake.sync(insert(2, 150), insert(3, 300), partition=1)
    assert (lake.rows(), lake.table().incomplete) == ([(3, 3)], None)


def test_positions_of_another_server_or_a_reset_log_are_not_compared(lake):
    lake.sync(said("TRUNCATE items", 900, server_id=1))
    lake.sync(insert(2, 20, at=1, source={"server_id": 2}), partition=1)
    assert (lake.rows(), lake.table().incomplete) == ([(2, 2)], None)
    lake.sync(insert(3, 30, at=2, source={"server_id": 1}), partition=1)
    assert lake.rows() == [(2, 2), (3, 3)] and lake.table().incomplete


@pytest.mark.parametrize(
    ("field", "clause", "expected"),
    [
        ({}, "", [(1, 1, None), (2, 2, 9)]),
        ({"default": 7}, "DEFAULT 7", [(1, 1, 7), (2, 2, 9)]),
        ({"optional": False}, "NOT NULL", None),
    ],
)
def test_column_whose_rows_overtake_its_ddl(lake, field, clause, expected):
    lake.sync(insert(2, 300, INTS | {"m": {"type": "int32"} | field}, n=2, m=9), partition=1)
    for _ in range(2):
        assert lake.table().incomplete or lake.rows() == expected
        assert bool(lake.table().incomplete) == (expected is None)
        lake.sync(said(f"ALTER TABLE items ADD m INT {clause}", 200))


def test_row_without_a_schema_drops_no_column_until_ddl_does(lake):
    lake.sync(debezium("c", None, {"id": 2}, pos=300), partition=1)
    assert lake.rows() == [(1, 1), (2, None)] and lake.table().incomplete
    lake.sync(said("ALTER TABLE items DROP n", 200))
    assert (lake.rows(), lake.table().incomplete) == ([(1,), (2,)], None)


def test_second_snapshot_marks_the_table_since_it_tells_of_no_deletes(lake):
    lake.sync(debezium("r", None, {"id": 2, "n": 2}, INTS, at=9, pos=900), partition=1)
    assert "another snapshot" in str(lake.table().incomplete)


def test_delete_that_may_have_cascaded_marks_the_child(lake):
    parts = "CREATE TABLE parts (id INT PRIMARY KEY, n INT, "
    parts += "FOREIGN KEY (n) REFERENCES items (id) ON DELETE CASCADE)"
    lake.sync(said(parts, 110), insert(1, 120, source={"table": "parts"}))
    lake.sync(debezium("u", {"id": 1, "n": 1}, {"id": 1, "n": 2}, INTS, pos=130), partition=1)
    assert not lake.table("shop.parts").incomplete
    lake.sync(debezium("d", {"id": 1, "n": 2}, None, INTS, pos=140), partition=1)
    assert "cascaded" in str(lake.table("shop.parts").incomplete)


def test_canals_rollback_of_a_prepared_transaction_marks_the_tables(source):
    lake = source("canal-json")
    lake.sync(
        ddl(CREATE), canal("INSERT", {"id": 1, "n": 1}), canal("XAROLLBACK", sql="XA ROLLBACK 'x'")
    )
    assert "rolled back" in str(lake.table().incomplete)


def test_names_in_ddl_are_those_of_the_rows_in_any_case_unless_both_exist(source):
    lake = source("canal-json")
    lake.sync(ddl(CREATE), canal("INSERT", {"id": 1, "n": 1}), ddl("TRUNCATE SHOP.Items", at=1))
    assert lake.rows() == []
    lake.sync(canal("INSERT", {"id": 2, "n": 2}, at=2), ddl("CREATE TABLE Items (x INT)", at=3))
    lake.sync(ddl("TRUNCATE Items", at=4))
    assert lake.rows() == [(2, 2)] and len(lake.lake().tables()) == 2


@pytest.mark.parametrize("together", [False, True])
def test_table_made_with_capitals_is_the_one_that_its_rows_name(source, together):
    lake = source("canal-json")
    (lake.send if together else lake.sync)(ddl("CREATE TABLE Items (id INT PRIMARY KEY)"))
    lake.sync(canal("INSERT", {"id": 1}, at=1), ddl("ALTER TABLE ITEMS ADD n INT DEFAULT 3", at=2))
    [table] = lake.lake().tables()
    assert (str(table.name), table.incomplete) == ("shop.items", None)
    assert lake.query("SELECT id, n FROM shop.items") == [(1, 3)]


def test_equal_changes_at_one_position_are_no_redelivery(lake):
    def update(old, new):
        return debezium("u", {"id": 1, "n": old}, {"id": 1, "n": new}, INTS, pos=200)

    changes = [update(1, 0), update(0, 1), update(1, 0)]
    lake.sync(*changes[:2], keys=[{"id": 1}] * 2, partition=1)
    lake.sync(
        changes[2], changes[2], insert(2, 300), keys=[{"id": n} for n in (1, 1, 2)], partition=1
    )
    lake.sync(*changes, keys=[{"id": 1}] * 3, partition=1)
    assert lake.rows() == [(1, 0), (2, 2)] and lake.table().changes == 8


@pytest.mark.parametrize(("top", "once"), [({"hash_key": KEY}, True), ({}, False)])
def test_redeliveries_under_masks_need_a_key_for_their_hashes(source, top, once):
    lake = source("debezium-json", top={"tables": {"shop.items": {"drop": "n"}}} | top)
    sent = [said("CREATE TABLE items (id INT, n INT)", 10), insert(1, 100), insert(2, 200)]
    lake.sync(*sent)
    lake.sync(*sent)
    assert (lake.rows() == [(1,), (2,)]) == once and bool(lake.table().incomplete) != once


def test_keyless_redelivery_past_the_window_marks_the_table(source, monkeypatch):
    monkeypatch.setattr(redelivery, "WINDOW", 2)
    lake = source("debezium-json")
    rows = [insert(n, 100 + n) for n in range(4)]
    lake.sync(said("CREATE TABLE items (id INT, n INT)", 10), *rows)
    lake.sync(*rows)
    assert "late or again" in str(lake.table().incomplete)


@pytest.mark.parametrize(
    ("table", "column", "statement"),
    [
        ("goods", "email", "RENAME TABLE items TO goods"),
        ("goods", "email", "CREATE TABLE goods LIKE items"),
        ("goods", "contact", "ALTER TABLE items RENAME TO goods, RENAME COLUMN email TO contact"),
        ("items", "contact", "ALTER TABLE items RENAME COLUMN email TO contact"),
    ],
)
@pytest.mark.parametrize("mask", ["drop", "hash"])
def test_rows_ahead_of_their_ddl_land_no_masked_value(source, table, column, statement, mask):
    lake = source("canal-json", top={"hash_key": KEY, "tables": {"shop.items": {mask: "email"}}})
    types = {"email": "text", "contact": "text"}

    def row(id, table, column, at):
        values = {"id": id, "n": id, column: "private"}
        return canal("INSERT", values, types={column: types[column]}, table=table, at=at)

    lake.sync(row(1, "items", "email", 0), canal("INSERT", {"id": 1, "x": 5}, table="other"))
    late = ddl(statement, at=1)
    lake.sync(row(2, table, column, 2), partition=1)
    lake.sync(late)
    lake.sync(row(3, table, column, 3), partition=1)
    assert not files_holding(lake.config_file.parent, "private")
    assert lake.rows("shop.other") == [(1, 5)]


def user(id, pin, table, at=0):
    return canal("INSERT", {"id": id, "pin": pin}, types={"pin": "text"}, table=table, at=at)


@pytest.mark.parametrize("columns", ["pin TEXT", "pin TEXT, n INT"])
def test_masked_table_that_takes_a_plain_ones_name_lands_no_value(source, columns):
    masks = {"shop.items": {"drop": "pin", "allow_missing": True}}
    lake = source("canal-json", top={"tables": masks})
    lake.sync(ddl(f"CREATE TABLE other (id INT PRIMARY KEY, {columns})"), user(1, "open", "other"))
    lake.sync(ddl("CREATE TABLE items (id INT PRIMARY KEY, pin TEXT)"), user(2, "private", "items"))
    lake.sync(user(3, "private", "other", at=2), partition=1, faults=1)
    assert "Under tables.shop.other, mask pin too" in lake.reasons()[0]
    lake.sync(ddl("RENAME TABLE other TO old, items TO other", at=1), faults=1)
    replay(lake.lake(), "bus")
    lake.sync()
    assert lake.rows("shop.other") == [(2,), (3,)]
    assert not files_holding(lake.config_file.parent, "private")


@pytest.mark.parametrize(("own", "rows"), [({}, [(1,)]), ({"unmask": "pin"}, [(1, "open")])])
def test_empty_table_with_a_masked_ones_columns_is_masked_unless_cleared(source, own, rows):
    masks = {"shop.items": {"drop": "pin"}, "shop.other": own}
    lake = source("canal-json", top={"tables": masks})
    made = [
        ddl(f"CREATE TABLE {name} (id INT PRIMARY KEY, pin TEXT)") for name in ("other", "items")
    ]
    lake.sync(*made, user(1, "open", "other", at=1))
    assert (lake.rows("shop.other"), lake.table("shop.other").incomplete) == (rows, None)


def test_read_of_mysql_ahead_of_a_swap_lands_no_masked_value(pipeline, source):
    db = pipeline.database
    pipeline.run(
        "CREATE TABLE users (id INT PRIMARY KEY, pin TEXT);\nCREATE TABLE other LIKE users;\n"
        "INSERT INTO users VALUES (1, 'private');"
    )
    own = {"snapshot_from": pipeline.server.url, "include": f"{db}.*"}
    lake = source("canal-json", top={"tables": {f"{db}.users": {"drop": "pin"}}}, **own)
    lake.sync()
    pipeline.run("RENAME TABLE other TO old, users TO other;")
    lake.sync(user(1, "private", "other") | {"database": db}, faults=None)
    assert lake.rows(f"{db}.other") == [(1,)]
    assert not files_holding(lake.config_file.parent, "private")


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_table_renamed_several_times_within_a_capture_keeps_its_rows(source, key):
    def change(kind, table, at, **row):
        return canal(kind, row, table=table, at=at, key=("id",) if key else ())

    lake = source("canal-json")
    lake.sync(
        ddl(f"CREATE TABLE items (id INT {key}, n INT)"),
        *(change("INSERT", "items", 0, id=id, n=id) for id in (1, 2)),
        ddl("RENAME TABLE items TO b", at=1),
        change("DELETE", "b", 1, id=1, n=1),
        ddl("ALTER TABLE b ADD m INT DEFAULT 7", at=2),
        change("INSERT", "b", 2, id=3, n=3, m=3),
        ddl("RENAME TABLE b TO items", at=3),
        ddl("ALTER TABLE items DROP n", at=4),
        change("INSERT", "items", 4, id=4, m=4),
        ddl("RENAME TABLE items TO c", at=5),
        change("INSERT", "c", 5, id=5, m=5),
    )
    assert lake.rows("shop.c") == [(2, 7), (3, 3), (4, 4), (5, 5)]
    assert not lake.table("shop.c").incomplete


@pytest.mark.parametrize(("column", "options"), [("code", ""), ("pin", " ENGINE=InnoDB")])
def test_create_select_of_an_older_server_keeps_masks(source, column, options):
    lake = source("canal-json", top={"tables": {"shop.items": {"drop": "pin"}}})
    printed = f"CREATE TABLE `copy` (\n  `id` int(11) NOT NULL,\n  `{column}` text\n){options}"
    row = {"id": 1, column: "private"}
    lake.sync(
        ddl("CREATE TABLE items (id INT PRIMARY KEY, pin TEXT, a INT, b INT, c INT)"),
        ddl(printed, at=1),
        canal("INSERT", row, types={column: "text"}, table="copy", key=(), at=1),
    )
    assert lake.rows("shop.copy") == [(1,)]
    assert not files_holding(lake.config_file.parent, "private")


def test_masked_default_is_not_kept_while_rows_lack_a_declared_column(source):
    lake = source("debezium-json", top={"tables": {"shop.items": {"drop": "n"}}})
    lake.sync(
        said("CREATE TABLE items (id INT PRIMARY KEY, n INT, left_out INT)", 10), insert(1, 20)
    )
    lake.sync(said("ALTER TABLE items ALTER n SET DEFAULT 987654321", 30))
    assert not files_holding(lake.config_file.parent, "987654321")


@pytest.mark.parametrize("listed_first", [False, True])
def test_listing_ahead_of_the_ddl_lands_no_masked_value(pipeline, source, listed_first):
    db = pipeline.database
    pipeline.run(
        "CREATE TABLE users (id INT PRIMARY KEY, n INT, email TEXT);\n"
        "INSERT INTO users VALUES (1, 1, 'private');"
    )
    masks = {f"{db}.users": {"drop": "email", "allow_missing": True}}
    own = {"snapshot_from": pipeline.server.url, "include": f"{db}.u*"}
    lake = source("canal-json", top={"tables": masks}, **own)
    if listed_first:
        lake.sync()
    pipeline.run("RENAME TABLE users TO people;")
    lake.configure(include=f"{db}.*")
    lake.sync()
    assert lake.rows(f"{db}.people") == [(1, 1)]
    assert not files_holding(lake.config_file.parent, "private")


@pytest.mark.parametrize(
    ("version", "with_ddl", "settings", "warned"),
    [
        ("3.2.0.Final", True, {}, True),
        ("3.2.0.Final", True, {"skipped_operations": "none"}, False),
        ("3.1.3.Final", True, {}, False),
        ("2.4.2.Final", False, {}, True),
    ],
)
def test_status_and_doctor_say_when_a_truncate_can_be_missed(
    source, version, with_ddl, settings, warned
):
    lake = source("debezium-json", **settings)
    first = [said(CREATE, 10, version=version)] if with_ddl else []
    lake.sync(*first, insert(1, 100, source={"version": version}))
    config = lake.lake().config
    for texts in (
        source_status(lake.lake(), "bus").warnings,
        [text for _, text in source_of(config, "bus").check(config)],
    ):
        assert any("sends no TRUNCATE" in text for text in texts) == warned


class Database:
    """Random changes to a few tables, and the messages that Debezium would send of them."""

    def __init__(self, rng, schemas):
        self.rng, self.schemas, self.records, self.pos = rng, schemas, [], 4
        # By name: the columns with their defaults, the rows, and whether `id` is the key.
        self.tables = {}

    def step(self):
        rng, free = self.rng, sorted({"a", "b", "c"} - self.tables.keys())
        if free and (not self.tables or rng.random() < 0.1):
            keyed = rng.random() < 0.8
            self.tables[free[0]] = {"id": None, "v": None}, [], keyed
            self.ddl(f"CREATE TABLE {free[0]} (id INT{' PRIMARY KEY' if keyed else ''}, v INT)")
            return
        name = rng.choice(sorted(self.tables))
        if rng.random() < 0.85:
            self.change(name)
        else:
            self.alter(name, free)

    def change(self, name):
        rng, (columns, rows, keyed) = self.rng, self.tables[name]
        new = {column: rng.randrange(5) for column in columns}
        old = next((row for row in rows if row["id"] == new["id"]), None)
        if old and (keyed or rng.random() < 0.6):
            rows.remove(old)
            new = None if rng.random() < 0.3 else new
        else:
            old = None
        rows += [new] if new else []
        fields = {
            column: {"type": "int32"} | ({} if default is None else {"default": default})
            for column, default in columns.items()
        }
        op, self.pos = "d" if not new else "u" if old else "c", self.pos + 10
        message = debezium(op, old, new, fields if self.schemas else None, table=name, pos=self.pos)
        key = json.dumps({"id": (new or old)["id"]}).encode() if keyed else None
        self.records.append((f"shop.{name}", key, json.dumps(message)))

    def alter(self, name, free):
        rng, (columns, rows, _) = self.rng, self.tables[name]
        column, new = rng.choice([*columns][1:] or [None]), rng.choice("vwxyz")
        other = rng.choice(sorted(self.tables))
        match rng.randrange(7):
            case 0:
                rows.clear()
                self.ddl(f"TRUNCATE {name}")
            case 1:
                del self.tables[name]
                self.ddl(f"DROP TABLE {name}")
            case 2 if free:
                self.tables[free[0]] = self.tables.pop(name)
                self.ddl(f"RENAME TABLE {name} TO {free[0]}")
            case 3 if other != name:
                self.tables[name], self.tables[other] = self.tables[other], self.tables[name]
                for old, target in ((name, "tmp"), (other, name), ("tmp", other)):
                    self.ddl(f"RENAME TABLE {old} TO {target}", step=10 if old == name else 0)
            case 4 if new not in columns:
                columns[new] = rng.choice([None, 7])
                rows[:] = [row | {new: columns[new]} for row in rows]
                self.ddl(f"ALTER TABLE {name} ADD {new} INT DEFAULT {columns[new] or 'NULL'}")
            case 5 if column:
                self.rename(name, lambda each: None if each == column else each)
                self.ddl(f"ALTER TABLE {name} DROP {column}")
            case 6 if column and new not in columns:
                self.rename(name, lambda each: new if each == column else each)
                self.ddl(f"ALTER TABLE {name} RENAME COLUMN {column} TO {new}")

    def rename(self, name, renamed):
        columns, rows, keyed = self.tables[name]
        columns, *rows = (
            {renamed(key): value for key, value in each.items() if renamed(key)}
            for each in (columns, *rows)
        )
        self.tables[name] = columns, rows, keyed

    def ddl(self, statement, step=10):
        self.pos += step
        # Debezium 1.9 stamps DDL with its own clock, which is ahead of the rows'.
        self.records.append(("ddl", None, json.dumps(said(statement, self.pos, at=3))))

    def assert_right_or_flagged(self, lake):
        tables = {table.name.table: table for table in lake.lake().tables()}
        assert self.tables.keys() <= tables.keys()
        sure = [name for name, table in tables.items() if not table.incomplete]
        for name in sure:
            found = lake.read(f"shop.{name}").to_pylist()
            assert name in self.tables, name
            expected = self.tables[name][1]
            assert sorted(map(_comparable, found)) == sorted(map(_comparable, expected)), name


def _comparable(row):
    return repr(sorted(row.items()))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CDC_KAFKA_SEEDS", 4))))
def test_delays_and_repeats_leave_no_table_wrong_and_ok(mock, tmp_path, seed):
    rng = random.Random(seed)
    database = Database(rng, schemas=seed % 3 != 2)
    for _ in range(rng.choice([15, 30, 60])):
        database.step()
    in_order = following(
        mock, tmp_path / "in order", "debezium-json", replace_null_with_default=False
    )
    in_order.deliver(database.records)
    in_order.sync()
    database.assert_right_or_flagged(in_order)
    # Only a name that has had no rows yet leaves it open whether Debezium captures its table.
    reasons = [str(each.incomplete) for each in in_order.lake().tables() if each.incomplete]
    assert all(re.search("no row of it|left out|was renamed to it", each) for each in reasons)
    lake = following(
        mock, tmp_path / "disordered", "debezium-json", replace_null_with_default=False
    )
    for run in disordered(database.records, rng, rng.choice([1, 2, 3])):
        lake.deliver(run)
        lake.sync(faults=None)
    database.assert_right_or_flagged(lake)
