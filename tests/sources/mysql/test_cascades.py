import random
from contextlib import suppress

import pyarrow as pa
import pytest
from pymysql import OperationalError

from cdc_assets.sources.mysql.repair import reading, rounds
from cdc_assets.steps.capture import capture
from cdc_assets.steps.sync import sync
from cdc_assets.steps.verify import verify
from cdc_assets.tables import merging, select

FAMILY = """
    CREATE TABLE parent (id INT PRIMARY KEY, label TEXT);
    CREATE TABLE child (id INT PRIMARY KEY, parent_id INT, v INT,
      FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE grandchild (id INT PRIMARY KEY, child_id INT,
      FOREIGN KEY (child_id) REFERENCES child (id) ON DELETE SET NULL);
    INSERT INTO parent
      WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
      SELECT i, 'p' FROM n;
    INSERT INTO child SELECT id, id, 0 FROM parent;
    INSERT INTO grandchild SELECT id, id FROM parent;
"""


@pytest.mark.parametrize("left_out", ["nothing", "parent"])
def test_a_cascade_reads_only_the_rows_that_it_changed(pipeline, left_out):
    pipeline.configure({"exclude": [f"*.{left_out}"]})
    pipeline.check(FAMILY)
    pipeline.run("DELETE FROM parent WHERE id = 1;\nUPDATE parent SET id = 1002 WHERE id = 2")
    before = pipeline.rows_fetched()
    pipeline.sync()
    assert pipeline.rows_fetched() - before < 10
    pipeline.assert_equal()
    changes = "SELECT _cdc_op, id, parent_id, _cdc_repair FROM {db}_changes.child ORDER BY _cdc_seq"
    assert pipeline.query(changes) == [
        ("delete", 1, 1, True),
        ("update_before", 2, 2, True),
        ("update_after", 2, 1002, True),
    ]


def test_a_cascade_through_a_table_that_is_not_captured(pipeline):
    pipeline.configure({"include": [f"{pipeline.database}.grandchild"]})
    pipeline.check(FAMILY)
    assert not pipeline.check("DELETE FROM parent WHERE id < 4").snapshots


def test_a_child_that_came_back_still_lost_its_own_children(pipeline):
    pipeline.check(FAMILY)
    pipeline.check("DELETE FROM parent WHERE id = 1;\nINSERT INTO child VALUES (1, 2, 0)")


def meanwhile(monkeypatch, pipeline, script):
    """Runs the script once, just before the first rows to repair are read."""
    scripts, read_keys = [script], reading.read_keys

    def late(*arguments):
        while scripts:
            pipeline.run(scripts.pop())
        return read_keys(*arguments)

    monkeypatch.setattr(reading, "read_keys", late)


def test_a_child_that_came_back_while_it_was_read(pipeline, monkeypatch):
    pipeline.check(FAMILY)
    meanwhile(monkeypatch, pipeline, "INSERT INTO child VALUES (1, 2, 0)")
    pipeline.check("DELETE FROM parent WHERE id = 1")


def test_a_child_that_came_back_in_a_table_that_is_checked_whole(pipeline):
    pipeline.check("""
        CREATE TABLE parent (id CHAR(2) PRIMARY KEY);
        CREATE TABLE child (id INT PRIMARY KEY, up CHAR(2),
          FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
        CREATE TABLE grandchild (id INT PRIMARY KEY, up INT,
          FOREIGN KEY (up) REFERENCES child (id) ON DELETE CASCADE);
        INSERT INTO parent VALUES ('ü');
        INSERT INTO child VALUES (1, 'ü');
        INSERT INTO grandchild VALUES (1, 1);
    """)
    pipeline.check("DELETE FROM parent;\nINSERT INTO child VALUES (1, NULL)")


