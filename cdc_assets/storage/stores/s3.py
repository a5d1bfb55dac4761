"""A prefix in a bucket of S3, or of a look-alike that has conditional puts."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from cdc_assets.config import Config
from cdc_assets.config.lake import S3Settings
from cdc_assets.errors import CdcError, ConfigError, Denied, missing_extra
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores.objects import ObjectStore
from cdc_assets.storage.stores.remote import CONNECTIONS

try:
    import boto3
    import botocore.config
    from botocore import exceptions
except ImportError:
    raise missing_extra("A store on S3", "s3") from None

_PROBE = "_cdc_conditional_put"
_LOGIN = "Give them under lake.s3, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_BAD_LOGIN = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_AWS = re.compile(r"https?://[^/]*\.(amazonaws\.com|amazonaws\.com\.cn|api\.aws)(:\d+)?(/.*)?")
# A session may be shared, and cannot make two clients at once.
_making_client = threading.Lock()


def open_store(url: str, config: Config) -> "S3Store":
    return S3Store(url, config.lake.s3._client or aws_client("s3", config), config.lake.s3)


def aws_session(config: Config) -> Any:
    settings = config.lake.s3
    key, secret = settings.access_key_id, settings.secret_access_key
    return settings._session or boto3.Session(
        aws_access_key_id=key and key.get_secret_value(),
        aws_secret_access_key=secret and secret.get_secret_value(),
        profile_name=settings.profile,
    )


def aws_client(service: str, config: Config, region: str | None = None) -> Any:
    settings = config.lake.s3
    options = botocore.config.Config(
        connect_timeout=10,
        retries={"mode": "standard", "total_max_attempts": 4},
        max_pool_connections=CONNECTIONS,
        s3={"addressing_style": settings.addressing_style},
    )
    try:
        session = aws_session(config)
        endpoint = settings.endpoint_url if service == "s3" else None
        with _making_client:
            return session.client(
                service, region or settings.region, endpoint_url=endpoint, config=options
            )
    except (exceptions.BotoCoreError, ValueError) as error:
        raise ConfigError(f"{error}. Check lake.s3 and the AWS_* variables.") from None


def _code(error: BaseException) -> str:
    if isinstance(error, exceptions.ClientError):
        return str(error.response["Error"].get("Code"))
    return ""


def _transient(error: BaseException) -> bool:
    """Match the faults that boto3 does not retry: two puts at once, and a broken body."""
    broken = exceptions.ResponseStreamingError, exceptions.IncompleteReadError
    return isinstance(error, broken) or _code(error) == "ConditionalRequestConflict"


_retried = retry(
    retry=retry_if_exception(_transient),
    stop=stop_after_attempt(8),
    wait=wait_random_exponential(0.05),
    reraise=True,
)


class S3Store(ObjectStore):
    def __init__(self, url: str, client: Any, settings: S3Settings) -> None:
        super().__init__(url)
        self.client = client
        if not _AWS.fullmatch(client.meta.endpoint_url):
            # Over HTTPS boto3 puts its checksum in an aws-chunked body, which look-alikes refuse.
            client.meta.config.request_checksum_calculation = "when_required"
            client.meta.config.response_checksum_validation = "when_required"
        self._encryption: dict[str, str] = {}
        if settings.kms_key_id:
            self._encryption = {
                "ServerSideEncryption": "aws:kms",
                "SSEKMSKeyId": settings.kms_key_id,
            }
        if settings.server_side_encryption:
            self._encryption["ServerSideEncryption"] = settings.server_side_encryption
        self._probing = threading.Lock()
        self._conditional = False

    def read(self, path: str) -> bytes:
        with self._explained(path):
            return self._get(path)

    def read_range(self, path: str, start: int, end: int) -> bytes:
        with self._explained(path):
            return self._get(path, Range=f"bytes={start}-{end - 1}")

    def write(self, path: str, data: bytes | memoryview) -> None:
        with self._explained(path):
            self.client.put_object(**self._target(path), Body=bytes(data))

    replace = write

    def upload(self, path: str, file: Path) -> None:
        with self._explained(path), file.open("rb") as source:
            self.client.upload_fileobj(source, **self._object(path), ExtraArgs=self._encryption)

    def put_if_absent(self, path: str, data: bytes) -> bool:
        self.prepare_writes()
        with self._explained(path):
            # What is there may be ours: boto3 sends a put again when its answer is lost.
            return self._create(path, data) or self._get(path) == data

    def copy(self, source: str, target: str) -> None:
        with self._explained(target):
            self.client.copy_object(**self._target(target), CopySource=self._object(source))

    def remove(self, path: str) -> None:
        with self._explained(path):
            keys = [each["Key"] for page in self._pages(path) for each in page.get("Contents", ())]
            # One by one: many look-alikes refuse the checksum that boto3 puts on a bulk delete.
            at_once(self, self._delete, keys or [self.key(path)])

    def remove_file(self, path: str) -> None:
        with self._explained(path):
            self._delete(self.key(path))

    def names(self, path: str) -> list[str]:
        with self._explained(path):
            pages = list(self._pages(path, Delimiter="/"))
        keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        keys += [each["Prefix"][:-1] for page in pages for each in page.get("CommonPrefixes", ())]
        # Hadoop marks a folder with an object whose key ends in a slash.
        return [name for key in keys if (name := key.rpartition("/")[2])]

    def size(self, path: str) -> int:
        with self._explained(path):
            return int(self.client.head_object(**self._object(path))["ContentLength"])

    def _delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.authority, Key=key)

    def _object(self, path: str) -> dict[str, str]:
        return {"Bucket": self.authority, "Key": self.key(path)}

    def _target(self, path: str) -> dict[str, str]:
        return self._object(path) | self._encryption

    def _pages(self, folder: str, **options: str) -> Any:
        prefix = f"{self.key(folder)}/".lstrip("/")
        pages = self.client.get_paginator("list_objects_v2")
        return pages.paginate(Bucket=self.authority, Prefix=prefix, **options)

    @_retried
    def _get(self, path: str, **options: str) -> bytes:
        data: bytes = self.client.get_object(**self._object(path), **options)["Body"].read()
        return data

    @_retried
    def _create(self, path: str, data: bytes) -> bool:
        try:
            self.client.put_object(**self._target(path), Body=data, IfNoneMatch="*")
        except exceptions.ClientError as error:
            if _code(error) != "PreconditionFailed":
                raise
            return False
        return True

    def prepare_writes(self) -> None:
        with self._probing, self._explained(_PROBE):
            # The probe stays, so this is one call for all runs but the first.
            if not self._conditional and self._create(_PROBE, b"") and self._create(_PROBE, b""):
                raise self._unconditional("ignores")
            self._conditional = True

    def _unconditional(self, verb: str) -> CdcError:
        return CdcError(
            f"The server of {self.url()} {verb} conditional puts (If-None-Match), so two runs "
            "could overwrite each other's commits. Upgrade it, or use another store."
        )

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            message = error.response["Error"].get("Message")
            raise self._refusal(path, _code(error), message) from None
        except exceptions.NoCredentialsError:
            raise CdcError(f"There are no AWS credentials for {self.url()}. {_LOGIN}") from None
        except exceptions.ParamValidationError:
            raise ConfigError(f"{self.url()} does not name a valid bucket.") from None
        except exceptions.BotoCoreError as error:
            raise CdcError(
                f"{self.url(path)}: {error}. Check lake.s3.endpoint_url and the network, and run "
                "again: nothing is lost."
            ) from None

    def _refusal(self, path: str, code: str, message: str | None) -> Exception:
        found = f"{self.url(path)}: {code}: {(message or 'refused').rstrip('.')}."
        if code in ("NoSuchKey", "404"):
            return FileNotFoundError(self.url(path))
        if code == "NoSuchBucket":
            return CdcError(f"There is no bucket {self.authority}. Create it, or correct the URL.")
        if code in _BAD_LOGIN:
            return CdcError(f"{found} The AWS credentials are wrong or have expired. {_LOGIN}")
        if code in ("AccessDenied", "AllAccessDisabled", "403"):
            return Denied(
                f"{found} Allow s3:ListBucket on the bucket, and s3:GetObject, s3:PutObject and "
                f"s3:DeleteObject on {self.url('*')}. With KMS, allow kms:GenerateDataKey and "
                "kms:Decrypt. If a bucket policy demands it, set lake.s3.server_side_encryption."
            )
        if code == "NotImplemented" and path == _PROBE:
            return self._unconditional("does not have")
        return CdcError(f"{found} Run again once the store has recovered: nothing is lost.")
