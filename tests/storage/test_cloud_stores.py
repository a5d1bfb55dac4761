"""Lakes on Google Cloud Storage, Azure and MinIO, beyond the contract of every store."""

import base64
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from azure.storage.blob import BlobProperties, generate_container_sas

import cdc_assets
from cdc_assets.errors import CdcError, ConfigError, Denied, StepFailed
from cdc_assets.storage.old_versions import remove_old_versions, require_no_old_versions
from cdc_assets.storage.stores.check import check_store
from cdc_assets.storage.stores.local import LocalStore
from tests.pipeline import assert_equals_source
from tests.servers.hadoop_fixtures import OBJECT_STORES

USERS = """
CREATE TABLE users (id INT PRIMARY KEY, email TEXT);
INSERT INTO users VALUES (1, 'stays@example.com'), (7, 'gone@example.com');
"""


@pytest.mark.parametrize("anywhere", OBJECT_STORES, indirect=True)
def test_a_lake_follows_mysql_and_erases(pipeline_on, mysql, anywhere):
    pipeline = pipeline_on(mysql, **anywhere)
    pipeline.check(USERS)
    pipeline.check("DELETE FROM users WHERE id = 7;\nALTER TABLE users ADD n INT DEFAULT 3")
    cdc_assets.erase(f"{pipeline.database}.users", ["7"], pipeline.config_file)
    assert pipeline.query("FROM {db}_changes.users WHERE id = 7") == []
    pipeline.check("UPDATE users SET n = 4")


@pytest.mark.system
def test_a_reader_on_azure_needs_only_a_token_to_read(
    pipeline_on, mysql, azure, store_of, monkeypatch
):
    lake = azure.lake("only-read")
    pipeline = pipeline_on(mysql, lake=lake)
    pipeline.check(USERS)
    expiry = datetime.now(UTC) + timedelta(hours=1)
    token = generate_container_sas(
        azure.account, "only-read", azure.key, permission="rl", expiry=expiry
    )
    text = (
        f"AccountName={azure.account};BlobEndpoint={azure.endpoint};SharedAccessSignature={token}"
    )
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    rows = cdc_assets.read(f"{pipeline.database}.users", lake=lake["url"])
    assert_equals_source(rows, mysql, pipeline.database, "users")
    with pytest.raises(Denied, match="Storage Blob Data Contributor") as refused:
        store_of({"lake": {"url": lake["url"]}}).write("file", b"")
    assert "sig=" not in str(refused.value)


@pytest.mark.system
def test_erase_removes_the_old_generations_on_gcs(pipeline_on, mysql, gcs, store_of, monkeypatch):
    lake = gcs.lake(versioned=True)
    bucket, store = gcs.client().bucket(lake["url"].split("/")[2]), store_of({"lake": lake})

    def holding(value):
        # The emulator's own links lead to the current generation.
        listed = bucket.list_blobs(versions="true")
        versions = (bucket.blob(each.name, generation=each.generation) for each in listed)
        return any(value in each.download_as_bytes() for each in versions)

    for body in (b"theirs", b"new"):
        store.write("other", body)
    pipeline = pipeline_on(mysql, lake=lake)
    pipeline.check(USERS)
    pipeline.check("DELETE FROM users WHERE id = 7")
    erasing = (f"{pipeline.database}.users", ["7"], pipeline.config_file)
    with monkeypatch.context() as patch:
        patch.setattr(type(store), "remove_old_versions", lambda *_: None)
        with pytest.raises(StepFailed, match=f"old versions.*{lake['url']}"):
            cdc_assets.erase(*erasing)
    assert holding(b"gone@")
    cdc_assets.erase(*erasing)
    assert not holding(b"gone@") and holding(b"theirs")
    pipeline.check()
    with pytest.raises(CdcError, match="old versions"):
        require_no_old_versions(store)