def test_a_row_that_is_its_own_parent_does_not_await_repair_for_ever(pipeline, monkeypatch):
    monkeypatch.setattr(rounds, "_DEPTH", 1)
    pipeline.check("""
        CREATE TABLE node (id INT PRIMARY KEY, up INT,
          FOREIGN KEY (up) REFERENCES node (id) ON DELETE CASCADE);
        INSERT INTO node VALUES (1, 1), (2, 1);
    """)
    pipeline.check("DELETE FROM node WHERE id = 1;\nINSERT INTO node VALUES (1, 1)")
    assert not pipeline.table("node").repairs


def test_an_alter_during_the_read_is_not_taken_for_a_broken_connection(
    pipeline, monkeypatch, caplog
):
    pipeline.check(FAMILY)
    meanwhile(monkeypatch, pipeline, "ALTER TABLE child MODIFY v TEXT")
    pipeline.check("UPDATE parent SET id = 1001 WHERE id = 1")
    assert not [record for record in caplog.records if "broke" in record.getMessage()]


def test_verify_raises_no_alarm_under_a_parent_that_waits_for_its_snapshot(pipeline):
    pipeline.check(FAMILY)
    pipeline.run("ALTER TABLE child MODIFY v TINYINT;\nDELETE FROM parent WHERE id = 1")
    [verdict] = verify(pipeline.lake(), [pipeline.table("grandchild")]).verdicts
    assert not verdict.differing
    assert f"until {pipeline.database}.child, which cascades into it" in verdict.fault


def test_a_cascade_while_the_child_waits_for_its_snapshot(pipeline):
    pipeline.check(FAMILY)
    pipeline.run("ALTER TABLE child MODIFY v TINYINT")
    capture(pipeline.lake(), "main")
    pipeline.check("DELETE FROM parent WHERE id = 1")


def test_text_keys_cascade_by_their_collation_and_into_a_key(pipeline):
    pipeline.check("""
        CREATE TABLE code (code VARCHAR(9) PRIMARY KEY);
        CREATE TABLE line (code VARCHAR(9), n INT, PRIMARY KEY (code, n),
          FOREIGN KEY (code) REFERENCES code (code) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE note (id INT PRIMARY KEY, code VARCHAR(9), n INT,
          FOREIGN KEY (code, n) REFERENCES line (code, n) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE tally (code VARCHAR(9),
          FOREIGN KEY (code) REFERENCES code (code) ON DELETE CASCADE);
        INSERT INTO code VALUES ('creme'), ('strasse'), ('Æon'), ('other');
        INSERT INTO line VALUES ('CRÈME', 1), ('Straße', 1), ('aeon', 1), ('other', 1);
        INSERT INTO note VALUES (1, 'Creme', 1), (2, 'STRASSE', 1), (3, 'other', 1);
        INSERT INTO tally VALUES ('other'), ('OTHER');
    """)
    pipeline.check("UPDATE code SET code = 'new' WHERE code = 'creme'")
    pipeline.check("DELETE FROM code WHERE code IN ('strasse', 'other')")
    pipeline.check("DELETE FROM code WHERE code = 'aeon'")


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_random_cascades_down_a_tree(pipeline, image):
    rng = random.Random(image)
    pipeline.check(f"""
        SET binlog_row_image = {image};
        CREATE TABLE node (id INT PRIMARY KEY, up INT, v INT,
          FOREIGN KEY (up) REFERENCES node (id) ON DELETE CASCADE);
        CREATE TABLE leaf (node INT, n INT, PRIMARY KEY (node, n),
          FOREIGN KEY (node) REFERENCES node (id) ON DELETE CASCADE ON UPDATE CASCADE);
    """)
    for _ in range(3):
        for _ in range(150):
            a, b = rng.randrange(25), rng.randrange(25)
            pipeline.run(f"INSERT IGNORE INTO node VALUES ({a}, {b if b < a else 'NULL'}, 0)")
            pipeline.run(f"INSERT IGNORE INTO leaf VALUES ({b}, {a % 3})")
            writes = [
                f"DELETE FROM node WHERE id = {b}",
                f"UPDATE IGNORE node SET id = {a} WHERE id = {b} AND up IS NULL",
                f"UPDATE node SET v = v + 1 WHERE id = {b}",
            ]
            with suppress(OperationalError):
                pipeline.run(rng.choices(writes, [1, 1, 3])[0])
        assert not pipeline.check().snapshots


