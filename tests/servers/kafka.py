"""A real Kafka broker in KRaft mode. `python -m tests.servers.kafka` runs one."""

import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

import confluent_kafka
from confluent_kafka.admin import AdminClient, NewTopic

from cdc_assets.demo.server import free_port
from tests.servers import maven
from tests.servers.process import SMALL_JVM, Process

JARS = ("org.apache.kafka:kafka_2.13:3.9.1", "org.slf4j:slf4j-simple:1.7.36")
USER, PASSWORD = "cdc", "s3cret/@pass"
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure}
log.dirs={folder}/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=2000000
log.retention.ms=-1
log.index.size.max.bytes=1000000
ssl.keystore.type=PEM
ssl.keystore.location={folder}/server.pem
sasl.enabled.mechanisms=PLAIN,OAUTHBEARER
listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=TokenCheck
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="broker";
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
"""


class Broker:
    def __init__(self, folder, jvm=SMALL_JVM):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port, secure, controller = free_port(), free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"kafka://{self.address}"
        self.secure_url = f"kafka://127.0.0.1:{secure}"
        self.ca = _certificate(folder)
        self._serial = itertools.count()
        ports = {"port": self.port, "secure": secure, "controller": controller}
        settings = SETTINGS.format(folder=folder, user=USER, password=PASSWORD, **ports)
        (folder / "server.properties").write_text(settings)
        jars, check = maven.classpath(*JARS), Path(__file__).with_name("TokenCheck.java")
        subprocess.run(
            ["javac", "-proc:none", "-cp", jars, "-d", folder / "classes", check], check=True
        )
        self._java = ["java", *jvm, QUIET, "-cp", f"{jars}:{folder / 'classes'}"]
        command = ["kafka.tools.StorageTool", "format", "-c", "server.properties"]
        command += ["-t", "q1Sh-9_ISia_zwGINzRvyQ"]
        subprocess.run([*self._java, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        self.start()

    def start(self):
        command = [*self._java, "kafka.Kafka", "server.properties"]
        self._process = Process(command, self.folder, self.port)
        self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        self.admin.list_topics(timeout=120)

    def stop(self):
        self.admin = None
        self._process.stop()

    def name(self):
        """One that no topic has."""
        return f"t{self.port}x{next(self._serial)}"

    def topic(self, partitions=1, name=None, **config):
        name = name or self.name()
        config = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        return name

    def send(self, topic, values, keys=None, partition=0):
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": self.address, "enable.idempotence": True, "linger.ms": 0}
        )
        for value, key in zip(values, keys or itertools.repeat(None), strict=False):
            producer.produce(topic, value, key, partition)
        assert not producer.flush(60)

    def read(self, topic):
        """Every committed message, partition by partition."""
        consumer = confluent_kafka.Consumer(
            {"bootstrap.servers": self.address, "group.id": "test", "enable.auto.commit": False}
            | {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
        )
        left = set(consumer.list_topics(topic, 60).topics[topic].partitions)
        start = confluent_kafka.OFFSET_BEGINNING
        consumer.assign([confluent_kafka.TopicPartition(topic, each, start) for each in left])
        messages = []
        while left:
            message = consumer.poll(60)
            if message.error():
                assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
                left.discard(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return sorted(messages, key=lambda message: message.partition())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def _certificate(folder):
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "ca.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    key, ca = folder / "key.pem", folder / "ca.pem"
    (folder / "server.pem").write_text(key.read_text() + ca.read_text())
    return ca


class MockBroker(Broker):
    """librdkafka's own, in this process. A topic has four partitions, and nothing aborts."""

    def __init__(self):
        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._owner.list_topics(timeout=60).brokers.values()
        self.port, self.address = broker.port, f"127.0.0.1:{broker.port}"
        self.url = f"kafka://{self.address}"
        self._serial = itertools.count()

    def topic(self, partitions=4, name=None):
        name = name or self.name()
        self._owner.list_topics(name, 60)
        return name

    def stop(self):
        self._owner = None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        print(broker.url, broker.secure_url, broker.ca, flush=True)
        signal.pause()
