"""The commands, as Python functions.

One that changes the lake does all that it can, and then raises a StepFailed with its report and
the faults.
"""

from cdc_assets.api.following import follow
from cdc_assets.api.moving import capture, merge, publish, snapshot, sync
from cdc_assets.api.reading import changes, ddl, export, read, sql, sql_batches, status
from cdc_assets.api.repairing import (
    compact,
    confirm_masks,
    doctor,
    erase,
    forget,
    plan,
    reencode,
    unreadable,
    verify,
)

__all__ = [
    "capture",
    "changes",
    "compact",
    "confirm_masks",
    "ddl",
    "doctor",
    "erase",
    "export",
    "follow",
    "forget",
    "merge",
    "plan",
    "publish",
    "read",
    "reencode",
    "snapshot",
    "sql",
    "sql_batches",
    "status",
    "sync",
    "unreadable",
    "verify",
]
