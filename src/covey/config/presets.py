"""Tuned settings. A preset holds only its differences from the defaults.

Each table maps a selector to settings: `all`, a kind of algorithm, or one algorithm's name. The
tables of everything, the family and the task apply in that order.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from covey.config.task_names import BUILT_IN_FAMILIES


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((resources.files("covey.config") / "presets.toml").read_text("utf-8"))


def preset(task: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    family = task.partition("/")[0]
    values: dict[str, Any] = {}
    for place in ("any", family if family in BUILT_IN_FAMILIES else "outside", task):
        for kind in ("all", *kinds):
            values |= _tables().get(place, {}).get(kind, {})
    return values
