"""Sinks. Each is a module of this package, named as its `type` in cdc.yaml."""

import importlib
from collections.abc import Sequence
from typing import Protocol, cast, runtime_checkable

from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.sinks.base import Erasure, Feed


class SinkModule(Protocol):
    def publish(self, feed: Feed) -> None:
        """Deliver all that is pending, and tell the feed of each commit.

        A CdcError is the whole sink's fault. One table's is given to `feed.fail`.
        """

    def place(self, feed: Feed) -> str:
        """Tell the destination from any other, however cdc.yaml names it."""

    def due(self, feed: Feed) -> bool:
        """Tell whether what is pending is worth a run now. A sensor asks, so it reads no data."""

    def check(self, lake: Lake, name: str) -> None:
        """Try the destination for real. Raises a CdcError with the fix."""


@runtime_checkable
class ReloadingSink(Protocol):
    def missing(self, feed: Feed) -> list[Table]:
        """List the tables that were delivered, and that the destination no longer has."""


@runtime_checkable
class ErasingSink(Protocol):
    """A sink that can erase rows. Of any other, `erase` says that it keeps them."""

    def erase(self, feed: Feed, erasures: Sequence[Erasure]) -> list[str]:
        """Remove these rows too. Safe to repeat. Returns a sentence on each part out of reach."""


def sink_module(kind: str) -> SinkModule:
    return cast(SinkModule, importlib.import_module(f"{__name__}.{kind}"))


def first_gtids(lake: Lake, source: str) -> str | None:
    """Find where a new lake's capture must begin, if a sink goes on after another tool."""
    if not any(getattr(sink, "adopt", False) for sink in lake.config.sinks.values()):
        return None
    from cdc_assets.sinks.envelope import adopt

    return adopt.first_gtids(lake, source)
