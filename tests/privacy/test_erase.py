import subprocess
import sys
import tempfile
from functools import partial

import pytest

import cdc_assets
from cdc_assets.cli import main
from cdc_assets.engines import DuckDB
from cdc_assets.errors import CdcError, ConfigError, StepFailed
from cdc_assets.steps import leftovers
from cdc_assets.steps.capture import capture
from cdc_assets.steps.erase import erase
from cdc_assets.steps.sync import sync
from cdc_assets.steps.upkeep import upkeep
from cdc_assets.storage import old_versions
from cdc_assets.storage.temporary import _prefix
from tests.kafka.downstream import canal
from tests.lakes import files_holding, succeeded
from tests.privacy.overlapping import at_each_write, interrupted
from tests.privacy.test_privacy import PEPPER, digest
from tests.sinks.hudi_readers import SINK, assert_hudi_equal

USERS = """
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), v INT);
    INSERT INTO users VALUES (1, 'ann@', 0), (7, 'gone@', 0);
"""
HOLD_A_FOLDER = """
import pathlib, sys
from cdc_assets.storage.temporary import TemporaryFolder
folder = TemporaryFolder(sys.argv[1])
pathlib.Path(folder.name, "rows").write_text("gone@")
print(flush=True)
sys.stdin.read()
"""


def erasing(pipeline, *keys, **options):
    return cdc_assets.erase(f"{pipeline.database}.users", keys, pipeline.config_file, **options)


def settle(pipeline, **settings):
    pipeline.configure(tables={f"{pipeline.database}.users": settings}, hash_key=PEPPER)


def assert_right(pipeline):
    pipeline.check()
    valid = "SELECT id, v FROM {db}_history.users WHERE _cdc_valid_to IS NULL ORDER BY id"
    assert pipeline.query(valid) == pipeline.run("SELECT id, v FROM users ORDER BY id")


@pytest.fixture
def aged(pipeline, clock):
    """Has a row that was deleted today, and days that retention has yet to remove."""
    settle(pipeline, daily=True, history=True, retention="1d")
    pipeline.check(USERS)
    for days in (0, 2):
        clock.advance(days=days)
        pipeline.check("UPDATE users SET v = v + 1")
    clock.advance(days=1)
    pipeline.check("DELETE FROM users WHERE id = 7")
    return pipeline


def test_erase_is_complete_wherever_retention_overtakes_it(aged):
    compact = partial(cdc_assets.compact, aged.config_file)
    for error in at_each_write(aged, partial(erasing, aged, 7), compact, step=13):
        assert error is None
        assert files_holding(aged.folder, "gone@") == []
    assert_right(aged)


def test_a_compaction_that_erase_overtakes_neither_fails_nor_brings_the_row_back(aged):
    compact = partial(cdc_assets.compact, aged.config_file)
    for error in at_each_write(aged, compact, partial(erasing, aged, 7), step=5):
        assert error is None
        assert files_holding(aged.folder, "gone@") == []
    assert_right(aged)


def test_a_run_that_listed_the_files_before_an_erase_does_not_take_them_for_damaged(aged, clock):
    aged.run("UPDATE users SET v = 9")
    clock.advance(days=1)
    older = aged.lake()
    capture(older, "main")
    tables = older.tables()
    erasing(aged, 7)
    for _, outcomes in upkeep(older, tables):
        succeeded(outcomes)
    assert files_holding(aged.folder, "gone@") == []
    assert_right(aged)


@pytest.mark.parametrize(
    ("command", "among_many"),
    [(cdc_assets.sync, False), (cdc_assets.sync, True), (cdc_assets.compact, False)],
)
def test_a_run_that_forget_overtakes_leaves_no_file(aged, command, among_many, monkeypatch):
    if among_many:
        monkeypatch.setattr("cdc_assets.lake.lake._FEW_TABLES", 0)
    aged.run("UPDATE users SET v = 9")
    capture(aged.lake(), "main")
    aged.configure({"exclude": ["*.users"]})
    capture(aged.lake(), "main")
    forget = partial(cdc_assets.forget, f"{aged.database}.users", aged.config_file)
    for error in at_each_write(aged, partial(command, aged.config_file), forget):
        assert error is None
        assert list(aged.folder.glob("lake/**/*users*")) == []


