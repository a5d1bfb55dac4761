"""One suite of DDL and mask cases, on the binlog, on Kafka, and on Kafka with snapshot_from."""

import hmac
import itertools
import json
from contextlib import closing

import pytest

from cdc_assets.config import load_config
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.read import read
from cdc_assets.steps.sync import sync
from tests.kafka.downstream import Downstream
from tests.lakes import files_holding
from tests.pipeline import source_columns
from tests.sources.canal_relay import CanalRelay

KEY = "0123456789abcdef" * 2
RUNS = itertools.count()
# Every private value begins with "private-". {case} makes a leak name its case.
SETUP = """
CREATE TABLE items (id INT PRIMARY KEY, pin VARCHAR(41), email VARCHAR(42), city VARCHAR(9))
INSERT INTO items VALUES (1, 'private-{case}-pin', 'private-{case}-1', 'Oslo'), (2, NULL, NULL, '')
CREATE TABLE other (id INT PRIMARY KEY, n INT)
INSERT INTO other VALUES (1, 10)
"""
ROW = "(3, 'private-{case}-pin', 'private-{case}-3', 'Rome')"
# A blank line parts the steps, after each of which a lake that keeps up is synced.
CASES = {
    "rename": f"""
        RENAME TABLE items TO goods

        INSERT INTO goods VALUES {ROW}""",
    "rename_twice": f"""
        RENAME TABLE items TO goods
        ALTER TABLE goods RENAME TO wares

        INSERT INTO wares VALUES {ROW}""",
    "rename_and_back": f"""
        RENAME TABLE items TO goods
        INSERT INTO goods VALUES {ROW}

        RENAME TABLE goods TO items
        DELETE FROM items WHERE id = 2""",
    "rename_and_reuse": f"""
        RENAME TABLE items TO goods

        CREATE TABLE items LIKE goods
        INSERT INTO items VALUES {ROW}""",
    "rename_with_column": f"""
        ALTER TABLE items RENAME TO goods, RENAME COLUMN email TO contact

        INSERT INTO goods VALUES {ROW}""",
    "swap": f"""
        RENAME TABLE items TO parked, other TO items, parked TO other

        INSERT INTO other VALUES {ROW}
        INSERT INTO items VALUES (2, 20)""",
    "like": """
        CREATE TABLE goods LIKE items

        INSERT INTO goods SELECT * FROM items""",
    "like_of_like": """
        CREATE TABLE goods LIKE items
        CREATE TABLE wares LIKE goods
        DROP TABLE goods

        INSERT INTO wares SELECT * FROM items""",
    "select": """
        CREATE TABLE goods (PRIMARY KEY (id)) SELECT * FROM items

        UPDATE goods SET pin = 'private-{case}-new'""",
    "select_as": """
        CREATE TABLE goods (PRIMARY KEY (id)) SELECT id, email AS contact FROM items

        UPDATE goods SET contact = 'private-{case}-new'""",
    "select_expression": """
        CREATE TABLE goods (PRIMARY KEY (id)) SELECT id, CONCAT('x', pin) AS code FROM items

        RENAME TABLE goods TO wares""",
    "select_and_swap": """
        CREATE TABLE goods (PRIMARY KEY (id)) SELECT id, CONCAT('x', pin) AS code FROM items
        RENAME TABLE goods TO parked, items TO goods, parked TO items

        UPDATE items SET code = 'private-{case}-new'""",
    "select_and_replace": """
        CREATE TABLE goods (PRIMARY KEY (id)) SELECT id, CONCAT('x', pin) AS code FROM items

        DROP TABLE other
        RENAME TABLE goods TO other""",
    "generated": """
        ALTER TABLE items ADD code TEXT AS (CONCAT('x', pin)) STORED

        UPDATE items SET pin = 'private-{case}-new'""",
    "gh_ost": f"""
        CREATE TABLE _items_gho LIKE items
        ALTER TABLE _items_gho CHANGE email contact VARCHAR(42)
        INSERT INTO _items_gho SELECT * FROM items

        RENAME TABLE items TO _items_del, _items_gho TO items
        INSERT INTO items VALUES {ROW}
        DROP TABLE _items_del""",
    "pt_osc": f"""
        CREATE TABLE _items_new (id INT PRIMARY KEY, pin TEXT, email TEXT, city TEXT)
        INSERT INTO _items_new SELECT * FROM items

        RENAME TABLE items TO _items_old, _items_new TO items
        INSERT INTO items VALUES {ROW}""",
    "column_rename": f"""
        ALTER TABLE items RENAME COLUMN email TO contact, CHANGE pin code VARCHAR(50)

        INSERT INTO items VALUES {ROW}""",
    "column_rename_and_reuse": """
        ALTER TABLE items RENAME COLUMN email TO contact

        ALTER TABLE items ADD email VARCHAR(42)
        UPDATE items SET email = 'private-{case}-new', contact = 'private-{case}-newer'""",
    # With just the other cases' columns, it would have Kafka withhold the city of those too.
    "column_swap": """
        ALTER TABLE items RENAME COLUMN email TO city, RENAME COLUMN city TO email, ADD n INT

        UPDATE items SET city = 'private-{case}-new' WHERE id = 2""",
    "column_drop_and_add": """
        ALTER TABLE items DROP pin, DROP email

        ALTER TABLE items ADD pin TEXT, ADD email VARCHAR(50) DEFAULT 'private-{case}-default'
        UPDATE items SET pin = 'private-{case}-pin' WHERE id = 1""",
    "truncate": f"""
        TRUNCATE items

        INSERT INTO items VALUES {ROW}""",
    "drop_and_create": f"""
        DROP TABLE items

        CREATE TABLE items (id INT PRIMARY KEY, pin TEXT, email TEXT, city TEXT)
        INSERT INTO items VALUES {ROW}""",
}
# Here the log leaves open which columns are private, so any may be hashed or dropped.
CAUTIOUS = {"swap", "column_swap", *(case for case in CASES if case.startswith("select"))}
# Without MySQL to read from, these may leave a table without some rows, if it says so.
MAY_BE_PARTIAL = {"swap", "column_swap", "rename_and_back", "generated"}
SOURCES = ["binlog", "kafka", "kafka with snapshot_from"]


