import pytest

import cdc_assets
from cdc_assets.config import load_config
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake, mask_settings
from cdc_assets.lake.settings_fence import SettingsChanged
from cdc_assets.steps.capture import capture
from cdc_assets.steps.merge import merge
from cdc_assets.steps.snapshot import snapshot
from cdc_assets.steps.sync import sync
from cdc_assets.storage.stores.local import LocalStore
from tests.lakes import files_holding
from tests.privacy.overlapping import at_each_write, interrupted
from tests.privacy.test_privacy import PEPPER, USERS, confirm, digest, mask


@pytest.mark.parametrize("adopt", [confirm, lambda pipeline: pipeline.lake()])
def test_an_older_run_does_not_store_a_column_that_was_masked_before_it_existed(pipeline, adopt):
    pipeline.check(USERS)
    older = pipeline.lake()
    mask(pipeline, drop="password", allow_missing=True)
    adopt(pipeline)
    pipeline.run("ALTER TABLE users ADD password TEXT;\nUPDATE users SET password = 'hunter2'")
    with pytest.raises(SettingsChanged, match="Run it again"):
        sync(older)
    pipeline.sync()
    assert files_holding(pipeline.folder, "hunter2") == []


def test_a_column_stored_just_before_the_fence_stops_the_next_run(pipeline):
    pipeline.check(USERS)
    older = pipeline.lake()
    mask(pipeline, drop="password", allow_missing=True)
    pipeline.run("ALTER TABLE users ADD password TEXT;\nUPDATE users SET password = 'hunter2'")
    error, _ = interrupted(pipeline.lake, lambda: sync(older), lambda path: True)
    assert "password is plain and would be dropped" in str(error)
    with pytest.raises(ConfigError, match="confirm-masks"):
        pipeline.sync()
    confirm(pipeline)
    assert files_holding(pipeline.folder, "hunter2") == []


@pytest.mark.parametrize("from_file", [False, True])
def test_a_sync_that_a_new_mask_overtakes_leaves_no_value(pipeline, from_file):
    mask(pipeline, history=True)
    pipeline.check(USERS)
    pipeline.run("UPDATE users SET email = 'secret-2', city = 'Rome'")
    config = pipeline.config_file if from_file else load_config(pipeline.config_file)

    def confirmed():
        mask(pipeline, history=True, drop=["email", "pin"])
        confirm(pipeline)

    for error in at_each_write(pipeline, lambda: cdc_assets.sync(config), confirmed, step=3):
        assert error is None or (not from_file and "while this run was under way" in str(error))
        assert files_holding(pipeline.folder, "secret-") == []
        pipeline.sync()
        assert pipeline.query("FROM {db}.users") == [(1, "Rome")]


def test_a_run_whose_file_lacks_the_change_does_not_start_again(pipeline):
    pipeline.check(USERS)
    pipeline.run("UPDATE users SET city = 'Rome'")
    other = pipeline.config_file.with_name("other.yaml")
    other.write_text(pipeline.config_file.read_text())
    mask(pipeline, drop="password", allow_missing=True)
    error, _ = interrupted(lambda: cdc_assets.sync(other), pipeline.lake, lambda path: True)
    assert isinstance(error, SettingsChanged)


def test_a_snapshot_under_the_old_hash_key_is_neither_published_nor_left(pipeline):
    mask(pipeline, hash="email")
    pipeline.run(USERS)
    older = pipeline.lake()
    capture(older, "main")

    def confirmed():
        mask(pipeline, key="salt" * 8, hash="email")
        confirm(pipeline)

    interrupted(lambda: snapshot(older, older.tables()), confirmed, lambda path: True)
    # By now it has read the request that was made for the new key.
    for step in (snapshot, merge):
        with pytest.raises(SettingsChanged):
            step(older, older.tables())
    pipeline.sync()
    assert files_holding(pipeline.folder, digest("secret-1")) == []
    assert pipeline.query("SELECT email FROM {db}.users") == [(digest("secret-1", "salt" * 8),)]


def test_the_fence_reads_nothing_in_an_ordinary_sync(pipeline, monkeypatch):
    mask(pipeline, hash="email")
    pipeline.run(USERS)
    pipeline.sync()
    pipeline.run("UPDATE users SET city = 'Rome'")
    lake, paths, read = pipeline.lake(), [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda *each: paths.append(each[1]) or read(*each))
    sync(lake)
    assert paths and not [path for path in paths if path.startswith("_cdc/lake/")]


@pytest.mark.parametrize(
    "change", ["DROP pin", "RENAME COLUMN pin TO code", "CHANGE pin code VARBINARY(30)"]
)
def test_a_new_mask_reaches_a_column_that_had_that_name(pipeline, change):
    pipeline.check(USERS)
    pipeline.check(f"ALTER TABLE users {change}")
    mask(pipeline, drop="pin")
    with pytest.raises(ConfigError, match="is plain and would be dropped"):
        pipeline.sync()
    confirm(pipeline)
    pipeline.sync()
    assert files_holding(pipeline.folder, "secret-pin") == []
    assert pipeline.query("FROM {db}.users") == [(1, "secret-1", "Oslo")]


def test_a_short_hash_key_is_refused_unless_the_lake_has_it(pipeline, monkeypatch):
    pipeline.run(USERS)
    mask(pipeline, hash="email", key="k" * 31)
    with pytest.raises(ConfigError, match=r"fewer than 32.*openssl rand"):
        pipeline.sync()
    assert not Lake(load_config(pipeline.config_file)).exists
    with monkeypatch.context() as patch:
        patch.setattr(mask_settings, "_SHORTEST_KEY", 0)
        pipeline.sync()
    mask(pipeline, hash="email", drop="pin", key="k" * 31)
    confirm(pipeline)
    pipeline.sync()
    mask(pipeline, hash="email", drop="pin", key="j" * 31)
    for command in (pipeline.sync, lambda: confirm(pipeline)):
        with pytest.raises(ConfigError, match="fewer than 32"):
            command()
    mask(pipeline, hash="email", drop="pin", key=PEPPER)
    confirm(pipeline)
    pipeline.sync()
    assert pipeline.query("SELECT email FROM {db}.users") == [(digest("secret-1"),)]


def test_the_first_mask_reaches_the_dead_letters(source):
    topic = source("json", table="shop.items")
    topic.sync({"id": 1}, '{"pin": "secret-pin", ', faults=1)
    topic.configure({"tables": {"shop.items": {"drop": "pin", "allow_missing": True}}})
    with pytest.raises(ConfigError, match="bus keeps unreadable messages in plain"):
        topic.sync()
    confirm(topic)
    topic.sync(faults=1)
    assert files_holding(topic.config_file.parent, "secret-pin") == []


def test_an_older_run_does_not_undo_a_change_of_partitions(pipeline):
    pipeline.check(USERS)
    older = pipeline.lake()
    older.tables()
    pipeline.configure(tables={"*.users": {"partition_by": "city"}})
    pipeline.sync()
    assert sync(older).faults == []
    assert pipeline.table("users").partition_by == ("city",)
