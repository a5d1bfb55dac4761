"""Rows that reach the log although they were not, or not yet, committed."""

import pytest

from cdc_assets.model.rows import Block
from cdc_assets.mysql.binlog import chunks, walk
from cdc_assets.mysql.binlog.tail import BinlogTail
from cdc_assets.mysql.events import Statement
from tests.mysql.binlog.follower import Follower, images


@pytest.fixture(params=["held", "too large to hold", "from an open dump"])
def log(request, any_mysql, monkeypatch):
    tail = BinlogTail()
    request.addfinalizer(tail.close)
    follower = Follower(any_mysql, tail if request.param == "from an open dump" else None)
    follower.large = request.param == "too large to hold"
    if follower.large:
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)
        monkeypatch.setattr(walk, "MAX_HELD_BYTES", 2000)
    return follower


def prepare(session, xid, *statements):
    for sql in (f"XA START {xid}", *statements, f"XA END {xid}", f"XA PREPARE {xid}"):
        session.query(sql)


def test_large_transaction_is_yielded_as_it_comes(log):
    log.sql(f"BEGIN; {''.join(log.insert([id], 1500) for id in range(9))} COMMIT")
    blocks = [item for item in log.check() if isinstance(item, Block)]
    assert (len(blocks) > 1) == log.large


def irreversible(log, name):
    """A change that cannot be undone, so that the server logs a rollback and all before it."""
    allowed = log.position.gtids is None or not log.sql("SELECT VERSION()")[0][0].startswith("5.")
    return f"CREATE TEMPORARY TABLE {name} (n INT); DROP TEMPORARY TABLE {name};" if allowed else ""


def test_rows_rolled_back_to_a_savepoint_never_count(log):
    log.sql(
        f"BEGIN; {log.insert([1], 3000)} SAVEPOINT `Out``er`; {log.insert([2], 3000)}"
        f"SAVEPOINT inner_one; {log.insert([3], 3000)} {log.insert([6], 3000)}"
        f"{irreversible(log, 'a')} ROLLBACK TO inner_one; {log.insert([4], 3000)} DELETE FROM t;"
        f"{irreversible(log, 'b')} ROLLBACK TO `ouT``ER`; {log.insert([5], 3000)} COMMIT"
    )
    events = log.sql("SHOW BINLOG EVENTS IN %s FROM %s", log.position.file, log.position.offset)
    logged = any(info.startswith("ROLLBACK TO") for *_, info in events)
    assert [row[0] for _, _, row, *_ in images(log.check())] == [1, 5]
    assert bool(log.rewinds) == (log.large and logged)


def test_transaction_that_ends_in_a_logged_rollback_never_counts(log):
    log.sql("CREATE TABLE m (id INT PRIMARY KEY, note TEXT) ENGINE=MyISAM")
    log.sql(
        f"BEGIN; {log.insert([1], table='m')} {log.insert(range(9), 3000)}"
        f"{irreversible(log, 'a')} ROLLBACK; {log.insert([9])}"
    )
    assert len(list(images(log.check("t", "m")))) == 2


def test_xa_rows_count_at_their_commit(log):
    with log.session() as first, log.session() as second, log.session() as third:
        prepare(first, "'a', 'É', 7", log.insert([1], 3000), log.insert([2], 3000))
        prepare(second, "'dropped'", log.insert([3], 3000), log.insert([4], 3000))
        for sql in ("XA START 'c'", log.insert([5]), "XA END 'c'", "XA COMMIT 'c' ONE PHASE"):
            third.query(sql)
        second.query("XA ROLLBACK 'dropped'")
        log.sql(f"FLUSH LOGS; {log.insert([6])}")
        first.query("XA COMMIT 'a', 'É', 7")
    log.sql(log.insert([7]))
    seen = list(images(log.check()))
    assert [row[0] for _, _, row, *_ in seen] == [5, 6, 1, 2, 7]
    assert seen[2][3:] == seen[3][3:]
    assert seen[1][4] <= seen[2][4]
    assert seen[1][5] == seen[2][5]
    assert not log.position.prepared


@pytest.mark.parametrize("prepared", ["in an earlier run", "before capture began"])
def test_xa_commit_finds_its_rows_further_back(log, prepared):
    with log.session() as first, log.session() as second:
        prepare(first, "'again'", log.insert([9]))
        first.query("XA ROLLBACK 'again'")
        prepare(first, "'again'", log.insert([1], 3000), log.insert([2], 3000))
        log.sql("FLUSH LOGS")
        prepare(second, "'later'", log.insert([3]))
        if prepared == "in an earlier run":
            assert not list(images(log.check()))
            assert len(log.position.prepared) == 2
        else:
            log.skip_to_end()
        first.query("XA COMMIT 'again'")
        second.query("XA COMMIT 'later'")
    seen = list(images(log.check()))
    assert [row[0] for _, _, row, *_ in seen] == [1, 2, 3]
    assert {file for *_, file in seen} == {log.position.file}


def test_xa_statement_is_yielded_at_its_commit(log):
    with log.session() as session:
        session.query("SET binlog_format = STATEMENT")
        prepare(session, "'s'", log.insert([1]))
        log.read()
        session.query("XA COMMIT 's'")
    assert [item.sql[:6] for item in log.read() if isinstance(item, Statement)] == ["INSERT"]
