"""Settings of the lake, its stores, its catalog and Kerberos."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr, model_validator

from cdc_assets.config.base import (
    Duration,
    LocalPath,
    LowerCase,
    Names,
    Section,
    StoreUrl,
    TimeZone,
)
from cdc_assets.config.clouds import AzureSettings, GcsSettings
from cdc_assets.config.hive import HiveUrl, parse_hive_url
from cdc_assets.config.iceberg import REST_SCHEMES, RestSettings, check_rest_url


class S3Settings(Section):
    """How to reach S3. What is left out comes from boto3's own variables, files and roles."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: SecretStr | None = None
    secret_access_key: SecretStr | None = None
    addressing_style: Annotated[Literal["auto", "path", "virtual"], LowerCase] = "auto"
    # Left out: the bucket's default, or aws:kms if there is a key.
    server_side_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    kms_key_id: str | None = None
    # A ready boto3 client for S3, which takes the place of the endpoint and the credentials.
    _client: Any = PrivateAttr(None)
    # A ready boto3 session, which takes the place of the credentials, for S3 and for Glue.
    _session: Any = PrivateAttr(None)

    @model_validator(mode="after")
    def _key_needs_kms(self) -> Self:
        if self.kms_key_id and self.server_side_encryption == "AES256":
            raise ValueError("kms_key_id goes with server_side_encryption: aws:kms, not AES256")
        return self


class HdfsSettings(Section):
    # The folder of core-site.xml and hdfs-site.xml. Left out: $HADOOP_CONF_DIR, and so on.
    conf_dir: LocalPath | None = None
    # HttpFS or Knox, to be called in place of the NameNodes.
    gateway: Names = ()
    user: str | None = None
    password: SecretStr | None = None
    ca: LocalPath | None = None
    # How long a server may be silent, and how long a failover is waited for.
    timeout: Duration = Field(default=timedelta(minutes=1), gt=timedelta(0))


# How Parquet files hold times: see `cdc_assets.lake.formats.parquet`.
Timestamps = Literal["micros", "micros_ntz", "int96", "int96_utc", "text"]


def moments_as_text(timestamps: str, format: str) -> bool:
    """Tell whether files of this format hold their dates and times as text."""
    # Hive shifts Avro's old dates and misreads its microseconds, and Avro has no INT96.
    return timestamps == "text" or (format == "avro" and timestamps != "micros")


class IcebergSettings(Section):
    # With rewrite, a merge writes whole ranges, for readers that apply no delete files.
    deletes: Annotated[Literal["position", "rewrite"], LowerCase] = "position"


class LakeSettings(Section):
    url: StoreUrl = Field("./lake", validate_default=True)
    format: Annotated[Literal["parquet", "avro"], LowerCase] = "parquet"
    timezone: TimeZone = "UTC"
    timestamps: Annotated[Timestamps | None, LowerCase] = None
    # Of text in Parquet files. Left out: zstd, or snappy in a lake for Hive.
    compression: Annotated[Literal["zstd", "snappy"] | None, LowerCase] = None
    # How long replaced files, and so Iceberg's older snapshots, are kept. Left out: 15 minutes.
    keep_replaced: Duration | None = Field(default=None, ge=timedelta(0))
    iceberg: IcebergSettings = Field(default_factory=IcebergSettings)
    # These serve the sinks' stores too.
    s3: S3Settings = Field(default_factory=S3Settings)
    hdfs: HdfsSettings = Field(default_factory=HdfsSettings)
    gcs: GcsSettings = Field(default_factory=GcsSettings)
    azure: AzureSettings = Field(default_factory=AzureSettings)


def _catalog_kind(url: SecretStr) -> Literal["hive", "glue", "rest"]:
    scheme = url.get_secret_value().partition("://")[0].lower()
    if scheme in REST_SCHEMES:
        return "rest"
    return "glue" if scheme == "glue" else "hive"


def _catalog_url(url: SecretStr) -> SecretStr:
    if _catalog_kind(url) == "hive":
        parse_hive_url(url)
    elif _catalog_kind(url) == "rest":
        check_rest_url(url.get_secret_value())
    return url


def _prefix(text: str) -> str:
    if not re.fullmatch(r"([a-z][a-z0-9_]{0,15})?", text):
        raise ValueError("a prefix is a letter and up to 15 more letters, digits or _, as in ods_")
    return text


class CatalogSettings(RestSettings):
    url: Annotated[SecretStr, AfterValidator(_catalog_url)]
    # Put before the name of each database.
    prefix: Annotated[str, LowerCase, AfterValidator(_prefix)] = ""
    # Whether a lake is refused if a hive:// server would show its times changed.
    check_timestamps: bool = True

    @model_validator(mode="after")
    def _refuse_unused_logins(self) -> Self:
        given = sorted(self.model_fields_set & RestSettings.model_fields.keys())
        if given and self.kind != "rest":
            raise ValueError(f"{given[0]} is only for an iceberg+https:// catalog")
        return self

    @property
    def kind(self) -> Literal["hive", "glue", "rest"]:
        return _catalog_kind(self.url)

    @property
    def hive_url(self) -> HiveUrl:
        return parse_hive_url(self.url)


class KerberosSettings(Section):
    principal: str
    # Left out: the ticket that kinit got.
    keytab: LocalPath | None = None
