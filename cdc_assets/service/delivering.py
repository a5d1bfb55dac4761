"""The thread that delivers to one sink."""

from collections.abc import Callable, Iterable

from cdc_assets.errors import Fault
from cdc_assets.service.worker import Worker
from cdc_assets.sinks.base import Connections


class SinkWorker(Worker):
    """Keeps the sink's connection from one delivery to the next."""

    def __init__(
        self,
        name: str,
        deliver: Callable[[Connections], Iterable[Fault]],
        *,
        pace: float,
        period: float,
    ) -> None:
        self._connections: Connections = {}
        super().__init__(
            f"sink {name}", lambda: deliver(self._connections), pace=pace, period=period
        )

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()
