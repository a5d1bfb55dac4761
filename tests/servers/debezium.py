"""Debezium's own engine on a database of a test's, with Kafka Connect's real converters."""

import base64
import itertools
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.servers.maven import classpath
from tests.servers.process import SMALL_JVM

VERSIONS = ("1.9.7", "2.4.2", "3.6.1")
# Confluent's own is not on Maven Central. This one writes Confluent's framing when asked to.
AVRO_CONVERTER = "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final"
JSON = {"converter.class": "org.apache.kafka.connect.json.JsonConverter"}
BARE = JSON | {"converter.schemas.enable": "false"}
_SERVER_IDS = itertools.count(1003)


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None


def avro(registry):
    settings = {"url": registry.apicurio_url, "auto-register": "true", "as-confluent": "true"}
    settings |= {"headers.enabled": "false", "use-id": "contentId"}
    return {"converter.class": "io.apicurio.registry.utils.converter.AvroConverter"} | {
        f"converter.apicurio.registry.{name}": value for name, value in settings.items()
    }


def _classpath(version):
    engine = classpath(
        f"io.debezium:debezium-embedded:{version}.Final",
        f"io.debezium:debezium-connector-mysql:{version}.Final",
        "org.slf4j:slf4j-simple:1.7.36",
    )
    # The converter needs a newer Jackson than the old engines bring, but must use their Kafka.
    converter = classpath(AVRO_CONVERTER, exclude=("org.apache.kafka:*", "org.slf4j:*"))
    return f"{engine}:{converter}" if version >= "3" else f"{converter}:{engine}"


class Debezium:
    """A context manager. `encodings` names sets of converter.* and flatten.* settings.

    It needs the table `zz`, which it makes, to tell when it has caught up.
    """

    def __init__(self, pipeline, version=VERSIONS[-1], encodings=None, settings=()):
        self._pipeline, self._marker = pipeline, 0
        encodings = encodings or {"json": JSON}
        self._last = list(encodings)[-1]
        pipeline.run("CREATE TABLE zz (n INT PRIMARY KEY);\nINSERT INTO zz VALUES (0);")
        own = {
            "name": "test",
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
            "database.hostname": "127.0.0.1",
            "database.port": pipeline.server.port,
            "database.user": "root",
            "database.password": "",
            "database.ssl.mode": "disabled",
            "database.server.id": next(_SERVER_IDS),
            "database.include.list": pipeline.database,
            "topic.prefix": "main",
            "poll.interval.ms": 50,
            "encodings": ",".join(encodings),
        }
        if version < "2":
            own["database.history"] = "io.debezium.relational.history.MemoryDatabaseHistory"
            own["database.server.name"] = "main"
        for name, each in encodings.items():
            own |= {f"{name}.{key}": value for key, value in each.items()}
        file = pipeline.folder / "debezium.properties"
        file.write_text(
            "".join(f"{key}={value}\n" for key, value in (own | dict(settings)).items())
        )
        program = Path(__file__).with_name("DebeziumLines.java")
        command = ["java", *SMALL_JVM, "-Duser.timezone=UTC", "-cp", _classpath(version)]
        self._process = subprocess.Popen([*command, program, file], stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def kill(self):
        self._process.kill()

    def lines(self):
        """Yield each record as it comes, with the name of its encoding."""
        for line in self._process.stdout:
            encoding, topic, *parts = line.decode().split()
            data = (None if part == "-" else base64.b64decode(part) for part in parts)
            yield encoding, Record(topic, *data)

    def records(self):
        """List by encoding the snapshot's records, and at each later call those made since."""
        if self._marker:
            self._pipeline.run(f"INSERT INTO zz VALUES ({self._marker});")
        self._marker += 1
        found = defaultdict(list)
        for encoding, record in self.lines():
            found[encoding].append(record)
            if record.topic.endswith(".zz") and encoding == self._last:
                return found
        raise RuntimeError("Debezium stopped")
