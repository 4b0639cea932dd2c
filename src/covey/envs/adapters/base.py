"""The one interface, of dicts by agent, that every kind of Python environment is adapted to."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from covey.core.errors import TaskError
from covey.envs.adapters.factory import refuses

MAX_STATE_SIZE = 8192


def descends_from(value: Any, class_name: str, package: str = "") -> bool:
    """Like isinstance, without importing the class's package."""
    bases = type(value).__mro__
    return any(b.__name__ == class_name and b.__module__.startswith(package) for b in bases)


def _unpack(result: Any, call: str, *parts: str) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != len(parts):
        raise TaskError(f"{call} must return ({', '.join(parts)}), but returned {result!r:.80}")
    return result


class Adapter(ABC):
    agents: list[Any]
    """Every agent that may ever act, by the environment's own keys."""
    agents_leave = False
    """Whether an agent's own terminated or truncated flag takes it out of the episode."""
    team_reward: Literal["mean", "sum"] = "mean"
    max_steps: int | None = None
    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self.core = getattr(env, "unwrapped", env)
        self.package = type(self.core).__module__.partition(".")[0]
        self.takes_seed = True

    def state(self) -> Any:
        """The global state, or None. Gymnasium's wrappers do not pass the method on."""
        method = getattr(self.env if hasattr(self.env, "state") else self.core, "state", None)
        return method() if callable(method) else None

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """The agent's observation and action spaces."""

    def group(self, agent: Any) -> str | None:
        return None

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        if self.takes_seed:
            try:
                result = self.env.reset(seed=seed)
            except TypeError as error:
                if not refuses(error, "seed"):
                    raise
                self.takes_seed = False
        if not self.takes_seed:
            result = self.env.reset()
        observations, info = _unpack(result, "reset()", "observations", "info")
        if descends_from(info, "ndarray"):
            raise TaskError("reset() must return (observations, info), but its info is an array")
        return self.by_agent(observations, "observations"), info

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        parts = "observations", "rewards", "terminated", "truncated", "info"
        seen, rewards, terminated, truncated, info = _unpack(
            self.env.step(actions), "step()", *parts
        )
        return self.by_agent(seen, "observations"), rewards, terminated, truncated, info

    def by_agent(self, values: Any, what: str) -> Mapping[Any, Any]:
        """`values` as a dict, if it is one or holds one value for each agent in order."""
        if type(values) is dict or isinstance(values, Mapping):
            return values
        if not hasattr(values, "__len__") or len(values) != len(self.agents):
            raise TaskError(
                f"the {what} must hold a value for each of the {len(self.agents)} agents, "
                f"but are {values!r:.80}"
            )
        return dict(zip(self.agents, values, strict=True))

    def flagged(self, flags: Any, what: str) -> Collection[Any]:
        """The agents whose flag is set. A single flag stands for all of them."""
        if type(flags) is dict and not any(flags.values()):
            return ()
        several = isinstance(flags, (dict, list, tuple, Mapping))
        if not several and (flags is False or np.size(flags) == 1):
            return self.agents if flags else ()
        flags = self.by_agent(flags, what)
        return self.agents if flags.get("__all__") else [a for a, flag in flags.items() if flag]

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        """Who the environment says is alive."""
        return self.agents

    def acting(self, alive: Collection[Any]) -> Collection[Any]:
        """Those of the living whose actions the next step takes."""
        return alive

    def masks(self) -> Mapping[Any, Any] | None:
        """Action masks that come by neither the observation nor the info."""
        return None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        with contextlib.suppress(Exception):  # it is optional, and no result depends on it
            self.env.close()
