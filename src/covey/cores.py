"""The cores that this process may use."""

import os
import sys


def core_numbers() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())