@pytest.mark.system
def test_snapshots_on_azure_are_old_versions(azure, store_of):
    store = store_of({"lake": azure.lake("snapshots")})
    container = azure.container("snapshots")
    for name in ("t/replaced", "t/removed", "other"):
        store.write(name, b"old")
        container.get_blob_client(store.key(name)).create_snapshot()
    store.replace("t/replaced", b"new")
    store.remove("t/removed")
    remove_old_versions(store, ["t"])
    left = [(each.name, bool(each.snapshot)) for each in container.list_blobs(include="snapshots")]
    expected = [("other", False), ("other", True), ("t/replaced", False)]
    assert sorted(left) == [(store.key(name), old) for name, old in expected]
    with pytest.raises(CdcError, match="old versions"):
        require_no_old_versions(store)


AZURE = {
    "url": "abfss://lake@test.dfs.core.windows.net/a",
    "azure": {"endpoint_url": "http://127.0.0.1:1/test", "account_key": "ZHVtbXk="},
}
GCS = {"url": "gs://lake/a", "gcs": {"endpoint_url": "http://127.0.0.1:1", "access_token": "dummy"}}


def test_azures_versions_are_removed_and_what_is_soft_deleted_is_named(store_of):
    """Azurite has neither versions nor soft delete, so the container is a mock."""

    def blob(**fields):
        made = BlobProperties(name="a/t/file")
        vars(made).update(fields)
        return made

    def delete_blob(version_id):
        blobs.remove(next(each for each in blobs if each.version_id == version_id))

    store = store_of({"lake": AZURE})
    blobs = [blob(version_id="1"), blob(version_id="2", is_current_version=True)]
    store._container = SimpleNamespace(
        list_blobs=lambda *_: blobs,
        get_blob_client=lambda *_: SimpleNamespace(delete_blob=delete_blob),
    )
    remove_old_versions(store, ["t"])
    assert [each.version_id for each in blobs] == ["2"]
    blobs.append(blob(deleted=True))
    with pytest.raises(CdcError, match=r"windows.net/a/t\..*Soft-deleted"):
        remove_old_versions(store, ["t"])


def test_what_gcs_has_soft_deleted_is_named(store_of):
    """fake-gcs-server has no soft delete, so the bucket is a mock."""
    store, deleted = store_of({"lake": GCS}), SimpleNamespace(soft_delete_time=datetime.now(UTC))
    store._bucket = SimpleNamespace(
        list_blobs=lambda prefix, soft_deleted=False, **_: (
            [deleted] if soft_deleted and prefix == "a/t/" else []
        )
    )
    with pytest.raises(CdcError, match=r"under gs://lake/a/t\..*--clear-soft-delete"):
        remove_old_versions(store, ["clean", "t"])


@pytest.mark.system
def test_a_missing_bucket_or_a_wrong_key_is_no_missing_file(azure, gcs, store_of):
    for lake in (azure.lake(), gcs.lake()):
        missing = store_of({"lake": lake | {"url": lake["url"].replace("bucket-", "no-")}})
        with pytest.raises(CdcError, match=r"There is no (bucket|container) no-"):
            missing.names("")
    lake = azure.lake()
    lake["azure"]["account_key"] = base64.b64encode(b"another key").decode()
    with pytest.raises(CdcError, match="key"):
        store_of({"lake": lake}).exists("file")


@pytest.mark.parametrize(
    ("lake", "fix"),
    [
        (AZURE | {"url": "abfss://test.dfs.core.windows.net/a"}, "container@account"),
        (AZURE | {"url": f"{AZURE['url']}?sig=secret"}, "goes under lake.azure"),
        (GCS | {"url": "gs:///a"}, "names no bucket"),
        (GCS | {"gcs": {"credentials_file": "missing.json"}}, "service account's key"),
    ],
)
def test_bad_settings_are_refused_with_their_fix(store_of, lake, fix):
    with pytest.raises(ConfigError, match=fix) as refused:
        store_of({"lake": lake})
    assert "secret" not in str(refused.value)


def test_doctor_finds_a_put_that_only_looks_before_it_writes(tmp_path):
    class Careless(LocalStore):
        def put_if_absent(self, path, data):
            if self.exists(path):
                return False
            # As over a network, the others look before this one has written.
            together.wait(10)
            self.replace(path, data)
            return True

    together = threading.Barrier(8)
    with pytest.raises(CdcError, match="lets two writers create one file"):
        check_store(Careless(tmp_path))
