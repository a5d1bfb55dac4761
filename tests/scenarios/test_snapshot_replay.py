from cdc_assets.sources.mysql import snapshot
from cdc_assets.steps.capture import capture
from cdc_assets.steps.snapshot import snapshot as read_snapshots


def test_partial_update_does_not_bring_back_a_row_that_a_cascade_deleted(pipeline):
    pipeline.run("""
        CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE child (id INT PRIMARY KEY, up INT, v INT,
            FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
        INSERT INTO parent VALUES (1), (2);
        INSERT INTO child VALUES (1, 1, 0), (2, 2, 0);
    """)
    # The snapshot comes after what follows, which is then replayed over it.
    capture(pipeline.lake(), "main")
    pipeline.check("""
        SET binlog_row_image = MINIMAL;
        UPDATE child SET v = 1;
        DELETE FROM parent WHERE id = 1;
    """)


def test_a_key_that_changed_its_character_set_does_not_keep_the_read_going(pipeline, monkeypatch):
    monkeypatch.setattr(snapshot, "CHUNK_ROWS", 2)
    pipeline.run("""
        CREATE TABLE t (id VARCHAR(9) PRIMARY KEY) CHARSET gbk;
        INSERT INTO t VALUES ('a'), ('b'), ('c'), ('d'), ('e');
    """)
    capture(pipeline.lake(), "main")
    pipeline.run("ALTER TABLE t CONVERT TO CHARACTER SET utf16 COLLATE utf16_bin")
    [outcome] = read_snapshots(pipeline.lake(), [pipeline.table("t")])
    assert "is not as capture last saw it" in outcome.fault.text
    pipeline.check()
