"""The cores that this process may use."""

import contextlib
import os
from collections.abc import Iterable


def core_numbers() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.process_cpu_count() or 1))


def usable_cores() -> int:
    return len(core_numbers())


def pin(pid: int, cores: Iterable[int]) -> None:
    """Keep a process on `cores`, where the system can. Only speed depends on it."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(pid, cores)
