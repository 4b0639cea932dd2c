"""Any compiled environment as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from covey.core.encoding import MASK_KEY, encode_action, gymnasium_mask, own_key
from covey.core.errors import SettingsError, TaskError, unknown
from covey.core.observations import agent_observation
from covey.core.spaces import Box, to_gymnasium
from covey.core.trajectories import Observation
from covey.envs.base import Env
from covey.envs.vector.batch import CompiledPool

ByAgent = dict[Any, Any]


class CompiledParallelEnv(ParallelEnv):
    """One environment, stepped with dicts by agent name.

    Action masks are in `info["action_mask"]`, so observations keep the task's own layout. An
    agent that dies is reported as terminated, and leaves `agents`.
    """

    def __init__(self, env: Env, render_mode: str | None = None) -> None:
        self.metadata = {"name": type(env).__name__, "render_modes": ["rgb_array"]}
        if render_mode not in (None, "rgb_array"):
            raise SettingsError(f"render_mode={render_mode!r}: use 'rgb_array' or None")
        self.render_mode = render_mode
        self._team = team = env.spec
        agents = {own_key(agent): agent for agent in team.agents}
        self._index = {name: index for index, name in enumerate(agents)}
        self.possible_agents = list(agents)
        self.agents: list[Any] = []
        self.observation_spaces = {n: to_gymnasium(a.observation_space) for n, a in agents.items()}
        self.action_spaces = {n: to_gymnasium(a.action_space) for n, a in agents.items()}
        joined_size = sum(map(gymnasium.spaces.flatdim, self.observation_spaces.values()))
        self.state_space = to_gymnasium(Box((team.state_size or joined_size,)))
        self._pool = CompiledPool(env, 1)
        self._seeds = np.random.default_rng()
        self._latest: Observation | None = None

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start an episode. Later resets with no seed follow from this one's."""
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self._latest = self._pool.reset([int(self._seeds.integers(2**32))])
        self.agents = self._living()
        observations = {name: self._observation_of(name) for name in self.agents}
        return observations, {name: self._mask_of(name) for name in self.agents}

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise TaskError("no episode is running; call reset() first")
        self._latest, outcome = self._pool.step(self._joint_action(actions)[None])
        terminated, truncated = bool(outcome.terminated[0]), bool(outcome.truncated[0])
        info = {key: value[0].item() for key, value in outcome.info.items()}
        living = self._living()
        reported = [name for name in self._index if name in self.agents or name in living]
        self.agents = [] if terminated or truncated else living
        return (
            {name: self._observation_of(name) for name in reported},
            {name: float(outcome.rewards[0, self._index[name]]) for name in reported},
            {name: terminated or name not in living for name in reported},
            dict.fromkeys(reported, truncated),
            {name: info | self._mask_of(name) for name in reported},
        )

    def state(self) -> np.ndarray:
        """The task's own state or, if it has none, every agent's observation, joined."""
        if self._team.state_size:
            return np.array(self._now().state, np.float32)[0]
        spaces = self.observation_spaces.items()
        parts: list[Any] = [gymnasium.spaces.flatten(s, self._observation_of(n)) for n, s in spaces]
        return np.concatenate(parts).astype(np.float32)

    def render(self) -> np.ndarray:
        if self.render_mode is None:
            raise SettingsError("to draw frames, make the environment with render_mode='rgb_array'")
        self._now()
        return self._pool.render()

    def _now(self) -> Observation:
        if self._latest is None:
            raise TaskError("no episode has started; call reset() first")
        return self._latest

    def _living(self) -> list[str]:
        alive = self._now().alive
        return [name for name, index in self._index.items() if alive is None or alive[0, index]]

    def _observation_of(self, name: str) -> Any:
        return agent_observation(self._team, self._index[name], self._now(), 0)

    def _mask_of(self, name: str) -> dict[str, Any]:
        masks, index = self._now().action_mask, self._index[name]
        if masks is None or self._team.action_kind == "box":
            return {}
        return {MASK_KEY: gymnasium_mask(self._team, index, masks[0, index])}

    def _joint_action(self, actions: Mapping[str, Any]) -> np.ndarray:
        """The team's array of actions. Those of agents who have left are ignored."""
        if not isinstance(actions, Mapping):
            raise SettingsError(f"actions must be a dict by agent name, not {actions!r:.60}")
        for name in actions:
            if name not in self._index:
                raise unknown("agent", name, self._team.names)
        rows = {name: self._action_of(name, actions) for name in self.agents}
        idle = np.zeros_like(rows[self.agents[0]])
        return np.stack([rows.get(name, idle) for name in self._index])

    def _action_of(self, name: str, actions: Mapping[str, Any]) -> np.ndarray:
        if name not in actions:
            raise SettingsError(f"{name} has no action, but every agent in `agents` needs one")
        try:  # a Box is clipped to its bounds, as in PettingZoo's own tasks
            return encode_action(self._team, self._index[name], actions[name])
        except ValueError as error:
            raise SettingsError(
                f"{name}: {error}; its space is {self.action_spaces[name]}"
            ) from None
