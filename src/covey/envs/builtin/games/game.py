"""What the games share: in each of a few situations, a joint action has one payoff for all."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Outcome
from covey.envs.base import Env
from covey.envs.builtin.games.picture import draw_table, shown_actions
from covey.maths.noise import uniform

NOTHING = -1


class Play(NamedTuple):
    situation: Array
    steps: Array
    heard: Array
    """[agent]: each agent's private clue, or NOTHING."""
    last_situation: Array
    last_actions: Array
    """[agent]: with `last_situation`, only for pictures."""


class Game(Env):
    situations: Sequence[str] = ("",)
    """The situations' names."""
    starts_at_random = False
    action_names: Sequence[str] | None = None

    def __init__(
        self,
        n_actions: Sequence[int],
        length: int,
        *,
        ends_by_time_out: bool,
        observation_size: int = 1,
        state_size: int = 0,
    ) -> None:
        self.n_actions, self.length, self.ends_by_time_out = n_actions, length, ends_by_time_out
        agents = tuple(
            AgentSpec(f"agent_{index}", Box((observation_size,), 0.0, 1.0), Discrete(n))
            for index, n in enumerate(n_actions)
        )
        self.spec = TeamSpec(agents, state_size, max_steps=length)

    @abstractmethod
    def payoff(self, situation: Array, *actions: Array) -> Array:
        """The team's reward for one action of each agent, element by element."""

    def _move_on(self, play: Play, actions: Array, key: Array) -> Play:
        """The next situation, and what the agents hear of it."""
        return play

    def reset(self, key: Array) -> Play:
        situation = zero = jnp.int32(0)
        if self.starts_at_random:
            situation = (uniform(key, 1)[0] * len(self.situations)).astype(jnp.int32)
        nothing = jnp.full(self.spec.n_agents, NOTHING, jnp.int32)
        return Play(situation, zero, nothing, situation, nothing)

    def step(self, state: Play, actions: Array, key: Array) -> tuple[Play, Outcome]:
        actions = jnp.asarray(actions, jnp.int32)
        rewards = jnp.full(self.spec.n_agents, self.payoff(state.situation, *actions), jnp.float32)
        state = self._move_on(state, actions, key)._replace(
            steps=state.steps + 1, last_situation=state.situation, last_actions=actions
        )
        over = jnp.asarray(state.steps >= self.length)
        time_out = self.ends_by_time_out
        return state, Outcome(rewards, over & (not time_out), over & time_out, {})

    def render(self, state: Play) -> np.ndarray:
        """The first two agents' payoff table on the last step, with their choice marked."""
        chosen = state.last_actions.tolist()
        shown = [shown_actions(n, at) for n, at in zip(self.n_actions[:2], chosen, strict=False)]
        others = [max(action, 0) for action in chosen[2:]]
        grid = np.meshgrid(*shown, indexing="ij")
        table = np.asarray(self.payoff(state.last_situation, *grid, *others), float)
        title = [f"step {state.steps} / {self.length}", self.situations[state.last_situation]]
        if others:
            title.append("the others play " + " ".join(map(str, others)))
        return draw_table(
            ", ".join(filter(None, title)),
            table.reshape(len(table), -1),
            [[self.action_names[a] if self.action_names else str(a) for a in own] for own in shown],
            marked=np.all([axis == at for axis, at in zip(grid, chosen, strict=False)], axis=0),
        )
