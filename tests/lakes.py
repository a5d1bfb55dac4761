"""Looking at a lake from outside."""

import io
from datetime import UTC, datetime, timedelta

import fastavro
import pyarrow.parquet as pq

from cdc_assets.lake import lake as lake_module
from cdc_assets.lake import layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_micros
from cdc_assets.model.stream import ChangeSet
from cdc_assets.steps.clean import clean


class Clock:
    def __init__(self):
        self.now = datetime(2020, 3, 1, 12, tzinfo=UTC)

    @property
    def ts(self):
        return to_micros(self.now)

    def advance(self, **duration):
        self.now += timedelta(**duration)


def end_grace(monkeypatch):
    monkeypatch.setattr(lake_module, "GRACE", timedelta(0))


def settle(pipeline):
    """Clean until compacted days are switched and their copies have gone. It takes no grace."""
    # Iceberg holds files until it has looked once after they were replaced.
    for _ in range(4):
        succeeded(clean(pipeline.lake()))


def data_files(pipeline, pattern="**/*.parquet"):
    paths = (pipeline.folder / "lake").glob(pattern)
    return {path for path in paths if not path.name.startswith("READ_THE_ICEBERG_TABLE")}


def assert_folders_have_each_change_once(lake):
    """Compare the files of each changes folder with the stream's, in a lake of Parquet."""
    for table in lake.tables(retired=True) if lake.settings.format == "parquet" else ():
        stream, folder = Stream(lake, table), lake.store.folder / layout.changes_folder(table)
        # A run that was killed while it switched a day leaves that to the next.
        stream.archive.log.finish()
        sets = [entry for entry in stream.entries() if isinstance(entry, ChangeSet)]
        ours = [lake.store.folder / file.path for each in sets for file in each.files]
        # Days that retention has removed stay for their grace period.
        removed = f"dt={stream.archive.horizon.dt}" if stream.archive.horizon else ""
        days = [day for day in folder.glob("dt=*") if day.name > removed]
        assert _seqs(path for day in days for path in day.rglob("*.*")) == _seqs(ours), table.name


def _seqs(paths):
    columns = (pq.ParquetFile(path).read(["_cdc_seq"])[0] for path in paths if path.is_file())
    return sorted(seq for column in columns for seq in column.to_pylist())


def files_holding(folder, *values):
    """Searches each file's name, its bytes, and what those bytes decompress to."""
    found, forms = [], [each for value in values for each in _forms(value)]
    for path in folder.rglob("*") if values else ():
        text = str(path.relative_to(folder)).encode()
        if path.is_file():
            text += (data := path.read_bytes())
            if data.startswith(b"PAR1"):
                text += repr(pq.ParquetFile(path).read().to_pydict()).encode()
            elif data.startswith(b"Obj\x01"):
                text += repr(list(fastavro.reader(io.BytesIO(data)))).encode()
        if any(each in text for each in forms):
            found.append(str(path.relative_to(folder)))
    return found


def _forms(value):
    return value.encode(), value.encode().hex().encode(), value.encode().hex().upper().encode()


def succeeded(outcomes):
    assert [each.fault for each in outcomes if each.fault] == []
    return outcomes
