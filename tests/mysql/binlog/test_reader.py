"""What the reader makes of each kind of thing in the log."""

import time

import pytest

from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.rows import Block
from cdc_assets.mysql.binlog import BinlogReader, chunks, walk
from cdc_assets.mysql.connection import Connection, connect
from cdc_assets.mysql.dump import dump_from_offset
from cdc_assets.mysql.events import Boundary, Statement, Undecodable
from cdc_assets.mysql.server import log_end
from tests.mysql.binlog.follower import Follower, images


@pytest.fixture
def log(any_mysql):
    return Follower(any_mysql)


def traits(log):
    with connect(log.source) as conn:
        return conn.mariadb, conn.version


def test_interleaved_tables_keep_commit_order_across_rotation(log):
    log.sql("CREATE TABLE u LIKE t; CREATE TABLE unwanted LIKE t")
    log.sql("CREATE TABLE m (id INT PRIMARY KEY, note TEXT) ENGINE=MyISAM")
    tables = ["t", "unwanted", "u", "m"] * 5
    inserts = [log.insert([id], table=table) for id, table in enumerate(tables)]
    began = time.time()
    log.sql("".join(inserts[:9]) + "FLUSH LOGS; FLUSH LOGS;" + "".join(inserts[9:]))
    seen = list(images(log.check("t", "u", "m")))
    wanted = [(table, id) for id, table in enumerate(tables) if table != "unwanted"]
    assert [(table, row[0]) for table, _, row, *_ in seen] == wanted
    assert len({file for *_, file in seen}) == 2
    assert all(began - 1 <= micros / 1e6 <= time.time() for *_, micros, _ in seen)
    with connect(log.source) as conn:
        end = log_end(conn)
    assert log.position.gtids == end.gtids
    if end.gtids:
        assert len({gtid for _, _, _, gtid, *_ in seen}) == len(seen)
        assert GtidSet.parse(end.gtids).covers(GtidSet.parse(seen[-1][3]))
    else:
        assert {gtid for _, _, _, gtid, *_ in seen} == {None}


def test_checkpoint_moves_while_wanted_tables_are_idle(log, monkeypatch):
    monkeypatch.setattr(walk, "BOUNDARY_BYTES", 10_000)
    log.sql("CREATE TABLE unwanted LIKE t")
    log.read()
    before = log.position
    log.sql("".join(log.insert([id], 5000, "unwanted") for id in range(9)) + "FLUSH LOGS")
    assert all(isinstance(item, Boundary) for item in log.read())
    assert log.position.file != before.file
    assert not before.covers(log.position)


def test_reading_can_go_on_from_every_boundary(log, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 700)
    monkeypatch.setattr(walk, "BOUNDARY_BYTES", 1)
    for id in range(0, 12, 3):
        log.sql(f"BEGIN; {log.insert([id], 900)} {log.insert([id + 1, id + 2])} COMMIT; FLUSH LOGS")
    items = log.check()
    boundaries = [index for index, item in enumerate(items) if isinstance(item, Boundary)]
    assert len(boundaries) > 5
    for index in boundaries:
        position = items[index].position
        by_gtids = [BinlogPosition("", 0, position.gtids)] if position.gtids else []
        for start in (position, *by_gtids):
            log.position = start
            assert list(images(log.read())) == list(images(items[index:]))


def test_slow_dump_has_boundaries_by_time(mysql, monkeypatch):
    log, read_into = Follower(mysql), Connection.read_into

    def trickle(conn, buffer):
        time.sleep(0.005)
        return read_into(conn, buffer[:200])

    log.sql("".join(log.insert([id]) for id in range(40)))
    monkeypatch.setattr(Connection, "read_into", trickle)
    monkeypatch.setattr(chunks, "CHUNK_SECONDS", 0.02)
    monkeypatch.setattr(walk, "BOUNDARY_SECONDS", 0.05)
    assert sum(isinstance(item, Boundary) for item in log.check()) > 2


