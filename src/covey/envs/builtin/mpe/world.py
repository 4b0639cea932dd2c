"""What the particle tasks share: their state, their motion and their array layout.

The rules are written for a batch with the environment axis *last*. Every other axis is a few
entries long, and a CPU vectorises only along the innermost one.
"""

from abc import abstractmethod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.builtin.mpe.options import ParticleOptions
from covey.envs.vector.batch import BatchEnv, environments_first, environments_last
from covey.maths.noise import uniform

TIME_STEP = 0.1
DAMPING = 0.25
THRUST = 5.0
MOVES = 5  # stay, left, right, down, up
_BACKWARDS = np.array([[1], [3]], np.int32)  # the moves towards lower x and lower y


class World(NamedTuple):
    position: Array
    """[agent, 2]"""
    velocity: Array
    """[agent, 2]"""
    landmarks: Array
    """[landmark, 2]"""
    steps: Array
    goals: Array | None = None
    """[speaker]: the landmark to which each speaker must guide its listener."""
    speech: Array | None = None
    """[speaker, word]: what each speaker said on the last step."""


class ParticleEnv(BatchEnv):
    """A task gives `_step` and `_observe`, whose arrays have the environment axis last."""

    n_landmarks: int
    n_speakers = 0
    n_words = 0

    def __init__(self, options: ParticleOptions, sizes: dict[str, tuple[int, int]]) -> None:
        """`sizes` has the lengths of each agent's observation and action."""
        self.continuous, self.max_cycles = options.continuous_actions, options.max_cycles
        agents = tuple(
            AgentSpec(name, Box((seen,)), Box((n,), 0.0, 1.0) if self.continuous else Discrete(n))
            for name, (seen, n) in sizes.items()
        )
        self.spec = TeamSpec(agents, max_steps=self.max_cycles)

    @abstractmethod
    def _step(self, world: World, actions: Array) -> tuple[World, Outcome]: ...

    @abstractmethod
    def _observe(self, world: World) -> Array:
        """[agent, vector_size, environment]"""

    def _thrust(self, actions: Array) -> Array:
        """The force [agent, 2, environment] that each agent's move puts on it."""
        if self.continuous:
            return THRUST * (actions[:, 2:MOVES:2] - actions[:, 1:MOVES:2])
        moves = actions[:, None]
        return THRUST * ((moves == _BACKWARDS + 1).astype(jnp.float32) - (moves == _BACKWARDS))

    def _outcome(self, world: World, rewards: Array) -> Outcome:
        out_of_time = world.steps >= self.max_cycles
        return Outcome(rewards, jnp.zeros_like(out_of_time), out_of_time, {})

    def reset_batch(self, keys: Array) -> World:
        n_agents, size = self.spec.n_agents, len(keys)
        draws = uniform(keys, 2 * (n_agents + self.n_landmarks + self.n_speakers))
        agents, landmarks, goals = jnp.split(
            draws.reshape(-1, 2, size), [n_agents, n_agents + self.n_landmarks]
        )
        steps = jnp.zeros(size, jnp.int32)
        world = World(2 * agents - 1, jnp.zeros_like(agents), 2 * landmarks - 1, steps)
        if self.n_speakers:
            world = world._replace(
                goals=(goals[:, 0] * self.n_landmarks).astype(jnp.int32),
                speech=jnp.zeros((self.n_speakers, self.n_words, size), draws.dtype),
            )
        return environments_first(world)

    def step_batch(self, states: World, actions: Array, keys: Array) -> tuple[World, Outcome]:
        return environments_first(self._step(*environments_last((states, actions))))

    def observe_batch(self, states: World) -> Observation:
        return Observation(environments_first(self._observe(environments_last(states))))


def move(world: World, force: Array) -> World:
    """One time step. A force changes the velocity now, and so the position a step later."""
    return world._replace(
        position=world.position + world.velocity * TIME_STEP,
        velocity=world.velocity * (1 - DAMPING) + force * TIME_STEP,
        steps=world.steps + 1,
    )


def offsets(targets: Array, origins: Array) -> Array:
    """[origin, target, 2, environment]: where each target lies, seen from each origin."""
    return targets - origins[:, None]


def squared_length(vectors: Array) -> Array:
    return vectors[..., 0, :] ** 2 + vectors[..., 1, :] ** 2


def join(*parts: Array) -> Array:
    """Lay [agent, ..., environment] arrays end to end, as one vector for each agent."""
    return jnp.concatenate([jax.lax.collapse(part, 1, -1) for part in parts], axis=1)
