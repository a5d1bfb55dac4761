"""What a command logs without a terminal."""

import json
import re

import pytest

from cdc_assets.cli import logs, main

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d"


@pytest.fixture
def logged(pipeline, capsys):
    pipeline.check("CREATE TABLE a (id INT PRIMARY KEY);\nCREATE TABLE b LIKE a")

    def run(*arguments):
        pipeline.run("REPLACE INTO a VALUES (1);\nDELETE FROM b;\nINSERT INTO b VALUES (1)")
        pipeline.run("DELETE FROM a")
        capsys.readouterr()
        with pytest.raises(SystemExit):
            main([*arguments, "-c", str(pipeline.config_file)])
        return capsys.readouterr().err.splitlines()

    return run


def test_a_quick_command_is_quiet_and_a_long_one_logs_each_kind_of_line(logged, monkeypatch):
    monkeypatch.setattr(logs, "QUIET_SECONDS", 1000)
    assert logged("sync") == []
    reset = logs.log.reset
    monkeypatch.setattr(logs.log, "reset", lambda: (reset(), setattr(logs.log, "_began", 0)))
    lines = logged("sync")
    assert all(re.match(f"{TIME} info ", line) for line in lines)
    assert sum("Merging" in line for line in lines) == 1


@pytest.mark.parametrize("arguments", [("sync", "-v"), ("-v", "sync")])
def test_verbose_logs_every_step(logged, arguments):
    assert sum(bool(re.match(f"{TIME} info Merging", line)) for line in logged(*arguments)) == 2


def test_an_error_is_json_too(logged):
    *_, last = map(json.loads, logged("sync", "--log-format", "JSON", "--table", "no.such"))
    assert last["level"] == "error" and "no.such" in last["message"]
