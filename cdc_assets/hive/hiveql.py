"""Identifiers, literals and types in the SQL that Hive and Spark share."""

import re

from cdc_assets.config.lake import moments_as_text
from cdc_assets.errors import CdcError
from cdc_assets.model.types import MOMENTS, LakeType

_TYPES = {
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "text": "string",
    "datetime": "timestamp",
}
# Avro has no small integers, and Hive would take its microseconds for milliseconds.
_AVRO_TYPES = {"tinyint": "int", "smallint": "int", "timestamp": "bigint"}
# The server fills in ${...} even inside quotes, and beeline ends a statement at any semicolon.
_SPECIAL = re.compile(r"[\x00-\x1f\\';$]")


class StatementFailed(CdcError):
    """The server refused one statement. The session can go on."""


def literal(text: str) -> str:
    return "'" + _SPECIAL.sub(lambda found: f"\\{ord(found[0]):03o}", text) + "'"


def location(url: str) -> str:
    """Convert a store's URL to Hadoop's, which calls S3 s3a."""
    return re.sub("^s3://", "s3a://", url)


def hive_type(type: LakeType, timestamps: str, format: str = "parquet") -> str:
    """Return the type to declare for a column of the lake's files."""
    if type.name in MOMENTS and moments_as_text(timestamps, format):
        return "string"
    name = _TYPES.get(type.name, str(type))
    return _AVRO_TYPES.get(name, name) if format == "avro" else name
