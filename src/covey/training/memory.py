"""Refuse a job that cannot fit in memory, before it starts."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from covey.config.settings import Settings
from covey.errors import SettingsError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def size_in_bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(tree))


def available_bytes(devices: tuple[Any, ...]) -> int:
    if devices[0].platform != "cpu":
        return sum(device.memory_stats()["bytes_limit"] for device in devices)
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    available: int = psutil.virtual_memory().available
    return min(available, int(limit)) if limit.isdecimal() else available


def require_memory(settings: Settings, devices: tuple[Any, ...], needed: int) -> None:
    available = available_bytes(devices)
    if needed > available:
        names = ["buffer_size", "batch_size", "parallels", "horizon_size"]
        to_lower = [f"{name}={getattr(settings, name)}" for name in names if settings.applies(name)]
        raise SettingsError(
            f"this job needs at least {needed / 2**30:,.1f} GB of memory, but "
            f"{available / 2**30:,.1f} GB is available; lower {', '.join(to_lower)} or the "
            "networks' sizes"
        )
