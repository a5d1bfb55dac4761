"""Order, repeats and messages that cannot be read."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from cdc_assets.errors import ConfigError
from cdc_assets.kafka import consumer, redelivery
from cdc_assets.kafka.messages import Messages
from cdc_assets.model.kafka import Partition
from cdc_assets.sources import source_of
from cdc_assets.steps.status import source_status
from cdc_assets.steps.unreadable import discard, replay
from tests.kafka.downstream import canal, debezium, ogg


def test_partitions_are_merged_by_the_sources_time(source):
    lake = source("canal-json")
    first, moved = canal("INSERT", {"id": 1}), canal("UPDATE", {"id": 2}, old=[{"id": "1"}])
    lake.send(moved, canal("INSERT", {"id": 3}, at=2), partition=0)
    lake.sync(first, canal("DELETE", {"id": 3}, at=1), partition=3)
    assert lake.rows() == [(2,), (3,)]


def test_backlog_larger_than_memory_is_read_once_and_in_order(source, monkeypatch):
    monkeypatch.setattr(consumer, "BATCH_BYTES", 3000)
    monkeypatch.setattr(consumer, "HELD_BYTES", 3000)
    monkeypatch.setattr("cdc_assets.sources.loop.BATCH_BYTES", 2000)
    lake = source("json", table="shop.items")
    for turn in range(6):
        rows = ({"n": 100 * turn + n, "pad": "x" * 50} for n in range(100))
        lake.send(*rows, partition=turn % 3)
    lake.sync()
    assert lake.query("SELECT n FROM shop_changes.items ORDER BY _cdc_seq") == [
        (n,) for n in range(600)
    ]


@pytest.mark.parametrize("format", ["canal-json", "debezium-json", "ogg-json"])
def test_redelivered_messages_count_once_also_without_a_key(source, format):
    make = {
        "canal-json": lambda row: canal("INSERT", row, key=()),
        "debezium-json": lambda row: debezium("c", None, row),
        "ogg-json": lambda row: ogg("I", None, row, primary_keys=None),
    }[format]
    lake, sent = source(format), [make({"n": n}) for n in (1, 1, 2)]
    lake.sync(*sent, sent[0])
    lake.sync(*sent[1:], make({"n": 2}))
    assert lake.rows() == [(1,), (1,), (2,), (2,)]


def test_equal_messages_of_one_canal_batch_are_separate_changes(source):
    lake = source("canal-json")
    on, off = (canal(kind, {"id": 1}, id=7) for kind in ("INSERT", "DELETE"))
    lake.sync(on, canal("INSERT", {"id": 1}, database="elsewhere"), off)
    lake.sync(on)
    assert lake.rows() == [(1,)]


@pytest.mark.parametrize("seed", range(20))
def test_what_is_applied_after_any_replay_ends_as_the_original_did(seed, monkeypatch):
    monkeypatch.setattr(redelivery, "WINDOW", 8)
    rng = random.Random(seed)
    original = [0 if rng.random() < 0.05 else number for number in range(1, 30)]
    sent = [*range(29), *range(rng.randrange(29), 29)]
    stored, applied = {}, []
    for batch in np.array_split(np.array(sent), rng.randrange(1, 9)):
        zeros, nulls = np.zeros(len(batch), np.int64), pa.nulls(len(batch), pa.binary())
        marks = np.array([(original[index], 0, 0, 0, 0) for index in batch], redelivery.MARK)
        windows = redelivery.Redeliveries(stored)
        repeats, _ = windows.find(
            Messages([Partition("t", 0)], zeros, zeros, zeros, nulls, nulls, zeros > 0),
            marks,
            zeros == 0,
        )
        stored, applied = windows.windows, [*applied, *batch[~repeats]]
    again = applied[29:]
    assert applied[:29] == [*range(29)] and again == [*range(29 - len(again), 29)]


def test_unreadable_message_is_kept_whole_and_the_others_go_on(source):
    lake = source("canal-json")
    half_bad = canal("INSERT", {"id": 2}, {"id": 2**40})
    report = lake.sync(b"\xff", canal("INSERT", {"id": 1}), half_bad, {"a": 1}, faults=1)
    assert lake.rows() == [(1,)]
    assert "3 messages could not be read" in str(report.faults[0]) and "offset 0" in str(
        report.faults[0]
    )
    assert lake.reasons()[1] == "its value for shop.items.id does not fit the type int"
    lake.sync(faults=1)
    assert source_status(lake.lake(), "bus").fault.startswith("3 messages")
    assert discard(lake.lake(), "bus") == 3
    lake.sync()


@pytest.mark.parametrize("masked", [False, True])
def test_replay_does_not_undo_later_changes(source, masked):
    top = {"tables": {"shop.items": {"drop": "secret"}}} if masked else {}
    lake = source(
        "csv",
        top=top,
        table="shop.items",
        key="id",
        columns={"id": "int", "secret": "text", "n": "tinyint"},
    )
    lake.sync("1,hunter2,300", "2,hunter2,300", "3,hunter2,x", "1,,5", faults=1)
    files = [path.read_bytes() for path in lake.config_file.parent.rglob("*.parquet")]
    assert any(b"hunter2" in data for data in files) != masked
    lake.configure(columns={"id": "int", "secret": "text", "n": "int"})
    assert len(replay(lake.lake(), "bus").faults) == 1
    lake.sync(faults=1)
    assert lake.query("SELECT id, n FROM shop.items ORDER BY 1") == [(1, 5), (2, 300)]


def test_start_latest_passes_over_what_is_there_and_the_sensor_sees_what_comes(source):
    lake = source("json", table="shop.items", start="latest")
    lake.sync({"n": 1})
    assert not source_of(lake.lake().config, "bus").capture_due(lake.lake())
    lake.send({"n": 2})
    assert (
        source_of(lake.lake().config, "bus").capture_due(lake.lake())
        and source_status(lake.lake(), "bus").backlog == 1
    )
    lake.sync()
    assert lake.rows() == [(2,)]


def test_renamed_source_keeps_its_offsets(source):
    lake = source("json", table="shop.items")
    lake.sync({"n": 1})
    lake.config_file.write_text(json.dumps({"sources": {"new": lake.settings["sources"]["bus"]}}))
    lake.sync({"n": 2})
    assert lake.rows() == [(1,), (2,)]


def test_mistyped_topic_is_named(source):
    lake = source("json")
    lake.configure(topics=lake.topic + "z")
    with pytest.raises(ConfigError, match=f"no topic {lake.topic}z .* Did you mean '{lake.topic}'"):
        lake.sync()
