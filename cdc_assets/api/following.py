"""The command that keeps the lake up to date until it is stopped."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import lru_cache

from cdc_assets.api.arguments import Settings
from cdc_assets.config import Config, load_config
from cdc_assets.config.base import seconds_of
from cdc_assets.config.load import config_path


def follow(
    config: Settings = None,
    *,
    source: str | None = None,
    every: timedelta | float | str | None = None,
    listen: str | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Do what `sync` does as changes arrive, until SIGTERM or Ctrl-C. The lake must exist.

    Args:
        config: As for `sync`. A path is watched, and a change to its file is taken up.
        source: Only this source.
        every: The least time between commits, in seconds or as "250ms" or "5s". Left out, it
            suits the store.
        listen: HOST:PORT on which to serve /metrics and /healthz.
        stop: Setting it ends the call, in place of those signals.

    Example:
        cdc_assets.follow("cdc.yaml", listen="127.0.0.1:9464")
    """
    with ExitStack() as stack:
        stop = stop or stack.enter_context(_stop_signals())
        from cdc_assets.service.follower import Service

        pace = None if every is None else seconds_of("every", every)
        follower = Service(_watched(config), source, pace)
        if listen is not None:
            from cdc_assets.service.monitoring import serving

            stack.enter_context(serving(follower, listen))
        follower.run(stop)


def _watched(config: Settings) -> Callable[[], Config]:
    if isinstance(config, Config):
        return lambda: config
    path = config_path(config).absolute()
    files = [path, path.with_name(".env")]

    @lru_cache(1)
    def load(_versions: object) -> Config:
        return load_config(path)

    return lambda: load(tuple(each.stat().st_mtime_ns for each in files if each.exists()))


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    stop, signals = threading.Event(), (signal.SIGTERM, signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def handle(*_: object) -> None:
        # The interrupted thread may hold the event's lock.
        threading.Thread(target=stop.set).start()

    before = {each: signal.signal(each, handle) for each in signals}
    try:
        yield stop
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
