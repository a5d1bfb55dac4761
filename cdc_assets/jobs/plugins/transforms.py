"""The transforms: plugins that make tables from other tables."""

import itertools
import re
from abc import abstractmethod

from cdc_assets.engines.sql import quote, string
from cdc_assets.errors import ConfigError
from cdc_assets.jobs.flink import tables_of
from cdc_assets.jobs.options import Options
from cdc_assets.jobs.records import TYPES
from cdc_assets.jobs.step import Transform
from cdc_assets.jobs.work import Work
from cdc_assets.model.names import backticks

_JOINS = ("left", "right", "inner", "full", "left outer", "right outer", "full outer")
# Milliseconds from 1970 to the year 10000.
_END_OF_TIME = 253_402_300_800_000


class Sql(Transform):
    def configure(self, options: Options) -> None:
        self.sql = _filled(options.text("sql"), source_table_name=self.input)
        with self.explained():
            self.inputs = tables_of(self.sql)

    def apply(self, work: Work) -> None:
        self.create(work, self.name, self.sql)


class DataJoin(Transform):
    def configure(self, options: Options) -> None:
        self.joins = {}
        where = options.text("join.secondary.where", "")
        side = options.choice("join.secondary.type", _JOINS, "left")
        for table in options.names("join.source_table_name"):
            condition = options.text(f"join.{table}.where", where or None)
            condition = _filled(condition, main=self.input, secondary=table)
            kind = options.choice(f"join.{table}.type", _JOINS, side)
            self.joins[table] = f"{kind} JOIN {backticks(table)} ON ({condition}\n)"
        self.inputs += self.joins

    def apply(self, work: Work) -> None:
        items: dict[str, str] = {}
        for table in self.inputs:
            for column in work.columns(table):
                names = itertools.chain([column], (f"{column}{n}" for n in itertools.count()))
                name = next(name for name in names if name.lower() not in items)
                items[name.lower()] = f"{backticks(table)}.{backticks(column)} AS {backticks(name)}"
        joined = " ".join([backticks(self.input), *self.joins.values()])
        self.create(work, self.name, f"SELECT {', '.join(items.values())} FROM {joined}")


class DataSelector(Transform):
    def configure(self, options: Options) -> None:
        self.branches = {
            table: _filled(options.text(f"select.{table}.where"), source_table_name=self.input)
            for table in options.names("select.result_table_name")
        }
        # Its own table is the unfiltered input, unless a branch has that name.
        self.outputs = [*({self.name: ""} | self.branches)]

    def apply(self, work: Work) -> None:
        rows = f"SELECT * FROM {backticks(self.input)}"
        for table, condition in ({self.name: "TRUE"} | self.branches).items():
            self.create(work, table, f"{rows} WHERE ({condition}\n)")
        matched = " OR ".join(f"({condition}\n)" for condition in self.branches.values())
        unmatched = f"SELECT count(*) FROM {backticks(self.input)} WHERE ({matched}) IS NOT TRUE"
        work.note(self.name, "in no branch", work.one(work.translate(unmatched, self.inputs, ())))


class _Projection(Transform):
    @abstractmethod
    def items(self, work: Work) -> list[str]: ...

    def apply(self, work: Work) -> None:
        items = _filled(", ".join(self.items(work)), source_table_name=self.input)
        self.create(work, self.name, f"SELECT {items} FROM {backticks(self.input)}")

    def column(self, work: Work, name: str) -> str:
        return backticks(work.column(self.input, name))

    def others(self, work: Work, *names: str) -> list[str]:
        """List the columns but for these, so that a new column replaces one of its name."""
        gone = {name.lower() for name in names}
        return [backticks(name) for name in work.columns(self.input) if name.lower() not in gone]


class FieldSelect(_Projection):
    def configure(self, options: Options) -> None:
        self.fields = options.texts("field")

    def items(self, work: Work) -> list[str]:
        names = {name.lower() for name in work.columns(self.input)}
        return [backticks(each) if each.lower() in names else each for each in self.fields]


