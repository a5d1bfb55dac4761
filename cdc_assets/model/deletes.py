"""The columns of a delete file, as Iceberg names and numbers them, and of its tombstones."""

from cdc_assets.model.schema import MISSING, TEXT, Field
from cdc_assets.model.types import LakeType

DELETE_PATH = Field(2147483546, "file_path", TEXT)
DELETE_POSITION = Field(2147483545, "pos", LakeType("int64"))
# Hive reads tombstones and rows as one table, so the folder's name goes in a column of the rows.
TOMBSTONE_FOLDER = MISSING
