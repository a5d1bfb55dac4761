"""Delegation tokens, and the paths that some versions of Hadoop decode twice."""

import json
import subprocess
import sys

import pytest
import requests

from tests.servers import hdfs as hdfs_server

pytestmark = pytest.mark.jvm

TICKS = """
import json, pathlib, sys
from cdc_assets.config.root import parse_config
from cdc_assets.storage.stores import open_store

config = parse_config(json.loads(sys.argv[1]), pathlib.Path.cwd())
for tick in range(4):
    store = open_store(config.lake.url, config)
    store.write("file", b"x")
    assert store.read("file") == b"x"
print(*store._web._tokens.issued)
"""


def test_a_process_uses_one_token_and_cancels_it(hdfs, on_hdfs):
    settings = json.dumps({"sources": {"main": "mysql://unused"}, **on_hdfs})
    ran = subprocess.run([sys.executable, "-c", TICKS, settings], capture_output=True, check=True)
    [token] = ran.stdout.decode().split()
    url = f"http://localhost:{hdfs.web_ports[hdfs.active]}/webhdfs/v1/"
    answer = requests.get(url, {"op": "GETFILESTATUS", "delegation": token}, timeout=30)
    assert answer.json()["RemoteException"]["exception"] in ("InvalidToken", "SecurityException")


def test_a_cancelled_token_is_replaced(on_hdfs, store_of):
    store = store_of(on_hdfs)
    store.write("file", b"x")
    token = store._web._tokens.current
    store._web.cancel_tokens()
    store._web._tokens.current = token
    assert store.read("file") == b"x" and store._web._tokens.current not in (None, token)


@pytest.fixture(params=["3.1.1", hdfs_server.VERSION])
def store(request, store_of, tmp_path):
    if request.param == hdfs_server.VERSION:
        yield store_of(request.getfixturevalue("on_hdfs"))
        return
    with hdfs_server.start_3_1_1(tmp_path / "hdfs") as server:
        yield store_of({"lake": {"url": f"webhdfs://127.0.0.1:{server.port}/lake"}})


def test_folders_keep_their_names(store):
    folders = ["v=a%2Fb", "v=a+b c", "v=100%25", "v=北京%3A", "v=a b"]
    for folder in folders:
        data = folder.encode()
        store.write("staged", data)
        store.move("staged", f"day/{folder}/moved")
        store.write(f"day/{folder}/written", data)
        assert store.put_if_absent(f"day/{folder}/record", data)
    assert sorted(store.names("day")) == sorted(folders)
    for folder in folders:
        names = store.names(f"day/{folder}")
        assert sorted(names) == ["moved", "record", "written"]
        assert {store.read(f"day/{folder}/{name}").decode() for name in names} == {folder}
        assert store.read_range(f"day/{folder}/moved", 1, 2) == b"="
        store.remove(f"day/{folder}")
    assert store.names("day") == []
