"""Aggregates over tumbling windows of event time."""

from cdc_assets.engines.sql import quote, string
from cdc_assets.errors import ConfigError
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.step import Transform
from cdc_assets.jobs.work import Work
from cdc_assets.model.names import backticks

# Milliseconds from 1970 to the year 10000.
_END_OF_TIME = 253_402_300_800_000


class DataAggregates(Transform):
    """Tumbling windows. The rows of a stream's open ones are committed with its position."""

    def configure(self, options: Options) -> None:
        self.time = options.name("rowtime.watermark.field")
        self.size = options.number("rowtime.watermark.tumble.ms", least=1)
        self.delay = options.number("rowtime.watermark.tumble.delay.ms")
        self.groups = options.names("group.fields")
        self.items = []
        for field in self.groups:
            self.items.append(backticks(field))
            for function in options.names(f"group.{field}.function", ["count"]):
                self.items.append(
                    f"{function}({backticks(field)}) AS {backticks(f'{field}_{function}')}"
                )
        for name in options.names("custom.fields", []):
            script = options.text(f"custom.field.{name}.script")
            self.items.append(f"({script}\n) AS {backticks(name)}")

    def prepare(self, work: Work) -> None:
        if self.changes:
            raise ConfigError("a window cannot take back a deleted row. Read a LakeTable instead.")
        for name in self.groups:
            work.column(self.input, name)
        self._open = quote(f"_cdc_open_{self.name}")
        self._watermark = work.state.get(f"watermark/{self.name}", int) or 0
        columns = ", ".join(map(quote, work.columns(self.input)))
        self._rows = f"SELECT {columns}, {self._millis(work)} AS _cdc_ms FROM {quote(self.input)}"
        work.db.execute(f"CREATE TABLE {self._open} AS {self._rows} LIMIT 0")
        held = work.state.rows(f"open/{self.name}") if self.streams else None
        if held is not None:
            shared = {*work.columns(self.input), "_cdc_ms"}.intersection(held.column_names)
            work.put("_cdc_held", held.select(list(shared)))
            work.db.execute(f"INSERT INTO {self._open} BY NAME FROM _cdc_held")
        self.apply(work)

    def apply(self, work: Work) -> None:
        start, rows = f"(_cdc_ms - _cdc_ms % {self.size})", f"({self._rows})"
        timed = f"(_cdc_ms BETWEEN 0 AND {_END_OF_TIME})"
        in_time = f"{start} + {self.size} > {self._watermark}"
        for cause, condition in (
            (f"left out, with no time in {self.time}", f"{timed} IS NOT TRUE"),
            ("left out, too late for their window", f"{timed} AND NOT {in_time}"),
        ):
            work.note(self.name, cause, work.one(f"SELECT count(*) FROM {rows} WHERE {condition}"))
        added = work.one(f"INSERT INTO {self._open} FROM {rows} WHERE {timed} AND {in_time}")
        if added:
            latest = work.one(f"SELECT max(_cdc_ms) FROM {self._open}")
            self._watermark = max(self._watermark, latest - self.delay)
        closed = f"{start} + {self.size} <= {self._watermark}" if added else "FALSE"
        closed = closed if self.streams and not work.checking else "TRUE"
        work.create(
            "_cdc_closed", f"SELECT *, {start} AS _cdc_start FROM {self._open} WHERE {closed}"
        )
        work.create(self.name, self._aggregated(work))
        work.db.execute(f"DELETE FROM {self._open} WHERE {closed}")
        if added and self.streams:
            held = work.arrow(f"FROM {self._open}")
            work.pending |= {f"open/{self.name}": held, f"watermark/{self.name}": self._watermark}

    def _millis(self, work: Work) -> str:
        name = work.column(self.input, self.time)
        if work.columns(self.input)[name].startswith(("TIMESTAMP", "DATE")):
            return f"epoch_ms({quote(name)})"
        return f"TRY_CAST({quote(name)} AS BIGINT)"

    def _aggregated(self, work: Work) -> str:
        groups = ", ".join(["_cdc_start", *map(quote, self.groups)])
        items = [
            *self.items,
            f"epoch_ms(_cdc_start) AS {backticks(f'{self.time}_watermark_start')}",
            f"epoch_ms(_cdc_start + {self.size}) AS {backticks(f'{self.time}_watermark_end')}",
        ]
        if self.streams:
            items += [
                f"md5(json_array({string(self.name)}, {groups})) AS _cdc_id",
                f"row_number() OVER (ORDER BY {groups}) AS _cdc_order",
                "CAST(NULL AS TEXT) AS _cdc_op",
            ]
        rows = f"_cdc_closed AS {quote(self.input)}"
        sql = f"SELECT {', '.join(items)} FROM {rows} GROUP BY {groups} ORDER BY {groups}"
        return work.translate(sql, self.inputs, ())
