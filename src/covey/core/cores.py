"""The cores that this process may use."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

PROCESS = Path("/proc/self")
_share = math.inf


def core_numbers() -> list[int]:
    """Where it may run. Under a quota it cannot keep them all busy."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.process_cpu_count() or 1))


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups and those above them, whose limits all apply."""
    with contextlib.suppress(OSError, ValueError):  # no cgroups, or none that can be read
        groups = [line.split(":", 2) for line in (PROCESS / "cgroup").read_text().splitlines()]
        for mount in (PROCESS / "mountinfo").read_text().splitlines():
            _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                wanted = controller if kind == "cgroup" else ""
                for _, controllers, path in groups:
                    if wanted in controllers.split(","):
                        inside = Path(os.path.relpath(path, root))
                        yield from (Path(folder, part) for part in (inside, *inside.parents))


def _quotas() -> Iterator[int]:
    for group in control_groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join((group / name).read_text() for name in files).split()
                if quota.isdecimal():  # with no limit it is `max` or -1
                    yield math.ceil(int(quota) / int(period))


def usable_cores() -> int:
    """How many it can keep busy."""
    return int(min(len(core_numbers()), _share, *_quotas()))


def under_quota() -> bool:
    """Whether time, not place, is the limit. Others then use the same cores, so pinning hurts."""
    return usable_cores() < len(core_numbers())


def keep_to(count: int) -> None:
    """Count at most this many cores from now on, as sibling processes have the rest."""
    global _share
    _share = count


def pin(pid: int, cores: Iterable[int]) -> None:
    """Keep a process on `cores`, where the system can. Only speed depends on it."""
    if not under_quota():
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setaffinity(pid, cores)
