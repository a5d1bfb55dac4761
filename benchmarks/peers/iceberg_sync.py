"""Run `cdc-assets sync`. Prints the seconds, and the CPU seconds, that publishing took of it."""

import atexit
import sys
import time

from cdc_assets import catalog
from cdc_assets.cli import main

publish, spent = catalog.publish_tables, [0.0, 0.0]


def timed(*arguments, **options):
    began, cpu = time.perf_counter(), time.process_time()
    try:
        return publish(*arguments, **options)
    finally:
        spent[0] += time.perf_counter() - began
        spent[1] += time.process_time() - cpu


if __name__ == "__main__":
    catalog.publish_tables, sys.argv[1:] = timed, ["sync"]
    atexit.register(lambda: print(*spent))
    main()
