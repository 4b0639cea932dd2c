"""Spread: cover every landmark without bumping into each other."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Outcome
from covey.envs.builtin.mpe.options import SpreadOptions
from covey.envs.builtin.mpe.picture import AGENT_COLOURS, INK, Scene
from covey.envs.builtin.mpe.world import (
    MOVES,
    ParticleEnv,
    World,
    join,
    move,
    offsets,
    squared_length,
)

AGENT_RADIUS = 0.15
COVERING_DISTANCE = 0.1
CONTACT_STIFFNESS = 100.0
CONTACT_SOFTNESS = 1e-3
SAME_POINT = 1e-6  # closer than this, float32 cannot tell the direction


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

    def render(self, state: World) -> np.ndarray:
        scene = Scene(state, self.max_cycles)
        gaps = np.linalg.norm(offsets(state.landmarks, state.position), axis=-1).min(axis=0)
        for index, position in enumerate(state.position):
            colour = AGENT_COLOURS[index % len(AGENT_COLOURS)]
            scene.agent(position, state.velocity[index], AGENT_RADIUS, colour)
        for landmark, gap in zip(state.landmarks, gaps, strict=True):
            scene.landmark(landmark, INK, filled=gap < COVERING_DISTANCE)
        return scene.pixels()


def _distance_to_nearest_agent(world: World) -> Array:
    """[landmark, environment]"""
    return jnp.sqrt(squared_length(offsets(world.landmarks, world.position)).min(axis=0))


def _contact_force(position: Array) -> Array:
    """Overlapping agents push each other apart, by a softened measure of the overlap."""
    away = offsets(position, position)
    distance = jnp.sqrt(squared_length(away))
    overlap = CONTACT_SOFTNESS * _softplus((2 * AGENT_RADIUS - distance) / CONTACT_SOFTNESS)
    # Agents at one point, such as an agent and itself, have no direction in which to push.
    push = jnp.where(distance > SAME_POINT, CONTACT_STIFFNESS * overlap / distance, 0)
    # XLA gives a plain sum of products to a CPU library that is several times slower at these
    # sizes. It compiles a sum of two arrays at once itself.
    totals = jax.lax.reduce(
        (away[:, :, 0] * push, away[:, :, 1] * push),
        (np.zeros((), push.dtype),) * 2,
        lambda first, second: (first[0] + second[0], first[1] + second[1]),
        dimensions=[0],
    )
    return jnp.stack(totals, axis=1)


def _softplus(x: Array) -> Array:
    """Cheaper than JAX's, which keeps digits near 0 that no force here can show."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.minimum(jnp.abs(x), 30)))
