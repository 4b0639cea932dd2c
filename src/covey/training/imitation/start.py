"""Give a new run what its teacher knows: input scaling, a policy, and steps to replay."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.protocol import Algorithm
from covey.algorithms.state import TrainState
from covey.config.team_names import is_log
from covey.core.text import printable
from covey.core.trajectories import Array, Observation
from covey.storage.logs.files import read_log
from covey.storage.logs.log import Log
from covey.storage.run_state import RunState
from covey.training import contract, sample
from covey.training.imitation.cloning import clone
from covey.training.imitation.demonstrations import Demonstrations
from covey.training.progress import Display
from covey.training.recording import play_log
from covey.training.trainer import TEACHER, Trainer

TRIAL_EPISODES = 2


def _teachers_log(trainer: Trainer) -> Log:
    settings, task = trainer.settings, trainer.task
    teacher, seed = str(settings.init_from), [settings.seed, TEACHER]
    if is_log(teacher):
        return read_log(teacher, task.spec)
    trial = play_log(teacher, task, TRIAL_EPISODES, seed)  # to learn how long an episode is
    assert settings.teacher_steps is not None
    episodes = math.ceil(settings.teacher_steps * TRIAL_EPISODES / (~trial.ended).sum())
    return trial if episodes <= TRIAL_EPISODES else play_log(teacher, task, episodes, seed)


def _why_not_replayed(trainer: Trainer, log: Log) -> str | None:
    own, theirs = trainer.state.per_env.cursor.timestep.observation, log.observation
    reasons = {
        "they have no costs for the limits": bool(trainer.settings.limits),
        "the log has no state": (
            trainer.algorithm.reads_state and own.state is not None and theirs.state is None
        ),
        "the log lacks rows for agents that always act": (
            own.alive is None and theirs.alive is not None
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _as_played(seen: Observation, like: Observation, legal: np.ndarray) -> Observation:
    """With exactly the fields, and the types, that the task itself gives."""

    def field(value: Array, example: Any, usual: Array) -> Array:
        if example is None:
            return None
        shape = (*seen.vector.shape[:2], *example.shape[1:])
        return jnp.broadcast_to(usual if value is None else value, shape).astype(example.dtype)

    return Observation(*map(field, seen, like, Observation(0, legal, True, 0, 0), strict=True))


def _replayed(
    algorithm: Algorithm, train: TrainState, lessons: Demonstrations, like: Observation
) -> Any:
    """`train.per_env` once each environment's buffer has been given a share of the lessons."""
    settings, policy = algorithm.settings, train.policy
    envs, horizon = settings.parallels, settings.horizon_size
    length = horizon * -(-lessons.slots // (envs * horizon))

    def add(carry: tuple, offset: Array) -> tuple[tuple, None]:
        kept, memory = carry
        rollout = lessons.window(offset + length * np.arange(envs), horizon, memory)
        # The run's own first slot follows each share's last, so nothing may be played from that.
        last = (offset + np.arange(horizon + 1) >= length - 1)[:, None]
        timesteps = policy.with_own_fingerprint(rollout.timesteps)._replace(
            observation=_as_played(
                rollout.timesteps.observation, like, policy.spec.team.action_slots
            ),
            ended=rollout.timesteps.ended | last,
        )
        bonuses = jnp.zeros_like(rollout.rewards) if settings.intrinsic_reward else None
        rollout = rollout._replace(timesteps=timesteps, bonuses=bonuses)
        left = policy.weights.network(policy.inputs(timesteps), memory, timesteps.ended)[1]
        return (algorithm.remember(train._replace(per_env=kept), rollout), left[-2]), None

    start = train.per_env, policy.weights.network.empty_memory(envs)
    return jax.lax.scan(add, start, np.arange(0, length, horizon))[0][0]


def _describe(trainer: Trainer, log: Log, error: float) -> str:
    if trainer.policy_spec.continuous:
        bounded = all(box.bounded.all() for _, box, _ in trainer.task.spec.action_boxes())
        distance = f"{error / 2:.1%} of their range" if bounded else f"{error:.2g}"
        fit = f"its actions are {distance} from the teacher's, on average"
    else:
        what = "discrete choices" if trainer.task.spec.has_boxes else "actions"
        fit = f"{1 - error:.1%} of its {what} are the teacher's"
    return f"Imitated {(~log.ended).sum():,} steps of {log.ended.sum():,} episodes: {fit}"


def imitate(trainer: Trainer, display: Display) -> None:
    """Change the state of a `trainer` that has not yet played."""
    settings, algorithm = trainer.settings, trainer.algorithm
    display.say(f"Imitating {printable(str(settings.init_from))}...")
    log, rng = _teachers_log(trainer), np.random.default_rng([settings.seed, TEACHER, 0])
    lessons = Demonstrations.of(log, trainer.collector, rng)
    common, per_env = jax.tree.map(np.asarray, trainer.state)
    train = common.train
    if train.policy.spec.scaled_inputs:
        observed = sample.of_slots(log.observation, log.acted, rng)
        train = sample.with_fitted_scaling(train, observed, of_policy=True, of_state=False)
    policy, error = clone(settings, train.policy, lessons, rng)
    # Made again, since a target network starts as a copy of the policy.
    train = contract.create(algorithm, train._replace(policy=policy, teacher=policy.weights), rng)
    display.say(_describe(trainer, log, error))
    if algorithm.replays and (reason := _why_not_replayed(trainer, log)):
        display.say(f"Note: the teacher's steps are not replayed, as {reason}", always=True)
    elif algorithm.replays:
        like = per_env.cursor.timestep.observation
        fill = jax.jit(partial(_replayed, algorithm, like=like))
        kept = fill(train._replace(per_env=per_env.algorithm), lessons)
        per_env = per_env._replace(algorithm=jax.tree.map(np.asarray, kept))
    common = common._replace(train=train, fits_scaling=sample.unfitted(train))
    trainer.restore(RunState(common, per_env))
