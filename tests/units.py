"""Tasks in other units than their own, and with wild values."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey import AgentSpec, Env, Observation, Outcome, TeamSpec
from covey.core.spaces import Box, Discrete


class Cue(Env):
    """Each step pays those who repeat a new two-value cue. They also see noise and a rare flag."""

    spec = TeamSpec(
        tuple(AgentSpec(name, Box((3,)), Discrete(2)) for name in ("ann", "bo")), 3, max_steps=10
    )

    def reset(self, key):
        return jax.random.uniform(key, (3,)), jnp.int32(0)

    def observe(self, state):
        cue, noise, flag = state[0]
        seen = jnp.stack([cue > 0.5, noise, flag > 0.998]).astype(jnp.float32)
        return Observation(jnp.stack([seen, seen]), state=seen)

    def step(self, state, actions, key):
        rewards, steps = (actions == (state[0][0] > 0.5)) / 10, state[1] + 1
        return (self.reset(key)[0], steps), Outcome(rewards, steps == 10, steps < 0, {})


@dataclass(frozen=True, eq=False)
class InUnits(Env):
    env: Env
    scale: Any = 1.0
    offset: Any = 0.0
    reward_scale: float = 1.0
    wild_readings: float = 0.0
    """The chance that a step's readings are 1e9."""
    wild_rewards: float = 0.0
    """The chance that a step pays -1e9."""

    @property
    def spec(self):
        return self.env.spec

    def reset(self, key):
        return self.env.reset(key), jnp.bool_(False)

    def observe(self, state):
        def converted(values):
            scale, offset = (np.resize(x, values.shape[-1]) for x in (self.scale, self.offset))
            return jnp.where(state[1], 1e9, values * scale + offset).astype(jnp.float32)

        seen = self.env.observe(state[0])
        vector, whole = jax.tree.map(converted, (seen.vector, seen.state))
        return seen._replace(vector=vector, state=whole)

    def step(self, state, actions, key):
        inner, outcome = self.env.step(state[0], actions, key)
        luck = jax.random.uniform(jax.random.fold_in(key, 1), (2,))
        rewards = jnp.where(luck[1] < self.wild_rewards, -1e9, outcome.rewards * self.reward_scale)
        return (inner, luck[0] < self.wild_readings), outcome._replace(rewards=rewards)

    def tame(self):
        return replace(self, wild_readings=0.0, wild_rewards=0.0)
