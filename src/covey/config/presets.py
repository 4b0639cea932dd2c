"""What is known of the built-in tasks. A preset lies over the defaults, and under the user.

Each table maps a selector to settings: `all`, a kind of algorithm, or one algorithm's name. The
family's tables apply first, and then the task's.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((resources.files("covey.config") / "presets.toml").read_text("utf-8"))


def preset(task: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for place in (task.partition("/")[0], task):
        for kind in ("all", *kinds):
            values |= _tables().get(place, {}).get(kind, {})
    return values