def test_a_table_that_is_made_again_after_forget_keeps_no_deleted_rows(pipeline):
    settle(pipeline, deletes="keep")
    pipeline.check(USERS)
    pipeline.check("DROP TABLE users")
    cdc_assets.forget(f"{pipeline.database}.users", pipeline.config_file)
    settle(pipeline)
    pipeline.check(USERS)
    pipeline.check("DELETE FROM users WHERE id = 7")


def test_a_row_that_mysql_still_has_is_refused(pipeline):
    pipeline.check(USERS)
    for options in ({}, {"dry_run": True}):
        with pytest.raises(CdcError, match=r"MySQL still has such a row.*--past-only"):
            erasing(pipeline, 7, 8, **options)
    pipeline.assert_equal()
    pipeline.run("SET sql_log_bin = 0;\nDELETE FROM users WHERE id = 1;\nSET sql_log_bin = 1")
    with pytest.raises(CdcError, match="does not show those rows"):
        erasing(pipeline, 1)
    # The delete that no sync has read yet has the values too.
    pipeline.run("DELETE FROM users")
    erasing(pipeline, 7)
    pipeline.sync()
    assert files_holding(pipeline.folder, "gone@") == []


def test_a_row_that_comes_back_during_the_erase_is_not_lost(pipeline):
    pipeline.check(USERS)
    pipeline.check("DELETE FROM users WHERE id = 7")
    insert = partial(pipeline.check, "INSERT INTO users VALUES (7, 'new@', 0)")
    error, _ = interrupted(partial(erasing, pipeline, 7), insert, lambda path: "archive" in path)
    assert "again while it was erased" in str(error)
    pipeline.check()
    assert files_holding(pipeline.folder, "gone@") == []


@pytest.mark.parametrize("settings", [{}, {"deletes": "keep", "partition_by": "v"}])
def test_past_only_keeps_just_the_current_version(pipeline, clock, settings):
    settle(pipeline, daily=True, history=True, **settings)
    pipeline.configure(sinks={"hudi": SINK})
    pipeline.run(USERS + "INSERT INTO users VALUES (8, 'gone@', 0), (9, 'same@', 0)")
    pipeline.sync()
    clock.advance(days=1)
    pipeline.run("""
        SET binlog_row_image = MINIMAL;
        UPDATE users SET email = 'new@' WHERE id = 7;
        DELETE FROM users WHERE id = 8;
    """)
    pipeline.sync()
    erased = erasing(pipeline, 7, 8, 9, past_only=True)
    assert (erased.keys, erased.still_current) == (3, 2)
    assert files_holding(pipeline.folder, "gone@") == []
    rows = pipeline.run("SELECT * FROM users ORDER BY id")
    for layer in ("", "_history"):
        assert pipeline.query(f"SELECT id, email, v FROM {{db}}{layer}.users ORDER BY id") == rows
    changes = "SELECT _cdc_op, _cdc_repair, email FROM {db}_changes.users ORDER BY id"
    assert pipeline.query(changes) == [("insert", True, "new@"), ("insert", True, "same@")]
    assert sync(pipeline.lake()).faults == []
    assert_hudi_equal(pipeline)
    assert not any(each.differing for each in cdc_assets.verify(pipeline.config_file))


@pytest.mark.parametrize("masks", [{}, {"hash": "id"}])
def test_where_erases_every_version_of_the_rows_that_ever_met_it(pipeline, masks, capsys):
    settle(pipeline, history=True, **masks)
    pipeline.run(USERS)
    pipeline.sync()
    pipeline.run("UPDATE users SET email = 'later@' WHERE id = 7")
    pipeline.run("ALTER TABLE users RENAME COLUMN email TO mail")
    with pytest.raises(CdcError, match="MySQL still has"):
        erasing(pipeline, where="mail = 'gone@'")
    for condition in ("email = 'gone@'", "TRUE; SELECT 1", ""):
        with pytest.raises(ConfigError, match="condition does not fit"):
            erasing(pipeline, where=condition)
    for keys, options in (((), {}), ((7,), {"where": "TRUE"})):
        with pytest.raises(ConfigError, match="either by their keys or"):
            erasing(pipeline, *keys, **options)
    pipeline.run("DELETE FROM users WHERE id = 7")
    pipeline.sync()

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in pipeline.folder.rglob("*")}

    command = ["erase", f"{pipeline.database}.users", "--where", "mail = 'gone@'"]
    before, said = contents(), []
    for options in (["--dry-run"], []):
        assert contents() == before
        with pytest.raises(SystemExit) as ended:
            main([*command, "--config", str(pipeline.config_file), *options])
        assert not ended.value.code
        said.append(capsys.readouterr().out)
    assert said[0].replace("Would erase", "Erased") == said[1] and "for 1 key" in said[1]
    assert files_holding(pipeline.folder, "gone@", "later@", digest("7")) == []
    assert pipeline.query("SELECT mail FROM {db}.users") == [("ann@",)]


