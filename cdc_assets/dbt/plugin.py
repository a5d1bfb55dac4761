"""A dbt-duckdb plugin that shows the lake as a database of views, as it is when dbt starts."""

import atexit
import contextlib
import threading
from datetime import datetime
from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin
from dbt_common.invocation import get_invocation_id
from duckdb import CatalogException, DuckDBPyConnection
from duckdb.sqltypes import TIMESTAMP

from cdc_assets.api.arguments import open_to_read
from cdc_assets.catalog.duckdb import create_views
from cdc_assets.dbt.sources import COMPLETE_UNTIL, DATABASE
from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import quote
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now, to_datetime
from cdc_assets.model.stream import Progress
from cdc_assets.steps import merge
from cdc_assets.steps.status import source_status
from cdc_assets.storage.stores.remote import RemoteStore


class Plugin(BasePlugin):
    """Takes `config`, the path of cdc.yaml, or `lake`, its URL, and optionally `tables` to show."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        self._config = plugin_config.get("config")
        self._url = plugin_config.get("lake")
        self._tables = " ".join(plugin_config.get("tables", ())) or None
        self._lock = threading.Lock()
        # When each source was found to have nothing new. It is asked once for all its tables.
        self._caught_up: dict[str, int] = {}

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        self._invocation: str | None = None
        # Connections to one database share their functions.
        with contextlib.suppress(CatalogException):
            conn.create_function(
                COMPLETE_UNTIL, self._complete_until, return_type=TIMESTAMP, side_effects=True
            )

    def configure_cursor(self, cursor: DuckDBPyConnection) -> None:
        # A process that invokes dbt again keeps its connection, and must not keep the old rows.
        with self._lock:
            if self._invocation != get_invocation_id():
                self._attach(cursor)
                self._caught_up.clear()
                self._invocation = get_invocation_id()

    def _complete_until(self, table_id: str, layer: str) -> datetime:
        """Tell the time, in UTC, up to which a table has all of its source's changes."""
        lake = open_to_read(self._config, self._url)
        [table] = lake.tables(only=[table_id], retired=True)
        stream = Stream(lake, table)
        until = stream.source.checkpoint.watermark
        if table.snapshot_request and not table.changes_only:
            until = table.snapshot_request.since
        elif table.fault or table.retired:
            until = table.recent[-1].ts if table.recent else 0
        elif not self._url:
            if table.source not in self._caught_up:
                status = source_status(lake, lake.source_name(table.source))
                self._caught_up[table.source] = now() if status.lag_seconds == 0 else 0
            until = max(until, self._caught_up[table.source])
        merged = lake.progress(merge.CONSUMER).get(table.id, Progress()).seq
        if layer == "current" and (waiting := stream.entries(merged)):
            until = min(until, getattr(waiting[0], "first_ts", waiting[0].ts))
        return to_datetime(until).replace(tzinfo=None)

    def _attach(self, conn: DuckDBPyConnection) -> None:
        lake = open_to_read(self._config, self._url)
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
            cursor.execute(f"ATTACH ':memory:' AS {DATABASE} (READ_WRITE); USE {DATABASE}")
            for schema, create_view in views:
                cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {DATABASE}.{quote(schema)}")
                cursor.execute(create_view)
