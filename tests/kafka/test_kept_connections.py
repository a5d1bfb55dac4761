"""A process that captures and delivers again and again keeps its clients in between."""

import pytest

from cdc_assets.kafka.client import Cluster
from cdc_assets.sources import source_of
from cdc_assets.steps.capture import capture, capture_source
from cdc_assets.steps.publish import publish
from tests.kafka.downstream import Downstream, canal
from tests.kafka.tables import publish_to
from tests.servers.replication import until


@pytest.fixture(params=["mock", pytest.param("broker", marks=pytest.mark.jvm)])
def kafka(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clients(monkeypatch):
    made, client = [], Cluster.client
    monkeypatch.setattr(Cluster, "client", lambda *given: made.append(given) or client(*given))
    return made


def test_source_sees_new_messages_and_topics_with_the_same_clients(kafka, tmp_path, clients):
    topics = [kafka.topic(2)]
    lake = Downstream(kafka, tmp_path / "lake", "canal-json", topics=f"{topics[0]}*")
    source = source_of(lake.lake().config, "bus")
    source.stay_connected()
    capture_source(lake.lake(), source)
    for id in range(4):
        log = lake.lake().source("bus")
        assert not source.has_moved(log)
        topics += [kafka.topic(2, name=f"{topics[0]}_new")] if id == 3 else []
        lake.topic = topics[-1]
        lake.send(canal("INSERT", {"id": id}), partition=id // 2)
        until(lambda log=log: source.has_moved(log))
        assert capture_source(lake.lake(), source).rows == 1
    source.disconnect()
    assert len(clients) == 2
    lake.sync()
    assert lake.rows() == [(0,), (1,), (2,), (3,)]


def test_sink_keeps_its_producer_until_another_run_has_delivered(pipeline, kafka, clients):
    publish_to(pipeline, kafka, "json", partition=0)
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY);")
    pipeline.sync()
    connections, made = {}, []
    for id, own in enumerate([connections, connections, None, connections, connections]):
        pipeline.run(f"INSERT INTO t VALUES ({id});")
        capture(pipeline.lake(), "main")
        clients.clear()
        assert not publish(pipeline.lake(), connections=own).faults
        made.append(bool(clients))
    connections["bus"].close()
    assert made == [True, False, True, True, False]
    assert [each.key() for each in kafka.read(f"{pipeline.database}.t")] == [
        b'{"id":%d}' % id for id in range(5)
    ]
