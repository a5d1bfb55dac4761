import pytest

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.definition import ForeignKey, TableName
from cdc_assets.mysql.catalog import database_defaults, describe, list_tables, same_rows
from cdc_assets.mysql.connection import GRANTS, connect
from tests.scenarios.versions import each_version

pytestmark = each_version

T = TableName("described", "t")


@pytest.fixture
def admin(any_mysql):
    any_mysql.sql("CREATE DATABASE described CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")
    with any_mysql.connect(database="described") as session:
        yield session
    any_mysql.sql("DROP DATABASE described")


@pytest.fixture
def conn(any_mysql):
    """A session with only the three grants."""
    any_mysql.sql("CREATE USER IF NOT EXISTS describer IDENTIFIED BY 'pw'")
    any_mysql.sql(f"{GRANTS} describer")
    with connect(MySQLSource(url=f"mysql://describer:pw@127.0.0.1:{any_mysql.port}")) as session:
        yield session


def test_defaults_and_labels_that_the_server_prints_inexactly(admin, conn):
    admin.query(
        "CREATE TABLE t (f FLOAT DEFAULT 1.2345678, g FLOAT NOT NULL DEFAULT 16777215,"
        " b BINARY(3) DEFAULT 0xFF80, v VARCHAR(3) NOT NULL DEFAULT '🌵',"
        " e ENUM('a\\\\b', '🌵', 'why?', '🌶'), s SET('x', '🌵', '🌶'))"
    )
    admin.query("INSERT INTO t (e, s) VALUES ('🌵', 'x,🌵,🌶'), ('why?', '')")
    table = describe(conn, [T])[T]
    *defaulted, enum, members = table.columns
    assert [c.default for c in defaulted] == ["1.2345677614212036", "16777215.0", "ff8000", "🌵"]
    assert (members.type.labels, members.unsure_labels) == (("x", "🌵", "🌶"), ())
    assert enum.type.labels[:3] == ("a\\b", "🌵", "why?")
    # No row holds the last label, and only MariaDB and MySQL 9 can be asked for it.
    if conn.mariadb or conn.version >= (9,):
        assert (enum.type.labels[3], enum.unsure_labels) == ("🌶", ())
    else:
        assert enum.unsure_labels == (3,)

    quick = describe(conn, [T], exact=False)[T]
    assert quick.columns[0].computed
    assert same_rows(table, quick)


def test_sets_of_every_width_keep_their_members(admin, conn):
    sets = [tuple(f"é{at}" for at in range(width)) for width in range(1, 65)]
    columns = (f"s{len(each)} SET({', '.join(map(repr, each))})" for each in sets)
    admin.query(f"CREATE TABLE t ({', '.join(columns)})")
    found = describe(conn, [T])[T].columns
    assert [(each.type.labels, each.unsure_labels) for each in found] == [(s, ()) for s in sets]


def test_foreign_key_actions_show_to_an_account_that_only_reads(admin, conn):
    admin.query(
        "CREATE TABLE t (id INT KEY, up INT,"
        " CONSTRAINT fk FOREIGN KEY (up) REFERENCES t (id) ON DELETE SET NULL)"
    )
    table = describe(conn, [T])[T]
    assert table.foreign_keys == (ForeignKey("fk", ("up",), T, ("id",), on_delete=True),)
    assert not table.triggerless


def test_key_is_the_first_whole_unique_one_without_nulls(admin, conn):
    admin.query(
        "CREATE TABLE t (a INT, b VARCHAR(9) NOT NULL, c INT NOT NULL, d INT NOT NULL,"
        " UNIQUE (a), UNIQUE (b(3)), UNIQUE z (d, c), UNIQUE (c))"
    )
    assert describe(conn, [T])[T].key == ("d", "c")


def test_hidden_columns(admin, conn):
    if conn.mariadb:
        admin.query("CREATE TABLE t (a TEXT UNIQUE) WITH SYSTEM VERSIONING")
        expected = (["a"], (), 3, True)
    elif conn.version >= (8,):
        admin.query("SET sql_generate_invisible_primary_key = ON")
        admin.query("CREATE TABLE t (a INT, INDEX ((a + 1), (a + 2)))")
        conn.query("SET show_gipk_in_create_table_and_information_schema = OFF")
        expected = (["my_row_id", "a"], ("my_row_id",), 2, False)
    else:
        admin.query("CREATE TABLE t (a TEXT, FULLTEXT (a))")
        expected = (["a"], (), 0, False)
    table = describe(conn, [T])[T]
    names = [column.name for column in table.columns]
    assert (names, table.key, table.hidden_columns, table.versioned) == expected
    assert T in list_tables(conn)


def test_views_system_tables_and_missing_tables_are_left_out(admin, conn):
    admin.query("CREATE TABLE t (a INT)")
    admin.query("CREATE VIEW v AS SELECT a FROM t")
    names = [T, T._replace(table="v"), T._replace(table="50%s"), T._replace(database="gone")]
    assert list(describe(conn, names)) == [T]
    assert [name for name in list_tables(conn) if name.database in ("described", "mysql")] == [T]
    assert database_defaults(conn)["described"] == "utf8mb4_bin"
