"""Each feature whose cost could grow, through each interface, at a usual size and at ten times it.

Both sizes have a server of their own. Its orders were all written yesterday, and the lake took
them in with a commit for every 10,000. Every run starts from a saved lake, and is then checked.
"""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import cdc_assets
from benchmarks.capture import warm_up
from benchmarks.dagster_runs import PROCESS
from benchmarks.harness import Timing, benchmark
from benchmarks.workloads import Workload
from cdc_assets.lake import Lake

ORDERS = Workload("features", 200_000)
_INTERFACES = ("Command", "Python", "Dagster")
_ROWS_PER_COMMIT, _SCATTERED, _DAY = 10_000, 1000, 86_400
# Each insert, update and delete of the workload changes one of these.
TOTALS = "SELECT COUNT(*), SUM(customer_id) FROM {}"
_SCHEMA = (
    "SET sql_log_bin = 0;"
    " CREATE USER cdc; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc;"
    " CREATE TABLE shop.products (id INT PRIMARY KEY) SELECT i id FROM seed.numbers;"
    " ALTER TABLE shop.orders"
    " ADD FOREIGN KEY (product_id) REFERENCES shop.products (id) ON DELETE CASCADE"
)


@dataclass(frozen=True)
class Feature:
    work: str
    # The name of the saved lake that each run starts from, or None for no lake.
    lake: str | None
    # Is given what a run printed, and asserts that the run did its work.
    check: Callable[[str], None]
    # What each interface is given: arguments, a program, or the names of Dagster's jobs.
    command: tuple[str, ...] = ()
    python: str = ""
    dagster: tuple[str, ...] = ()
    # Settings for cdc.yaml: of the orders, of their source, and whole sections.
    table: dict = field(default_factory=dict)
    source: dict = field(default_factory=dict)
    sections: dict = field(default_factory=dict)
    # Is called before each run, and not timed.
    before: Callable[[], object] = lambda: None
    # For a service: whether it has done its work.
    until: Callable[[], bool] | None = None
    # The name under which later features find the lake that this one leaves.
    saves: str | None = None


@dataclass(frozen=True)
class Growth:
    """One feature's timings at the two sizes, by interface."""

    work: str
    usual: dict[str, Timing]
    tenfold: dict[str, Timing]

    headings = ("Work", *(f"{name}, s" for name in _INTERFACES), "Growth", "Peak MB")

    def cells(self):
        pairs = {
            name: (each.seconds, self.tenfold[name].seconds) for name, each in self.usual.items()
        }
        seconds = {name: f"{small:.2f} / {large:.2f}" for name, (small, large) in pairs.items()}
        return (
            self.work,
            *(seconds.get(name, "") for name in _INTERFACES),
            f"{max(large / small for small, large in pairs.values()):.1f}×",
            f"{max(each.peak_bytes for each in self.tenfold.values()) / 10**6:,.0f}",
        )


