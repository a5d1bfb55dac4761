"""SQL files run side by side on one server, with the lake compared to SELECT at each sync.

    -- servers: 8.4 9                 where it runs, if not everywhere
    -- include: orders lines          which of its tables are captured, if not all
    -- session b                      what follows goes over another connection
    -- sync                           which may read no row from MySQL, unless it is the first
    -- sync, reading at most 60 rows
    -- sync, reading again

Those in `statements/` run apart, since they can have every table read again.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from cdc_assets.errors import CdcError
from cdc_assets.model.definition import TableName
from cdc_assets.mysql.connection import GRANTS
from cdc_assets.steps.read import read
from cdc_assets.steps.sync import sync
from tests.pipeline import assert_equals_source
from tests.scenarios.versions import each_version

SYNC = re.compile(r"^-- sync(, reading (?:again|at most (\d+) rows))?\n", re.M)


@dataclass
class Scenario:
    path: Path
    fault: str | None = None

    def __post_init__(self):
        self.text = self.path.read_text(encoding="utf-8")
        self.database = "case_" + self.path.stem.replace("-", "_")
        pieces = SYNC.split(self.text)
        budgets = zip(pieces[1::3], pieces[2::3], strict=True)
        self.budgets = [int(most) if most else math.inf if reads else 0 for reads, most in budgets]
        self.steps = pieces[:-1:3]
        self.sessions, self.session = {}, "a"

    def header(self, name):
        found = re.search(rf"^-- {name}: (.*)$", self.text, re.M)
        return found[1].split() if found else []

    def run(self, server, step):
        for text in re.split(r";$", self.steps[step], flags=re.M)[:-1]:
            self.session = [self.session, *re.findall(r"^-- session (\w+)$", text, re.M)][-1]
            if self.session not in self.sessions:
                self.sessions[self.session] = server.connect(database=self.database)
            self.sessions[self.session].query(text)


def version_of(server):
    [(version,)] = server.sql("SELECT VERSION()")
    return "mariadb" if "MariaDB" in version else "9" if version[0] == "9" else version[:3]


def rows_fetched(server):
    rows = server.sql(
        "SELECT object_schema, SUM(count_fetch)"
        " FROM performance_schema.table_io_waits_summary_by_table GROUP BY 1"
    )
    return Counter(dict(rows))


def replay(pipeline, scenarios):
    """Returns the faults that the syncs reported, and notes each scenario's first on it."""
    server, reported = pipeline.server, []
    for step in range(max(len(scenario.steps) for scenario in scenarios)):
        for scenario in scenarios:
            if step < len(scenario.steps):
                scenario.run(server, step)
        before = rows_fetched(server)
        reported += sync(pipeline.lake()).faults
        fetched, lake = rows_fetched(server) - before, pipeline.lake()
        for scenario in scenarios:
            if scenario.fault or step >= len(scenario.steps):
                continue
            rows = fetched[scenario.database]
            try:
                assert_database_equal(lake, server, scenario.database)
                # The first shows that the server counts at all.
                assert rows <= scenario.budgets[step] if step else rows, f"{rows} rows were read"
            except (AssertionError, CdcError) as error:
                scenario.fault = f"{scenario.path.name}, sync {step + 1}: {error}"
    return reported


def assert_database_equal(lake, server, database):
    listed = server.sql(f"SHOW FULL TABLES FROM {database}")
    names = {TableName(database, name) for name, kind in listed if kind not in ("VIEW", "SEQUENCE")}
    names = set(filter(lake.config.sources["main"].selects, names))
    assert {table.name for table in lake.tables() if table.name.database == database} == names
    for name in names:
        assert_equals_source(read(lake, str(name)), server, *name, zero_dates=True)


@each_version
@pytest.mark.parametrize("kind", ["rows", "statements"])
def test_lake_equals_select_within_each_read_budget(any_mysql, kind, pipeline_on):
    version = version_of(any_mysql)
    every = map(Scenario, sorted((Path(__file__).parent / kind).glob("*.sql")))
    scenarios = [each for each in every if version in (each.header("servers") or [version])]
    for scenario in scenarios:
        any_mysql.sql(f"DROP DATABASE IF EXISTS {scenario.database}")
        any_mysql.sql(f"CREATE DATABASE {scenario.database} CHARACTER SET utf8mb4")
    any_mysql.sql("CREATE USER IF NOT EXISTS scenarios")
    any_mysql.sql(f"{GRANTS} scenarios")
    source = {
        "url": any_mysql.url.replace("root", "scenarios"),
        "include": [
            f"{s.database}.{name}" for s in scenarios for name in s.header("include") or "*"
        ],
    }
    try:
        faults = replay(pipeline_on(any_mysql, source=source), scenarios)
    finally:
        for scenario in scenarios:
            for session in scenario.sessions.values():
                session.close()
    faults += [scenario.fault for scenario in scenarios if scenario.fault]
    assert not faults, "\n".join(faults)
    for scenario in scenarios:
        any_mysql.sql(f"DROP DATABASE {scenario.database}")
