from collections import Counter

import pytest

from cdc_assets.config import load_config
from cdc_assets.errors import CdcError
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import sync
from cdc_assets.storage.stores import with_s3_client


def test_avro_on_s3_costs_calls_only_for_the_tables_that_changed(pipeline, s3):
    sink = {"type": "envelope", "url": f"{s3.bucket()}/binlog"}
    pipeline.configure(lake={"url": s3.bucket(), "format": "avro"}, sinks={"legacy": sink})
    pipeline.check("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, at DATETIME(6))")

    def calls_for_one_row():
        client, calls = s3.client(), Counter()
        client.meta.events.register("before-call", lambda model, **_: calls.update([model.name]))
        pipeline.run("INSERT INTO t (at) VALUES (NOW(6))")
        config = with_s3_client(load_config(pipeline.config_file), client)
        assert sync(open_lake(config)).faults == []
        return calls

    few = calls_for_one_row()
    pipeline.check("".join(f"CREATE TABLE quiet{n} (id INT PRIMARY KEY);\n" for n in range(12)))
    assert 0 < calls_for_one_row().total() <= few.total() + 5
    pipeline.assert_equal()


def test_a_store_that_ignores_conditional_puts_is_refused_before_any_commit(s3, store_of):
    store = store_of({"lake": {"url": s3.bucket()}})
    store.client.meta.events.register(
        "before-parameter-build.s3.PutObject",
        lambda params, **_: params.pop("IfNoneMatch") and None,
    )
    with pytest.raises(CdcError, match="ignores conditional puts"):
        store.put_if_absent("record", b"x")
    assert not store.exists("record")


def test_a_missing_bucket_is_not_taken_for_an_empty_lake(pipeline, s3):
    pipeline.configure(lake={"url": "s3://no-such-bucket/lake"})
    with pytest.raises(CdcError, match="There is no bucket no-such-bucket"):
        pipeline.lake()
