"""The demo's code location: the shop's tables, and a pandas asset downstream of two of them."""

import os
from typing import Any

import dagster as dg
import pandas as pd

import cdc_assets


@dg.asset(
    ins={"orders": dg.AssetIn(["shop", "orders"]), "products": dg.AssetIn(["shop", "products"])},
    automation_condition=dg.AutomationCondition.on_cron("*/2 * * * *"),
    group_name="reports",
    kinds={"pandas"},
)
def best_sellers(orders: pd.DataFrame, products: pd.DataFrame) -> dg.MaterializeResult[Any]:
    """The products that bring in the most. An example of an asset of your own."""
    sold = orders.merge(products, left_on="product_id", right_on="id")
    revenue = sold.groupby("name")["total"].sum().astype(float)
    best = dg.MetadataValue.md(revenue.nlargest(5).to_markdown())
    return dg.MaterializeResult(metadata={"revenue": float(revenue.sum()), "best": best})


defs = dg.Definitions.merge(
    cdc_assets.build_definitions(os.environ["CDC_ASSETS_CONFIG"]),
    dg.Definitions(
        assets=[best_sellers],
        sensors=[
            dg.AutomationConditionSensorDefinition(
                "reports_sensor",
                target=[best_sellers],
                default_status=dg.DefaultSensorStatus.RUNNING,
            )
        ],
    ),
)
