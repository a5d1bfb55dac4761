"""Rows from the job file or from files, and rows to files or the console."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from cdc_assets.engines.sql import string
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.jobs import records
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import SinkStep, SourceStep
from cdc_assets.jobs.work import Work, as_json, as_text
from cdc_assets.kafka.formats.columns import content
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.limits import TOO_DEEP
from cdc_assets.model.arrow import from_strings

_PIECE = "_cdc_records"
_LINES = pa.schema([("message", pa.string())])


def _separator(options: Options) -> str:
    separator = options.text("format.field-delimiter", "").replace("\\t", "\t")
    if len(separator) > 1 or separator in ('"', "\n", "\r"):
        raise options.fault("format.field-delimiter must be one character, such as ;.")
    return separator


class _Records(SourceStep):
    shape: records.RecordSchema

    def start(self, work: Work) -> None:
        records.read_json(work, self.name, self.shape, Documents(from_strings([])))

    def add_json(self, work: Work, pieces: Iterable[pa.Array], where: str) -> None:
        """Add JSON records. Unlike a topic, a file can be corrected, so nothing is skipped."""
        for piece in map(Documents, pieces):
            if piece.too_deep.any():
                raise CdcError(f"{where} has a record that cannot be read: {TOO_DEEP}.")
            for key in records.misnamed(self.shape, piece):
                raise CdcError(f"{where} writes {key!r} otherwise than schema. Make them agree.")
            records.read_json(work, _PIECE, self.shape, piece)
            for (table, cause), count in work.notes.items():
                if table == _PIECE:
                    fate = re.sub("^with", "read with", cause)
                    raise CdcError(
                        f"{where}: {count} of its records would be {fate}. "
                        "Correct them, or the sample in schema."
                    )
            work.append(self.name, _PIECE)

    def add_csv(self, work: Work, lines: Iterator[str], separator: str, where: str) -> None:
        for piece in records.csv_pieces(lines, list(self.shape), separator, where):
            records.read_csv(work, _PIECE, self.shape, piece, where)
            work.append(self.name, _PIECE)


class CustomDataSource(_Records):
    kind = "json"

    def configure(self, options: Options) -> None:
        self.format = options.choice("format.type", records.FORMATS, "json")
        self.separator = _separator(options)
        if self.format == "json":
            self.data = options.document("schema")
            self.shape = records.shape_of(options, self.data)
            return
        self.data = options.text("schema").strip()
        if self.format == "csv":
            header = next(csv.reader(self.data.splitlines(), delimiter=self.separator or ","), [])
            self.shape = records.shape_of(options, dict.fromkeys(map(str.strip, header), ""))

    def prepare(self, work: Work) -> None:
        if self.format == "json":
            listed = self.data if isinstance(self.data, list) else [self.data]
            self.start(work)
            text = from_strings(map(records.encode, listed))
            self.add_json(work, [text], "schema")
        elif self.format == "csv":
            self.start(work)
            self.add_csv(work, io.StringIO(self.data, None), self.separator, "schema")
        else:
            work.load(self.name, _LINES, records.text_pieces(io.StringIO(self.data, None)))


class FileStreamSource(_Records):
    kind = "file"

    def configure(self, options: Options) -> None:
        self.path, self.separator = options.path("path"), _separator(options)
        self.format = options.choice("format.type", records.FORMATS)
        options.ignore("schema")
        if self.format in ("json", "csv"):
            shaped = records.shape_of if self.format == "json" else records.described_shape
            self.shape = shaped(options, options.document("schema"))

    def version(self, work: Work) -> str:
        found = ((path, path.stat()) for path in self._files() if path.exists())
        return repr([(path.name, each.st_size, each.st_mtime_ns) for path, each in found])

    def prepare(self, work: Work) -> None:
        if self.format in ("text", "string"):
            work.load(self.name, _LINES, self._lines())
            return
        self.start(work)
        for path in self._files():
            if self.format == "json":
                self.add_json(work, records.json_pieces(work, path), str(path))
            else:
                with records.opened(path) as lines:
                    self.add_csv(work, lines, self.separator, str(path))

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        shown = (path for path in self.path.iterdir() if not path.name.startswith((".", "_", "~")))
        return sorted(filter(Path.is_file, shown))

    def _lines(self) -> Iterator[pa.Table]:
        for path in self._files():
            with records.opened(path) as lines:
                yield from records.text_pieces(lines)


class FileSink(SinkStep):
    kind = "file"

    def configure(self, options: Options) -> None:
        self.path = options.path("path")
        self.csv = options.choice("format", ("json", "csv", "text"), "json") == "csv"
        self.target = str(self.path)
        options.ignore("write_mode")

    def prepare(self, work: Work) -> None:
        if self.shared:
            raise ConfigError("another FileSink has this path. Give each its own.")
        super().prepare(work)

    def begin(self, work: Work) -> None:
        self._prefix = f"part-{work.identity[:8]}"
        names = (_csv_cell(string(name)) for name in self.columns(work))
        self._header = work.one(f"SELECT {_csv_line(names)}").encode() if self.csv else b""

    def select(self, work: Work) -> str:
        columns = self.columns(work)
        if not self.csv:
            return self.in_order(f"{as_json(columns)} || chr(10)")
        return self.in_order(_csv_line(_csv_cell(as_text(*each)) for each in columns.items()))

    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        path = self.path
        if self.streams:
            path /= f"{self._prefix}-{work.batch:08}.{'csv' if self.csv else 'json'}"
        draft, size = path.with_name(f".{path.name}.draft"), 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(self._header)
                size = sum(map(file.write, _bytes(pieces)))
                file.flush()
                os.fsync(file.fileno())
            if size or not self.streams:
                draft.replace(path)
            else:
                # It may be there from a batch that was never committed.
                path.unlink(missing_ok=True)
                draft.unlink()
        except OSError as error:
            needs = "a folder, for a stream" if self.streams else "a file"
            raise CdcError(
                f"Cannot write {path}: {error.strerror}. path must be {needs}."
            ) from None


class ConsoleSink(SinkStep):
    kind = "python"

    def configure(self, options: Options) -> None:
        """Take no options."""

    def select(self, work: Work) -> str:
        line = f"{string(f'{self.input}> ')} || {as_json(self.columns(work))} || chr(10)"
        return self.in_order(line)

    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        sys.stdout.writelines(str(data, "utf-8") for data in _bytes(pieces))
        sys.stdout.flush()


def _bytes(pieces: Iterator[pa.Table]) -> Iterator[memoryview]:
    return (content(chunk)[0].data for piece in pieces for chunk in piece[0].chunks if len(chunk))


def _csv_cell(text: str) -> str:
    quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
    needed = f"""regexp_matches({text}, '^$|[",\\r\\n]')"""
    return f"CASE WHEN {needed} THEN {quoted} ELSE COALESCE({text}, '') END"


def _csv_line(cells: Iterable[str]) -> str:
    return f"concat_ws(',', {', '.join(cells)}) || chr(10)"
