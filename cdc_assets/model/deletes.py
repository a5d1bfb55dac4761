"""The columns of a delete file, as Iceberg names and numbers them."""

from cdc_assets.model.schema import TEXT, Field
from cdc_assets.model.types import LakeType

DELETE_PATH = Field(2147483546, "file_path", TEXT)
DELETE_POSITION = Field(2147483545, "pos", LakeType("int64"))
