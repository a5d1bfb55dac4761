"""What a query fetches from a remote store."""

import pytest

import cdc_assets
from cdc_assets.storage.stores.s3 import S3Store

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
