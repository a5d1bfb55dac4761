"""Taking over from the real Debezium, from the offset that it had when it was stopped."""

import itertools
import json
import re
import threading

import pytest

from tests.servers.debezium import BARE, Debezium
from tests.servers.replication import until
from tests.sources.mysql.test_limits import general_log

pytestmark = pytest.mark.jvm
ROWS_EACH = 7
OFFSET = rb'\{[^{]*"pos"[^}]*}'


def change(value):
    message = json.loads(value)
    message = message.get("payload", message)
    row = message["after"] or message["before"]
    return message["op"], row["id"], row["v"]


def test_each_change_is_in_the_topic_with_no_gap(pipeline, mock):
    made, stored, stop = [], [], threading.Event()

    def write():
        for first in itertools.count(1, ROWS_EACH):
            ids = range(first, first + ROWS_EACH)
            pipeline.run(f"""
                BEGIN;
                INSERT INTO t VALUES {", ".join(f"({id}, 0)" for id in ids)};
                UPDATE t SET v = 1 WHERE id = {first};
                DELETE FROM t WHERE id = {first + 1};
                COMMIT
            """)
            made.extend([*(("c", id, 0) for id in ids), ("u", first, 1), ("d", first + 1, 0)])
            if stop.wait(0.01):
                return

    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (0, 0)")
    offsets = pipeline.folder / "offsets"
    settings = {
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": offsets,
        "offset.flush.interval.ms": 0,
        # So that its batches, and with them its offsets, end inside transactions.
        "max.batch.size": 5,
    }
    writer = threading.Thread(target=write)
    with Debezium(pipeline, encodings={"json": BARE}, settings=settings) as debezium:
        debezium.records()
        writer.start()
        try:
            records = (each for _, each in debezium.lines() if each.topic.endswith(".t"))
            theirs = [change(each.value) for each in itertools.islice(records, 300) if each.value]
            # It rewrites the file in place, so a kill could leave that empty.
            until(lambda: stored.extend(re.findall(OFFSET, offsets.read_bytes())) or stored)
            debezium.kill()
            theirs += [change(each.value) for each in records if each.value]
            count = len(made)
            until(lambda: len(made) > count + 100)
        finally:
            stop.set()
            writer.join()
    offset = json.loads(stored[0])
    assert theirs == made[: len(theirs)] and len(theirs) < len(made)

    for number, start in enumerate((f"{offset['file']}:{offset['pos']}", offset["gtids"])):
        topic = f"{pipeline.database}-{number}"
        sink = {"type": "kafka", "url": mock.url, "format": "debezium-json", "topic": topic}
        pipeline.configure(
            {"start": start, "exclude": "*.zz"},
            lake={"url": f"lake{number}"},
            tables={"*.*": {"snapshot": False}},
            sinks={"bus": sink | {"partition": 0}},
        )
        with general_log(pipeline.server) as seen:
            pipeline.sync()
        ours = [change(each.value()) for each in mock.read(topic) if each.value()]
        began = len(made) - len(ours)
        assert ours == made[began:] and 0 < began <= len(theirs), offset
        assert not [text for *_, text in seen if text.startswith("SELECT `id`")]
