"""Commits numbered files to a log until it is killed. Its argument is cdc.yaml, as JSON."""

import json
import sys
from datetime import timedelta
from pathlib import Path

from cdc_assets.config.root import parse_config
from cdc_assets.storage.log import Key, Log
from cdc_assets.storage.stores import open_store

COUNT = Key("count", int)
PARTS = ("a", "b")


def content(number):
    return b"%08d" % number * 20_000


def add_one(commit):
    number = (commit.log.get(COUNT) or 0) + 1
    for part in PARTS:
        commit.log.store.write(
            commit.stage(f"data/{number}-{commit.unique()}{part}"), content(number)
        )
    commit.set(COUNT, number)


if __name__ == "__main__":
    config = parse_config(
        {"sources": {"main": "mysql://unused"}, **json.loads(sys.argv[1])}, Path()
    )
    log = Log(open_store(config.lake.url, config), "log", timedelta(0))
    for _ in range(1000):
        log.update(add_one)
        print(log.get(COUNT), flush=True)
