"""A lake that follows a topic, and messages to send it."""

import itertools
import json
import zlib

import confluent_kafka

from cdc_assets.config import load_config
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.read import read, sql
from cdc_assets.steps.sync import sync
from cdc_assets.steps.unreadable import unreadable

SECOND = 1_700_000_000_000
_SERIAL = itertools.count(1)


class Downstream:
    """`settings` are the source's, and `top` holds top-level keys of cdc.yaml."""

    def __init__(self, broker, folder, format, top=(), **settings):
        self.broker, self.config_file = broker, folder / "cdc.yaml"
        folder.mkdir(parents=True)
        self._topics = set()
        self.topic = settings.get("topics") or broker.topic()
        source = {"url": broker.url, "topics": self.topic, "format": format}
        self.settings = {"sources": {"bus": source}}
        self.configure(top, **settings)

    def configure(self, top=(), **settings):
        self.settings |= dict(top)
        self.settings["sources"]["bus"] |= settings
        self.config_file.write_text(json.dumps(self.settings))

    def send(self, *messages, keys=None, partition=0):
        def encoded(values):
            return [json.dumps(each) if isinstance(each, dict | list) else each for each in values]

        self.broker.send(self.topic, encoded(messages), keys and encoded(keys), partition)

    def deliver(self, records):
        """Send a producer's records to topics of their own, partitioned by their keys."""
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": self.broker.address, "linger.ms": 0}
        )
        for topic, key, value in records:
            name = f"{self.topic.rstrip('*')}{topic}"
            if name not in self._topics:
                self._topics.add(self.broker.topic(name=name))
            producer.produce(name, value, key, partition_of(topic, key))
        assert not producer.flush(60)

    def lake(self):
        return open_lake(load_config(self.config_file), create=True)

    def sync(self, *messages, faults=0, **how):
        if messages:
            self.send(*messages, **how)
        report = sync(self.lake())
        assert faults in (None, len(report.faults)), report.faults
        return report

    def table(self, name="shop.items"):
        [table] = self.lake().tables(only=[name], retired=True)
        return table

    def read(self, name="shop.items"):
        table = read(self.lake(), name)
        return table.select([each for each in table.column_names if not each.startswith("_cdc_")])

    def rows(self, name="shop.items"):
        return sorted((tuple(row.values()) for row in self.read(name).to_pylist()), key=repr)

    def types(self, name="shop.items"):
        return {field.name: str(field.type) for field in self.read(name).schema}

    def query(self, select):
        return [
            tuple(row.values()) for piece in sql(self.lake(), select) for row in piece.to_pylist()
        ]

    def reasons(self):
        return [each.reason for each in unreadable(self.lake(), "bus")]


def partition_of(topic, key):
    """Choose one of two partitions. A schema change topic, like Maxwell's, has just one."""
    return zlib.crc32(key or b"") % 2 if "." in topic else 0


def following(broker, folder, format, **settings):
    """Make a lake for `deliver`."""
    return Downstream(broker, folder, format, topics=f"{broker.name()}_*", **settings)


def canal(kind, *data, old=None, at=0, types=None, key=("id",), table="items", **more):
    """Each column is an int unless `types` says otherwise. `at` is in seconds."""
    rows = [
        {name: None if value is None else str(value) for name, value in row.items()} for row in data
    ]
    return {
        "data": rows or None,
        "old": old,
        "type": kind,
        "database": "shop",
        "table": table,
        "mysqlType": dict.fromkeys(data[0], "int") | (types or {}) if data else None,
        "pkNames": list(key),
        "isDdl": False,
        "sql": "",
        "id": next(_SERIAL),
        "es": SECOND + 1000 * at,
        "ts": SECOND + 1000 * at + 1,
        **more,
    }


def ddl(statement, at=0):
    return canal("QUERY", at=at, isDdl=True, sql=statement)


def debezium(op, before, after, fields=None, at=0, **source):
    origin = {"version": "2.7.0.Final", "db": "shop", "table": "items", "ts_ms": SECOND + 1000 * at}
    origin |= {"file": "bin.000001", "pos": next(_SERIAL), "row": 0} | source
    payload = {"before": before, "after": after, "source": origin, "op": op, "ts_ms": SECOND}
    if fields is None:
        return payload
    row = [
        {"field": name, **(kind if isinstance(kind, dict) else {"type": kind})}
        for name, kind in fields.items()
    ]
    parts = [{"type": "struct", "field": name, "fields": row} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": parts}, "payload": payload}


def ogg(op, before, after, **more):
    return {
        "table": "PDB.shop.items",
        "op_type": op,
        "before": before,
        "after": after,
        "op_ts": "2024-03-05 10:20:30.000000",
        "pos": f"{next(_SERIAL):020}",
        "primary_keys": ["ID"],
        **more,
    }
