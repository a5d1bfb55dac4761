"""Joining change files on Spark. On one machine, `compaction` does it without any SQL."""

from collections.abc import Sequence

from cdc_assets.engines.base import Output
from cdc_assets.lake import layout
from cdc_assets.lake.copies import copied
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS, SEQ
from cdc_assets.model.stream import DataFile
from cdc_assets.storage.log import Commit
from cdc_assets.tables import select
from cdc_assets.tables.compaction import needs_filling
from cdc_assets.tables.later_columns import filled


def join_on_spark(
    stream: Stream, commit: Commit, groups: Sequence[tuple[list[DataFile], str]]
) -> list[DataFile]:
    """Join each group's files, which are of one schema, into one in that group's folder."""
    from cdc_assets.engines.spark import Spark

    def join(group: tuple[list[DataFile], str]) -> DataFile:
        files, folder = group
        if needs_filling(stream, files):
            return filled(engine, stream, files, CHANGE_FIELDS, commit, folder, [SEQ])[0]
        if len(files) == 1:
            path = layout.data_file(folder, commit.unique(), stream.lake.settings.format)
            return copied(stream.lake, files[0], path, commit)
        schema, format = stream.schema(files[0].schema), stream.lake.settings.format
        fields = [*CHANGE_FIELDS, *schema.stored_fields]
        output = Output(commit, fields, schema.version, lambda: folder, format)
        changes = select.stored(engine, stream, files, schema, CHANGE_FIELDS)
        [joined] = engine.write_sorted(changes, [SEQ], sum(file.rows for file in files), output)
        return joined.files[0]

    with Spark(stream.lake) as engine:
        return engine.map(join, groups)
