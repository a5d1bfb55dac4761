import itertools
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pyarrow.parquet as pq

from cdc_assets.sources import loop

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"


@contextmanager
def writing(pipeline):
    """Inserts rows 1, 2, … and updates each once."""
    done = threading.Event()

    def write():
        for n in itertools.count(1):
            pipeline.run(f"INSERT INTO t VALUES ({n}, 0);\nUPDATE t SET v = 1 WHERE id = {n}")
            if done.wait(0.02):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def as_hive_sees(pipeline):
    """The changes in every visible file, whatever the commit log says."""
    files = (pipeline.folder / "lake" / f"{pipeline.database}_changes.db").rglob("*.parquet")
    rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
    return [(row["_cdc_op"], row["id"]) for row in sorted(rows, key=lambda row: row["_cdc_seq"])]


def history(rows):
    return [
        (op, n) for n in range(1, rows + 1) for op in ("insert", "update_before", "update_after")
    ]


def assert_each_change_once(pipeline):
    pipeline.check()
    [(rows,)] = pipeline.run("SELECT COUNT(*) FROM t")
    logged = pipeline.query("SELECT _cdc_op, id FROM {db}_changes.t ORDER BY _cdc_seq")
    assert logged == as_hive_sees(pipeline) == history(rows)


@contextmanager
def dying_syncs(warm_up):
    warm_up.check(TABLE)
    warm_up.run("INSERT INTO t VALUES (1, 0)")
    command = [sys.executable, "-m", "tests.steps.dying", warm_up.config_file]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:

        def killed(pipeline, step):
            print(pipeline.config_file, step, file=parent.stdin, flush=True)
            code = int(parent.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield killed


def test_a_kill_at_every_step_of_a_commit(pipeline, pipeline_on, mysql):
    pipeline.check(TABLE)
    with dying_syncs(pipeline_on(mysql)) as killed, writing(pipeline):
        for step in itertools.count():
            was_killed = killed(pipeline, step)
            seen = as_hive_sees(pipeline)
            assert seen == history(len(seen))[: len(seen)]
            # Opening the lake finishes what the dead process had committed.
            [(committed,)] = pipeline.query("SELECT COUNT(*) FROM {db}_changes.t")
            assert committed >= len(seen)
            if not was_killed:
                break
            pipeline.sync()
    assert step > 20
    assert_each_change_once(pipeline)
    assert not list((pipeline.folder / "lake").glob("**/staging/*"))


def test_kills_all_through_the_first_load(pipeline, pipeline_on, mysql):
    pipeline.run(f"{TABLE};\nINSERT INTO t VALUES (-1, 0), (-2, 0)")
    with dying_syncs(pipeline_on(mysql)) as killed, writing(pipeline):
        steps = next(step for step in itertools.count() if not killed(pipeline, step))
    assert steps > 10
    pipeline.check()


def test_two_syncs_at_once(pipeline, monkeypatch):
    monkeypatch.setattr(loop, "BATCH_BYTES", 0)
    pipeline.check(TABLE)
    faults = []

    def syncs():
        try:
            for _ in range(8):
                pipeline.sync()
        except BaseException as error:
            faults.append(error)

    with writing(pipeline):
        racers = [threading.Thread(target=syncs) for _ in range(2)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
    assert faults == []
    assert_each_change_once(pipeline)
