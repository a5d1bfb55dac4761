"""The binlog has every table's rows, whatever the account may SELECT."""

import pytest

from cdc_assets.steps.status import status
from cdc_assets.steps.sync import sync
from tests.scenarios.versions import each_version

pytestmark = each_version


@pytest.fixture
def shop(pipeline_on, any_mysql):
    """Its account may SELECT from the table `t` alone."""
    pipeline = pipeline_on(any_mysql)
    pipeline.user = user = pipeline.database
    pipeline.run(f"""
        CREATE TABLE t (id INT PRIMARY KEY, note TEXT);
        CREATE TABLE old (id INT PRIMARY KEY, note TEXT);
        INSERT INTO t VALUES (1, 'a');
        INSERT INTO old VALUES (1, 'a');
        CREATE USER {user};
        GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};
        GRANT SELECT ON t TO {user};
        GRANT SELECT ON elsewhere.* TO {user};
    """)
    pipeline.configure({"url": any_mysql.url.replace("root", user)})
    pipeline.sync()
    return pipeline


def captured(pipeline):
    return {table.name.table for table in pipeline.lake().tables(retired=True)}


def test_table_is_taken_in_only_once_it_may_be_selected(shop):
    shop.run(f"""
        CREATE TABLE pay (id INT PRIMARY KEY, note TEXT);
        CREATE TABLE twin LIKE t;
        INSERT INTO pay VALUES (1, 'private');
        INSERT INTO twin VALUES (1, 'private');
        INSERT INTO old VALUES (2, 'private');
        RENAME TABLE twin TO moved;
        GRANT INSERT ON old TO {shop.user};
    """)
    [fault] = sync(shop.lake()).faults
    assert f"may not SELECT all of {shop.database}.old" in str(fault)
    assert captured(shop) == {"t"}
    shop.check(f"""
        GRANT SELECT ON {shop.database}.* TO {shop.user};
        CREATE TABLE IF NOT EXISTS pay (id INT PRIMARY KEY, note TEXT);
    """)


def test_captured_table_that_cannot_be_seen_is_still_captured(shop):
    shop.run(f"REVOKE SELECT ON t FROM {shop.user}")
    for note in "bc":
        shop.run(f"UPDATE t SET note = '{note}'")
        [fault] = sync(shop.lake()).faults
        assert f"may no longer SELECT {shop.database}.t" in str(fault)
        assert status(shop.lake()).faults
        assert shop.query("SELECT note FROM {db}.t") == [(note,)]
    shop.run(f"GRANT SELECT ON t TO {shop.user}")
    assert not shop.sync().snapshots
    assert not status(shop.lake()).faults
    assert shop.query("SELECT COUNT(*) FROM {db}_changes.t") == [(4,)]

    shop.run(f"REVOKE SELECT ON t FROM {shop.user}")
    assert sync(shop.lake()).faults
    shop.configure({"exclude": "*.t"})
    shop.sync()
