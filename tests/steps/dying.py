"""A process that runs `sync` in a child for each line of input, and kills the child at a step.

It imports and loads everything once, so that a test can afford a death at every step.
"""

import itertools
import os
import signal
import sys

from cdc_assets.config import load_config
from cdc_assets.sources.mysql import snapshot  # noqa: F401
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.sync import sync
from cdc_assets.tables import merging  # noqa: F401

# Whatever makes a file appear, change or go.
STEPS = {"os.link", "os.rename", "os.remove", "os.mkdir", "shutil.rmtree"}


def sync_until(config, step):
    steps = itertools.count()

    def die(event, args):
        writes = event == "open" and args[1] == "w"
        if (writes or event in STEPS) and config.lake.url in str(args[0]) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    return sync(open_lake(config, create=True)).faults


if __name__ == "__main__":
    sync_until(load_config(sys.argv[1]), -1)
    for line in sys.stdin:
        path, step = line.split()
        if not (child := os.fork()):
            os._exit(len(sync_until(load_config(path), int(step))))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
