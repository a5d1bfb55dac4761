"""Run sync on a cdc.yaml, and die by SIGKILL at the Nth change to a store under a folder."""

import itertools
import os
import signal
import sys
from functools import partialmethod
from pathlib import Path

from cdc_assets.config import load_config
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import sync
from cdc_assets.storage.stores.local import LocalStore


def at_change(patch, step, action, folder=None):
    """Call `action` before that change, and before each later one."""
    steps = itertools.count()

    def change(store, real, *args):
        if folder in (None, store.folder.name) and next(steps) >= step:
            action()
        return real(store, *args)

    for name in ("write", "replace", "replace_hint", "put_if_absent", "move", "remove"):
        patch(LocalStore, name, partialmethod(change, getattr(LocalStore, name)))


if __name__ == "__main__":
    config, folder, step = sys.argv[1:]
    at_change(setattr, int(step), lambda: os.kill(os.getpid(), signal.SIGKILL), folder)
    sync(open_lake(load_config(Path(config)), create=True))