class FieldRemove(_Projection):
    def configure(self, options: Options) -> None:
        self.fields = options.names("field")

    def items(self, work: Work) -> list[str]:
        return self.others(work, *(work.column(self.input, name) for name in self.fields))


class FieldOperation(_Projection):
    def configure(self, options: Options) -> None:
        self.script, self.target = options.text("script"), options.name("target_field")

    def items(self, work: Work) -> list[str]:
        return [*self.others(work, self.target), f"({self.script}\n) AS {backticks(self.target)}"]


class FieldRename(_Projection):
    expression = "{}"

    def configure(self, options: Options) -> None:
        self.source, self.target = options.name("source_field"), options.name("target_field")

    def items(self, work: Work) -> list[str]:
        value = self.expression.format(self.column(work, self.source))
        kept = self.others(work, self.source, self.target)
        return [*kept, f"{value} AS {backticks(self.target)}"]


class EncodeBase64(FieldRename):
    expression = "TO_BASE64({})"


class DecodeBase64(FieldRename):
    expression = "FROM_BASE64({})"


class FieldTypeConver(_Projection):
    def configure(self, options: Options) -> None:
        self.fields, kind = options.names("source_field"), options.name("target_field_type")
        self.type = TYPES.get(kind.lower(), kind)

    def items(self, work: Work) -> list[str]:
        columns = [self.column(work, name) for name in self.fields]
        cast = [f"CAST({column} AS {self.type}) AS {column}" for column in columns]
        return [*cast, *self.others(work, *self.fields)]


class FieldSplit(_Projection):
    def configure(self, options: Options) -> None:
        self.source, self.fields = options.name("source_field"), options.names("fields")
        separator = options.text("separator", ",")
        # As a regex, a lone | or . would split between all characters.
        self.separator = re.escape(separator) if len(separator) == 1 else separator

    def items(self, work: Work) -> list[str]:
        text, parts = f"CAST({self.column(work, self.source)} AS STRING)", []
        for index, name in enumerate(self.fields):
            before = f"(?s)^(?:.*?(?:{self.separator})){{{index}}}"
            last = index == len(self.fields) - 1
            pattern = before + ("(.*)" if last else f"(.*?)(?:{self.separator}|$)")
            group = 1 + len(re.findall(r"(?<![\\[])\((?!\?)", self.separator))
            parts.append(f"REGEXP_EXTRACT({text}, {string(pattern)}, {group}) AS {backticks(name)}")
        return [*parts, *self.others(work, *self.fields)]


class FieldJsonValue(_Projection):
    def configure(self, options: Options) -> None:
        self.source, self.target = options.name("source_field"), options.name("target_field")
        self.path = re.sub(r"^(lax|strict)\s+", "", options.name("path"))
        if not self.path.startswith("$"):
            raise options.fault("path must begin with $, as in $.user.name.")
        self.type = TYPES[options.choice("return_type", TYPES, "string")]

    def items(self, work: Work) -> list[str]:
        value = f"JSON_VALUE({self.column(work, self.source)}, {string(self.path)})"
        typed = f"TRY_CAST({value} AS {self.type}) AS {backticks(self.target)}"
        return [*self.others(work, self.target), typed]


class FieldOrder(Transform):
    def configure(self, options: Options) -> None:
        self.order = ", ".join(options.texts("field_and_sort"))

    def apply(self, work: Work) -> None:
        self.create(work, self.name, f"SELECT * FROM {backticks(self.input)} ORDER BY {self.order}")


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


def _filled(sql: str, **tables: str) -> str:
    """Put table names for Filling's placeholders, which may be in backticks already."""
    for key, table in tables.items():
        sql = sql.replace(f"`{{{key}}}`", f"{{{key}}}").replace(f"{{{key}}}", quote(table))
    return sql
