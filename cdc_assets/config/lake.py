"""Settings of the lake, its stores, its catalog and Kerberos."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr

from cdc_assets.config.base import (
    Duration,
    LocalPath,
    LowerCase,
    Names,
    Section,
    StoreUrl,
    TimeZone,
)
from cdc_assets.config.hive import parse_hive_url


class S3Settings(Section):
    """How to reach S3. What is left out comes from boto3's own variables, files and roles."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: SecretStr | None = None
    secret_access_key: SecretStr | None = None
    addressing_style: Annotated[Literal["auto", "path", "virtual"], LowerCase] = "auto"
    # A ready boto3 client, which takes the place of all the above.
    _client: Any = PrivateAttr(None)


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


class LakeSettings(Section):
    url: StoreUrl = Field("./lake", validate_default=True)
    format: Annotated[Literal["parquet", "avro"], LowerCase] = "parquet"
    timezone: TimeZone = "UTC"
    timestamps: Annotated[Literal["micros", "int96", "text"] | None, LowerCase] = None
    # These serve the sinks' stores too.
    s3: S3Settings = Field(default_factory=S3Settings)
    hdfs: HdfsSettings = Field(default_factory=HdfsSettings)


def _catalog_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().lower().startswith("glue://"):
        parse_hive_url(url)
    return url


def _prefix(text: str) -> str:
    if not re.fullmatch(r"([a-z][a-z0-9_]{0,15})?", text):
        raise ValueError("a prefix is a letter and up to 15 more letters, digits or _, as in ods_")
    return text


class CatalogSettings(Section):
    url: Annotated[SecretStr, AfterValidator(_catalog_url)]
    # Put before the name of each database.
    prefix: Annotated[str, LowerCase, AfterValidator(_prefix)] = ""


class KerberosSettings(Section):
    principal: str
    # Left out: the ticket that kinit got.
    keytab: LocalPath | None = None
