import pytest

from cdc_assets.catalog.script import script as ddl_script
from cdc_assets.errors import CdcError
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.stream import Cause, ChangeSet, Progress, Reason, Reset
from cdc_assets.sources.submit import request_snapshots
from cdc_assets.steps import clean as cleaning
from cdc_assets.steps import compact as compacting
from cdc_assets.steps.capture import capture
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import check_days, compact
from cdc_assets.steps.read import read
from cdc_assets.storage.log import Commit
from cdc_assets.tables import compaction
from tests.lakes import data_files, end_grace, settle, succeeded

CHANGES = "FROM {db}_changes.t ORDER BY _cdc_seq"


def busy_days(pipeline, clock, days=2, batches=4):
    pipeline.check("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, kind CHAR(3), at DATETIME)")
    for _ in range(days):
        for _ in range(batches):
            pipeline.run("""
                INSERT INTO t (kind, at) VALUES ('a/b', '9999-12-31'), (NULL, '1000-01-01');
                UPDATE t SET kind = IF(kind = 'x', NULL, 'x') ORDER BY id DESC LIMIT 3;
            """)
            capture(pipeline.lake(), "main")
        clock.advance(days=1)
    capture(pipeline.lake(), "main")


def delivered(stream, after=0):
    sets = [entry for entry in stream.entries(after) if isinstance(entry, ChangeSet)]
    batches = [batch for each in sets for batch in stream.batches(each, after)]
    assert all(batch["_cdc_op"][-1].as_py() != "update_before" for batch in batches)
    return [row for batch in batches for row in batch.to_pylist()]


def stream_of(pipeline):
    return Stream(lake := pipeline.lake(), pipeline.table("t", lake))


@pytest.mark.parametrize(
    ("lake", "table"),
    [({"timestamps": "int96"}, {}), ({}, {"partition_by": "kind"}), ({"format": "avro"}, {})],
)
def test_every_reader_sees_each_row_once(pipeline, clock, monkeypatch, lake, table):
    monkeypatch.setattr(compaction, "_GROUP_BYTES", 1)
    pipeline.configure(lake=lake, tables={"*": table})
    busy_days(pipeline, clock, batches=6)
    early = stream_of(pipeline)
    rows, changes = delivered(early), pipeline.query(CHANGES.replace("FROM", "SELECT id, dt FROM"))
    outcomes = succeeded(compact(pipeline.lake()))
    assert [each.files for each in outcomes] == [3 if table else 1] * 2
    assert delivered(early) == rows

    end_grace(monkeypatch)
    settle(pipeline)
    assert len(data_files(pipeline, f"*_changes.db/t/**/*.{lake.get('format', 'parquet')}")) == sum(
        each.files for each in outcomes
    )
    assert not data_files(pipeline, "_cdc/data/*_changes.db/t/*")
    assert len(data_files(pipeline, "_cdc/tables/*/segments/*")) <= 1
    assert pipeline.query(CHANGES.replace("FROM", "SELECT id, dt FROM")) == changes
    for index in range(0, len(rows), 7):
        assert delivered(stream_of(pipeline), rows[index]["_cdc_seq"]) == rows[index + 1 :]
    # Merge was left behind on the first day.
    pipeline.check("INSERT INTO t () VALUES ()")


def test_files_are_cut_at_their_size_and_at_a_schema_change(pipeline, clock, monkeypatch):
    busy_days(pipeline, clock, days=1, batches=1)
    for script in ["", "", "", "", "ALTER TABLE t ADD more INT;\n", ""]:
        pipeline.check(script + "INSERT INTO t () VALUES ()")
    clock.advance(days=1)
    pipeline.sync()
    size = max(file.stat().st_size for file in data_files(pipeline, "*/t/dt=2020-03-02/*"))
    monkeypatch.setattr(compaction, "FILE_BYTES", 2 * size)
    changes = pipeline.query("SELECT id, more " + CHANGES)
    assert [each.files for each in succeeded(compact(pipeline.lake()))] == [1, 3]
    assert pipeline.query("SELECT id, more " + CHANGES) == changes


