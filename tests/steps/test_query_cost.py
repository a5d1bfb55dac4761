"""What a query fetches from a remote store."""

import random
import re

import pytest

import cdc_assets
from cdc_assets.catalog import duckdb as views
from cdc_assets.catalog.pruning import Pruning
from cdc_assets.engines import duckdb as engine
from cdc_assets.steps.capture import capture
from cdc_assets.storage.stores import filesystem
from cdc_assets.storage.stores.local import LocalStore
from cdc_assets.storage.stores.s3 import S3Store
from cdc_assets.tables import deltas, ranges
from tests.lakes import end_grace
from tests.servers.hadoop_fixtures import REMOTE_STORES

TABLES = """
CREATE TABLE orders (id INT PRIMARY KEY, note CHAR(32), at DATETIME, price DECIMAL(9, 2));
CREATE TABLE small (id INT PRIMARY KEY, kind TEXT);
INSERT INTO orders (id, note) WITH RECURSIVE n (i) AS
    (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999) SELECT i, MD5(i) FROM n;
INSERT INTO small VALUES (1, 'show');
"""


def test_listing_and_describing_fetch_no_data_file(pipeline_on, mysql, s3, monkeypatch):
    url = f"{s3.bucket()}/lake"
    pipeline = pipeline_on(mysql, lake={"url": url}, tables={"*": {"history": True}})
    pipeline.check(TABLES)
    pipeline.check("DELETE FROM orders WHERE id = 7")
    db, get, calls = pipeline.database, S3Store._get, []

    def counted(store, path, **options):
        data = get(store, path, **options)
        calls.append((path, len(data)))
        return data

    def run(query):
        calls.clear()
        result = cdc_assets.sql(query, lake=url)
        return result, {path: size for path, size in calls if path.endswith(".parquet")}

    monkeypatch.setattr(S3Store, "_get", counted)
    for query in ("SHOW TABLES", "show all tables", "FROM information_schema.columns"):
        result, fetched = run(query)
        assert len(result) >= 6 and fetched == {}
        assert len(calls) < 20 and sum(size for _, size in calls) < 30_000
    for name in (f"{db}.orders", f"{db}_changes.orders", f"{db}_history.orders"):
        described, fetched = run(f"DESCRIBE {name}")
        real, needed = run(f"FROM (DESCRIBE {name})")
        assert described == real and fetched == {} != needed
    _, needed = run(f"FROM {db}.small")
    for query in (
        f"FROM {db}.small WHERE '茶' < kind OR kind = 'show'",
        f"FROM {db}.small -- show",
    ):
        result, fetched = run(query)
        assert len(result) == 1 and fetched == needed
    assert len(run(f"DESCRIBE {db}.small; FROM {db}.orders")[0]) == 998
    # A table that is only listed never passes for an empty one.
    hidden = f"query_table('{db}.ord' || 'ers') WHERE id IS NOT NULL"
    with pytest.raises(cdc_assets.CdcError, match="has its name"):
        run(f"SELECT (SELECT count(*) FROM duckdb_views()), count(*) FROM {hidden}")


@pytest.mark.parametrize("anywhere", REMOTE_STORES, indirect=True)
def test_one_text_key_fetches_one_row_group(pipeline_on, mysql, anywhere, monkeypatch):
    key = "CONCAT('key-', LPAD({}, 5, '0'))"
    # Three ranges of four row groups.
    monkeypatch.setattr(ranges, "RANGE_ROWS", 8192)
    monkeypatch.setattr(deltas, "_GROUP_ROWS", 2048)
    monkeypatch.setattr(engine, "_FETCHED_WHOLE", 0)
    monkeypatch.setattr(filesystem, "_LEAST", 4096)
    monkeypatch.setattr(filesystem, "_FOOTER", 4096)
    pipeline = pipeline_on(mysql, **anywhere)
    pipeline.run("CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, note CHAR(64))")
    pipeline.sync()
    pipeline.run(f"""
        SET cte_max_recursion_depth = 30000;
        INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n
            WHERE i < 24576) SELECT {key.format("i")}, SHA2(i, 256) FROM n;
    """)
    pipeline.sync()
    files = pipeline.lake().current(pipeline.table("t")).files
    [row] = pipeline.run(f"SELECT * FROM t WHERE id = {key.format(11000)}")
    kind, calls = type(pipeline.lake().store), []

    def counted(read):
        def counting(store, path, *ends):
            data = read(store, path, *ends)
            calls.extend([(path, len(data))] if path.endswith(".parquet") else [])
            return data

        return counting

    for name in ("read", "read_range"):
        monkeypatch.setattr(kind, name, counted(getattr(kind, name)))
    assert pipeline.query(f"FROM {{db}}.t WHERE id = {row[0]!r}") == [row]
    assert len(files) == 3 and {path for path, _ in calls} == {files[1].path}
    # The others are the footer.
    [fetched] = (size for _, size in calls if size > 20_000)
    assert len(calls) <= 4 and fetched < files[1].size / 3


