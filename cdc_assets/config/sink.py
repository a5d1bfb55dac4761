"""What every sink takes."""

from datetime import datetime
from typing import Literal

from cdc_assets.config.base import Selection


class Sink(Selection):
    type: str
    # Where in the stream a new sink begins.
    start: Literal["earliest", "latest"] | datetime = "earliest"

    @property
    def address(self) -> str:
        """The settings that say where it writes."""
        return repr([getattr(self, key, None) for key in ("database", "brokers", "url")])
