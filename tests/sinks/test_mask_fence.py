"""A delivery that has read its rows when a new mask is confirmed."""

import pytest

from cdc_assets.lake.settings_fence import SettingsChanged
from cdc_assets.lake.stream import Stream
from cdc_assets.sinks.hudi import files
from cdc_assets.steps.capture import capture
from cdc_assets.steps.publish import publish
from tests.lakes import files_holding
from tests.privacy.test_privacy import confirm


@pytest.mark.parametrize("kind", ["kafka", "envelope", "hudi"])
def test_it_sends_no_value_that_is_masked_by_then(pipeline, mock, monkeypatch, kind):
    url = mock.url if kind == "kafka" else str(pipeline.folder / "out")
    pipeline.configure(sinks={"out": {"type": kind, "url": url}})
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, pin TEXT);\nINSERT INTO t VALUES (1, 'a');")
    pipeline.sync()
    pipeline.run("INSERT INTO t VALUES (2, 'private');")
    capture(older := pipeline.lake(), "main")
    owner, name = (files, "stamped") if kind == "hudi" else (Stream, "batches")
    read = getattr(owner, name)

    def overtaken(*given):
        rows = read(*given) if kind == "hudi" else list(read(*given))
        monkeypatch.setattr(owner, name, read)
        pipeline.configure(tables={"*.t": {"drop": "pin"}})
        confirm(pipeline)
        return rows

    monkeypatch.setattr(owner, name, overtaken)
    with pytest.raises(SettingsChanged):
        publish(older)
    for _ in range(2):
        sent = mock.read(f"{pipeline.database}.t") if kind == "kafka" else []
        assert not [each for each in sent if b"private" in each.value()]
        assert not files_holding(pipeline.folder, "private")
        pipeline.sync()
    assert kind != "kafka" or len(sent) == 1