def test_a_filter_opens_only_its_files_and_changes_no_answer(pipeline, clock, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 5)
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 1)
    pipeline.configure(tables={"*": {"daily": True, "history": True}})
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    pipeline.sync()
    for day in range(3):
        rows = ", ".join(f"({day * 12 + n}, {n})" for n in range(12))
        for statement in (
            f"INSERT INTO t VALUES {rows}",
            "UPDATE t SET v = v + 1 WHERE id % 9 = 0",
        ):
            pipeline.run(statement)
            capture(pipeline.lake(), "main")
        clock.advance(days=1)
        pipeline.sync()
    pipeline.check("DELETE FROM t WHERE id = 20")
    read, opened = LocalStore.read, []
    monkeypatch.setattr(LocalStore, "read", lambda s, path: opened.append(path) or read(s, path))

    def run(query):
        opened.clear()
        rows = sorted(pipeline.query(query), key=repr)
        return rows, len({path for path in opened if path.endswith(".parquet")})

    [(last,)], _ = run("SELECT max(_cdc_seq) FROM {db}_changes.t")
    for query, files in [
        ("FROM {db}_changes.t WHERE dt = '2020-03-02'", 2),
        ("FROM {db}_changes.t WHERE dt IN ('2020-03-01', '2020-03-04')", 3),
        ("FROM {db}_changes.t WHERE dt = current_date::TEXT", 0),
        ("FROM {db}_changes.t WHERE _cdc_ts >= '2020-03-03'", 3),
        (f"FROM {{db}}_changes.t WHERE _cdc_seq >= {last}", 1),
        ("FROM {db}_daily.t WHERE dt = '2020-03-01'", 1),
    ]:
        assert run(query)[1] == files, query

    rng = random.Random(1)
    shapes = [
        "FROM {db}.t WHERE id = A",
        "SELECT count(*), max(id) FROM {db}.t WHERE id BETWEEN A AND B OR v = 3",
        "SELECT count(*), min(id) FROM {db}.t WHERE TRUE",
        "FROM {db}.t a LEFT JOIN (FROM {db}.t WHERE id > B) b USING (v) WHERE a.id < A",
        "FROM {db}.t WHERE id = A AND v NOT IN (SELECT v FROM {db}.t WHERE id = B)",
        "FROM (SELECT id, rank() OVER (ORDER BY v, id) FROM {db}.t) WHERE id = A",
        "FROM (FROM {db}.t ORDER BY id DESC LIMIT 9) WHERE id < B",
        "FROM {db}_history.t WHERE id = A AND _cdc_seq > B",
        "SELECT id FROM {db}_daily.t WHERE id > A EXCEPT SELECT id FROM {db}.t WHERE id > B",
        "SELECT dt, count(*) FROM {db}_changes.t WHERE _cdc_seq > A GROUP BY ROLLUP (dt)",
    ]
    saved = 0
    for shape in shapes:
        low, high = sorted(rng.sample(range(36), 2))
        query = re.sub(r"\bB\b", str(high), re.sub(r"\bA\b", str(low), shape))
        rows, files = run(query)
        with monkeypatch.context() as patch:
            patch.setattr(views, "may_prune", lambda _: False)
            expected, every = run(query)
        assert rows == expected, query
        saved += every - files
    assert saved > 10

    # The clock passes midnight between the plan and the query.
    stale = iter([frozenset(opened)])
    monkeypatch.setattr(Pruning, "_unneeded", lambda _: next(stale, frozenset()))
    assert run("FROM {db}_changes.t WHERE dt < current_date::TEXT AND id = 1")[0]


def test_compact_with_nothing_to_do_makes_no_call_for_any_table(pipeline, clock, s3, monkeypatch):
    pipeline.configure(lake={"url": s3.bucket()})
    pipeline.run("CREATE TABLE a (id INT PRIMARY KEY);\nCREATE TABLE b LIKE a")
    pipeline.sync()
    clock.advance(days=1)
    pipeline.run("INSERT INTO a VALUES (1)")
    pipeline.sync()
    assert cdc_assets.compact(pipeline.config_file)["compacted"]
    key, paths = S3Store.key, []
    monkeypatch.setattr(S3Store, "key", lambda store, path: paths.append(path) or key(store, path))
    assert not any(cdc_assets.compact(pipeline.config_file).values())
    assert not [path for path in paths if path.startswith(("_cdc/tables", "iceberg"))]
    pipeline.run("UPDATE a SET id = 2")
    pipeline.sync()
    end_grace(monkeypatch)
    paths.clear()
    cdc_assets.compact(pipeline.config_file)
    looked_at = {path.split("/")[2] for path in paths if path.startswith("_cdc/tables")}
    assert looked_at == {f"{pipeline.database}.a"}