def test_a_new_foreign_key_to_parents_that_were_not_watched(pipeline):
    pipeline.configure({"include": [f"{pipeline.database}.other"]})
    pipeline.check(f"{FAMILY}CREATE TABLE other (id INT PRIMARY KEY, child_id INT)")
    pipeline.check("""
        INSERT INTO other VALUES (1, 1), (2, 2);
        ALTER TABLE other ADD FOREIGN KEY (child_id) REFERENCES child (id) ON DELETE CASCADE;
        DELETE FROM parent WHERE id = 1;
    """)


def test_a_cascade_between_two_renames_of_the_child(pipeline):
    pipeline.check(FAMILY)
    pipeline.check("""
        RENAME TABLE child TO second;
        DELETE FROM parent WHERE id = 1;
        RENAME TABLE second TO third;
    """)


def test_a_cascade_whose_way_down_is_cut_before_it_is_traced(pipeline):
    cuts = {
        "dropped_key": "ALTER TABLE {0}_c DROP FOREIGN KEY {0}_c_ibfk_1",
        "truncated": "TRUNCATE {0}_c",
        "dropped": "DROP TABLE {0}_c",
        "rekeyed": "ALTER TABLE {0}_b ADD PRIMARY KEY (label)",
    }
    for name in cuts:
        pipeline.run(
            f"CREATE TABLE {name}_a (id INT PRIMARY KEY);\nINSERT INTO {name}_a VALUES (1)"
        )
        for up, level in ("ab", "bc", "cd"):
            pipeline.run(f"""
                CREATE TABLE {name}_{level} (id INT NOT NULL UNIQUE, up INT,
                  label CHAR(1) CHARSET gbk NOT NULL DEFAULT '',
                  FOREIGN KEY (up) REFERENCES {name}_{up} (id) ON DELETE CASCADE);
                INSERT INTO {name}_{level} (id, up) VALUES (1, 1);
            """)
    pipeline.check()
    for name, cut in cuts.items():
        pipeline.run(f"SET foreign_key_checks = 1;\nDELETE FROM {name}_a")
        pipeline.run(f"SET foreign_key_checks = 0;\n{cut.format(name)}")
    pipeline.check()


CHAIN = """
    CREATE TABLE a (a INT PRIMARY KEY);
    CREATE TABLE b (a INT, b INT, v INT, PRIMARY KEY (a, b),
      FOREIGN KEY (a) REFERENCES a (a) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE c (a INT, b INT, c INT, PRIMARY KEY (a, b, c),
      FOREIGN KEY (a, b) REFERENCES b (a, b) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE d (id INT PRIMARY KEY, a INT, b INT, c INT,
      FOREIGN KEY (a, b, c) REFERENCES c (a, b, c) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO a VALUES (10), (20), (30);
    INSERT INTO b SELECT a, 1, a FROM a;
    INSERT INTO c SELECT a, 1, 1 FROM a;
"""


def test_rows_that_refer_to_a_key_which_their_parent_had_only_in_passing(pipeline):
    pipeline.check(CHAIN)
    pipeline.check("""
        UPDATE a SET a = a + 1;
        INSERT INTO d SELECT a, a, 1, 1 FROM a;
        UPDATE a SET a = 12 WHERE a = 11;
        UPDATE a SET a = 20 WHERE a = 21;
        DELETE FROM a WHERE a = 31;
    """)


def test_a_partial_image_moves_a_row_that_a_cascade_had_moved(pipeline):
    pipeline.check(CHAIN)
    pipeline.check("""
        SET binlog_row_image = MINIMAL;
        UPDATE a SET a = 11 WHERE a = 10;
        UPDATE b SET a = 20, b = 2 WHERE a = 11;
    """)


