import re
import runpy
import shutil
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import duckdb
from dagster_dbt import dbt_assets
from dbt.cli.main import dbtRunner

import cdc_assets
from cdc_assets.dbt.sources import sources_yaml
from cdc_assets.demo import shop

ROOT = Path(__file__).parents[2]


def test_marts_follow_the_shop_with_unbroken_lineage(mysql, tmp_path, monkeypatch):
    project = shutil.copytree(ROOT / "dbt", tmp_path / "dbt", ignore=lambda *_: ["marts.duckdb"])
    config = tmp_path / "cdc.yaml"
    demo = (ROOT / "cdc_assets/demo/cdc.yaml").read_text()
    config.write_text(demo.replace("cdc:${DEMO_MYSQL_PASSWORD}", "root"))
    settings = {
        "DEMO_MYSQL_PORT": mysql.port,
        "DEMO_HASH_KEY": "k" * 32,
        "CDC_ASSETS_CONFIG": config,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(project)
    monkeypatch.setattr(shop, "ACTIONS_PER_SECOND", 1000)
    shop.open_shop(mysql)
    cdc_assets.sync(config)
    generated = sources_yaml(cdc_assets.load_config(config))
    assert (project / "models/sources.yml").read_text() == generated

    for _ in range(2):
        threading.Timer(0.3, (closing := threading.Event()).set).start()
        shop.trade(mysql.connect(), closing)
        cdc_assets.sync(config)
        result = dbtRunner().invoke(["build", "--quiet"])
        assert result.success, result.exception

    with duckdb.connect("marts.duckdb") as marts:
        [(events,)] = marts.sql("SELECT count(*) FROM order_events").fetchall()
        revenue = marts.sql("SELECT country, revenue FROM revenue_by_country").fetchall()
    changes = cdc_assets.sql("FROM shop_changes.orders WHERE _cdc_op != 'update_before'", config)
    assert events == len(changes) > 0
    assert dict(revenue) == dict(
        mysql.sql(
            "SELECT country, SUM(total) FROM shop.orders"
            " JOIN shop.customers ON customers.id = customer_id GROUP BY country"
        )
    )

    @dbt_assets(manifest=project / "target/manifest.json")
    def models(): ...

    defs = dg.Definitions.merge(cdc_assets.build_definitions(config), dg.Definitions([models]))
    for mart in ("order_funnel", "revenue_by_country"):
        ancestors = defs.resolve_asset_graph().get_ancestor_asset_keys(dg.AssetKey(mart))
        assert dg.AssetKey("main_binlog") in ancestors

    demo = runpy.run_module("cdc_assets.demo.definitions")["defs"]
    job = demo.resolve_implicit_global_asset_job_def()
    run = job.execute_in_process(asset_selection=[dg.AssetKey("best_sellers")])
    [report] = run.asset_materializations_for_node("best_sellers")
    assert round(report.metadata["revenue"].value, 2) == float(sum(dict(revenue).values()))
    mysql.sql("DROP DATABASE shop")


def test_freshness_goes_by_lag_so_a_quiet_table_is_fresh(pipeline, clock, monkeypatch):
    project = shutil.copytree(
        ROOT / "dbt", pipeline.folder / "dbt", ignore=lambda *_: ["marts.duckdb", "models", "tests"]
    )
    monkeypatch.setenv("CDC_ASSETS_CONFIG", str(pipeline.config_file))
    monkeypatch.chdir(project)
    clock.now = datetime.now(UTC) - timedelta(hours=1)
    pipeline.check("CREATE TABLE quiet (id INT PRIMARY KEY);\nCREATE TABLE busy LIKE quiet;")
    (project / "models").mkdir()
    sources = sources_yaml(cdc_assets.load_config(pipeline.config_file))
    (project / "models/sources.yml").write_text(sources)

    def late():
        results = dbtRunner().invoke(["source", "freshness", "--quiet"]).result
        assert len(results) == 4 and {str(each.status) for each in results} <= {"pass", "error"}
        return {".".join(each.node.fqn[-2:]) for each in results if each.status != "pass"}

    pipeline.run("INSERT INTO busy VALUES (1)")
    assert len(late()) == 4
    cdc_assets.capture(pipeline.config_file)
    assert late() == {f"{pipeline.database}.busy"}
    pipeline.sync()
    assert late() == set()

    # With only the lake, the last capture is all that is known.
    profiles = project / "profiles.yml"
    alone = re.sub(r"config: \S.*", f"lake: {pipeline.folder / 'lake'}", profiles.read_text())
    profiles.write_text(alone)
    monkeypatch.delenv("CDC_ASSETS_CONFIG")
    assert len(late()) == 4
    clock.now = datetime.now(UTC)
    pipeline.check("INSERT INTO busy VALUES (2)")
    assert late() == set()