def test_reading_stops_at_the_position_asked_for(log):
    log.sql(log.insert([1]))
    with connect(log.source) as conn:
        until = log_end(conn)
        log.sql(log.insert([2]))
        items = list(BinlogReader(log.definition_of, log.tail).read(conn, log.position, until))
    assert [row[0] for _, _, row, *_ in images(items)] == [1]
    assert str(items[-1].position) == str(until)


def test_events_around_the_packet_limit_are_joined(mysql):
    log = Follower(mysql)
    # One of these fills its packet exactly, and is followed by an empty one.
    log.sql(log.insert([1], 100))
    [(file, *_)] = mysql.sql("SHOW BINARY LOG STATUS")
    events = mysql.sql("SHOW BINLOG EVENTS IN %s FROM %s", file, log.position.offset)
    [overhead] = [end - start - 100 for _, start, kind, _, end, _ in events if kind == "Write_rows"]
    log.sql(log.insert([2], 0xFFFFFF - 1 - overhead) + log.insert([3], 34_000_000))
    log.sql(log.insert([4]))
    log.check()


def test_log_without_checksums_is_read(log):
    try:
        log.sql(f"{log.insert([1])} SET GLOBAL binlog_checksum = NONE; {log.insert([2])}")
        log.check()
        log.sql(log.insert([3]))
    finally:
        log.sql("SET GLOBAL binlog_checksum = CRC32")
    log.sql(log.insert([4]))
    log.check()


@pytest.mark.parametrize("chunk_bytes", [500, 1 << 20])
def test_compressed_events_are_decoded(log, monkeypatch, chunk_bytes):
    mariadb, version = traits(log)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    switch = "GLOBAL log_bin_compress" if mariadb else "binlog_transaction_compression"
    on, off = [f"SET {switch} = {value};" if version >= (8,) else "" for value in (1, 0)]
    create = f"CREATE TABLE u (id INT) COMMENT '{'long ' * 90}'"
    began = log.position.offset
    singles = "".join(log.insert([id], 400) for id in range(20))
    log.sql(
        f"{on} {singles} {create}; BEGIN; {log.insert(range(20, 300), 3000)}"
        f"UPDATE t SET note = REPEAT('new', 200) WHERE id < 40; DELETE FROM t WHERE id > 250;"
        f"COMMIT; {off} {log.insert([300], 400)}"
    )
    items = log.check()
    assert [item.sql for item in items if isinstance(item, Statement)] == [create]
    assert version < (8,) or log.position.offset - began < 200_000


def test_tagged_gtids_are_tracked(mysql):
    log = Follower(mysql)
    before = log.position.gtids
    for id, tag in enumerate([":Night_Job", "", ":b", ":night_job"]):
        log.sql(f"SET gtid_next = 'AUTOMATIC{tag}'; {log.insert([id])}")
    seen = list(images(log.check()))
    assert [gtid.split(":")[1:] for _, _, _, gtid, *_ in seen[2:]] == [
        ["b", "1"],
        ["night_job", "2"],
    ]
    assert all(abs(micros / 1e6 - time.time()) < 60 for *_, micros, _ in seen)
    log.position = BinlogPosition("", 0, f"{before},{seen[0][3]},{seen[2][3]}")
    assert list(images(log.read())) == [seen[1], seen[3]]


@pytest.mark.parametrize(
    ("charset", "codec", "word"),
    [("latin1", "cp1252", "café€"), ("gbk", "gbk", "订单"), ("sjis", "sjis", "表示")],
)
def test_statement_is_read_in_its_clients_charset(log, charset, codec, word):
    create = f"CREATE TABLE `{word}` (state ENUM('{word}'))"
    with log.session() as session:
        session.query(f"SET NAMES {charset}")
        session.query(create.encode(codec))
    assert [statement.sql for statement in log.statements()] == [create]


def test_statement_carries_its_session(log):
    log.sql(
        "SET sql_mode = 'ANSI_QUOTES', time_zone = '+08:00',"
        " timestamp = 1500000000.25;"
        "ALTER TABLE t ADD at DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)"
    )
    [statement] = log.statements()
    assert (statement.database, statement.sql_mode) == (log.database, 4)
    assert (statement.started, statement.time_zone) == (1_500_000_000_250_000, "+08:00")


