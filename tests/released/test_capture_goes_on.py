"""The lake of format 1 goes on capturing from a server like the one that it came from."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cdc_assets
from tests.lakes import files_holding
from tests.pipeline import assert_equals_source
from tests.released.reading import RELATIONS
from tests.servers.mysql import start
from tests.servers.replication import purge, reset

HERE = Path(__file__).parent
SERVER_UUID, TRANSACTIONS = "895f4fb6-068d-11f2-b91c-02fc00000001", 27
LATER = """USE shop;
INSERT INTO users VALUES (3, 'private-email', 'private-secret');
INSERT INTO orders (id, user_id, country) VALUES (5, 3, 'NO'), (6, 3, 'DE');
ALTER TABLE orders ADD note TEXT, RENAME COLUMN n TO items;
UPDATE orders SET note = 'new' WHERE id = 5;
DELETE FROM users WHERE id = 1;
UPDATE patched SET v = 3 WHERE id = 3;
INSERT INTO part_1 VALUES (2);
DELETE FROM lines_read WHERE line = 'x'"""
# A whole run has some hundreds of steps. KILL_STRIDE=1 kills it at each of them.
STRIDE = int(os.environ.get("KILL_STRIDE", "41"))
MIGRATION_STEPS = 8


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with that lake's identity, GTIDs and tables, and some later changes."""
    with start("8.4", tmp_path_factory.mktemp("mysql")) as server:
        (server.data / "auto.cnf").write_text(f"[auto]\nserver-uuid={SERVER_UUID}\n")
        server.restart()
        script = (HERE / "format-1.sql").read_text(encoding="utf-8")
        server.sql(f"CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;\n{script}")
        reset(server)
        server.sql(f"SET GLOBAL gtid_purged = '{SERVER_UUID}:1-{TRANSACTIONS}'")
        purge(server)
        server.sql(LATER)
        yield server


def unpack(folder, server=None):
    shutil.unpack_archive(HERE / "format-1.tar.xz", folder, filter="data")
    config = folder / "cdc.yaml"
    if server:
        settings = json.loads(config.read_text())
        settings["sources"]["main"]["url"] = server.url
        config.write_text(json.dumps(settings))
    return config


def changes(config):
    query = "SELECT _cdc_op, id FROM shop_changes.patched ORDER BY _cdc_seq"
    return [tuple(row.values()) for row in cdc_assets.sql(query, config).to_pylist()]


def assert_goes_on(config, server):
    assert cdc_assets.sync(config).snapshots == []
    for name in ("orders", "patched", "lines_read", "part_1"):
        assert_equals_source(cdc_assets.read(f"shop.{name}", config), server, "shop", name)
    users = cdc_assets.sql("SELECT id, _cdc_deleted FROM shop.users ORDER BY id", config)
    assert users.to_pydict() == {"id": [1, 2, 3], "_cdc_deleted": [True, True, False]}
    assert changes(config) == [
        *(("update_before", 1), ("update_after", 1), ("delete", 2), ("insert", 2)),
        *(("update_before", 3), ("update_after", 3)),
    ]


def test_reading_writes_nothing(tmp_path):
    def listing():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    config = unpack(tmp_path)
    before = listing()
    for name in RELATIONS:
        assert cdc_assets.sql(f"FROM {name}", config).num_columns
    assert len(cdc_assets.read("shop.patched", config))
    assert listing() == before


def test_capture_goes_on_with_no_snapshot(tmp_path, server):
    config = unpack(tmp_path, server)
    assert_goes_on(config, server)
    assert files_holding(tmp_path, "private-") == []
    cdc_assets.compact(config)
    assert [(each.differing, each.fault) for each in cdc_assets.verify(config)] == [(0, None)] * 6
    assert cdc_assets.status(config).faults == []
    assert cdc_assets.erase("shop.users", "1", config).rows


@pytest.mark.timeout(6000 // STRIDE + 600)
def test_the_first_run_that_writes_may_be_killed(tmp_path, server):
    command = [sys.executable, "-m", "tests.steps.dying", unpack(tmp_path / "warm", server)]
    steps = itertools.chain(range(MIGRATION_STEPS), itertools.count(MIGRATION_STEPS, STRIDE))
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as dying:
        for step in steps:
            config = unpack(tmp_path / "lake", server)
            print(config, step, file=dying.stdin, flush=True)
            code = int(dying.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            assert len(changes(config)) in (4, 6)
            assert_goes_on(config, server)
            shutil.rmtree(config.parent)
            if code == 0:
                break
    assert step > 100
