"""Encryption, a ready session, and S3's limit on keys."""

import boto3
import pytest

from cdc_assets.config.root import parse_config
from cdc_assets.storage.stores import with_aws_session
from cdc_assets.storage.stores.s3 import aws_client


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"server_side_encryption": "AES256"}, ("AES256", None)),
        ({"kms_key_id": "alias/lake"}, ("aws:kms", "alias/lake")),
    ],
)
def test_every_write_asks_for_encryption(s3, store_of, settings, expected):
    store, asked = store_of({"lake": {"url": s3.bucket(), "s3": settings}}), []

    def note(params, **_):
        asked.append((params.get("ServerSideEncryption"), params.get("SSEKMSKeyId")))

    for call in ("PutObject", "CopyObject"):
        store.client.meta.events.register(f"before-parameter-build.s3.{call}", note)
    store.write("a", b"1")
    store.move("a", "b")
    assert store.put_if_absent("c", b"2") and store.read("b") == b"1"
    assert len(asked) >= 3 and set(asked) == {expected}


def test_a_key_without_kms_is_refused(store_of):
    settings = {"server_side_encryption": "AES256", "kms_key_id": "alias/lake"}
    with pytest.raises(ValueError, match="aws:kms"):
        store_of({"lake": {"url": "s3://bucket", "s3": settings}})


def test_a_session_signs_for_s3_and_glue(s3, tmp_path):
    config = parse_config({"sources": {"main": "mysql://unused"}}, tmp_path)
    config = with_aws_session(config, boto3.Session("LAKEKEY", "test", region_name="us-east-1"))
    signatures = []
    for service, region, call in (("s3", None, "list_buckets"), ("glue", "eu-west-1", "get_jobs")):
        client = aws_client(service, config, region)
        client.meta.events.register(
            "before-send", lambda request, **_: signatures.append(request.headers["Authorization"])
        )
        getattr(client, call)()
    assert all(b"LAKEKEY" in each for each in signatures)
    assert b"/us-east-1/s3/" in signatures[0] and b"/eu-west-1/glue/" in signatures[1]


def test_a_path_too_long_for_s3_is_kept_under_its_first_folders(s3, store_of):
    store = store_of({"lake": {"url": f"{s3.bucket()}/lake"}})
    paths = [f"day/{'/'.join(['é' * 120] * 4)}/{last * 100}/file" for last in "ab"]
    for path in paths:
        store.write("staged", path.encode())
        store.move("staged", path)
    assert [store.read(path).decode() for path in paths] == paths
    keys = [
        each["Key"] for each in store.client.list_objects_v2(Bucket=store.authority)["Contents"]
    ]
    assert len(keys) == 2 and max(len(key.encode()) for key in keys) <= 1024
    store.remove("day")
    assert store.names("") == []
