"""Runs in a checkout of an old release. Each line of input is Python, run in a child process."""

import os
import sys
import traceback
from pathlib import Path

import cdc_assets
from cdc_assets.kafka import consumer
from cdc_assets.kafka.client import Cluster

# As the `mock` fixture does.
Cluster.topic_ids = lambda *_: {}
consumer._PROPERTIES["check.crcs"] = False


def die_at(event, part):
    """End the process before that file-system event first touches a path with this part."""

    def watch(name, arguments):
        if name == event and part in str(arguments[:2]):
            os._exit(9)

    sys.addaudithook(watch)


if __name__ == "__main__":
    assert Path(cdc_assets.__file__).is_relative_to(Path.cwd())
    for line in sys.stdin:
        if not (child := os.fork()):
            os.dup2(2, 1)
            try:
                exec(line)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
