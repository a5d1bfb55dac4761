"""MySQL tables in a data lake, as Dagster assets.

Each name is imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cdc_assets.api import (
        capture,
        changes,
        compact,
        confirm_masks,
        ddl,
        doctor,
        erase,
        export,
        follow,
        forget,
        merge,
        plan,
        publish,
        read,
        reencode,
        snapshot,
        sql,
        sql_batches,
        status,
        sync,
        unreadable,
        verify,
    )
    from cdc_assets.assets.component import CdcComponent
    from cdc_assets.assets.dbt import dbt_sources
    from cdc_assets.assets.definitions import build_definitions
    from cdc_assets.config import load_config
    from cdc_assets.errors import CdcError, ConfigError, StepFailed
    from cdc_assets.jobs.api import check_job, run_job
    from cdc_assets.resources import CdcAsset, CdcResource, CdcTranslator

__all__ = [
    "CdcAsset",
    "CdcComponent",
    "CdcError",
    "CdcResource",
    "CdcTranslator",
    "ConfigError",
    "StepFailed",
    "build_definitions",
    "capture",
    "changes",
    "check_job",
    "compact",
    "confirm_masks",
    "dbt_sources",
    "ddl",
    "doctor",
    "erase",
    "export",
    "follow",
    "forget",
    "load_config",
    "merge",
    "plan",
    "publish",
    "read",
    "reencode",
    "run_job",
    "snapshot",
    "sql",
    "sql_batches",
    "status",
    "sync",
    "unreadable",
    "verify",
]
_ELSEWHERE = {
    "CdcAsset": "resources",
    "CdcComponent": "assets.component",
    "CdcError": "errors",
    "CdcResource": "resources",
    "CdcTranslator": "resources",
    "ConfigError": "errors",
    "StepFailed": "errors",
    "build_definitions": "assets.definitions",
    "check_job": "jobs.api",
    "dbt_sources": "assets.dbt",
    "load_config": "config",
    "run_job": "jobs.api",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cdc_assets' has no attribute {name!r}")
    return getattr(import_module(f"cdc_assets.{_ELSEWHERE.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
