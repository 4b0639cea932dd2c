"""Carry every number in a Python environment's `info`, under keys that are not known ahead."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

REPORT_BYTES = 2**13
"""The room for one step's numbers as JSON, which holds about 200 keys."""


def _as_number(value: Any) -> float | None:
    if isinstance(value, float | int | Real | np.bool_):
        return float(value)
    is_one = getattr(value, "size", 0) == 1 and np.asarray(value).dtype.kind in "biuf"
    return float(value.item()) if is_one else None


def write_report(info: Any, agents: Collection[Any], find: Callable[[Any, str], list]) -> bytes:
    """`find` gives the agents' values under a key, of which the report holds the mean."""
    if isinstance(info, Mapping):
        infos = [info.get(agent) for agent in agents] + [info.keys() - agents]
    else:
        infos = list(info) if isinstance(info, list | tuple) else []
    keys = {key for own in infos if isinstance(own, Mapping | set) for key in own}
    entries, room = [], REPORT_BYTES - 2
    for key in sorted(key for key in keys if isinstance(key, str)):
        numbers: list[Any] = [_as_number(value) for value in find(info, key)]
        if numbers and None not in numbers and math.isfinite(mean := sum(numbers) / len(numbers)):
            entries.append(f"{json.dumps(key)}:{mean!r}")
            if (room := room - len(entries[-1]) - 1) < 0:
                entries.pop()
    return f"{{{','.join(entries)}}}".encode()


def read_reports(reports: np.ndarray) -> dict[str, np.ndarray]:
    """Each key's value in each environment, with NaN where it was not reported."""
    each = [json.loads(report or b"{}") for report in reports.tolist()]
    keys = sorted({key for report in each for key in report})
    return {key: np.array([report.get(key, math.nan) for report in each]) for key in keys}
