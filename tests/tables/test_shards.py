from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from cdc_assets.errors import ConfigError
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.erase import erase
from cdc_assets.steps.export import export
from cdc_assets.steps.read import read
from tests.lakes import files_holding, succeeded


def test_shards_of_two_sources_join_while_their_alters_differ(pipeline, clock, tmp_path):
    db, url = pipeline.database, pipeline.server.url
    pipeline.configure(
        sources={
            "eu": {"url": url, "include": f"{db}.u*1"},
            "us": {"url": url, "include": f"{db}.u*[23]"},
        },
        tables={
            "crm.users": {"from": f"/{db}\\.u_\\d/", "daily": True, "history": True},
            "crm.*": {"hash": "email"},
        },
        hash_key="pepper" * 6,
    )
    one, two, three = f"eu:{db}.u_1", f"us:{db}.u_2", f"us:{db}.u_3"
    for shard in "12":
        pipeline.run(f"CREATE TABLE u_{shard} (id INT PRIMARY KEY, n INT, email TEXT)")
        pipeline.run(f"INSERT INTO u_{shard} VALUES (1, {shard}, 'secret-{shard}')")
    pipeline.sync()
    clock.advance(days=1)
    pipeline.run("""
        ALTER TABLE u_2 MODIFY n DECIMAL(12,2), ADD tier CHAR(4) DEFAULT 'gold';
        UPDATE u_2 SET n = 2.5;
        CREATE TABLE u_3 (id INT PRIMARY KEY, n INT, email TEXT);
        INSERT INTO u_3 VALUES (1, 3, NULL), (9, 3, NULL);
    """)
    pipeline.sync()
    for step in (daily, history):
        succeeded(step(pipeline.lake()))

    assert pipeline.query("SELECT _cdc_origin, n, tier FROM crm.users WHERE id = 1 ORDER BY 1") == [
        (one, 1, None),
        (two, Decimal("2.5"), "gold"),
        (three, 3, None),
    ]
    assert pipeline.query("SELECT _cdc_origin, n, dt FROM crm_daily.users ORDER BY 1") == [
        (one, 1, "2020-03-01"),
        (two, 2, "2020-03-01"),
    ]
    assert pipeline.query("SELECT count(*), count(_cdc_valid_to) FROM crm_history.users") == [
        (5, 1)
    ]
    assert pipeline.query("SELECT DISTINCT _cdc_origin FROM crm_changes.users ORDER BY 1") == [
        (two,),
        (three,),
    ]
    assert sorted(read(pipeline.lake(), "crm.users", "2020-03-02")["n"].to_pylist()) == [1, 2]
    assert files_holding(pipeline.folder / "lake", "secret-") == []

    with pytest.raises(ConfigError, match="3 of them have that key"):
        erase(pipeline.lake(), "crm.users", ["1"])
    pipeline.run("DELETE FROM u_3 WHERE id = 9")
    assert erase(pipeline.lake(), "crm.users", ["9"]).rows
    pipeline.run("DROP TABLE u_1")
    pipeline.sync()
    succeeded(export(pipeline.lake(), tmp_path / "out"))
    [file] = (tmp_path / "out").glob("*/*")
    assert file == tmp_path / "out/crm/users.parquet"
    assert pq.read_table(file).column_names == ["id", "n", "email", "tier", "_cdc_origin"]
    assert sorted(pq.read_table(file)["_cdc_origin"].to_pylist()) == [two, three]


def test_joined_name_may_be_a_shards_but_no_other_tables(pipeline):
    db = pipeline.database
    pipeline.check("""
        CREATE TABLE t (id INT PRIMARY KEY, v VARBINARY(4));
        CREATE TABLE t2 (id INT PRIMARY KEY, v TEXT);
        INSERT INTO t VALUES (1, 'a');
        INSERT INTO t2 VALUES (1, 'é');
    """)
    pipeline.configure(tables={f"{db}.t": {"from": f"{db}.t*"}})
    assert pipeline.query("SELECT v FROM {db}.t ORDER BY v") == [(b"a",), ("é".encode(),)]
    pipeline.configure(tables={f"{db}.t": {"from": f"{db}.t2"}})
    with pytest.raises(ConfigError, match="Choose another name"):
        pipeline.read("t")