def test_erase_reaches_what_killed_runs_left_and_names_what_is_in_use(
    pipeline, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(leftovers, "WAIT_SECONDS", 0.2)
    pipeline.check(USERS)
    pipeline.check("DELETE FROM users WHERE id = 7")
    lake, log = pipeline.lake(), f"_cdc/tables/{pipeline.database}.users/current"
    with DuckDB(lake):
        assert len(list(tmp_path.glob(f"{_prefix(lake.store.url())}*"))) == 1
    staged = lake.log(log).begin().scratch(), lake.source("main").log.begin().scratch()
    for path in (staged[0], f"{log}/.draft", "_cdc/scratch/1-a/0/part", staged[1]):
        lake.store.write(path, b"gone@")
    command = [sys.executable, "-c", HOLD_A_FOLDER, lake.store.url()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        error, _ = interrupted(partial(erasing, pipeline, 7), None, lambda path: False)
        [left] = files_holding(tmp_path, "gone@")
        assert isinstance(error, StepFailed) and left.partition("/")[0] in str(error)
        holder.kill()
    assert [erasing(pipeline, 7).resumed for _ in range(2)] == [True, False]
    assert files_holding(tmp_path, "gone@") == []


def test_old_versions_in_a_bucket_are_removed_or_named(pipeline, s3, monkeypatch):
    from botocore.exceptions import ClientError

    url, client = s3.bucket(), s3.client()
    bucket = {"Bucket": url.removeprefix("s3://")}
    client.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    for body in (b"theirs", b"new"):
        client.put_object(**bucket, Key="lake/other", Body=body)

    def holding(value):
        for each in client.list_object_versions(**bucket)["Versions"]:
            version = {"Key": each["Key"], "VersionId": each["VersionId"]}
            if value in client.get_object(**bucket, **version)["Body"].read():
                return True
        return False

    def denied(*_):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, "ListObjectVersions")

    pipeline.configure(lake={"url": f"{url}/lake"})
    pipeline.check(USERS)
    pipeline.run("DELETE FROM users WHERE id = 7")
    with monkeypatch.context() as patch:
        patch.setattr(old_versions, "_old_versions", denied)
        with pytest.raises(StepFailed, match=rf"old versions.*{url}/lake/.*ListBucketVersions"):
            erasing(pipeline, 7)
        unversioned = cdc_assets.storage.stores.open_store(s3.bucket(), pipeline.lake().config)
        old_versions.remove_old_versions(unversioned, ["lake"])
    assert holding(b"gone@")
    erase(pipeline.lake(), f"{pipeline.database}.users", ["7"])
    assert not holding(b"gone@")
    pipeline.check("DROP TABLE users")
    cdc_assets.forget(f"{pipeline.database}.users", pipeline.config_file)
    assert not holding(b"ann@") and holding(b"theirs")


def test_a_topic_with_no_server_to_ask_is_erased_as_told(source):
    topic, text = source("canal-json"), {"who": "text"}
    topic.sync(canal("INSERT", {"id": 1, "who": "gone@"}, {"id": 2, "who": "gone@"}, types=text))
    topic.send(canal("UPDATE", {"id": 2, "who": "new@"}, old=[{"who": "gone@"}], types=text))
    assert erase(topic.lake(), "shop.items", ["2"], past_only=True).still_current == 1
    erase(topic.lake(), "shop.items", ["1"])
    topic.sync()
    assert topic.rows() == [(2, "new@")]
    assert files_holding(topic.config_file.parent, "gone@") == []


def test_a_sync_that_erase_overtakes_leaves_the_key_in_no_bound(pipeline):
    pipeline.run("CREATE TABLE users (email VARCHAR(20) PRIMARY KEY)")
    pipeline.check("INSERT INTO users VALUES ('a-gone@'), ('b@')")
    pipeline.run("INSERT INTO users VALUES ('c@');\nDELETE FROM users WHERE email = 'a-gone@'")
    command = partial(cdc_assets.sync, pipeline.config_file)
    for error in at_each_write(pipeline, command, partial(erasing, pipeline, "a-gone@"), step=2):
        assert error is None
        assert files_holding(pipeline.folder, "a-gone@") == []
    pipeline.check()