def test_a_partial_image_changes_the_other_half_of_a_foreign_key(pipeline):
    pipeline.check(f"{CHAIN}INSERT INTO d VALUES (1, 10, 1, 1)")
    pipeline.check("""
        SET binlog_row_image = MINIMAL;
        INSERT INTO b VALUES (10, 2, 0);
        UPDATE c SET b = 2, c = 4 WHERE a = 10 AND c = 1;
        INSERT INTO c VALUES (10, 2, 5);
        UPDATE d SET c = 5;
    """)


def test_a_row_that_a_cascade_deleted_has_the_new_key_of_one_that_stays(pipeline):
    pipeline.configure({"exclude": ["*.grandchild"]})
    pipeline.check(FAMILY)
    pipeline.check("""
        DROP TABLE grandchild;
        DELETE FROM parent WHERE id > 1;
        ALTER TABLE child DROP PRIMARY KEY, ADD PRIMARY KEY (v);
    """)


def test_a_table_that_sql_fails_on_stops_no_other(pipeline, monkeypatch):
    pipeline.check(FAMILY)
    monkeypatch.setattr(reading, "difference", lambda *_: "no query")
    assert pipeline.check("DELETE FROM parent WHERE id = 1").snapshots
    monkeypatch.setattr(merging, "row_changes", lambda *_, **__: pa.array(["x"]).cast("int8"))
    pipeline.check("UPDATE child SET v = 2")
    monkeypatch.setattr(select, "apply", lambda *_, **__: "no query")
    pipeline.run("UPDATE child SET v = 1;\nTRUNCATE grandchild")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "child: Its changes could not be merged" in fault
    assert len(pipeline.read("grandchild")) == 0


def test_an_enum_refers_to_another_by_its_number(pipeline):
    pipeline.check("""
        CREATE TABLE parent (id ENUM('a', 'b') PRIMARY KEY);
        CREATE TABLE child (id INT PRIMARY KEY, up ENUM('x', 'y'),
          FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO parent VALUES ('a');
        INSERT INTO child VALUES (1, 'x');
    """)
    pipeline.check("DELETE FROM parent")


def test_a_collation_that_equates_different_letters(pipeline):
    pipeline.check("""
        CREATE TABLE code (code CHAR(2) PRIMARY KEY) COLLATE latin1_swedish_ci;
        CREATE TABLE line (id INT PRIMARY KEY, code CHAR(2),
          FOREIGN KEY (code) REFERENCES code (code) ON DELETE CASCADE) COLLATE latin1_swedish_ci;
        INSERT INTO code VALUES ('y1'), ('ü2');
        INSERT INTO line VALUES (1, 'ü1'), (2, 'y2');
    """)
    pipeline.check("DELETE FROM code WHERE code = 'y1'")
    pipeline.check("DELETE FROM code")


def test_a_child_without_a_key_is_read_again_only_if_it_changes_meanwhile(pipeline, monkeypatch):
    pipeline.check("""
        CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE tags (parent_id INT, tag TEXT,
          FOREIGN KEY (parent_id) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO parent VALUES (1), (2), (3), (4);
        INSERT INTO tags VALUES (1, 'a'), (1, 'a'), (2, 'b'), (2, 'b'), (3, 'c');
    """)
    assert not pipeline.check("DELETE FROM parent WHERE id = 4").snapshots
    assert not pipeline.check(
        "DELETE FROM parent WHERE id = 1;\nUPDATE parent SET id = id + 5"
    ).snapshots
    find = rounds.find_suspects

    def after_the_row_came_back(*arguments):
        pipeline.run("INSERT INTO parent VALUES (8);\nINSERT INTO tags VALUES (8, 'c')")
        return find(*arguments)

    monkeypatch.setattr(rounds, "find_suspects", after_the_row_came_back)
    assert pipeline.check("DELETE FROM parent WHERE id = 8").snapshots
