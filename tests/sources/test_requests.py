"""Commands that change a source's log, from a second process, beside a capture that never rests."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cdc_assets.sources import loop
from cdc_assets.steps.capture import capture
from tests.lakes import files_holding
from tests.steps.test_exactly_once import TABLE, history, writing

OTHER = """
    CREATE TABLE other (id INT PRIMARY KEY, v TEXT);
    INSERT INTO other VALUES (1, 'a'), (2, 'erase-me');
"""


@contextmanager
def capturing(pipeline):
    done = threading.Event()

    def run():
        while not done.is_set():
            capture(pipeline.lake(), "main")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            done.set()
        running.result()


@pytest.mark.parametrize(
    "command",
    ["snapshot --again --table {}.other", "erase {}.other 2", "verify --repair --table {}.other"],
    ids=lambda command: command.split()[0],
)
def test_a_command_finishes_beside_a_busy_capture(pipeline, monkeypatch, command):
    monkeypatch.setattr(loop, "BATCH_SECONDS", 0)
    pipeline.check(f"{TABLE};\n{OTHER}")
    pipeline.check("DELETE FROM other WHERE id = 2")
    if not command.startswith("erase"):
        pipeline.run("SET sql_log_bin = 0;\nUPDATE other SET v = 'b';\nSET sql_log_bin = 1")
    arguments = [sys.executable, "-m", "cdc_assets.cli", *command.format(pipeline.database).split()]
    before = pipeline.lake().source("main").log.number
    with writing(pipeline), capturing(pipeline):
        ran = subprocess.run(
            arguments, cwd=pipeline.folder, capture_output=True, text=True, timeout=120, check=False
        )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert pipeline.lake().source("main").log.number > before + 10
    pipeline.check()
    [(rows,)] = pipeline.run("SELECT COUNT(*) FROM t")
    logged = pipeline.query("SELECT _cdc_op, id FROM {db}_changes.t ORDER BY _cdc_seq")
    assert logged == history(rows)
    if command.startswith("erase"):
        assert files_holding(pipeline.folder, "erase-me") == []