class Shop:
    """A running server with orders of one size, and the lakes that were saved of it."""

    def __init__(self, bench, server, prepared):
        self.bench, self.server = bench, server
        # Iceberg's metadata names its folder, so every lake is put back where it was made.
        self.folder, self._saved = prepared / "work", prepared / "lakes"
        self.config = self.folder / "cdc.yaml"

    @property
    def facts(self):
        return json.loads((self._saved / "facts.json").read_text())

    def begin(self, saved, table=None, source=None, **sections):
        """Put a saved lake in place, with a cdc.yaml of these settings."""
        shutil.rmtree(self.folder / "lake", ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        if saved:
            shutil.copytree(self._saved / saved, self.folder / "lake", copy_function=os.link)
        url, source = (
            self.server.url.replace("root", "cdc"),
            {"include": "shop.*", **(source or {})},
        )
        tables = {"shop.orders": table} if table else {}
        self.bench.configure(self.folder, url, source, tables=tables, **sections)

    def save(self, name):
        shutil.rmtree(self._saved / name, ignore_errors=True)
        shutil.copytree(self.folder / "lake", self._saved / name, copy_function=os.link)

    def in_mysql(self, query):
        return [int(value) for value in self.server.sql(query)[0]]

    def in_lake(self, query):
        return [int(column[0].as_py()) for column in cdc_assets.sql(query, self.config).columns]

    def totals(self):
        return self.in_mysql(TOTALS.format("shop.orders"))

    def gtids(self):
        return self.server.sql("SELECT @@gtid_executed")[0][0]

    def has(self, query, expected):
        """Make a check that a query of the lake gives this row."""
        return lambda _: require(self.in_lake(query), expected)

    def equals_mysql(self, rows="shop.orders"):
        return self.has(TOTALS.format(rows), self.totals())

    def timings(self, feature):
        python = [sys.executable, "-c", f"import cdc_assets\n{feature.python}"]
        dagster = [sys.executable, "-m", PROCESS, self.config, self.folder, *feature.dagster]
        command = [sys.executable, "-m", "cdc_assets.cli", *feature.command]
        if "tail" in feature.command:
            command = ["sh", "-c", '"$@" | wc -l', "sh", *command]
        given = feature.command, feature.python, feature.dagster
        timings = {
            name: self.bench.median(partial(self._once, feature, words))
            for name, words, offered in zip(
                _INTERFACES, (command, python, dagster), given, strict=True
            )
            if offered
        }
        if feature.saves:
            self.save(feature.saves)
        return timings

    def _once(self, feature, command):
        self.begin(feature.lake, feature.table, feature.source, **feature.sections)
        feature.before()
        timing = self.bench.run(command, self.folder, feature.until)
        feature.check(timing.output)
        return timing


def require(found, expected):
    assert found == expected, f"expected {expected}, and found {found}"


def prints(*expected):
    """Make a check that the output ends with these numbers."""
    return lambda output: require(_numbers(output)[-len(expected) :], list(expected))


def _numbers(text):
    return [int(each) for each in re.findall(r"\d+", text)]


def _in_iceberg(folder):
    from pyiceberg.table import StaticTable

    table = StaticTable.from_metadata(f"file://{folder}/lake/iceberg/shop/orders")
    customers = table.scan(selected_fields=("customer_id",)).to_arrow()["customer_id"]
    return [len(customers), int(customers.to_numpy().sum())]


def _iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _live_a_day(shop, rows):
    """Write the orders with the clock set back, and save the lake from before and from after."""
    server, midnight = shop.server, (int(time.time()) // _DAY - 1) * _DAY

    def set_clock(second):
        # Every new session but root's, and so capture's, finds this time.
        server.sql("SET GLOBAL init_connect = %s", f"SET timestamp = {midnight + second}")

    ORDERS.create(server)
    server.sql(_SCHEMA)
    set_clock(0)
    shop.begin(None)
    cdc_assets.sync(shop.config)
    shop.save("empty")
    batch = min(rows, _ROWS_PER_COMMIT)
    commits = rows // batch
    for commit in range(commits):
        new = f"id >= {commit * batch} AND id % {{}} = {{}}"
        server.sql(
            f"{ORDERS.insert('orders', commit * batch, batch)};"
            f" UPDATE shop.orders SET {ORDERS.change} WHERE {new.format(5, 1)};"
            f" DELETE FROM shop.orders WHERE {new.format(20, 2)}"
        )
        set_clock(1 + commit)
        cdc_assets.capture(shop.config)
    rows = commits * batch
    facts = {"rows": rows, "changes": rows + rows // 5 * 2 + rows // 20, "midnight": midnight}
    facts |= {"noon": _iso(midnight + _DAY // 2), "totals at noon": shop.totals()}
    # One later change makes noon a time whose rows are not stored.
    server.sql(f"UPDATE shop.orders SET {ORDERS.change} WHERE id = 0")
    facts["changes"] += 2
    set_clock(_DAY - 1)
    cdc_assets.capture(shop.config)
    server.sql("SET GLOBAL init_connect = ''; ANALYZE LOCAL TABLE shop.orders")
    cdc_assets.sync(shop.config)
    shop.save("day")
    return facts


def prepare(bench):
    def make(rows, folder):
        with bench.mysql(folder / "mysql") as server:
            facts = _live_a_day(Shop(bench, server, folder), rows)
        (folder / "lakes/facts.json").write_text(json.dumps(facts))

    usual = bench.scaled(ORDERS.changes)
    return [bench.prepared(f"features-{rows}", partial(make, rows)) for rows in (usual, 10 * usual)]


@contextmanager
def shops(bench):
    """Open both sizes, on copies of their servers' data, which some features change."""
    warm_up(bench)
    with ExitStack() as stack:
        opened = []
        for prepared in prepare(bench):
            copy = shutil.copytree(
                prepared / "mysql", stack.enter_context(bench.folder()) / "mysql"
            )
            server = stack.enter_context(bench.mysql(copy))
            opened.append(Shop(bench, server, prepared))
        yield opened


def growths(opened, features):
    """Time the features that a function yields for a shop, at both sizes."""
    usual, tenfold = opened
    for small, large in zip(features(usual), features(tenfold), strict=True):
        yield Growth(small.work, usual.timings(small), tenfold.timings(large))


def syncing(work, lake, check, **options):
    options = {"dagster": ("cdc_capture_main",) if lake else ()} | options
    return Feature(work, lake, check, ("sync",), "cdc_assets.sync()", **options)


def _compacting(work, lake, check, **options):
    python, job = "cdc_assets.compact()", ("cdc_nightly",)
    return Feature(work, lake, check, ("compact",), python, job, **options)


def tailing(work, lake, count, options=(), keywords="", **settings):
    python = f"print(sum(map(len, cdc_assets.changes('shop.orders', {keywords}))))"
    return Feature(work, lake, prints(count), ("tail", "shop.orders", *options), python, **settings)


def querying(work, lake, totals, options=(), keywords="", **settings):
    query = TOTALS.format("shop.orders")
    python = f"print(*cdc_assets.sql({query!r}, {keywords}).to_pylist()[0].values())"
    command = ("sql", query, "--format", "csv", *options)
    return Feature(work, lake, prints(*totals), command, python, **settings)


def _first_loads(shop):
    totals = shop.totals()

    def planned(output):
        rows = int(re.search(r"shop\.orders +([\d,]+)", output)[1].replace(",", ""))
        assert 0.5 < rows / totals[0] < 2, f"planned {rows} rows"

    def published(_):
        require(_in_iceberg(shop.folder), totals)

    def caught_up():
        lake = Lake(cdc_assets.load_config(shop.config))
        [orders] = lake.tables(only=["shop.orders"])
        return orders.changes == shop.facts["changes"] and lake.current(orders).seq == orders.seq

    def narrow(output):
        shop.equals_mysql()(output)
        described = "SELECT COUNT(*) FROM (DESCRIBE shop.orders) WHERE column_name = 'email'"
        require(shop.in_lake(described), [0])

    python = "for each in cdc_assets.plan()[0].tables: print(each.name, each.rows)"
    yield Feature("`plan`", None, planned, ("plan",), python)
    # A Dagster run makes no lake.
    shop.begin(None)
    cdc_assets.capture(shop.config)
    shop.save("unread")
    jobs = ("cdc_snapshot", "cdc_merge")
    yield syncing("First `sync`, with Iceberg", "unread", published, dagster=jobs)
    columns = {"columns": ["id", "customer_id", "amount"]}
    yield syncing("The same with three `columns`", None, narrow, table=columns)
    yield syncing("`sync` of the day's log", "empty", published)
    yield Feature(
        "`follow`, until it has caught up on that",
        "empty",
        shop.equals_mysql(),
        ("sync", "--follow"),
        "cdc_assets.follow()",
        ("cdc_capture_main",),
        sections={"dagster": {"continuous": True}},
        until=caught_up,
    )
    first_file = shop.server.sql("SHOW BINARY LOGS")[0][0]
    yield syncing(
        "`snapshot: false`, from the log's `start`",
        None,
        shop.has("SELECT COUNT(*) FROM shop_changes.orders", [shop.facts["changes"]]),
        table={"snapshot": False},
        source={"start": f"{first_file}:4"},
    )


def _readings(shop):
    totals, facts = shop.totals(), shop.facts
    noon, then = facts["noon"], facts["totals at noon"]
    yield querying("`sql --lake`", "day", totals, ("--lake", "lake"), "lake='lake'")
    yield querying("`sql --as-of`", "day", then, ("--as-of", noon), f"as_of={noon!r}")
    yield tailing("`tail` of every change", "day", facts["changes"])
    yield tailing("`tail --existing`", "day", totals[0], ("--existing",), "existing=True")


def _upkeep(shop):
    facts = shop.facts
    day = _iso(facts["midnight"])[:10]

    def switched(_):
        folder = shop.folder / "lake/shop_changes.db/orders"
        files = list(folder.rglob("*.parquet"))
        assert len(files) <= 1 + facts["changes"] // 1_000_000, f"{len(files)} files are left"
        require(shop.in_lake(f"SELECT COUNT(*) FROM '{folder}/*/*.parquet'"), [facts["changes"]])

    every_change = shop.has("SELECT COUNT(*) FROM shop_changes.orders", [facts["changes"]])
    at_once = {"sections": {"lake": {"url": "lake", "keep_replaced": "0s"}}}
    yield _compacting("`compact` of the day", "day", every_change, saves="compacted", **at_once)
    yield _compacting("The next, which switches it", "compacted", switched, saves="tidy", **at_once)
    daily = shop.equals_mysql(f"shop_daily.orders WHERE dt = '{day}'")
    yield _compacting("A day of `daily`", "tidy", daily, table={"daily": True})
    valid = shop.equals_mysql("shop_history.orders WHERE _cdc_valid_to IS NULL")
    yield _compacting("First `history`", "tidy", valid, table={"history": True}, saves="history")
    yield Feature(
        "`confirm-masks`, to drop a column",
        "history",
        lambda _: require(_emails_in_files(shop.folder), 0),
        ("confirm-masks",),
        "cdc_assets.confirm_masks()",
        table={"history": True, "drop": ["email"]},
    )


def _emails_in_files(folder):
    import pyarrow.parquet as pq

    # The others are there to stop a plain reader.
    files = [each for each in folder.rglob("*.parquet") if not each.name.startswith("READ_")]
    columns = [
        pq.ParquetFile(file).read([name])[0]
        for file in files
        for name in pq.read_schema(file).names
        if name.startswith("email")
    ]
    assert columns, "no file has the column"
    return sum(len(column) - column.null_count for column in columns)


def scatter(shop):
    """Update as many rows at either size, all over the table. Returns how many images that logs."""
    keys = ", ".join(str(key) for key in range(0, shop.facts["rows"], _step(shop)))
    update = f"UPDATE shop.orders SET {ORDERS.change} WHERE id IN ({keys}); SELECT ROW_COUNT()"
    return 2 * shop.in_mysql(update)[0]


def _step(shop):
    return max(20, shop.facts["rows"] // _SCATTERED)


def _small_changes(shop):
    """The cost of each of these should follow the change, and not the table."""
    shop.begin("day")
    [seq] = shop.in_lake("SELECT MAX(_cdc_seq) FROM shop_changes.orders")
    starts = {"a time": _iso(time.time()), "a GTID set": shop.gtids()}
    images = scatter(shop)
    for name, start in starts.items():
        yield syncing(
            f"`start` at {name}, near the log's end",
            None,
            shop.has("SELECT COUNT(*) FROM shop_changes.orders", [images]),
            table={"snapshot": False},
            source={"start": start},
        )
    work = f"`sync` of {_SCATTERED:,} scattered updates"
    yield syncing(work, "day", shop.equals_mysql(), saves="updated")
    valid = shop.equals_mysql("shop_history.orders WHERE _cdc_valid_to IS NULL")
    jobs, history = ("cdc_capture_main", "cdc_nightly"), {"history": True}
    yield syncing("The same with `history`", "history", valid, table=history, dagster=jobs)
    yield tailing("`tail` of those", "updated", images, ("--since", seq), f"since={seq}")

    def folded(output):
        assert "CREATE EXTERNAL TABLE" in output
        shop.equals_mysql()(output)

    yield Feature("`ddl` after them", "updated", folded, ("ddl",), "print(*cdc_assets.ddl())")


def _removals(shop):
    key = shop.facts["rows"] // 2 + 1
    [(digest,)] = shop.server.sql(f"SELECT payment_hash FROM shop.orders WHERE id = {key}")
    shop.server.sql(f"DELETE FROM shop.orders WHERE id = {key}")
    history = {"history": True}
    shop.begin("history", history)
    cdc_assets.sync(shop.config)
    shop.save("deleted")

    def erased(output):
        shop.equals_mysql()(output)
        for name in ("shop_changes", "shop_history"):
            require(shop.in_lake(f"SELECT COUNT(*) FROM {name}.orders WHERE id = {key}"), [0])

    where = f"payment_hash = '{digest}'"
    for work, words, arguments in (
        ("`erase` of one key", (key,), f"[{key}]"),
        ("`erase --where`", ("--where", where), f"where={where!r}"),
    ):
        python = f"cdc_assets.erase('shop.orders', {arguments})"
        command = ("erase", "shop.orders", *words)
        yield Feature(work, "deleted", erased, command, python, table=history)
    shop.server.sql("DELETE FROM shop.products WHERE id = 0")
    yield syncing("Repair after a cascade", "updated", shop.equals_mysql())


# In the order in which they must run, since some start from a lake that an earlier one has saved.
GROUPS = (_first_loads, _readings, _upkeep, _small_changes, _removals)


@benchmark("features", prepare=prepare, default=False)
def features(bench):
    with shops(bench) as opened:
        for group in GROUPS:
            yield from growths(opened, group)
