"""Writing into older files the columns that came later, for readers that take those for NULL.

Our own readers work out a default or a cast as they read. Iceberg's readers cannot.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import Field, TableSchema
from cdc_assets.model.stream import DataFile

if TYPE_CHECKING:
    from cdc_assets.engines.base import Engine, Output
    from cdc_assets.storage.log import Commit


def _lacks_columns(stream: Stream, version: int, read_as: int) -> bool:
    if version >= read_as:
        return False
    schema, last_id = stream.schema(read_as), stream.schema(version).last_id
    later = (each for each in (*schema.columns, *schema.retired) if each.id > last_id)
    return any(each.fields and (each.replaces or each.fill is not None) for each in later)


def outdated(stream: Stream, files: Iterable[DataFile], read_as: int = 0) -> list[DataFile]:
    """Pick the files that lack such columns of a schema version, or of the latest."""
    if stream.lake.timestamps.startswith("int96"):
        # Such a lake has no Iceberg tables.
        return []
    read_as = read_as or stream.table.schema
    files = [file for file in files if file.rows and file.path.endswith(".parquet")]
    versions = {file.filled_to or file.schema for file in files}
    lacking = {version for version in versions if _lacks_columns(stream, version, read_as)}
    return [file for file in files if (file.filled_to or file.schema) in lacking]


def filled(
    engine: "Engine",
    stream: Stream,
    files: Sequence[DataFile],
    own: Sequence[Field],
    commit: "Commit",
    folder: str,
    order: Sequence[Field] = (),
) -> list[DataFile]:
    """Write files of one schema version anew, with every column. With `order`, as one file."""
    from cdc_assets.tables import select

    latest = stream.schema()
    rows = select.stored(engine, stream, files, latest, own, [*latest.columns, *latest.retired])
    output = _output(commit, latest, own, files[0], folder)
    if order:
        [whole] = engine.write_sorted(rows, order, sum(file.rows for file in files), output)
        written = whole.files
    else:
        written = engine.write(rows, output)
    return [replace(file, filled_to=latest.version) for file in written]


def _output(
    commit: "Commit", latest: TableSchema, own: Sequence[Field], like: DataFile, folder: str
) -> "Output":
    from cdc_assets.engines.base import Output

    fields, ids = [*own, *latest.stored_fields], {each.field_id for each in like.bounds}
    bounded = [field for field in fields if field.id in ids]
    # The files keep their version, since a replay goes by the key and the columns of that time.
    return Output(commit, fields, like.schema, lambda: folder, bounded=bounded)
