"""Tuned settings. A preset holds only its differences from the defaults.

Each table maps a selector to settings: `all`, a kind of algorithm, or one algorithm's name. The
tables of everything, the family and the task apply in that order.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from covey.algorithms.registry import find_algorithm
from covey.config.task_names import BUILT_IN_FAMILIES


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((resources.files("covey.config") / "presets.toml").read_text("utf-8"))


def preset(algo: str, task: str) -> dict[str, Any]:
    algorithm, family = find_algorithm(algo), task.partition("/")[0]
    kinds = {
        "all": True,
        algorithm.learner: True,
        "v_critic": not algorithm.values_actions,
        "q_critic": algorithm.q_critic,
        "ppo": algorithm.clipped,
        algo: True,
    }
    values: dict[str, Any] = {}
    for place in ("any", family if family in BUILT_IN_FAMILIES else "outside", task):
        table = _tables().get(place, {})
        for kind in filter(kinds.get, kinds):
            values |= table.get(kind, {})
    return values
