"""The value and DDL scenarios, read through each HiveServer2 in each zone.

They run on MySQL once for each version, a step on each day. A lake of each format follows them, and
the servers of both zones read the same lake.
"""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from cdc_assets.catalog import register
from cdc_assets.lake.files import read_file
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet
from cdc_assets.model.types import MOMENTS
from cdc_assets.sources.mysql import session as capture_session
from cdc_assets.steps.compact import compact
from cdc_assets.tables.history import HISTORY_FIELDS
from cdc_assets.tables.registry import DAILY
from tests.lakes import Clock, succeeded
from tests.pipeline import Pipeline, comparable, source_columns, source_rows
from tests.scenarios import cases
from tests.scenarios.test_scenarios import Scenario
from tests.servers import mysql as mysql_server

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(1800)]

FILES = ("added-columns", "widened-columns", "moved-columns", "labels", "quoting")
TIMES = (
    """
    SET time_zone = '+00:00';
    CREATE TABLE times (id INT PRIMARY KEY, day DATE, wall DATETIME(6), stamp TIMESTAMP(6) NULL,
        amount INT);
    INSERT INTO times VALUES (1, '0001-01-01', '0001-01-01', '1970-01-01 00:00:01', 1),
        (2, '1582-10-04', '1582-10-10 12:00:00', '1988-04-16 18:30:00', 2);
    """,
    """
    INSERT INTO times VALUES (3, '1899-12-31', '1900-01-01', '2038-01-19 03:14:07.999999', 3),
        (4, '9999-12-31', '1988-04-17 02:30:00', NULL, 4);
    UPDATE times SET wall = '9999-12-31 23:59:59.999999' WHERE id = 2;
    """,
    """
    DELETE FROM times WHERE id = 1;
    ALTER TABLE times MODIFY amount DECIMAL(12, 2), MODIFY day DATETIME,
        ADD since DATETIME DEFAULT '1000-01-01';
    UPDATE times SET amount = 0.5 WHERE id = 3;
    """,
)
ENCODINGS = {"3.1.3": "int96_utc", "4.0.1": "micros_ntz"}
# In the Avro lakes only the changes differ, so these follow the values alone.
FORMATS = {"parquet": "*", "avro": "values"}


class Run:
    """The lakes, and by day and table the column types and the rows that MySQL had at its end."""

    def __init__(self, server):
        self.server, self.lakes, self.days = server, {}, {}

    def record(self, dt, lake):
        self.days[dt] = {}
        for table in lake.tables():
            kinds = source_columns(self.server, *table.name)
            self.days[dt][table.id] = kinds, source_rows(self.server, *table.name, kinds)