def digest(text):
    return None if text is None else hmac.digest(KEY.encode(), str(text).encode(), "sha256").hex()


def difference(lake, server, database, name, cautious):
    """Tell how a table differs from its SELECT. A private column is absent, or hashed."""
    columns = list(source_columns(server, database, name))
    selected = server.sql(f"SELECT * FROM {database}.{name} ORDER BY id")
    found = read(lake, f"{database}.{name}").sort_by("id").to_pydict()
    for index, column in enumerate(columns):
        values = [row[index] for row in selected]
        if column in ("pin", "code"):
            allowed = [None, list(map(digest, values))]
        elif column in ("email", "contact") or "private-" in repr(values):
            allowed = [list(map(digest, values)), *([None] if cautious else [])]
        else:
            allowed = (
                [values, list(map(digest, values)), None]
                if cautious and column != "id"
                else [values]
            )
        if found.get(column) not in allowed:
            return f"{name}.{column} is {found.get(column)}, and MySQL has {values}"
    return None


@pytest.mark.parametrize("pace", ["keeps up", "lags"])
@pytest.mark.parametrize("kind", SOURCES)
def test_rows_and_masks_follow_ddl(mysql, mock, tmp_path, kind, pace):
    prefix, folder = f"ddl{next(RUNS)}_", tmp_path / "work"
    top = {"hash_key": KEY, "tables": {}}
    for case in CASES:
        mysql.sql(f"CREATE DATABASE {prefix}{case}")
        masks = {"drop": ["pin"], "hash": ["email"], "allow_missing": True}
        top["tables"][f"{prefix}{case}.items"] = masks
    downstream = Downstream(mock, folder, "canal-json", top)
    if kind == "binlog":
        source = {"url": mysql.url, "include": f"{prefix}*.*"}
        downstream.config_file.write_text(json.dumps(top | {"sources": {"main": source}}))
    elif kind != "kafka":
        downstream.configure(snapshot_from=mysql.url)

    def catch_up():
        relay.flush(downstream)
        assert sync(open_lake(load_config(downstream.config_file), create=True)).faults == []

    with closing(CanalRelay(mysql)) as relay:
        for step in range(3):
            for case, script in CASES.items():
                for statement in [SETUP, *script.split("\n\n")][step].strip().splitlines():
                    relay.run(prefix + case, statement.strip().format(case=case))
            if pace == "keeps up" or step != 1:
                catch_up()

    lake = downstream.lake()
    wrong = [f"{path} holds a private value" for path in files_holding(folder, "private-")]
    for case in CASES:
        database = prefix + case
        names = {name for (name,) in mysql.sql(f"SHOW TABLES FROM {database}")}
        tables = {each.name.table: each for each in lake.tables() if each.name.database == database}
        if tables.keys() != names:
            wrong.append(f"{case}: the lake has {sorted(tables)}, and MySQL {sorted(names)}")
        for name in names & tables.keys():
            if kind == "kafka" and case in MAY_BE_PARTIAL and tables[name].incomplete:
                continue
            if found := difference(lake, mysql, database, name, case in CAUTIOUS):
                wrong.append(f"{case}: {found}")
        mysql.sql(f"DROP DATABASE {database}")
    assert not wrong, "\n".join(wrong)
