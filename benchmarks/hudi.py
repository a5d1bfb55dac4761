"""A Hudi upsert, beside Spark's own on the same rows and changes.

The product's whole process is timed. Spark is already running and warm, has the changes in a
Parquet file, and uses the index that suits them. Only its statement is timed.
"""

import os
import shutil
import time

import duckdb
from pydantic import SecretStr

from benchmarks.capture import MEMORY, configure
from benchmarks.harness import Peer, Result, benchmark
from benchmarks.snapshot import loaded
from benchmarks.workloads import Workload
from cdc_assets.hive.hiveserver import connect
from tests.servers import hudi

ORDERS = Workload("hudi", 2_000_000, sections={"sinks": {"hudi": {"type": "hudi", "url": "hudi"}}})
# A hundredth of the rows, from the newest twentieth or from all of them, and Spark's index.
_KEYS = {
    "recent": ("id >= {rows} * 0.95 AND id % 5 = 0", "BLOOM"),
    "spread": ("id % 100 = 1", "SIMPLE"),
}
_FULL_JVM = ("-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseParallelGC")
_TUNED = (
    "SET hoodie.embed.timeline.server = false",
    "SET hoodie.metadata.enable = false",
    "SET hoodie.parquet.compression.codec = snappy",
    # About as many rows as in one of the product's files.
    "SET hoodie.parquet.max.file.size = 16000000",
    "SET hoodie.parquet.small.file.limit = 0",
    "SET hoodie.bulkinsert.sort.mode = GLOBAL_SORT",
)


def prepare(bench):
    """For each choice of keys: a lake that has captured the updates, its Hudi table without them,
    and the updated rows."""

    def make(folder):
        def export(where, name):
            bench.cdc(folder, "export", "out")
            rows = duckdb.read_parquet(str(folder / "out/shop/orders.parquet")).filter(where)
            # Spark's Hudi takes no timestamp without a zone.
            items = "COLUMNS(lambda c: c NOT LIKE '_cdc_%' AND c <> 'created_at'), "
            items += "created_at AT TIME ZONE 'UTC' AS created_at"
            rows.project(items).write_parquet(str(folder / f"{name}.parquet"))

        with loaded(bench, ORDERS) as (server, rows):
            configure(bench, folder, server, ORDERS)
            bench.cdc(folder, "sync")
            export("TRUE", "all")
            for name, (keys, _) in _KEYS.items():
                where = keys.format(rows=rows)
                server.sql(f"UPDATE shop.orders SET {ORDERS.change} WHERE {where}")
                bench.cdc(folder, "capture")
                for part in ("lake", "hudi"):
                    shutil.copytree(folder / part, folder / name / part, copy_function=os.link)
                bench.cdc(folder, "sync")
                export(where, name)
        shutil.rmtree(folder / "out")

    return bench.prepared("hudi", make)


@benchmark("hudi", prepare=prepare)
def upsert(bench):
    prepared, ours = prepare(bench), {}
    for name in _KEYS:
        with bench.folder(prepared / name / "lake") as folder:
            shutil.copy(prepared / "cdc.yaml", folder)
            shutil.copytree(prepared / name / "hudi", folder / "hudi", copy_function=os.link)
            ours[name] = bench.cdc(folder, "publish")
    conf = {"spark.driver.memory": "4g"}
    with bench.folder() as folder, hudi.start(folder, conf, java_options=_FULL_JVM) as spark:

        def write(name, operation, index="SIMPLE"):
            with connect(SecretStr(spark.url), None) as session:
                for statement in _TUNED:
                    session.execute(statement)
                session.execute(f"SET hoodie.index.type = {index}")
                session.execute(f"SET hoodie.spark.sql.insert.into.operation = {operation}")
                began = time.perf_counter()
                session.execute(f"INSERT INTO orders SELECT * FROM {source(name)}")
                return time.perf_counter() - began

        def source(name):
            return f"parquet.`{prepared}/{name}.parquet`"

        described = spark.sql(f"DESCRIBE QUERY SELECT * FROM {source('all')}")
        columns = ", ".join(
            f"{name} {type.replace('smallint', 'int')}" for name, type, _ in described
        )
        spark.sql(
            f"CREATE TABLE orders ({columns}) USING hudi "
            "TBLPROPERTIES (primaryKey = 'id', preCombineField = 'customer_id')"
        )
        write("all", "bulk_insert")
        write("recent", "upsert", "BLOOM")
        for name, (_, index) in _KEYS.items():
            [(rows,)] = spark.sql(f"SELECT COUNT(*) FROM {source(name)}")
            peer = Peer("Hudi on a warm Spark", rows / write(name, "upsert", index))
            yield Result(
                f"Hudi upsert, {name} keys", ours[name], rows, peer, times=2, memory=MEMORY
            )
        count = "SELECT COUNT(*) FROM "
        assert spark.sql(f"{count} orders") == spark.sql(count + source("all"))
