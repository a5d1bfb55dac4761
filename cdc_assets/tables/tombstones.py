"""Tombstone files, which repeat a delete file by key, since Hive's views know no positions.

A tombstone has the columns of a row. It holds the deleted row's key, and the name of its folder.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.errors import DamagedFile
from cdc_assets.lake import layout
from cdc_assets.lake.deletes import Deletes, without
from cdc_assets.lake.files import write_file
from cdc_assets.model.arrow import from_numpy, from_strings
from cdc_assets.model.deletes import TOMBSTONE_FOLDER
from cdc_assets.model.stream import DataFile
from cdc_assets.storage.futures import side_by_side
from cdc_assets.storage.log import Commit
from cdc_assets.tables.row_files import RowFiles

# The columns that are not of the key take memory too, though they are NULL.
_GROUP_ROWS = 16 << 10


def write_tombstones(
    files: RowFiles, deletes: Deletes, among: Sequence[DataFile], folder: str, commit: Commit
) -> DataFile:
    """Write the tombstones of a delete file in `folder`.

    `among` are the files that have the deleted rows, and the delete file that is being replaced.
    """
    rows = pa.concat_tables(_tombstones(files, deletes, among))
    path = layout.data_file(f"{folder}/tombstones", commit.unique())
    return write_file(
        files.lake,
        (rows.slice(start, _GROUP_ROWS) for start in range(0, len(rows), _GROUP_ROWS)),
        [*files.own, *files.schema.stored_fields],
        files.schema.version,
        path,
        commit.stage(path),
        commit.upload,
    )


def _tombstones(files: RowFiles, deletes: Deletes, among: Sequence[DataFile]) -> Iterator[pa.Table]:
    """Yield the earlier tombstones that still count, so that only new ones need keys read."""
    folders, new = from_strings(set(map(layout.folder_name, deletes))), deletes
    for file in among:
        if file.tombstones:
            # The data files have these keys too.
            with suppress(DamagedFile):
                [rows] = files.read([file.tombstones], [*files.key, TOMBSTONE_FOLDER])
                new = without(new, files.deletes([file]))
                yield rows.filter(pc.is_in(rows[TOMBSTONE_FOLDER.name], folders))

    def of(file: DataFile) -> pa.Table:
        keys = files.keys_of(file).table.take(from_numpy(new[file.path]))
        name = from_strings([layout.folder_name(file.path)])
        names = name.take(from_numpy(np.zeros(len(keys), np.int32)))
        return keys.append_column(TOMBSTONE_FOLDER.name, names)

    holding = [file for file in among if file.path in new]
    yield from side_by_side(of, holding, files.threads(holding))
