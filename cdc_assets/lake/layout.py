"""Where everything lies in a lake."""

import hashlib
import re
from collections.abc import Sequence

from cdc_assets.model.stream import ChangeSet, DataFile, Table

LAKE_LOG = "_cdc/lake"
PROGRESS = "_cdc/progress"
SCRATCH = "_cdc/scratch"
_LONGEST_NAME = 255
# Hive's own escapes, which are not those of a URL.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def source_log(source_id: str) -> str:
    return f"_cdc/sources/{source_id}"


def requests_folder(source_id: str) -> str:
    return f"{source_log(source_id)}/requests"


def progress_log(consumer: str) -> str:
    return f"{PROGRESS}/{consumer}"


def sink_log(sink: str) -> str:
    return f"_cdc/sinks/{sink}"


def name_claim(table_id: str) -> str:
    return f"_cdc/names/{table_id}"


def table_folder(table: Table) -> str:
    """Name the folder of a table's segments, snapshots, repair keys and derived tables' logs."""
    return f"_cdc/tables/{table.id}"


def table_log(table: Table, kind: str) -> str:
    return f"{table_folder(table)}/{kind}"


def segment(table: Table, name: str) -> str:
    return f"{table_folder(table)}/segments/{name}.json"


def repair_keys(table: Table, name: str) -> str:
    return f"{table_folder(table)}/repairs/{name}.parquet"


def snapshot_folder(table: Table, request_seq: int) -> str:
    return f"{table_folder(table)}/snapshots/{request_seq}"


def snapshot_manifest(table: Table, request_seq: int) -> str:
    return f"{snapshot_folder(table, request_seq)}/manifest.json"


def data_folder(table: Table, suffix: str = "") -> str:
    """The current rows, or with a suffix such as `_changes` the table of that name."""
    database, name = table.id.split(".")
    return f"{database}{suffix}.db/{name}"


def partition_folder(table: Table, dt: str, values: Sequence[str | None]) -> str:
    return below_day(f"{data_folder(table, '_changes')}/dt={dt}", table.partition_by, values)


def below_day(path: str, columns: Sequence[str], values: Sequence[str | None]) -> str:
    """A partition's folder, in the day's folder that `path` is or lies in."""
    root, day, _ = split_day(path)
    levels = (partition_level(*pair) for pair in zip(columns, values, strict=True))
    return "/".join([root, day, *levels])


def split_day(path: str) -> tuple[str, str, list[str]]:
    """The path before `dt=…`, that name, and the names after it."""
    root, _, rest = path.partition("/dt=")
    day, *below = rest.split("/")
    return root, f"dt={day}", below


def partitioned_by(file: DataFile) -> tuple[str, ...]:
    return tuple(level.partition("=")[0] for level in split_day(file.path)[2][:-1])


def fits(table: Table, changes: ChangeSet) -> bool:
    """Whether the changes are partitioned as the table is now."""
    return partitioned_by(changes.files[0]) == table.partition_by


def partition_level(column: str, value: str | None) -> str:
    level = f"{column}={_ESCAPED.sub(_escape, value) if value else NULL_PARTITION}"
    if len(level.encode()) <= _LONGEST_NAME:
        return level
    # A folder that cannot be made would leave its commit unfinished for ever.
    return f"{column}=__LONG_{hashlib.sha256(level.encode()).hexdigest()[:32]}"


def manifest_folder(name: str) -> str:
    return f"_cdc/glue/{name}"


def data_file(folder: str, name: str, format: str = "parquet") -> str:
    return f"{folder}/{name}.{format}"


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _escape(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"
