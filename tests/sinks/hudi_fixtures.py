import pytest

from tests.servers import hudi
from tests.sinks.hudi_readers import SINK


@pytest.fixture
def sink(pipeline_on, mysql):
    """A pipeline with a Hudi sink whose file groups are tiny."""
    return pipeline_on(mysql, sinks={"hudi": SINK})


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """It has Hudi's bundle. Its sessions show UTC, and its JVM is in another zone."""
    folder, conf = tmp_path_factory.mktemp("spark"), {"spark.sql.session.timeZone": "UTC"}
    with hudi.start(folder, conf, timezone="Asia/Shanghai") as server:
        yield server
