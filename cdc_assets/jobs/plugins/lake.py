"""A table of the lake: its rows as they are now, or its changes as a stream."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from cdc_assets.engines.sql import quote, string, subquery, union
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import SourceStep, StreamStep
from cdc_assets.jobs.work import Work
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import from_numpy
from cdc_assets.model.schema import CHANGE_FIELDS, MISSING, ROW_FIELDS, Field, TableSchema
from cdc_assets.model.types import LakeType
from cdc_assets.sinks.base import Position
from cdc_assets.sinks.batches import Part, stream_batches
from cdc_assets.tables import select
from cdc_assets.tables.partial import complete
from cdc_assets.tables.relations import shown
from cdc_assets.tables.replay import rows_at

_ORDER = Field(0, "_cdc_order", LakeType("int64"))
_OWN = (*CHANGE_FIELDS, _ORDER)


class _OfLake(SourceStep):
    kind = "parquet"

    def configure(self, options: Options) -> None:
        self.lake_table = options.name("table")

    def streams_in(self, lake: Lake | None) -> list[Stream]:
        """Open the table's stream, or several for shards or a pattern."""
        if lake is None:
            raise ConfigError("it reads the lake, so it needs a cdc.yaml. Name one with --config.")
        tables = [each for each in lake.tables(only=[self.lake_table], retired=True) if each.schema]
        if not tables:
            raise CdcError(f"{self.lake_table} has not been loaded yet. Run: cdc-assets sync")
        return [Stream(lake, table) for table in tables]


class LakeTable(_OfLake):
    mirrors = True

    def version(self, work: Work) -> str:
        return repr([(each.table.id, each.table.seq) for each in self.streams_in(work.lake)])

    def prepare(self, work: Work) -> None:
        selects = []
        for stream in self.streams_in(work.lake):
            # With the changes that are not merged yet, since a stream's rows may refer to them.
            rows, schema = rows_at(work.lake_engine, stream)
            selects.append(f"SELECT {', '.join(_columns(stream, schema))} FROM ({rows})")
        work.create(self.name, " UNION ALL BY NAME ".join(selects))


class LakeChanges(_OfLake, StreamStep):
    deletes = True

    def configure(self, options: Options) -> None:
        super().configure(options)
        self.earliest = options.choice("start", ("current", "earliest"), "current") == "earliest"

    def prepare(self, work: Work) -> None:
        self._streams = {each.table.id: each for each in self.streams_in(work.lake)}
        self.keyless = not all(each.schema().key for each in self._streams.values())
        [first, *others] = (each.schema().key for each in self._streams.values())
        if len(first) == 1 and not others:
            work.keys[self.name.lower()] = first[0].name.lower()
        self._fill(work, [])

    def sample(self, work: Work, file: Path | None) -> None:
        if file:
            raise ConfigError("its sample is the table's own first rows, and cannot be a file.")
        self._at = {key: Position(each.table.seq) for key, each in self._streams.items()}
        next(self.batches(work), None)

    def begin(self, work: Work) -> bool:
        stored = work.state.get(f"lake/{self.name}", dict[str, Position]) or {}
        tables = [each.table for each in self.streams_in(work.lake)]
        self._at = {
            table.id: stored.get(table.id) or Position(0 if self.earliest else table.seq)
            for table in tables
        }
        work.pending[f"lake/{self.name}"] = dict(self._at)
        return self._at != stored or any(
            at.seq < table.seq
            or not (at.loaded or table.snapshot_request or table.fault or table.retired)
            for table, at in zip(tables, self._at.values(), strict=True)
        )

    def batches(self, work: Work) -> Iterator[None]:
        for batch in stream_batches(self._streams.values(), self._at, snapshot=True):
            if self._at | batch.positions != self._at:
                self._fill(work, batch.parts)
                self._at = work.pending[f"lake/{self.name}"] = self._at | batch.positions
                yield

    def reached(self) -> dict[str, int]:
        # Until a table is loaded, its rows may have to be made from any part of its stream.
        return {key: at.seq if at.loaded else 0 for key, at in self._at.items()}

    def _fill(self, work: Work, parts: list[Part]) -> None:
        selects = [
            self._shown(stream, union([], [*_OWN, *stream.schema().fields]), stream.schema())
            for stream in self._streams.values()
        ]
        # A reset's rows share one seq, and are in their order already.
        seqs = np.concatenate([part.seqs for part in parts] or [np.empty(0, np.int64)])
        order, start = np.argsort(np.argsort(seqs, kind="stable")), 0
        given = {}
        for number, part in enumerate(parts):
            stream, name = self._streams[part.table.id], f"_cdc_part_{number}"
            places, start = order[start : start + len(part.rows)], start + len(part.rows)
            given[name] = part.rows.append_column(_ORDER.name, from_numpy(places))
            rows = f"FROM {name}"
            if part.rows[MISSING.name].null_count < len(part.rows):
                rows = _completed(work, stream, part, given.pop(name))
            selects.append(self._shown(stream, rows, part.schema))
        work.create(self.name, " UNION ALL BY NAME ".join(selects), **given)

    def _shown(self, stream: Stream, rows: str, written: TableSchema) -> str:
        """Select the rows in the latest columns, with the id of the key as it was written."""
        schema = stream.schema()
        key = [f"url_encode(CAST({quote(field.name)} AS TEXT))" for field in written.key_fields]
        values = ", ".join(["0", *(quote(field.name) for field in written.fields)])
        parts = ", ".join([string(stream.table.id), *(key or [f"hash({values})"])])
        named = subquery(f"SELECT *, concat_ws(':', {parts}) AS _cdc_id FROM ({rows})")
        own = [*_OWN, Field(0, "_cdc_id", LakeType("text"))]
        items = [*_columns(stream, schema), "_cdc_seq, _cdc_ts, _cdc_id, _cdc_order, _cdc_op"]
        return f"SELECT {', '.join(items)} FROM ({select.project(named, written, schema, own)})"


def _columns(stream: Stream, schema: TableSchema) -> list[str]:
    """List a table's columns, with the originals of its zero dates if it has any."""
    return shown(schema, raw=stream.table.raw or schema.fills_raw)


def _completed(work: Work, stream: Stream, part: Part, images: pa.Table) -> str:
    """Select partial images filled in, since they would blank out what they leave out."""
    engine, name = work.lake_engine, f"_cdc_partial_{part.seqs[0]}"
    work.put(name, images)
    rows, schema = rows_at(engine, stream, int(part.seqs[0]) - 1, through_gaps=True)
    rows = select.project(subquery(rows), schema, part.schema, ROW_FIELDS)
    whole = complete(engine, rows, f"SELECT * EXCLUDE (_cdc_order) FROM {name}", part.schema)
    return f"SELECT whole.*, _cdc_order FROM ({whole}) AS whole JOIN {name} USING (_cdc_seq)"
