"""After each statement, the definitions must equal the catalog's, and the rows SELECT's."""

import pytest

from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.ddl.effects import Altered, Rewritten, Unknown
from tests.scenarios.differential import Follower, follow_random
from tests.scenarios.versions import each_version

pytestmark = each_version

TABLE = """CREATE TABLE t (
  id INT PRIMARY KEY, n SMALLINT, u INT UNSIGNED, price DECIMAL(6,2), f FLOAT, code CHAR(4),
  word VARCHAR(10), body TEXT, bytes VARBINARY(4), state ENUM('new','paid'), tags SET('a','b'),
  seen DATETIME(2), day DATE, span TIME, bits BIT(3), KEY by_word (word)
) CHARSET latin1"""
ROWS = """INSERT INTO t VALUES
  (1, 5, 4000000000, -1.25, 0.1, 'é', 'pad  ', '€', 0xFF00, 'paid', 'b,a',
   '2020-02-29 01:02:03.45', '1999-12-31', '-1:02:03', 5),
  (2, 6, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"""

KEEPS_ROWS = [
    "ADD a INT, ADD b TINYINT NOT NULL DEFAULT -7 FIRST, ADD c VARCHAR(5) DEFAULT 'x''é' AFTER b",
    "ADD (d DECIMAL(5,2) DEFAULT 1.005, e FLOAT DEFAULT 1.1)",
    "ADD g BINARY(3) DEFAULT 'a', ADD h YEAR DEFAULT 69",
    "ADD i ENUM('p','q') NOT NULL, ADD j SET('p','q') DEFAULT 'Q,p', ADD k TIME(2) NOT NULL",
    "ADD l DATETIME(3) DEFAULT CURRENT_TIMESTAMP(3), ADD m TIMESTAMP(6) NULL DEFAULT NOW(6)",
    "ADD o TIMESTAMP NULL DEFAULT '2021-01-01 03:00', ADD p DATETIME NOT NULL, ADD q BLOB NOT NULL",
    "ADD r BOOL NOT NULL DEFAULT TRUE, ADD s BIT(9) DEFAULT b'100000001'",
    "CHANGE a b INT, CHANGE b a TINYINT NOT NULL",
    "DROP c, ADD c VARCHAR(5) DEFAULT 'anew'",
    "ADD UNIQUE (n), ADD INDEX (body(5)), DROP INDEX by_word, ALTER word SET DEFAULT 'w'",
    "MODIFY n MEDIUMINT NOT NULL, MODIFY u BIGINT, MODIFY price DECIMAL(9,4), MODIFY f DOUBLE",
    "MODIFY id BIGINT UNSIGNED, MODIFY u DECIMAL(19), MODIFY bits BIT(64)",
    "MODIFY code VARCHAR(4), MODIFY word VARCHAR(300), MODIFY body LONGTEXT, MODIFY bytes BLOB",
    "MODIFY state ENUM('new','paid','sent'), MODIFY tags SET('a','b','c')",
    "MODIFY state ENUM('sent','paid','new'), MODIFY seen DATETIME(6), MODIFY day DATETIME",
    "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
    "MODIFY state VARCHAR(4)",
    "DROP PRIMARY KEY",
    "ADD PRIMARY KEY (n, id), ENGINE = InnoDB",
    "PARTITION BY KEY (n) PARTITIONS 2",
    "REMOVE PARTITIONING",
]
CHANGES_VALUES = [
    "MODIFY price DECIMAL(6,1)",
    "MODIFY u INT",
    "MODIFY f FLOAT(4,2)",
    "MODIFY word CHAR(10)",
    "MODIFY word VARCHAR(10) CHARSET ascii",
    "MODIFY bytes BINARY(4)",
    "MODIFY state ENUM('new','PAID')",
    "MODIFY tags SET('b','a')",
    "MODIFY seen DATETIME",
    "MODIFY seen TIMESTAMP NULL",
    "MODIFY span TIME(1)",
    "MODIFY day DATE NOT NULL",
    "ADD serial_no INT AUTO_INCREMENT UNIQUE",
    "ADD twice INT AS (n * 2)",
    "ENGINE = MEMORY, DROP body, DROP twice",
]


def needs_resnapshot(effect):
    return isinstance(effect, Unknown | Rewritten) or (
        isinstance(effect, Altered) and effect.resnapshot_reason
    )


@pytest.fixture
def follower(any_mysql):
    with Follower(any_mysql, "followed_ddl") as follower:
        follower.follow(TABLE)
        follower.execute(ROWS)
        yield follower


def test_new_columns_and_widenings_need_no_resnapshot(follower):
    follower.execute("SET sql_mode = 'STRICT_TRANS_TABLES', time_zone = '+05:45'")
    for clauses in KEEPS_ROWS:
        assert not any(map(needs_resnapshot, follower.follow(f"ALTER TABLE t {clauses}"))), clauses


def test_whatever_can_change_values_needs_a_resnapshot(follower):
    follower.execute("SET sql_mode = ''")
    for clauses in CHANGES_VALUES:
        assert any(map(needs_resnapshot, follower.follow(f"ALTER TABLE t {clauses}"))), clauses


def test_foreign_keys_follow_renames_and_a_shadow_table(follower):
    for sql in (
        "CREATE TABLE child (id INT KEY, t_id INT,"
        " FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE SET NULL)",
        "ALTER TABLE child ADD up INT, ADD FOREIGN KEY (up) REFERENCES child (id)",
        "ALTER TABLE t CHANGE id number INT NOT NULL",
        "RENAME TABLE child TO kid",
        "CREATE TABLE _t_new LIKE t",
        "RENAME TABLE t TO _t_old, _t_new TO t",
        "ALTER TABLE kid DROP FOREIGN KEY kid_ibfk_1,"
        " ADD CONSTRAINT _fk FOREIGN KEY (t_id) REFERENCES t (number) ON UPDATE CASCADE",
        "DROP TABLE _t_old",
        "ALTER TABLE kid ADD inline INT REFERENCES t (number) ON DELETE CASCADE",
    ):
        assert not any(map(needs_resnapshot, follower.follow(sql))), sql


def test_expressions_name_the_columns_that_they_read(follower):
    def derived():
        [table] = describe(follower.conn, list(follower.definitions)).values()
        assert "secret" not in repr([table, follower.tables])
        found = [
            {c.name: c.derives_from for c in each.columns if c.derives_from}
            for each in (table, follower.tables["t"])
        ]
        assert found[0] == found[1]
        return found[0]

    follower.follow("ALTER TABLE t ADD g TEXT AS (CONCAT(`WORD`, 'secret', 'body', DAY(seen)))")
    assert derived() == {"g": ("seen", "word")}
    if follower.traits.version >= 80013:
        follower.follow("ALTER TABLE t DROP g, ADD d INT DEFAULT (n + LENGTH('secret'))")
        assert derived() == {"d": ("n",)}
        follower.follow("ALTER TABLE t ALTER d SET DEFAULT (u % 2)")
        assert derived() == {"d": ("u",)}
    if follower.traits.mariadb:
        follower.follow("ALTER TABLE t CHANGE u n INT UNSIGNED, CHANGE n u SMALLINT")
        assert derived() == {"d": ("n",)}


def test_random_statements(any_mysql):
    done = follow_random(any_mysql, seed=1, statements=30)
    assert sum(any(map(needs_resnapshot, found)) for _, found in done) < len(done) / 2
