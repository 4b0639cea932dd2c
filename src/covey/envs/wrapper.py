"""Change part of a compiled environment, and keep the rest."""

from typing import Any

import numpy as np

from covey.core.errors import TaskError
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.base import Env, vmap


class Wrapper(Env):
    """The compiled environment `env`, with whatever a subclass overrides.

    `observation`, `action` and `outcome` are written for one environment, and the wrapped task
    still steps its whole batch at once. Set `spec` if the spaces change. A wrapper that has a state
    of its own overrides `reset`, `step` and `observe` instead.
    """

    def __init__(self, env: Env) -> None:
        if not isinstance(env, Env):
            raise TaskError(
                f"a Wrapper takes a covey.Env, such as covey.make('smax/3m'), not {env!r:.60}"
            )
        self.env = env
        if not hasattr(type(self), "spec"):
            self.spec = env.spec

    @property
    def task_name(self) -> str | None:  # type: ignore[override]
        return self.env.task_name

    def observation(self, observation: Observation, state: Any) -> Observation:
        """What the team sees in `state`, given what the wrapped task shows it."""
        return observation

    def action(self, actions: Array, state: Any) -> Array:
        """What the wrapped task gets when the team chooses `actions` in `state`."""
        return actions

    def outcome(self, outcome: Outcome, state: Any, actions: Array, next_state: Any) -> Outcome:
        """The rewards, flags and info of a step, given the wrapped task's."""
        return outcome

    def reset(self, key: Array) -> Any:
        return self.env.reset(key)

    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        next_state, outcome = self.env.step(state, self.action(actions, state), key)
        return next_state, self.outcome(outcome, state, actions, next_state)

    def observe(self, state: Any) -> Observation:
        return self.observation(self.env.observe(state), state)

    def render(self, state: Any) -> np.ndarray:
        return self.env.render(state)

    # The wrapped task's batch methods know nothing of an overridden `reset`, `step` or `observe`.

    def reset_batch(self, keys: Array) -> Any:
        if type(self).reset is not Wrapper.reset:
            return super().reset_batch(keys)
        return self.env.reset_batch(keys)

    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]:
        if type(self).step is not Wrapper.step:
            return super().step_batch(states, actions, keys)
        next_states, outcome = self.env.step_batch(states, vmap(self.action)(actions, states), keys)
        return next_states, vmap(self.outcome)(outcome, states, actions, next_states)

    def observe_batch(self, states: Any) -> Observation:
        if type(self).observe is not Wrapper.observe:
            return super().observe_batch(states)
        return vmap(self.observation)(self.env.observe_batch(states), states)
