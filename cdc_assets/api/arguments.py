"""What the functions share: their arguments, and how they fail."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cdc_assets.config import Config, load_config
from cdc_assets.config.base import require_known
from cdc_assets.errors import ConfigError, Fault, StepFailed
from cdc_assets.lake import Lake
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.open_alone import open_alone

if TYPE_CHECKING:
    pass

T = TypeVar("T")
Settings = str | Path | Config | None
LakeUrl = str | Path | None
Names = str | Iterable[str]


def config_of(config: Settings) -> Config:
    return config if isinstance(config, Config) else load_config(config)


def open_to_read(config: Settings, url: LakeUrl = None) -> Lake:
    """Open the lake for a reader, which needs neither the masks nor hash_key."""
    if url is None:
        lake = Lake(config_of(config))
        lake.check_settings()
        return lake
    if config is not None:
        raise ConfigError("Both a lake and a configuration are given.", "Leave one of them out.")
    return open_alone(url)


def open_checked(config: Settings, source: str | None = None, *, create: bool = False) -> Lake:
    config = config_of(config)
    if source is not None:
        require_known("source", source, config.sources)
    return open_lake(config, create=create)


def many(names: Names) -> Collection[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def unless(faults: list[Fault], report: T) -> T:
    if faults:
        raise StepFailed(faults, report)
    return report
