"""A dbt-duckdb plugin that shows the lake as a database of views, as it is when dbt starts."""

import atexit
import threading
from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin
from dbt_common.invocation import get_invocation_id
from duckdb import DuckDBPyConnection

from cdc_assets.catalog.duckdb import create_views
from cdc_assets.config import load_config
from cdc_assets.dbt.sources import DATABASE
from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import quote
from cdc_assets.lake import Lake
from cdc_assets.storage.stores.remote import RemoteStore


class Plugin(BasePlugin):
    """Takes `config`, the path of cdc.yaml, and optionally `tables`, the SQL names to show."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        self._config = plugin_config.get("config", "cdc.yaml")
        self._tables = " ".join(plugin_config.get("tables", ())) or None
        self._lock = threading.Lock()

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        self._invocation: str | None = None

    def configure_cursor(self, cursor: DuckDBPyConnection) -> None:
        # A process that invokes dbt again keeps its connection, and must not keep the old rows.
        with self._lock:
            if self._invocation != get_invocation_id():
                self._attach(cursor)
                self._invocation = get_invocation_id()

    def _attach(self, conn: DuckDBPyConnection) -> None:
        lake = Lake(load_config(self._config))
        lake.check_settings()
        # It stays open, since the views may name files that it has fetched.
        engine = DuckDB(lake, queries=True)
        atexit.register(engine.close)
        create_views(engine, self._tables)
        if isinstance(lake.store, RemoteStore):
            filesystem, root = lake.store.filesystem()
            if not conn.filesystem_is_registered(root.partition(":")[0]):
                conn.register_filesystem(filesystem)
        views = engine.rows("SELECT schema_name, sql FROM duckdb_views() WHERE NOT internal")
        with conn.cursor() as cursor:
            cursor.execute("SET GLOBAL TimeZone = 'UTC'")
            cursor.execute(f"DETACH DATABASE IF EXISTS {DATABASE}")
            cursor.execute(f"ATTACH ':memory:' AS {DATABASE}; USE {DATABASE}")
            for schema, create_view in views:
                cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {DATABASE}.{quote(schema)}")
                cursor.execute(create_view)
