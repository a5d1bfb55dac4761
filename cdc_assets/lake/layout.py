"""Where everything lies in a lake."""

import hashlib
import re
from collections.abc import Sequence

from cdc_assets.model.stream import ChangeSet, Charset, DataFile, Table

FOLLOWERS_LOG = "_cdc/followers"
LAKE_LOG = "_cdc/lake"
PROGRESS = "_cdc/progress"
SCRATCH = "_cdc/scratch"
_LONGEST_NAME = 255
# Hive's own escapes, which are not those of a URL.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Holds the data files whose folders would mislead a plain Parquet reader.
PRIVATE = "_cdc/data"
# An empty file that keeps a table's folder in being.
MARKER = "_cdc_table"
# Hive adds a partition whose location has one of these, but will not move a partition there.
NOT_IN_URI = re.compile(r"""[\s\x7f-\x9f\u180e"<>\\^`{|}]|%(?![0-9A-Fa-f]{2})""")
# MySQL's latin1 is Windows-1252.
_LATIN1 = bytes(range(0x80, 0x100)).decode("cp1252", "ignore")
OUTSIDE: dict[Charset, re.Pattern[str]] = {
    "utf8mb4": re.compile("(?!)"),
    "utf8mb3": re.compile("[\U00010000-\U0010ffff]"),
    "latin1": re.compile(f"[^\\x00-\\x7f{_LATIN1}]"),
}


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
    """Name the folder of the current rows, or with a suffix such as `_changes` of that table."""
    database, name = table.id.split(".")
    return f"{database}{suffix}.db/{name}"


def private_folder(table: Table, suffix: str = "") -> str:
    return f"{PRIVATE}/{data_folder(table, suffix)}"


def changes_folder(table: Table) -> str:
    return data_folder(table, "_changes")


def changes_beside(table: Table) -> str:
    """Name the folder where an older lake has its compacted days, until they are switched."""
    return f"{changes_folder(table)}.compacted"


def day_folder(table: Table, dt: str) -> str:
    return f"{changes_folder(table)}/dt={dt}"


def partition_folder(table: Table, dt: str, values: Sequence[str | None]) -> str:
    return below_day(day_folder(table, dt), table.partition_by, values, table.folder_charset)


def shown_folder(table: Table, path: str) -> str:
    """Name the partition of the changes folder that a change file lies in, or is to be moved to."""
    _, day, levels = split_day(folder_of(path))
    return join_day(changes_folder(table), day, levels)


def compacted_folder(table: Table, version: str, path: str, *, for_hive: bool) -> str:
    """Name a change file's partition in a new version. Hive needs names that it can move one to."""
    _, day, levels = split_day(folder_of(path))
    if for_hive:
        levels = [NOT_IN_URI.sub(_escape, level) for level in levels]
    return join_day(f"{private_folder(table, '_changes')}/{version}", day, levels)


def below_day(
    path: str, columns: Sequence[str], values: Sequence[str | None], charset: Charset = "utf8mb4"
) -> str:
    """Name a partition's folder, in the day's folder that `path` is or lies in."""
    root, day, _ = split_day(path)
    levels = (partition_level(*pair) for pair in zip(columns, values, strict=True))
    return join_day(root, day, [OUTSIDE[charset].sub(_escape, level) for level in levels])


def join_day(root: str, day: str, levels: Sequence[str]) -> str:
    """Join what `split_day` gives."""
    return "/".join([root, day, *map(_shortened, levels)])


def split_day(path: str) -> tuple[str, str, list[str]]:
    """Split a path into the part before `dt=…`, that name, and the names after it."""
    root, _, rest = path.partition("/dt=")
    day, *below = rest.split("/")
    return root, f"dt={day}", below


def partitioned_by(file: DataFile) -> tuple[str, ...]:
    return tuple(level.partition("=")[0] for level in split_day(file.path)[2][:-1])


def fits(table: Table, changes: ChangeSet) -> bool:
    """Tell whether the changes are partitioned as the table is now."""
    outside = OUTSIDE[table.folder_charset]
    escaped = not any(outside.search(file.path) for file in changes.files)
    return escaped and partitioned_by(changes.files[0]) == table.partition_by


def partition_level(column: str, value: str | None) -> str:
    return _shortened(f"{column}={hive_escaped(value) if value else NULL_PARTITION}")


def hive_escaped(value: str) -> str:
    return _ESCAPED.sub(_escape, value)


def _shortened(level: str) -> str:
    if len(level.encode()) <= _LONGEST_NAME:
        return level
    # A folder that cannot be made would leave its commit unfinished for ever.
    return f"{level.partition('=')[0]}=__LONG_{hashlib.sha256(level.encode()).hexdigest()[:32]}"


def manifest_folder(name: str) -> str:
    return f"_cdc/glue/{name}"


def data_file(folder: str, name: str, format: str = "parquet") -> str:
    return f"{folder}/{name}.{format}"


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folder_name(path: str) -> str:
    return folder_of(path).rpartition("/")[2]


def _escape(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode())
