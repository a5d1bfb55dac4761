"""An account that may SELECT only some columns, although the binlog has them all."""

import pytest

import cdc_assets
from cdc_assets import ConfigError
from cdc_assets.steps.sync import sync
from tests.lakes import files_holding

SCHEMA = """
CREATE TABLE teams (id INT PRIMARY KEY);
CREATE TABLE users (
  secret VARCHAR(20), id INT PRIMARY KEY, notes JSON, kind ENUM('a', 'b''c') NOT NULL DEFAULT 'a',
  born DATETIME(3), tags JSON, team INT, name VARCHAR(9) CHARSET latin1 DEFAULT 'née', pin INT,
  UNIQUE (secret), FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
INSERT INTO teams VALUES (1), (2);
INSERT INTO users VALUES ('private-1', 1, '["private-"]', 2, NOW(), '[1]', 1, 'é', 7)
"""
GRANTED = ["id", "kind", "tags", "team", "name"]
SERVERS = ["8.4", "5.7", pytest.param("mariadb", marks=pytest.mark.system)]


@pytest.fixture
def shop_on(pipeline_on, server_of):
    def shop(version="8.4", granted=GRANTED, **settings):
        server = server_of(version)
        pipeline = pipeline_on(server)
        user = pipeline.user = pipeline.database
        pipeline.run(SCHEMA)
        pipeline.run(f"""
            CREATE USER {user};
            GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};
            GRANT SELECT ON teams TO {user};
            GRANT SELECT ({", ".join(granted)}) ON users TO {user}
        """)
        tables = {f"{user}.users": settings} if settings else {}
        pipeline.configure({"url": server.url.replace("root", user)}, tables=tables)
        return pipeline

    return shop


def check(shop, script=""):
    shop.run(script)
    report = shop.sync()
    assert shop.read("users").column_names == GRANTED
    expected = shop.run(f"SELECT {', '.join(GRANTED)} FROM users ORDER BY id")
    assert shop.query("FROM {db}.users ORDER BY id") == expected
    assert not files_holding(shop.folder, "private-")
    return report


def fault_of(shop):
    [fault] = sync(shop.lake()).faults
    return str(fault)


@pytest.mark.parametrize("version", SERVERS)
def test_the_granted_columns_follow_writes_cascades_and_ddl(shop_on, version):
    shop = shop_on(version, columns=GRANTED)
    if version == "mariadb":
        assert "GRANT SHOW VIEW" in fault_of(shop)
        shop.run(f"GRANT SHOW VIEW ON users TO {shop.user}")
    check(shop)
    assert all(table.readable for table in cdc_assets.plan(shop.config_file)[0].tables)
    assert all(each.level != "fault" for each in cdc_assets.doctor(shop.config_file))
    partial_json = "SET binlog_row_value_options = PARTIAL_JSON;" if version == "8.4" else ""
    writes = f"""
        INSERT INTO users VALUES ('private-2', 2, '["private-"]', 1, NULL, '[2]', 2, 'b', 8);
        {partial_json}
        UPDATE users SET tags = JSON_SET(tags, '$[0]', 5), notes = JSON_SET(notes, '$[0]', 'x');
        SET binlog_row_image = MINIMAL;
        INSERT INTO users (id, secret) VALUES (3, 'private-3');
        UPDATE users SET pin = 1, kind = 2 WHERE id = 2;
        SET binlog_row_image = FULL;
        DELETE FROM teams WHERE id = 1
    """
    assert not check(shop, writes).snapshots
    # A private column comes to lie where a granted one of its type did.
    swap = """
        ALTER TABLE users ADD code VARCHAR(9) CHARSET latin1 AFTER team;
        UPDATE users SET code = 'private-'
    """
    assert check(shop, swap).snapshots
    assert not check(shop, "UPDATE users SET name = 'new'").snapshots
    assert [each.differing for each in cdc_assets.verify(shop.config_file)] == [0, 0]


def test_drop_does_too_and_a_new_table_of_the_name_shows_no_more(shop_on):
    shop = shop_on(drop=["secret", "notes", "born", "pin"])
    check(shop)
    cut_over = """
        CREATE TABLE _users_new (more TEXT, id INT KEY, name VARCHAR(9) CHARSET latin1);
        INSERT INTO _users_new (id, more) VALUES (5, 'private-');
        RENAME TABLE users TO _users_old, _users_new TO users;
        UPDATE users SET more = 'private-more', name = 'x'
    """
    shop.run(cut_over)
    shop.sync()
    assert shop.query("SELECT id, name FROM {db}.users") == [(5, "x")]
    assert not files_holding(shop.folder, "private-")


def test_a_mistyped_drop_is_still_refused(shop_on):
    with pytest.raises(ConfigError, match="Did you mean 'name'"):
        shop_on(drop=["nmae", "secret"]).sync()


def test_grants_that_do_not_do_are_refused_with_the_fix(shop_on):
    assert "under its `columns`" in fault_of(shop_on())
    assert "may not SELECT id" in fault_of(shop_on(granted=["name"], columns=["name"]))
    shop = shop_on(granted=["id"], columns=["id"])
    assert "GRANT SHOW VIEW" in fault_of(shop)
    shop.run(f"GRANT SHOW VIEW ON users TO {shop.user}")
    assert "may not SELECT team" in fault_of(shop)


def test_a_columns_grant_that_lapses_costs_no_data(shop_on):
    shop = shop_on(columns=GRANTED)
    check(shop)
    shop.run(f"REVOKE SELECT (name) ON users FROM {shop.user}")
    for name in "xy":
        shop.run(f"UPDATE users SET name = '{name}'")
        assert "may no longer SELECT" in fault_of(shop)
    assert not check(shop, f"GRANT SELECT (name) ON users TO {shop.user}").snapshots
