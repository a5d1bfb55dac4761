"""Finding out what a catalog's server really does, with small tables that are dropped again."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from importlib.resources import files

from cdc_assets.catalog.base import Catalog, CatalogPartition, ExternalTable, Name
from cdc_assets.errors import CdcError
from cdc_assets.hive.hiveql import StatementFailed, hive_type
from cdc_assets.lake import Lake, layout
from cdc_assets.model.schema import TEXT, Field
from cdc_assets.model.stream import Charset
from cdc_assets.model.types import LakeType

FIELDS = (
    Field(1, "word", TEXT),
    Field(2, "date", LakeType("date")),
    Field(3, "datetime", LakeType("datetime")),
    Field(4, "timestamp", LakeType("timestamp")),
)
# Summer and winter show a zone's shift, and the year 1000 shows the Julian calendar.
ROWS = [
    (word, date(*day), datetime(*day, 4, 5, 6, 789012), datetime(*instant, 4, 5, 6, 789012))
    for word, day, instant in (
        ("a naïve 数据", (2001, 2, 3), (2001, 2, 3)),
        ("b", (1988, 7, 3), (1988, 7, 3)),
        ("c", (1000, 1, 2), (1970, 1, 2)),
    )
]
# The widest first.
_CHARACTERS: dict[Charset, str] = {"utf8mb4": "😀", "utf8mb3": "数"}


class Trial:
    """Tables in one database of the catalog, over files in the lake, which need not exist yet."""

    def __init__(self, lake: Lake, catalog: Catalog, database: str) -> None:
        self._lake, self._catalog, self.database = lake, catalog, database
        if database not in catalog.databases():
            catalog.create_database(database)

    def misreading(self, timestamps: str, format: str = "parquet", *, spark: bool = False) -> str:
        """Say how the server misreads times in this encoding, or nothing if it reads them right.

        With `spark`, the file is one that the Spark engine wrote. It is a CdcError if the server
        cannot read any file of the lake.
        """
        sample = spark_sample(timestamps) if spark else _encoded(FIELDS, timestamps, format)
        # The first file has no times, so it shows whether a fault is theirs.
        samples = {"words": _encoded(FIELDS[:1], timestamps, format), "times": sample}
        with self._table(timestamps, format, samples) as table:
            if (words := self._catalog.rows(table, ("words",))) is None:
                return ""
            if sorted(row[0] for row in words) != [row[0] for row in ROWS]:
                raise CdcError(
                    f"The catalog's server does not see the rows just written to {table.location}.",
                    "It must reach the lake at that same URL, which a folder on this machine's "
                    "own disk is not.",
                )
            try:
                found = sorted(self._catalog.rows(table, ("times",)) or ())
            except StatementFailed:
                return "cannot read a DATETIME"
        if len(found) != len(ROWS):
            return "cannot read a DATETIME"
        for written, read in zip(ROWS, found, strict=True):
            for field, value, shown in zip(FIELDS, written, read, strict=False):
                number = hive_type(field.type, timestamps, format) == "bigint"
                if not number and str(value) != str(shown):
                    return f"shows the {field.name.upper()} {value} as {shown}"
        return ""

    def charset(self) -> Charset:
        """Find which characters the metastore keeps in a partition's value and location."""
        with self._table("text", "parquet", {"before": b""}) as table:
            for charset, character in _CHARACTERS.items():
                with suppress(StatementFailed):
                    self._add(table, character, b"")
                    if (character,) in self._catalog.partitions(table.name):
                        return charset
                # This fails too if the fault had nothing to do with the character.
                self._add(table, charset, b"")
        return "latin1"

    @contextmanager
    def _table(
        self, timestamps: str, format: str, samples: Mapping[str, bytes]
    ) -> Iterator[ExternalTable]:
        # Hive would skip a folder whose name starts with an underscore.
        name = Name(self.database, f"cdc_trial_{secrets.token_hex(4)}")
        store = self._lake.store
        table = ExternalTable(
            name, store.url(name.table), format, FIELDS, ("sample",), (), timestamps
        )
        try:
            # Hive would make the folder itself, as a user who may have no right to.
            store.write(f"{name.table}/{layout.MARKER}", b"")
            self._catalog.create(table)
            for value, data in samples.items():
                self._add(table, value, data)
            if self._catalog.partitions(name) != {(value,) for value in samples}:
                raise CdcError(
                    f"The catalog did not keep the partitions that were added to {name}."
                )
            yield table
        finally:
            # An earlier fault is the one to report.
            with suppress(CdcError):
                self._catalog.drop(name)
            store.remove(name.table)

    def _add(self, table: ExternalTable, value: str, data: bytes) -> None:
        store, folder = self._lake.store, f"{table.name.table}/sample={value}"
        store.write(layout.data_file(folder, "rows", table.format), data)
        self._catalog.add_partitions(table, [CatalogPartition((value,), store.url(folder))])


def spark_sample(timestamps: str) -> bytes:
    """Read ROWS as the Spark engine writes them. Hive treats its files unlike the worker's."""
    # Spark cannot write the footer key that tells int96_utc from int96.
    name = f"spark-{timestamps.removesuffix('_utc')}.parquet"
    return (files(__package__) / "samples" / name).read_bytes()


def _encoded(fields: Sequence[Field], timestamps: str, format: str) -> bytes:
    import pyarrow as pa

    from cdc_assets.lake.formats import format_of
    from cdc_assets.model.arrow import arrow_schema

    columns = list(zip(*ROWS, strict=True))[: len(fields)]
    rows = pa.table(columns, schema=arrow_schema(fields))
    return bytes(format_of(f".{format}").encode([rows], fields, timestamps))
