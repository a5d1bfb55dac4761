import pytest

from cdc_assets.kafka import consumer
from cdc_assets.kafka.client import Cluster
from tests.kafka.downstream import Downstream
from tests.servers.kafka import Broker, MockBroker
from tests.servers.registry import SchemaRegistry


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def mock(monkeypatch):
    """Kafka's protocol with no JVM. It has no controller, which two of our calls ask."""
    with MockBroker() as broker:

        def create(cluster, topics, *_):
            for topic in topics:
                broker.topic(name=topic)
            return cluster.topics()

        monkeypatch.setattr(Cluster, "topic_ids", lambda *_: {})
        monkeypatch.setattr(Cluster, "create", create)
        # Nor do its transactions' markers have a checksum.
        monkeypatch.setitem(consumer._PROPERTIES, "check.crcs", False)
        yield broker


@pytest.fixture
def registry():
    with SchemaRegistry() as registry:
        yield registry


@pytest.fixture
def source(mock, tmp_path):
    return lambda format, **settings: Downstream(mock, tmp_path / mock.name(), format, **settings)
