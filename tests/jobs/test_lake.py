"""Jobs on the lake's tables, and under Dagster."""

import random

import dagster as dg
import pytest

from cdc_assets.errors import CdcError
from cdc_assets.jobs.api import check_job, run_job
from cdc_assets.jobs.graph import load_job
from cdc_assets.jobs.run import run
from cdc_assets.lake.settings_fence import SettingsChanged
from cdc_assets.steps.consumers import Consumers
from tests.assets.daemon import Daemon, failure
from tests.jobs import jobs
from tests.jobs.jobs import elasticsearch, step, write
from tests.privacy.overlapping import interrupted
from tests.privacy.test_privacy import confirm


def indexed(search, index):
    return sorted(tuple(row.values()) for row in search.documents(index).values())


@pytest.fixture
def orders(pipeline):
    pipeline.run("""
        CREATE TABLE orders (id INT PRIMARY KEY, shop INT, note TEXT);
        CREATE TABLE shops (shop INT PRIMARY KEY, city TEXT);
        INSERT INTO shops VALUES (1, '北京'), (2, '上海');
        INSERT INTO orders VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 1, 'c');
    """)
    pipeline.configure(jobs=["jobs/*.json"])
    (pipeline.folder / "jobs").mkdir()
    pipeline.sync()
    return pipeline


def lake_job(pipeline, transforms, sinks):
    sources = [
        step("LakeChanges", "orders", table=f"{pipeline.database}.orders"),
        step("LakeTable", "shops", table=f"{pipeline.database}.shops"),
    ]
    return write(pipeline.folder / "jobs", sources, transforms, sinks)


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_indices_follow_the_table_through_changes_and_failures(orders, search, image):
    first = "SELECT id, shop, note FROM orders WHERE shop = 1"
    sinks = [elasticsearch(search, "orders", "all"), elasticsearch(search, "shops", "shops")]
    sinks += [elasticsearch(search, "first", "first", index_id_field="id")]
    path = lake_job(orders, [step("Sql", "first", sql=first)], sinks)
    assert check_job(path, orders.config_file).rows["first"] == 2
    chance = random.Random(8)
    orders.run(f"SET SESSION binlog_row_image = {image}")
    special = {2: "TRUNCATE orders", 3: "ALTER TABLE orders ADD extra INT DEFAULT 5"}
    for turn in range(5):
        run_job(path, orders.config_file)
        rows = sorted(orders.run("SELECT id, shop, note FROM orders"))
        assert [row[:3] for row in indexed(search, "all")] == rows
        assert indexed(search, "first") == sorted(orders.run(first))
        assert indexed(search, "shops") == sorted(orders.run("SELECT * FROM shops"))
        orders.run(special.get(turn, f"UPDATE shops SET city = 'c{turn}' WHERE shop = 2"))
        for _ in range(15):
            a, b, shop = chance.randrange(9), chance.randrange(9), chance.randrange(1, 3)
            statements = [
                f"INSERT IGNORE INTO orders (id, shop, note) VALUES ({a}, {shop}, 'n{b}')",
                f"INSERT IGNORE INTO orders (id, shop, note) VALUES ({b}, {shop}, 'n{a}')",
                f"UPDATE orders SET shop = 3 - shop WHERE id = {a}",
                f"UPDATE IGNORE orders SET id = {b} WHERE id = {a}",
                f"DELETE FROM orders WHERE id = {a}",
            ]
            orders.run(chance.choice(statements))
        orders.sync()
        if turn % 2:
            search.answers = [None, None, 500]
            with pytest.raises(CdcError, match="status 500"):
                run_job(path, orders.config_file)


@pytest.mark.parametrize("options", [{}, {"index_id_field": "id"}])
def test_delete_reaches_the_index_when_the_joined_row_is_gone_too(orders, search, options):
    query = "SELECT o.id, city FROM orders o JOIN shops s ON o.shop = s.shop"
    path = lake_job(orders, [step("Sql", sql=query)], [elasticsearch(search, None, "i", **options)])
    run_job(path, orders.config_file)
    orders.run("DELETE FROM orders WHERE shop = 1;\nDELETE FROM shops WHERE shop = 1;")
    orders.sync()
    run_job(path, orders.config_file)
    assert indexed(search, "i") == [(2, "上海")]


