"""What this process may use of its machine."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# The files with a container's CPU quota and its period, in cgroup v2 and v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


@cache
def cores() -> int:
    """Count the cores that the process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for names in _QUOTA_FILES:
        with suppress(OSError):
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            # No quota is written as "max" or -1.
            if quota.isdigit():
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)
