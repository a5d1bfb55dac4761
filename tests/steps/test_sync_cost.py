"""How many calls a sync makes to a remote store, and how many of them wait for each other."""

from botocore.client import BaseClient

import cdc_assets
from tests.storage.round_trips import RoundTrips

TABLES = 6


def test_calls_in_sequence_do_not_grow_with_the_tables(pipeline_on, mysql, s3, monkeypatch):
    pipeline = pipeline_on(mysql, lake={"url": f"{s3.bucket()}/lake"})
    for number in range(TABLES):
        pipeline.run(f"CREATE TABLE t{number} (id INT PRIMARY KEY, v INT)")
        pipeline.run(f"INSERT INTO t{number} VALUES (1, 1)")
    pipeline.sync()
    trips = RoundTrips(monkeypatch, (BaseClient, "_make_api_call"))

    def cost(changed):
        for number in range(changed):
            pipeline.run(f"UPDATE t{number} SET v = v + 1")
        return trips.of(lambda: cdc_assets.sync(pipeline.config_file))

    (idle_calls, idle), (one_calls, one), (all_calls, every) = map(cost, (0, 1, TABLES))
    assert idle <= 8 and idle_calls <= 30
    assert one <= 25 and one_calls <= 80
    assert every <= 27 and all_calls - one_calls <= 45 * (TABLES - 1)
    pipeline.assert_equal()
