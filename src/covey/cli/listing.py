"""The algorithms, tasks and settings as tables, for the command and the docs."""

import json

from covey.algorithms.registry import ALGORITHMS
from covey.config.settings import Settings, scope
from covey.envs.catalogue import example_tasks

Table = list[tuple[str, ...]]


def algorithms() -> Table:
    rows = [
        (
            each.name,
            each.summary,
            "central" if each.central else "decentralised",
            "on-policy" if each.actor_critic else "off-policy",
            "Discrete" if each.values_actions else "Discrete, MultiDiscrete, Box",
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


def settings() -> Table:
    rows: Table = [("Setting", "Default", "Meaning")]
    for name, field in Settings.model_fields.items():
        where = scope(name)
        takers = [each.name for each in ALGORITHMS.values() if where.algorithms(each)]
        limits = [f"For {', '.join(takers)}."] if len(takers) < len(ALGORITHMS) else []
        limits += [f"Needs {where.needs}."] if where.needs else []
        default = "" if field.is_required() else json.dumps(field.default).strip('"')
        rows.append((name, default, " ".join([field.description or "", *limits])))
    return rows
