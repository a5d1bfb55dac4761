"""What every plugin is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from cdc_assets.engines.sql import quote
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.jobs.flink import passed_key
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.work import Work

_IN_THE_FILE = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


class Step(ABC):
    # For the icon in Dagster.
    kind = "duckdb"
    # The name or pattern of what it reads in the lake.
    lake_table = ""

    def __init__(self, options: Options, default_name: str, previous: str | None) -> None:
        self.where = options.where
        self.plugin = type(self).__name__
        self.label = options.name("name", self.plugin)
        self.description = options.text("describe", "")
        # 0 if the file does not say.
        self.parallelism = options.number("parallelism", 0)
        # Its table, or for a sink what its rows are counted under.
        self.name = options.name("result_table_name", default_name)
        self.outputs = [self.name]
        self.input = options.name("source_table_name", previous or "")
        self.inputs = [self.input]
        # The graph fills these in: the sources that it depends on, and the inputs that stream.
        self.sources: list[SourceStep] = []
        self.streamed: list[str] = []
        options.ignore("id")
        self.configure(options)

    @abstractmethod
    def configure(self, options: Options) -> None:
        """Take the plugin's own options. It touches nothing outside the job file."""

    @abstractmethod
    def prepare(self, work: Work) -> None:
        """Make its tables, which for a stream are empty, or find fault. It writes nothing."""

    @property
    def streams(self) -> list["StreamStep"]:
        return [source for source in self.sources if isinstance(source, StreamStep)]

    @property
    def changes(self) -> bool:
        """Whether some of its rows stand for rows that were deleted."""
        return any(stream.deletes for stream in self.streams)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            said = " ".join(str(error).partition("\n\nLINE")[0].partition(": ")[2].split())
            if isinstance(error, _IN_THE_FILE):
                raise ConfigError(f"{self.where}: {said[:500]}") from None
            raise CdcError(
                f"{self.where}: {said[:500]}\nThe batch was not delivered. Fix the step, as with "
                "TRY_CAST for values that do not convert, and run the job again."
            ) from None
        except CdcError as error:
            if not str(error).startswith(self.where):
                error.args = (f"{self.where}: {error}".rstrip(),)
            raise


class SourceStep(Step):
    # Whether its rows are the source table's as they are now, so that a missing one was deleted.
    mirrors = False

    def version(self, work: Work) -> str:
        """Give text that changes when the rows do, as far as can be told without reading them."""
        return ""


class StreamStep(SourceStep):
    deletes = False
    keyless = False

    @abstractmethod
    def begin(self, work: Work) -> bool:
        """Fix where this run ends. Returns whether there is anything new."""

    @abstractmethod
    def batches(self, work: Work) -> Iterator[None]:
        """Each time, fill its table and put its next position into `work.pending`."""

    def finish(self, work: Work) -> None:
        """Finish the run, once its batches are committed."""

    def reached(self) -> dict[str, int]:
        """Give the seq, by table of the lake, up to which it no longer needs the changes."""
        return {}

    @abstractmethod
    def sample(self, work: Work, file: Path | None) -> None:
        """Fill its table with a few rows, and move no position."""


class Transform(Step):
    def prepare(self, work: Work) -> None:
        self.apply(work)

    @abstractmethod
    def apply(self, work: Work) -> None:
        """Make its tables from its inputs as they are now."""

    def create(self, work: Work, table: str, sql: str) -> None:
        """Make a table from a SELECT in Flink's SQL."""
        work.create(table, work.translate(sql, self.inputs, self.streamed))
        if self.changes:
            work.keys[table.lower()] = passed_key(sql, work.keys)


class SinkStep(Step):
    # Whether getting a whole table again leaves the target as it was.
    repeatable = True
    # Where it writes, with no secret in it.
    target = ""
    # Whether another sink of the job writes there too.
    shared = False

    def prepare(self, work: Work) -> None:
        work.db.sql(self.select(work))

    def begin(self, work: Work) -> None:
        """Get ready for rows, once the job is sound. `work.pending` is committed before them."""

    @abstractmethod
    def select(self, work: Work) -> str:
        """Select what `write` takes, from its input as it is now."""

    @abstractmethod
    def write(self, work: Work, pieces: Iterator[pa.Table]) -> None:
        """Deliver the rows, and return once the target has them. The next batch runs beside it."""

    def columns(self, work: Work) -> dict[str, str]:
        return work.columns(self.input) | ({"_cdc_op": "VARCHAR"} if self.changes else {})

    def in_order(self, items: str) -> str:
        order = " ORDER BY _cdc_order" if self.streams else ""
        return f"SELECT {items} FROM {quote(self.input)}{order}"
