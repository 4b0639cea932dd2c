"""Limits in a run: what each rollout is charged, and which policy counts as the best."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.limits import charged
from covey.algorithms.state import Clock, TrainState
from covey.config.settings import Settings
from covey.core.errors import RunError, unknown
from covey.core.trajectories import Array, Trajectory
from covey.maths.shards import Shards
from covey.storage.metrics import Row
from covey.training.progress import Display
from covey.training.rollout import Rollout
from covey.training.scores import Evaluation

Rank = tuple[float, ...]
UNRANKED: Rank = (-math.inf,)


def charge(
    settings: Settings,
    shards: Shards,
    train: TrainState,
    rollout: Rollout,
    reported: Array | None,
    clock: Clock,
) -> tuple[TrainState, Trajectory, Array | None]:
    """Adjust the multipliers, and take the costs off the rewards.

    `reported` is [env, limit]: the keys' latest values before the rollout, and then after it.
    """
    if train.multipliers is None:
        return train, rollout.trajectory, None
    names, bounds = zip(*sorted(settings.limits.items()), strict=True)
    columns = 2 + np.array([settings.info_keys.index(name) for name in names])
    values = rollout.episodes[..., columns]
    multipliers, trajectory = train.multipliers.with_costs(
        rollout.trajectory, jnp.concatenate([jnp.asarray(reported)[None], values]), shards
    )
    progress = clock.after / settings.schedule_steps
    multipliers = multipliers.adjusted(
        values - np.float32(bounds), rollout.finished, progress, shards
    )
    return train._replace(multipliers=multipliers), charged(multipliers, trajectory), values[-1]


def multiplier_metrics(limits: Mapping[str, float], train: TrainState) -> Row:
    if train.multipliers is None:
        return {}
    values = jax.tree.map(np.asarray, train.multipliers).values.tolist()
    return {f"multiplier/{key}": x for key, x in zip(sorted(limits), values, strict=True)}


def held_to(limits: dict[str, float], evaluation: Evaluation) -> Evaluation:
    """The evaluation with its limits. Those that training could not learn from are refused."""
    evaluation = replace(evaluation, limits=limits)
    for key in sorted(evaluation.limits.keys() - evaluation.info.keys()):
        error = unknown("info key", key, evaluation.info)
        raise RunError(f"limits.{key}: no episode of an evaluation reported it; {error}")
    if evaluation.limits and evaluation.cut_episodes == len(evaluation.returns):
        raise RunError(
            "limits bound a value at each episode's end, but no episode ended in "
            f"{evaluation.step_limit:,} steps; give the task a time limit, or raise test_steps"
        )
    return evaluation


def rank(evaluation: Evaluation) -> Rank:
    """Fewer broken limits come first, then a smaller excess, and then a higher return."""
    excesses = [x.mean - x.limit for x in evaluation.limit_scores.values() if not x.kept]
    return -len(excesses), -sum(map(math.log, excesses)), evaluation.mean_return


def conclude(
    best: Callable[[], Rank], last: Evaluation, run: Path, display: Display
) -> dict[str, bool]:
    """Say what must be known before the run's policies are used. Returns facts for its record."""
    if not last.limits:
        return {}
    if not (kept := best()[0] == 0):
        display.say(
            "Note: no policy kept its limits in this run's evaluations, so the best is only the "
            "one that came nearest. Train for longer, or check that the limits can be kept",
            always=True,
        )
    elif rank(last)[0] < 0:
        display.say(
            "Note: the last policy is over a limit. The best one kept its limits when it was "
            f"chosen; score it on fresh episodes with: covey evaluate {run} --best",
            always=True,
        )
    return {"best_keeps_limits": kept}
