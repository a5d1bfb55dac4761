import pytest

from cdc_assets.config import load_config
from cdc_assets.lake import Lake
from cdc_assets.steps.masks import confirm_masks
from cdc_assets.steps.sync import load


@pytest.mark.parametrize("again", [False, True])
def test_a_new_hash_key_makes_no_deleted_rows(pipeline, again):
    tables = {f"{pipeline.database}.t": {"hash": ["email"], "deletes": "keep"}}
    pipeline.configure(tables=tables, hash_key="a" * 32)
    pipeline.run("CREATE TABLE t (email CHAR(9) PRIMARY KEY);\nINSERT INTO t VALUES ('a'), ('b')")
    pipeline.sync()
    pipeline.configure(hash_key="b" * 32)
    confirm_masks(Lake(load_config(pipeline.config_file)))
    load(pipeline.lake(), again=again)
    pipeline.sync()
    assert pipeline.query("SELECT _cdc_deleted FROM {db}.t") == [(False,), (False,)]
