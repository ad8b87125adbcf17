"""How many threads are worth starting."""

import math
import os
from functools import cache
from pathlib import Path


@cache
def usable_cores() -> int:
    """The cores that this process can keep busy, which in a container can be far from all."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):  # There is no such file, or its quota is "max".
        return cores
    return min(cores, math.ceil(quota / period))
