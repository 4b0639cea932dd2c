"""An even sample of all that a run has observed, from which its input scaling is fitted.

Robust statistics need sorting, which is slow in compiled code. So the compiled program only keeps
the sample, and NumPy fits it ever more rarely.
"""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.state import TrainState
from covey.config.settings import Settings
from covey.core.trajectories import Array, Observation, Trajectory
from covey.maths.noise import words
from covey.maths.scaling import Scaling
from covey.maths.shards import Shards
from covey.networks.sharing import Sharing
from covey.policies.spec import PolicySpec
from covey.storage.run_state import Sample

FEWEST_ROWS, MOST_ROWS, MOST_NUMBERS = 256, 2048, 2**19
ROWS_FROM_A_ROLLOUT = 64
PIXELS = 16


def empty_sample(settings: Settings, policy_spec: PolicySpec, train: TrainState) -> Sample | None:
    if not policy_spec.scaled_inputs:
        return None
    spec, envs = policy_spec.team, settings.parallels
    channels = spec.image_shape[2] if spec.image_shape else 0
    state_size = 0 if train.state_scaling is None else spec.state_size
    width = spec.n_agents * (spec.vector_size + PIXELS * channels) + state_size
    rows = np.clip(MOST_NUMBERS // max(width, 1), FEWEST_ROWS, MOST_ROWS)
    lanes = min(-(-ROWS_FROM_A_ROLLOUT // envs), settings.horizon_size)
    shape = (envs, lanes, -(-rows // (envs * lanes)))
    return Sample(
        np.zeros((*shape, spec.n_agents), bool),
        np.zeros((*shape, spec.n_agents, spec.vector_size), np.float32),
        np.zeros((*shape, state_size), np.float32) if state_size else None,
        np.zeros((*shape, spec.n_agents, PIXELS, channels), np.float32) if channels else None,
    )


def add(
    sample: Sample, trajectory: Trajectory, key: Array, rollouts: Array, shards: Shards
) -> Sample:
    """Offer the sample some slots of the rollout that follows `rollouts` others."""
    (envs, lanes, depth, _), seen = sample.acted.shape, trajectory.timesteps.observation
    each = 2 + (0 if sample.pixels is None else 2 * PIXELS)
    bits = shards.own(words(key, shards.count * envs * lanes * each).reshape(-1, lanes, each))
    draws = (bits >> 1).astype(jnp.int32)
    env, lane = np.ogrid[:envs, :lanes]
    # The run's very first slot only starts the episodes.
    first = jnp.int32((rollouts == 0) & (len(trajectory.rewards) > 1))
    time = first + draws[..., 0] % (len(trajectory.rewards) - first)
    place = jnp.where(rollouts < depth, rollouts, draws[..., 1] % (rollouts + 1))
    pixels = None
    if sample.pixels is not None:
        assert seen.image is not None
        y, x = (draws[..., 2 + axis :: 2] % seen.image.shape[3 + axis] for axis in (0, 1))
        pixels = seen.image[time[..., None], env[..., None], :, y, x].swapaxes(2, 3)
    state = None if sample.state is None or seen.state is None else seen.state[time, env]
    offered = Sample(trajectory.acted[time, env], seen.vector[time, env], state, pixels)
    return jax.tree.map(
        lambda kept, new: kept.at[env, lane, place].set(new.astype(kept.dtype), mode="drop"),
        sample,
        offered,
    )


def of_slots(seen: Observation, acted: np.ndarray, rng: np.random.Generator) -> Sample:
    """A sample of [slot, agent, ...] observations, without the state."""
    rows, pixels = rng.permutation(np.flatnonzero(acted.any(1)))[: 2 * MOST_ROWS], None
    if seen.image is not None:
        y, x = (rng.integers(size, size=(len(rows), PIXELS)) for size in seen.image.shape[2:4])
        pixels = seen.image[rows[:, None], :, y, x].swapaxes(1, 2).astype(np.float32)
    taken: Sample = Sample(acted[rows], seen.vector[rows], None, pixels)
    return jax.tree.map(lambda leaf: leaf[None, None], taken)


def next_fit(rollouts: int) -> int:
    """After how many rollouts the scaling is next fitted: whenever the run has grown by a tenth."""
    due = itertools.accumulate(itertools.count(), lambda last, _: last + 1 + last // 10)
    return next(count for count in due if count > rollouts)


def _fit(scaling: Scaling, values: np.ndarray, acted: np.ndarray, sharing: Sharing) -> Scaling:
    """`values` is [row, agent, ..., feature], and `acted` is [row, agent]."""
    fitted, sets = np.array(scaling), np.array(sharing.set_of_agent)
    for members in (np.flatnonzero(sets == index) for index in range(sharing.n_sets)):
        if values.size and acted[:, members].any():
            rows = [values[acted[:, a], a].reshape(-1, values.shape[-1]) for a in members]
            fitted[:, members] = np.stack(Scaling.fit_each(rows), axis=1)
    return Scaling(*fitted)


def unfitted(train: TrainState) -> np.ndarray:
    """Whether the policy, and whether the state, has a scaling that has seen no data yet."""

    def is_blank(*scalings: Scaling | None) -> bool:
        return scalings[0] is not None and not any(each.limit.any() for each in scalings if each)

    policy = train.policy
    return np.array([is_blank(policy.scaling, policy.image_scaling), is_blank(train.state_scaling)])


def with_fitted_scaling(
    train: TrainState, sample: Sample, of_policy: bool, of_state: bool, settled: bool = False
) -> TrainState:
    """Once `settled`, the scaling stays if it can: a change is a jolt to a policy that is good."""

    def moved(old: Scaling, fitted: Scaling) -> Scaling:
        old = Scaling(*map(np.asarray, old))
        return old.unless_outgrown(fitted) if settled else old.towards(fitted)

    def refit(old: Scaling, values: np.ndarray) -> Scaling:
        return moved(old, _fit(old, values, acted, sharing))

    def rows(array: Array) -> np.ndarray:
        by_depth = np.moveaxis(np.asarray(array), 2, 0)
        return by_depth.reshape(np.prod(array.shape[:3]), *array.shape[3:])[: 2 * MOST_ROWS]

    acted, vector, state, pixels = jax.tree.map(rows, sample)
    policy, sharing = train.policy, train.policy.spec.sharing
    if of_policy and policy.scaling is not None:
        policy = replace(policy, scaling=refit(policy.scaling, vector))
    if of_policy and policy.image_scaling is not None:
        policy = replace(policy, image_scaling=refit(policy.image_scaling, pixels))
    if of_state and train.state_scaling is not None and acted.any():
        fitted = Scaling.fit(state[acted.any(1)])
        train = train._replace(state_scaling=moved(train.state_scaling, fitted))
    return train._replace(policy=policy)
