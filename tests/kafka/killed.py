"""`python -m tests.kafka.killed CONFIG FUNCTION N` syncs in small steps, and dies as the Nth call
of the function begins."""

import itertools
import os
import pkgutil
import signal
import sys
from pathlib import Path

from cdc_assets.config import load_config
from cdc_assets.engines import duckdb
from cdc_assets.kafka import consumer
from cdc_assets.sinks import kafka
from cdc_assets.sources import loop
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import sync

if __name__ == "__main__":
    config, place, fatal = sys.argv[1:]
    kafka._TRANSACTION_SECONDS = loop.BATCH_BYTES = 0
    consumer.BATCH_BYTES, duckdb._GROUP_ROWS = 100_000, 1
    owner, _, name = place.rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    original = getattr(owner, name)

    def dying(*arguments, **options):
        if next(calls) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, dying)
    sync(open_lake(load_config(Path(config)), create=True))
