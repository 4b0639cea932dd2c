"""The algorithms, tasks and settings as tables, for the command and the docs."""

import json
from functools import cache
from typing import Any

from covey.algorithms.registry import ALGORITHMS, find_algorithm, setting_names
from covey.algorithms.resolve import settings_class
from covey.config.settings import Draft, Settings
from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.envs.catalogue import example_tasks

Table = list[tuple[str, ...]]


def algorithms() -> Table:
    rows = [
        (
            each.name,
            each.summary,
            "central" if each.central else "decentralised",
            "off-policy" if "batch_size" in each.settings.model_fields else "on-policy",
            each.actions,
        )
        for each in ALGORITHMS.values()
    ]
    return [("Algorithm", "What it is", "Training", "Data", "Actions"), *rows]


def tasks() -> Table:
    outside = (
        "pettingzoo/<module>",
        "pettingzoo/<module>:<factory>",
        "gymnasium/<module>:<id>",
        "jaxmarl/<id>",
        "python/<module>:<class or factory>",
    )
    return [("Task",), *((name,) for name in (*example_tasks(), *outside))]


@cache
def _chosen_defaults(kind: type[Settings]) -> list[dict[str, Any]]:
    """What is chosen for two very different jobs, which shows the defaults that vary."""
    chosen = []
    for actions, length, steps in ((Discrete(2), 10, 10**4), (Box((1,), -1, 1), 1000, 10**8)):
        draft = Draft(kind, {"running_steps": steps})
        agents = (AgentSpec("agent", Box((1,)), actions),)
        kind.choose_defaults(draft, TeamSpec(agents, max_steps=length))
        chosen.append({k: v for k, v in draft.values.items() if k != "running_steps"})
    return chosen


def _row(kind: type[Settings], name: str, takers: list[str]) -> tuple[str, ...]:
    field, needs = kind.model_fields[name], kind.scope(name).needs
    limits = [f"For {', '.join(takers)}."] if 0 < len(takers) < len(ALGORITHMS) else []
    limits += [f"Needs {needs.text}."] if needs else []
    default = field.get_default(call_default_factory=True)
    kinds = [ALGORITHMS[taker].settings for taker in takers] or [kind]
    values = (job.get(name, default) for each in kinds for job in _chosen_defaults(each))
    first, *others = {json.dumps(value, default=str).strip('"') for value in values}
    shown = "" if field.is_required() else "varies" if others else first
    return name, shown, " ".join([field.description or "", *limits])


def settings(algo: str | None = None, **parts: Any) -> Table:
    """Of every algorithm, or of one with the user's own `parts`."""
    if algo is None and not parts:
        everyones = setting_names().items()
        rows = [_row(ALGORITHMS[takers[0]].settings, name, takers) for name, takers in everyones]
    else:
        kind = settings_class(find_algorithm(algo or "iac"), parts)
        rows = [_row(kind, name, []) for name in kind.model_fields]
    return [("Setting", "Default", "Meaning"), *rows]