def test_killed_or_repeated_compaction_changes_nothing(pipeline, clock, monkeypatch):
    busy_days(pipeline, clock)
    rows, commit = delivered(stream_of(pipeline)), Commit.commit
    for survived in range(5):
        left = iter(range(survived))

        def dying(self, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            commit(self)

        with monkeypatch.context() as patch:
            patch.setattr(Commit, "commit", dying)
            try:
                compact(pipeline.lake())
            except KeyboardInterrupt:
                assert delivered(stream_of(pipeline)) == rows
    files = data_files(pipeline)
    again = succeeded(compact(pipeline.lake(), None, ["2020-03-01", "2020-03-02"]))
    assert [(each.changed, each.files) for each in again] == [(False, 1)] * 2
    assert compact(pipeline.lake()) == []
    assert data_files(pipeline) == files
    end_grace(monkeypatch)
    settle(pipeline)
    assert len(data_files(pipeline, "**/*_changes.db/**/*.parquet")) == 2


def test_capture_and_a_rival_go_on_during_compaction(pipeline, clock, monkeypatch):
    busy_days(pipeline, clock, days=1)
    join = compaction._join

    def slow_join(*arguments):
        monkeypatch.setattr(compaction, "_join", join)
        files = join(*arguments)
        pipeline.check("INSERT INTO t () VALUES ()")
        succeeded(compact(pipeline.lake()))
        return files

    monkeypatch.setattr(compaction, "_join", slow_join)
    before = delivered(stream_of(pipeline))
    assert [each.changed for each in succeeded(compact(pipeline.lake()))] == [False]
    assert delivered(stream_of(pipeline))[:-1] == before
    assert len(data_files(pipeline, "_cdc/data/*_changes.db/t/**/*.parquet")) == 1


def test_repairs_split_no_file_and_their_times_stay_refused(pipeline, clock):
    pipeline.check("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)")
    for _ in range(3):
        since = clock.ts + 1
        clock.advance(hours=1)
        pipeline.check("INSERT INTO t () VALUES ()")
        stream = stream_of(pipeline)
        with StreamWriter(stream.lake, stream.source) as writer:
            writer.repaired(stream.table.name, since)
            writer.commit()
    clock.advance(days=1)
    pipeline.sync()
    assert [each.files for each in succeeded(compact(pipeline.lake()))] == [1]
    stream, name = stream_of(pipeline), f"{pipeline.database}.t"
    assert stream.entries()[-1].seq == stream.table.seq
    assert len(read(stream.lake, name, "2020-03-01 14:00")) == 2
    with pytest.raises(CdcError, match="read again later"):
        read(stream.lake, name, "2020-03-01 13:30")


def test_backfill_says_why_a_day_is_missing(pipeline, clock):
    busy_days(pipeline, clock, days=1, batches=2)
    clock.advance(days=1)
    pipeline.sync()
    days = ["2020-02-29", "2020-03-01", "2020-03-02", "2020-03-04"]
    before, busy, quiet, future = check_days(pipeline.lake(), None, days)
    assert "never captured: the table's stream began on 2020-03-01" in before.fault.text
    assert (busy.fault, busy.files, quiet.fault, quiet.files) == (None, 2, None, 0)
    assert "not captured yet" in future.fault.text
    assert "not sealed" in compact(pipeline.lake(), None, ["2020-03-03"])[0].fault.text
    request_snapshots(
        lake := pipeline.lake(), lake.tables(), Reason(Cause.LOG_LOST, "the binlog was lost")
    )
    clock.advance(days=2)
    pipeline.sync()
    assert "it lies in a gap" in check_days(pipeline.lake(), None, days)[3].fault.text
    min(data_files(pipeline, "*_changes.db/t/*/*")).write_bytes(b"PAR1")
    assert "has changed since" in check_days(pipeline.lake(), None, days)[1].fault.text
    assert "has changed since" in compact(pipeline.lake())[0].fault.text


def test_retention_waits_for_every_consumer(pipeline, clock, monkeypatch, tmp_path):
    end_grace(monkeypatch)
    name = f"{pipeline.database}.t"
    pipeline.configure(tables={name: {"retention": "1d"}})
    busy_days(pipeline, clock, days=3, batches=2)
    assert clean(pipeline.lake()) == []
    pipeline.sync()
    then = read(pipeline.lake(), name, "2020-03-03")

    pipeline.configure(sinks={"old": {"type": "envelope", "url": str(tmp_path / "sink")}})
    assert clean(pipeline.lake()) == []
    first_day = stream_of(pipeline).archive.day("2020-03-01").entries[-1].seq
    old = Consumer(pipeline.lake(), "sink-old")
    old.put({name: Progress(first_day)})
    old.save()
    assert [each.dt for each in succeeded(clean(pipeline.lake()))] == ["2020-03-01"]
    pipeline.configure(sinks={})
    assert [each.dt for each in succeeded(clean(pipeline.lake()))] == ["2020-03-02"]

    assert [path.name for path in data_files(pipeline, "*_changes.db/t/*")] == ["dt=2020-03-03"]
    assert len(data_files(pipeline, "_cdc/tables/*/snapshots/*")) == 1
    assert isinstance(stream_of(pipeline).entries()[0], Reset)
    assert read(pipeline.lake(), name, "2020-03-03").sort_by("id") == then.sort_by("id")
    with pytest.raises(CdcError, match="retention removed"):
        read(pipeline.lake(), name, "2020-03-01 18:00")
    assert "retention" in check_days(pipeline.lake(), None, ["2020-03-02"])[0].fault.text
    # The current rows can still be built from nothing.
    for file in data_files(pipeline, f"**/{pipeline.database}.db/t/*/*"):
        file.unlink()
    pipeline.check("UPDATE t SET kind = 'new' LIMIT 1")


def test_void_snapshot_is_removed(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    pipeline.check("INSERT INTO t VALUES (2)")
    before, table = data_files(pipeline), pipeline.table("t")
    pipeline.lake().store.write(f"_cdc/tables/{table.id}/snapshots/{table.seq}/late.parquet", b"")
    clean(pipeline.lake())
    assert data_files(pipeline) == before


def test_the_folders_that_a_script_names_outlive_later_merges(pipeline, monkeypatch):
    end_grace(monkeypatch)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (1, 0)")
    lake = pipeline.lake()
    [file] = lake.current(pipeline.table("t")).files
    assert file.path.split("/")[-2] in "".join(ddl_script(lake, lake.tables()))
    for _ in range(2):
        pipeline.check("UPDATE t SET v = v + 1")
    assert lake.store.exists(file.path)


def test_cleaning_spares_what_was_replaced_after_it_told_the_catalog(pipeline, clock, monkeypatch):
    def compact_meanwhile(*_):
        with monkeypatch.context() as patch:
            patch.setattr(compacting, "release", lambda *_: None)
            succeeded(compact(pipeline.lake()))
        return {}

    end_grace(monkeypatch)
    busy_days(pipeline, clock, days=1, batches=2)
    old = data_files(pipeline, "*_changes.db/t/*/*")
    with monkeypatch.context() as patch:
        patch.setattr(cleaning, "register", compact_meanwhile)
        clean(pipeline.lake())
    assert old and data_files(pipeline, "*_changes.db/t/*/*") == old
    settle(pipeline)
    assert old.isdisjoint(data_files(pipeline))
