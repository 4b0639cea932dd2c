"""Spread: cover every landmark without bumping into each other."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.config.tasks.mpe import SpreadOptions
from covey.envs.mpe.world import MOVES, ParticleEnv, World, join, move, offsets, squared_length
from covey.types import Array, Outcome

AGENT_RADIUS = 0.15
COVERING_DISTANCE = 0.1
CONTACT_STIFFNESS = 100.0
CONTACT_SOFTNESS = 1e-3


class Spread(ParticleEnv):
    def __init__(self, options: SpreadOptions) -> None:
        n = options.N
        super().__init__(options, {f"agent_{i}": (6 * n, MOVES) for i in range(n)})
        self.options, self.n_landmarks = options, n

    def _step(self, world: World, actions: Array) -> tuple[World, Outcome]:
        world = move(world, self._thrust(actions) + _contact_force(world.position))
        gaps = _distance_to_nearest_agent(world)
        touching = squared_length(offsets(world.position, world.position)) < (2 * AGENT_RADIUS) ** 2
        collisions = touching.sum(axis=0, dtype=jnp.float32) - 1  # each agent touches itself
        own_share = self.options.local_ratio
        outcome = self._outcome(world, -(1 - own_share) * gaps.sum(axis=0) - own_share * collisions)
        if self.options.terminate_on_success:
            success = (gaps < COVERING_DISTANCE).all(axis=0)
            if not self.options.success_beats_time_limit:
                success &= ~outcome.truncated
            outcome = outcome._replace(terminated=success, truncated=outcome.truncated & ~success)
        return world, outcome

    def _observe(self, world: World) -> Array:
        position, n = world.position, self.spec.n_agents
        comes_before = np.tri(n, n - 1, -1, bool)[..., None, None]
        teammates = offsets(jnp.where(comes_before, position[:-1], position[1:]), position)
        silence = jnp.zeros_like(teammates)
        landmarks = offsets(world.landmarks, position)
        return join(world.velocity, position, landmarks, teammates, silence)


def _distance_to_nearest_agent(world: World) -> Array:
    """[landmark, environment]"""
    return jnp.sqrt(squared_length(offsets(world.landmarks, world.position)).min(axis=0))


def _contact_force(position: Array) -> Array:
    """Overlapping agents push each other apart, by a softened measure of the overlap."""
    away = offsets(position, position)
    distance = jnp.sqrt(squared_length(away))
    overlap = CONTACT_SOFTNESS * jax.nn.softplus((2 * AGENT_RADIUS - distance) / CONTACT_SOFTNESS)
    # At distance 0, which includes an agent and itself, `away` is 0 and so is the force.
    push = CONTACT_STIFFNESS * overlap / jnp.maximum(distance, 1e-18)
    return (away * push[:, :, None]).sum(axis=0)
