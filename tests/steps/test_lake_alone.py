"""A reader that has only the lake's URL gets the answers of one that has cdc.yaml."""

from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdc_assets
from cdc_assets import CdcError, ConfigError
from cdc_assets.cli import main
from cdc_assets.lake.read_settings import READ_SETTINGS
from cdc_assets.steps.open_alone import open_alone
from cdc_assets.storage.stores.local import LocalStore
from tests.pipeline import assert_equals_source

TABLES = """
CREATE TABLE t (id INT PRIMARY KEY, n INT, email TEXT);
CREATE TABLE s_0 (id INT PRIMARY KEY, n INT);
CREATE TABLE s_1 (id INT PRIMARY KEY, n INT);
INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c');
INSERT INTO s_0 VALUES (1, 1);
INSERT INTO s_1 VALUES (2, 2);
"""
CHANGES = "DELETE FROM t WHERE id = 1;\nUPDATE t SET n = 9 WHERE id = 2;\nDELETE FROM s_0;"
HASH_KEY = "a key that no file of the lake may ever hold"


def rows(table):
    return sorted(table.to_pylist(), key=repr)


def files(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.fixture
def shop(pipeline, clock, monkeypatch, tmp_path):
    """A lake with every setting that readers go by. `then` is a time before its last changes."""
    db = pipeline.database
    pipeline.configure(
        lake={"timezone": "Pacific/Kiritimati"},
        hash_key=HASH_KEY,
        tables={
            f"{db}.*": {"deletes": "keep", "history": True},
            f"{db}.t": {"daily": True, "hash": ["email"]},
            f"{db}.s": {"from": [f"{db}.s_*"], "deletes": "remove"},
        },
    )
    pipeline.run(TABLES)
    pipeline.sync()
    clock.advance(days=1)
    pipeline.run("INSERT INTO t VALUES (4, 4, 'd')")
    pipeline.sync()
    pipeline.then = clock.now
    pipeline.before = {
        name: rows(cdc_assets.read(name, pipeline.config_file))
        for name in (f"{db}.s", f"{db}_changes.t", f"{db}_daily.t", f"{db}_history.t")
    }
    clock.advance(days=1)
    pipeline.run(CHANGES)
    pipeline.sync()
    pipeline.url = pipeline.folder / "lake"
    monkeypatch.chdir(tmp_path)
    return pipeline


def test_every_answer_is_the_same_and_nothing_is_written(shop, monkeypatch, tmp_path):
    db, before = shop.database, files(shop.url)
    # Root may write to any folder, so the store itself refuses.
    for method in ("write", "replace", "replace_hint", "put_if_absent", "move", "copy", "remove"):
        monkeypatch.setattr(LocalStore, method, lambda *call: pytest.fail(f"wrote {call[1]}"))
    names = cdc_assets.sql("SHOW TABLES", lake=shop.url)["name"].to_pylist()
    assert names == cdc_assets.sql("SHOW TABLES", shop.config_file)["name"].to_pylist()
    assert {f"{db}.s", f"{db}_history.s", f"{db}_daily.t"} <= set(names)
    for name in names:
        for as_of in (None, shop.then):
            alone = cdc_assets.read(name, lake=shop.url, as_of=as_of)
            assert rows(alone) == rows(cdc_assets.read(name, shop.config_file, as_of=as_of)), name
    kept = cdc_assets.sql(f"SELECT id FROM {db}.t WHERE _cdc_deleted", lake=shop.url)
    assert kept["id"].to_pylist() == [1]
    assert_equals_source(cdc_assets.read(f"{db}.s_0", lake=shop.url), shop.server, db, "s_0")
    found = cdc_assets.status(lake=shop.url)
    assert found.tables == cdc_assets.status(shop.config_file).tables
    assert found.sources[0].lag_seconds is None and found.sources[0].warnings
    assert len(cdc_assets.export(tmp_path / "out", lake=shop.url)) == 2
    assert files(shop.url) == before
    stored = b"".join(filter(None, before.values()))
    assert HASH_KEY.encode() not in stored and b"mysql://" not in stored


def test_a_query_as_of_a_time_sees_each_name_as_it_was(shop):
    db = shop.database
    for name, expected in shop.before.items():
        assert rows(cdc_assets.sql(f"FROM {name}", lake=shop.url, as_of=shop.then)) == expected
        assert rows(cdc_assets.read(name, lake=shop.url)) != expected
        with pytest.raises(CdcError, match="Choose an earlier time"):
            cdc_assets.sql(f"FROM {name}", lake=shop.url, as_of="2999-01-01")
    # A table whose rows are not known then stops only the queries that read it.
    shop.run("SET sql_log_bin = 0;\nCREATE TABLE n (id INT PRIMARY KEY);\nSET sql_log_bin = 1")
    shop.run("INSERT INTO n VALUES (1)")
    shop.sync()
    total = cdc_assets.sql(f"SELECT sum(n) FROM {db}.t", lake=shop.url, as_of=shop.then)
    assert total[0].to_pylist() == [10]
    with pytest.raises(CdcError, match="first snapshot came later"):
        cdc_assets.sql(f"FROM {db}.n", lake=shop.url, as_of=shop.then)


def test_export_writes_any_sql_name_to_any_store(shop, s3, store_of):
    db, target = shop.database, f"{s3.bucket()}/out"
    names = [f"{db}.s", f"{db}_changes.t", f"{db}_history.s"]
    cdc_assets.export(target, lake=shop.url, tables=[*names, f"{db}_daily.*"])
    store = store_of({"lake": {"url": target}})
    assert store.names(f"{db}_daily") == ["t.parquet"]
    for name in [*names, f"{db}_daily.t"]:
        data = store.read(f"{name.replace('.', '/')}.parquet")
        written = pq.read_table(pa.BufferReader(data))
        assert rows(written) == rows(cdc_assets.read(name, lake=shop.url)) != []
    with pytest.raises(ConfigError, match="Set `daily: true`"):
        cdc_assets.export(target, lake=shop.url, tables=f"{db}_daily.s_0")


def test_a_lake_that_has_not_recorded_its_settings_is_refused_until_a_sync(pipeline, monkeypatch):
    name, url = f"{pipeline.database}.t", pipeline.folder / "lake"
    with pytest.raises(CdcError, match="There is no lake"):
        cdc_assets.read(name, lake=url)
    pipeline.check(TABLES)
    pipeline.lake().root.update(lambda commit: commit.set(READ_SETTINGS, None))
    with pytest.raises(CdcError, match="has not recorded"):
        cdc_assets.read(name, lake=url)
    with pytest.raises(ConfigError, match="Leave one of them out"):
        cdc_assets.read(name, pipeline.config_file, lake=url)
    monkeypatch.setenv("CDC_ASSETS_CONFIG", str(pipeline.config_file))
    cdc_assets.sync()
    commits = pipeline.lake().root.number
    cdc_assets.sync()
    assert pipeline.lake().root.number == commits
    assert cdc_assets.read(name) == cdc_assets.read(name, lake=url)


def test_the_commands_print_the_same_with_only_the_lake(shop, capsys, monkeypatch):
    def printed(*arguments):
        with pytest.raises(SystemExit) as done:
            main([str(each) for each in arguments])
        assert done.value.code == 0
        return capsys.readouterr().out

    monkeypatch.setenv("CDC_ASSETS_CONFIG", "a file that --lake has no need of")
    query = f"FROM {shop.database}.s ORDER BY id"
    for command in (
        ["sql", query],
        ["sql", query, "--as-of", shop.then],
        ["export", "file://out", "-t", f"{shop.database}_history.*"],
        ["dbt-sources"],
    ):
        alone = printed(*command, "--lake", shop.url.relative_to(Path.cwd()))
        assert alone == printed(*command, "-c", shop.config_file) != ""
    assert "not asked" in printed("status", "--lake", shop.url)


def test_ddl_needs_no_configuration_and_changes_no_setting(shop):
    shop.configure(lake={"timezone": "Pacific/Kiritimati", "keep_replaced": "3h"})
    shop.sync()
    remembered = shop.lake().root.get(READ_SETTINGS)
    statements = cdc_assets.ddl(lake=shop.url)
    assert statements == cdc_assets.ddl(shop.config_file) and len(statements) > 20
    assert shop.lake().root.get(READ_SETTINGS) == remembered
    assert open_alone(shop.url).keep_replaced == timedelta(hours=3)
