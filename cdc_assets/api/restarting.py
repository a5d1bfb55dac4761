"""Starting a command again when a change of the lake's settings has stopped it."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from cdc_assets.api.arguments import config_of
from cdc_assets.config import Config
from cdc_assets.errors import CdcError, FaultKind, StepFailed
from cdc_assets.lake import Lake
from cdc_assets.lake.mask_settings import has_the_lakes_masks

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


def restarting(command: Callable[P, T]) -> Callable[P, T]:
    """Have a command that the settings fence stops run once more, if cdc.yaml has the change."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        call = inspect.signature(command).bind(*args, **kwargs)
        for name, value in call.arguments.items():
            call.arguments[name] = list(value) if isinstance(value, Iterator) else value
        try:
            return command(*call.args, **call.kwargs)
        except CdcError as error:
            config = call.arguments.get("config")
            # With the old masks, a new run would take the place of the change.
            if isinstance(config, Config) or not _was_stopped(error):
                raise
            if not has_the_lakes_masks(Lake(config_of(config))):
                raise
        logger.warning("The lake's settings have changed, so this run starts again with them.")
        return command(*call.args, **call.kwargs)

    return run


def _was_stopped(error: CdcError) -> bool:
    faults = error.faults if isinstance(error, StepFailed) else []
    return FaultKind.SETTINGS_CHANGED in {error.kind, *(fault.kind for fault in faults)}