@pytest.mark.parametrize("options", [{}, {"index_id_field": "name"}])
def test_documents_go_with_their_row_whatever_the_joined_table_has_now(orders, search, options):
    query = "SELECT o.id, CONCAT(city, '-', note) AS name FROM orders o JOIN shops s ON s.shop > 0"
    path = lake_job(orders, [step("Sql", sql=query)], [elasticsearch(search, None, "i", **options)])
    run_job(path, orders.config_file)
    orders.run("DELETE FROM shops WHERE shop = 2;\nUPDATE shops SET city = 'x';")
    orders.run("DELETE FROM orders WHERE id = 1;\nUPDATE orders SET note = 'n' WHERE id = 2;")
    orders.run("INSERT INTO shops VALUES (3, 'y');\nINSERT INTO orders VALUES (4, 1, 'd');")
    orders.sync()
    # This batch is indexed in part, and comes again under other ids.
    search.answers = [lambda item: 200 if item else 400]
    with pytest.raises(CdcError, match="status 400"):
        run_job(path, orders.config_file)
    orders.run("DELETE FROM shops WHERE shop = 3;\nUPDATE shops SET city = 'z';")
    orders.sync()
    run_job(path, orders.config_file)
    assert indexed(search, "i") == [(2, "z-n"), (3, "上海-c"), (3, "北京-c"), (4, "z-d")]
    orders.run("DELETE FROM shops;\nDELETE FROM orders;")
    orders.sync()
    run_job(path, orders.config_file)
    assert indexed(search, "i") == []


def test_zero_dates_come_with_their_originals(orders, search):
    orders.run(
        "SET sql_mode = '';\nALTER TABLE orders ADD day DATE;\nALTER TABLE shops ADD day DATE;"
    )
    orders.run("DELETE FROM orders WHERE id > 1;\nDELETE FROM shops WHERE shop > 1;")
    orders.run("UPDATE orders SET day = '2020-00-10';\nUPDATE shops SET day = '2020-00-10';")
    orders.sync()
    database = jobs.jdbc(orders.server, orders.database)
    sources = [
        step("LakeChanges", "a", table=f"{orders.database}.orders"),
        step("LakeTable", "b", table=f"{orders.database}.shops"),
        step("JdbcSource", "c", query="SELECT * FROM shops", **database),
    ]
    sinks = [elasticsearch(search, each, each) for each in "abc"]
    run_job(write(orders.folder / "jobs", sources, [], sinks), orders.config_file)
    for index in "abc":
        [document] = search.documents(index).values()
        assert (document["day"], document["_cdc_raw_day"]) == (None, "2020-00-10")


def test_job_that_a_new_mask_overtakes_sends_nothing(orders, search):
    path = lake_job(orders, [], [elasticsearch(search, "orders", "i")])

    def confirmed():
        orders.configure(tables={"*.orders": {"drop": "note"}})
        confirm(orders)

    older = orders.lake()
    error, _ = interrupted(lambda: run(load_job(path), older), confirmed, lambda _: True)
    assert isinstance(error, SettingsChanged) and not search.requests


def test_retention_waits_for_a_job(orders, search):
    path = lake_job(orders, [], [elasticsearch(search, "orders", "i")])
    run_job(path, orders.config_file)
    orders.run("DELETE FROM orders")
    orders.sync()
    table = orders.table("orders")
    with pytest.raises(CdcError, match="the job job has yet to get"):
        Consumers(orders.lake()).require_read(table, table.seq)
    run_job(path, orders.config_file)
    assert Consumers(orders.lake()).slowest(table)[0] == table.seq


def test_sensor_runs_a_job_when_its_inputs_move(orders, mock_broker, search):
    topic, folder = mock_broker.topic(), orders.folder / "jobs"
    jobs.metrics_job(folder, mock_broker, topic, orders.server, topic, search)
    lake_job(orders, [], [elasticsearch(search, "orders", "i")])
    (folder / "坏.json").write_text("{")
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(orders, instance)
        for start in (0, 50):
            jobs.send_metrics(mock_broker, topic, range(start, start + 50))
            assert failure(daemon.tick("cdc_job_metrics")) == ""
            assert daemon.tick("cdc_job_metrics") == "There is nothing new."
            jobs.assert_indexed(search, topic, start + 50)
        split = daemon.metadata(dg.AssetKey(["job-metrics", "split"]))
        assert (split["rows"], split["in no branch"]) == (50, 20)

        assert daemon.tick("cdc_job_job").success
        assert daemon.tick("cdc_job_job") == "There is nothing new."
        graph = daemon.defs.resolve_asset_graph()
        assert graph.get(dg.AssetKey(["job-job", "orders"])).parent_keys == {
            daemon.key("orders", "changes")
        }
        joined = graph.get(dg.AssetKey(["job-metrics", "joined"]))
        assert {key.path[1] for key in joined.parent_keys} == {"events", "hosts"}
        assert (joined.group_name, joined.description) == ("host_metrics", "关联")
