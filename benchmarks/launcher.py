"""Run a command, and write its times and its peak memory to a file: `launcher.py FILE COMMAND...`.

A child's peak memory starts at its parent's. This parent is small, and the benchmark is not.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main(report, *command):
    began = time.perf_counter()
    pid = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
    _, status, usage = os.wait4(pid, 0)
    ended = time.perf_counter()
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(report).write_text(json.dumps([began, ended, usage.ru_utime + usage.ru_stime, peak]))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