@pytest.mark.system
def test_two_phase_alter_counts_once_and_only_if_it_commits(server_of):
    log = Follower(server_of("mariadb"))
    log.sql(log.insert([1, 11]))
    with pytest.raises(Exception, match="Duplicate"):
        log.sql("SET binlog_alter_two_phase = 1; ALTER TABLE t ADD UNIQUE (note(5))")
    log.sql("SET binlog_alter_two_phase = 1; ALTER TABLE t ADD INDEX (note(5))")
    assert [each.sql for each in log.statements()] == ["ALTER TABLE t ADD INDEX (note(5))"]


def test_account_statements_are_dropped(log):
    log.sql(
        "/* new */ CREATE USER spy IDENTIFIED BY 'secret'; GRANT SELECT ON *.* TO spy;"
        "ALTER USER spy IDENTIFIED BY 'other'; RENAME USER spy TO spy2; DROP USER spy2;"
        "CREATE TABLE user (id INT)"
    )
    assert [statement.sql for statement in log.statements()] == ["CREATE TABLE user (id INT)"]


def test_statement_format_writes_come_in_their_place(log, tmp_path):
    (tmp_path / "rows").write_text("7\tloaded\n")
    log.sql(f"SET GLOBAL local_infile = 1; {log.insert([1])}")
    with log.session(local_infile=True) as session:
        session.query("SET binlog_format = STATEMENT")
        session.query("UPDATE t SET note = 'unseen'")
        session.query(f"LOAD DATA LOCAL INFILE '{tmp_path / 'rows'}' INTO TABLE t")
    log.sql(log.insert([2]))
    items = log.read()
    assert [type(item) for item in items] == [Block, Statement, Statement, Block, Boundary]
    assert items[2].sql.startswith("LOAD DATA")


def test_create_select_gives_the_definition_and_then_the_rows(mysql):
    log = Follower(mysql)
    with log.session() as session:
        session.query("SET NAMES latin1")
        session.query("CREATE TABLE copy SELECT 1 AS `é`".encode("latin1"))
    statement, block, _ = log.check("copy")
    assert "`é`" in statement.sql
    assert block.count == 1


def test_table_changed_behind_the_log_is_undecodable_and_others_go_on(log):
    log.sql(f"CREATE TABLE u LIKE t; {log.insert([1])}")
    log.check()
    log.sql(f"{log.insert([2])} SET sql_log_bin = 0; ALTER TABLE t ADD more INT")
    log.sql(f"INSERT INTO t VALUES (3, 'wider', 3); {log.insert([4], table='u')}")
    items = log.read()
    assert [item.table.table for item in items if isinstance(item, Undecodable)] == ["t"]
    assert [row[0] for _, _, row, *_ in images(items)] == [2, 4]


def test_incident_concerns_every_table(mysql):
    log = Follower(mysql)
    log.sql("CREATE TABLE m (id INT PRIMARY KEY, note LONGTEXT) ENGINE=MyISAM")
    [(limit,)] = log.sql("SELECT @@max_binlog_stmt_cache_size")
    log.sql("SET GLOBAL max_binlog_stmt_cache_size = 4096, GLOBAL binlog_stmt_cache_size = 4096")
    try:
        with pytest.raises(Exception, match="max_binlog_stmt_cache_size"):
            log.sql(log.insert(range(50), 2000, "m"))
    finally:
        log.sql(
            "SET GLOBAL max_binlog_stmt_cache_size = %s, GLOBAL binlog_stmt_cache_size = DEFAULT",
            limit,
        )
    log.sql(log.insert([1]))
    items = log.read()
    assert [item.table for item in items if isinstance(item, Undecodable)] == [None]
    assert [row[0] for _, _, row, *_ in images(items)] == [1]


def test_reader_displaces_no_other(log):
    log.sql(log.insert(range(12), 1_000_000))
    with connect(log.source) as other:
        # It reads nothing yet, so that its dump is still under way.
        dump_from_offset(other, log.position.file, log.position.offset)
        log.check()
        while (packet := other.read_packet())[0] == 0:
            pass
        assert packet[0] == 0xFE
