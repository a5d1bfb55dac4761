"""Messages past a limit are set aside, and their neighbours are read."""

import io
import json
import os
import subprocess
import sys

import fastavro
import pyarrow.parquet as pq
import pytest

from cdc_assets.kafka import consumer, limits
from cdc_assets.steps.unreadable import blank, replay
from tests.kafka.downstream import canal, debezium, ogg

ROW = {
    "canal-json": lambda row: canal("INSERT", {"id": 0}) | {"data": [row]},
    "debezium-json": lambda row: debezium("c", None, row),
    "ogg-json": lambda row: ogg("I", None, row),
    "json": lambda row: row,
}
# Each message would take gigabytes to read.
CAPPED = """
import resource, sys
import numpy as np, pyarrow as pa
from cdc_assets.config import load_config
from cdc_assets.kafka.formats.plain import Reader
from cdc_assets.kafka.formats.reading import Memory
from cdc_assets.kafka.limits import MAX_BYTES
from cdc_assets.kafka.messages import Messages
from cdc_assets.model.kafka import Partition

resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
reader, zero = Reader(load_config(sys.argv[1]), "bus", Memory()), np.zeros(1, np.int64)
wide = b",".join(b'{"c%d":1}' % n for n in range(2000))
for start, unit, end in ((b"", b"[", b""), (b"[", b"{},", b"{}]"), (b"[", b"{},", wide + b"]")):
    value = pa.array([start + unit * (150_000 if wide in end else MAX_BYTES // 3 - 9) + end])
    messages = Messages([Partition("t", 0)], zero, zero, zero, pa.nulls(1), value, zero > 0)
    [(_, parsed)] = reader.read(messages)
    print(parsed.faults[0])
"""


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize("format", ROW)
def test_message_nested_too_deeply_is_kept(source, format):
    lake = source(format, table="shop.items")
    rows = [{"id": 1, "v": nested(limits.MAX_DEPTH)}, {"id": 2, "v": nested(limits.MAX_DEPTH - 3)}]
    lake.sync(*map(ROW[format], rows), faults=1)
    assert lake.reasons() == [limits.TOO_DEEP]
    assert [(key, json.loads(text)) for key, text in lake.rows()] == [(2, rows[1]["v"])]


@pytest.mark.parametrize("format", ["json", "raw"])
def test_oversized_message_stays_in_kafka_until_it_can_be_read(source, monkeypatch, format):
    lake = source(format, table="shop.items")
    with monkeypatch.context() as patch:
        patch.setattr(consumer, "MAX_BYTES", 100)
        lake.sync({"s": "a"}, {"s": "b" * 100}, {"s": "c"}, faults=1)
    assert lake.reasons() == [limits.TOO_LARGE] and len(lake.rows()) == 2
    assert not replay(lake.lake(), "bus").faults
    lake.sync()
    assert len(lake.rows()) == 3


def test_batch_with_too_many_rows_is_read_in_parts_and_in_order(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    lake = source("json", table="shop.items", key="id")
    rows = [[{"id": 1, "n": n}, {"id": 2, "n": n}] for n in range(5)]
    lake.sync(*rows, [{"id": 3}] * 4, faults=1)
    assert lake.rows() == [(1, 4), (2, 4)] and lake.reasons() == [limits.TOO_MANY]


def test_avro_file_that_expands_past_the_limit_is_kept(source, monkeypatch):
    monkeypatch.setattr("cdc_assets.kafka.formats.avro.MAX_BYTES", 50_000)
    fields = [{"name": "s", "type": "string"}, {"name": "d", "type": "double"}]
    lake, files = source("avro", table="shop.items"), []
    for codec in ("deflate", "bzip2", "xz"):
        for count in (2, 3):
            file, rows = io.BytesIO(), [{"s": "x" * 20_000, "d": float("inf")}] * count
            fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, rows, codec)
            files.append(file.getvalue())
    lake.sync(*files, faults=1)
    assert lake.reasons() == [limits.TOO_LARGE]
    assert lake.rows() == [("x" * 20_000, float("inf"))] * 6


def test_worst_messages_are_refused_under_a_cap_on_memory(source):
    command = [sys.executable, "-c", CAPPED, source("json").config_file]
    # Arrow's own allocator reserves a gigabyte that it never touches.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    found = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    assert found.stdout.splitlines() == [limits.TOO_DEEP, *[limits.TOO_MANY] * 2], found.stderr


def test_erased_key_leaves_the_messages_that_were_kept(source):
    lake = source("json", table="shop.items")
    lake.sync(b'{"who": "Ann", "n": 7\xff', '{"who": "\\u5f20", ', '{"who": "Anna", ', faults=1)
    opened = lake.lake()
    assert blank(opened, opened.source("bus").id, [["ann", "7"], ["张"], ["anna", "7"]]) == 1
    opened.source("bus").log.tidy(everything=True)
    [kept] = [
        value
        for path in lake.config_file.parent.rglob("dead-letters/*.parquet")
        for value in pq.read_table(path)["value"].drop_null().to_pylist()
    ]
    assert kept == b'{"who": "Anna", '
    assert "3 messages" in str(replay(lake.lake(), "bus").faults[0])
