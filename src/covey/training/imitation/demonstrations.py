"""A log in the form that learners read: the run's own time steps, actions and rewards."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.policies.spec import PolicySpec
from covey.storage.logs.log import Log
from covey.training.rollout import Collector


def _unscaled(spec: PolicySpec, actions: np.ndarray) -> np.ndarray:
    """The inverse of `Policy.to_environment`."""
    if not spec.team.has_boxes:
        return actions
    centre, radius, *_ = spec.action_ranges
    return (actions - centre) / np.where(radius > 0, radius, 1)


def _last_actions(
    spec: PolicySpec, actions: np.ndarray, acted: np.ndarray, first: np.ndarray
) -> np.ndarray:
    """As `Collector.absorb` keeps them. `first` is the first slot of each slot's episode."""
    slots = np.arange(len(acted))[:, None]
    latest = np.where(acted, slots, -1)
    if spec.team.turn_based:
        latest = np.maximum.accumulate(latest)
    before = np.roll(latest, 1, axis=0)
    known = (first[:, None] <= before) & (before < slots)
    known = known.reshape(known.shape + (1,) * len(spec.action_shape))
    return np.where(known, actions[before, np.arange(acted.shape[1])], spec.no_actions(1, 1))


def first_slots(ended: np.ndarray) -> np.ndarray:
    """For each slot, the first of its episode."""
    return np.maximum.accumulate(np.where(np.roll(ended, 1), np.arange(len(ended)), 0))


class Demonstrations(NamedTuple):
    """Each array's first axis is the slot. Episodes follow one another, and the last ends."""

    timesteps: TimeStep
    actions: Array
    messages: Array | None
    rewards: Array
    acted: Array

    @classmethod
    def of(cls, log: Log, collector: Collector, rng: np.random.Generator) -> Self:
        """A teacher has no signal and sends no messages, so these are noise to be ignored."""
        spec, slots, acted = collector.policy_spec, len(log.ended), log.acted
        actions = _unscaled(spec, log.actions).copy()
        actions[~acted] = 0
        timesteps = spec.blank_timestep(log.observation)
        timesteps = timesteps._replace(ended=log.ended, terminal=log.terminal)
        if spec.last_action:
            last_actions = _last_actions(spec, actions, acted, first_slots(log.ended))
            timesteps = timesteps._replace(last_actions=last_actions)
        if spec.signal_size:
            timesteps = timesteps._replace(signal=rng.integers(spec.signal_size, size=slots))
        messages: Any = None
        if spec.message_bits:
            messages = rng.integers(2, size=(*acted.shape, spec.message_bits)) * acted[..., None]
        if spec.remembers_messages:
            timesteps = timesteps._replace(last_messages=np.roll(messages, 1, 0).reshape(slots, -1))
        own = collector.individual_rewards
        rewards = log.rewards if own else collector.join_rewards(log.rewards)
        return cls(timesteps, actions, messages, rewards, acted)

    @property
    def slots(self) -> int:
        return len(self.actions)

    def window(self, starts: Array, length: int, memory: Array) -> Trajectory:
        """`length` slots from each of `starts`. After the last slot comes the first."""
        at = (starts + np.arange(length + 1)[:, None]) % self.slots
        timesteps = jax.tree.map(lambda leaf: leaf[at], self.timesteps)
        actions, messages, rewards = jax.tree.map(lambda leaf: leaf[at[:-1]], self[1:4])
        certain = jnp.zeros(actions.shape[:3], jnp.float32)
        return Trajectory(timesteps, actions, messages, certain, rewards, memory)