@pytest.fixture(scope="module", params=ENCODINGS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def run(tmp_path_factory, hive_of, version):
    folder, clock = Path(cases.__file__).parent / "rows", Clock()
    scenarios = [Scenario(folder / f"{name}.sql") for name in FILES]
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(capture_session, "server_clock", lambda _: clock.ts)
        run = Run(stack.enter_context(mysql_server.start("8.4", tmp_path_factory.mktemp("mysql"))))
        values = Pipeline(run.server, tmp_path_factory.mktemp("values"), "case_values")
        stack.enter_context(values)
        for scenario in scenarios:
            run.server.sql(f"CREATE DATABASE {scenario.database} CHARACTER SET utf8mb4")
        for format, names in FORMATS.items():
            pipeline = Pipeline(
                run.server,
                tmp_path_factory.mktemp(format),
                format,
                {"include": [f"case_{names}.*"]},
                lake={"format": format},
                tables={"*.*": {"daily": True, "history": True}},
                catalog={"url": hive_of(version).url, "prefix": f"{format}_"},
            )
            run.lakes[format] = stack.enter_context(pipeline)
            assert pipeline.lake().timestamps == ENCODINGS[version]
        days = max(len(scenario.steps) for scenario in scenarios)
        for day in range(days):
            if day < len(TIMES):
                values.run(cases.STEPS[day] + TIMES[day])
            for scenario in scenarios:
                if day < len(scenario.steps):
                    scenario.run(run.server, day)
            for pipeline in run.lakes.values():
                # The tables are made on the second day, and have to follow the later DDL at once.
                catalog = pipeline.settings["catalog"]
                pipeline.configure(catalog=catalog if day == 1 else None)
                pipeline.sync()
                pipeline.configure(catalog=catalog)
            run.record(clock.now.date().isoformat(), run.lakes["parquet"].lake())
            clock.advance(days=1)
        for pipeline in run.lakes.values():
            pipeline.sync()
            succeeded(compact(pipeline.lake()))
        yield run


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("zone", ["Asia/Shanghai", "UTC"])
def test_each_layer_equals_mysql(run, hive_of, version, zone, format):
    pipeline, reader = run.lakes[format], hive_of(version, zone)
    pipeline.configure(catalog={"url": reader.url, "prefix": f"{format}_"})
    lake, compared = pipeline.lake(), Counter()
    assert register(lake) == {}
    with reader.session() as session:
        for table in lake.tables():
            layers = Layers(session, pipeline, f"{format}_", table)
            today = run.days[max(run.days)][table.id]
            compared["current"] += layers.check_current(*today)
            compared["history"] += layers.check_history(*today)
            compared["changes"] += layers.check_changes()
            for dt, rows in DAILY.parts(lake, table).items():
                compared["daily"] += layers.check_day(dt, rows.schema, *run.days[dt][table.id])
                compared["changes of a day"] += layers.check_changes_of(dt, rows.schema)
    assert len(+compared) == 5, compared


class Layers:
    """One table as Hive shows it. Each check returns how many rows it compared."""

    def __init__(self, session, pipeline, prefix, table):
        self.pipeline, self.table = pipeline, table
        self.stream = Stream(pipeline.lake(), table)
        database, name = table.id.split(".")
        self.current, self.history, changes, daily = (
            session.execute(f"SELECT * FROM `{prefix}{database}{suffix}`.`{name}`")
            for suffix in ("", "_history", "_changes", "_daily")
        )
        stored = self.stream.schema().stored_fields
        self.changes = [by_name(row, [*CHANGE_FIELDS, *stored]) for row in changes]
        self.daily = [by_name(row, [*DAILY.own_fields, *stored]) for row in daily]

    def check_current(self, kinds, expected):
        return self.same("current rows", expected, as_mysql(self.current, kinds))

    def check_history(self, kinds, expected):
        valid = [row[: len(kinds)] for row in self.history if row[-1] is None]
        self.same("valid versions", expected, as_mysql(valid, kinds))
        # MySQL no longer has the past ones, with today's types and defaults. `sql` has.
        columns = self.stream.schema().columns
        fields = [*(column.value for column in columns), *HISTORY_FIELDS]
        names = [*(column.name for column in columns), *(field.name for field in HISTORY_FIELDS)]
        items = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        database, name = self.table.id.split(".")
        own = self.pipeline.query(f'SELECT {items} FROM "{database}_history"."{name}"')
        return self.same("versions", *(counted(rows, fields) for rows in (own, self.history)))

    def check_day(self, dt, version, kinds, expected):
        names = [column.stored for column in self.stream.schema(version).columns]
        rows = [[row[name] for name in names] for row in self.daily if row["dt"] == dt]
        return self.same(f"rows of {dt}", expected, as_mysql(rows, kinds))

    def check_changes(self):
        fields, own = [*CHANGE_FIELDS, *self.stream.schema().stored_fields], []
        for file in (file for each in self.change_sets() for file in each.files):
            its = [*CHANGE_FIELDS, *self.stream.schema(file.schema).fields]
            if file.path.endswith(".parquet"):
                # Compaction may have filled in the columns that came later.
                held = pq.read_schema(self.stream.lake.store.folder / file.path).names
                its = [field for field in fields if field.name in held]
            rows = read_file(self.stream.lake, file, its).to_pylist()
            own += [[row.get(field.name) for field in fields] for row in rows]
        shown = [[row[field.name] for field in fields] for row in self.changes]
        return self.same("changes", counted(own, fields), counted(shown, fields))

    def check_changes_of(self, dt, version):
        """The changes that made a day's rows have those rows' values, which were MySQL's."""
        fields = self.stream.schema(version).fields
        sets = [each for each in self.change_sets() if each.files[0].schema == version]
        seqs = {seq for each in sets for seq in range(each.first_seq, each.seq + 1)}
        rows = [row for row in self.daily if row["dt"] == dt and row["_cdc_seq"] in seqs]
        seqs = {row["_cdc_seq"] for row in rows}
        made = [row for row in self.changes if row["_cdc_seq"] in seqs]
        # A partial image has only some of the values.
        partial = {row["_cdc_seq"] for row in made if row["_cdc_missing"]}
        sides = [
            [[row[each.name] for each in fields] for row in side if row["_cdc_seq"] not in partial]
            for side in (rows, made)
        ]
        return self.same(f"changes up to {dt}", *(counted(side, fields) for side in sides))

    def change_sets(self):
        return [entry for entry in self.stream.entries() if isinstance(entry, ChangeSet)]

    def same(self, what, expected, actual):
        missing, extra = list(expected - actual)[:2], list(actual - expected)[:2]
        assert not missing and not extra, (
            f"The {what} of {self.table.id} lack {missing!r:.900} and have {extra!r:.900}"
        )
        return expected.total()


def by_name(row, fields):
    return dict(zip([*(field.name for field in fields), "dt"], row, strict=True))


def single(value):
    """Thrift sends a float as the double with the same shortest digits."""
    return value and float(np.float32(value))


def as_mysql(rows, kinds):
    def convert(value, kind):
        return single(value) if kind == "float" else comparable(value, kind)

    return Counter(tuple(map(convert, row, kinds.values())) for row in rows)


def counted(rows, fields):
    def convert(value, field):
        if value is not None and field.type.name in MOMENTS:
            return comparable(str(value).removesuffix("+00:00"), "datetime")
        return single(value) if field.type.name == "float" else value

    return Counter(tuple(map(convert, row, fields)) for row in rows)
