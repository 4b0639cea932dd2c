"""PettingZoo, Gymnasium and XuanCe environments behind one interface of dicts by agent."""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from covey.core.errors import TaskError
from covey.envs.adapters.raw import RawMultiAgentEnv
from covey.envs.adapters.sources import refuses


def descends_from(value: Any, class_name: str, package: str = "") -> bool:
    """Like isinstance, without importing the class's package."""
    bases = type(value).__mro__
    return any(b.__name__ == class_name and b.__module__.startswith(package) for b in bases)


def _unpack(result: Any, call: str, *parts: str) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != len(parts):
        raise TaskError(f"{call} must return ({', '.join(parts)}), but returned {result!r:.80}")
    return result


class Dialect(ABC):
    agents: list[Any]
    """Every agent that may ever act, by the environment's own keys."""
    agents_leave = False
    """Whether an agent's own terminated or truncated flag takes it out of the episode."""
    team_reward: Literal["mean", "sum"] = "mean"
    max_steps: int | None = None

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

    def masks(self) -> Mapping[Any, Any] | None:
        """Action masks that come by neither the observation nor the info."""
        return None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        with contextlib.suppress(Exception):  # it is optional, and no result depends on it
            self.env.close()


class PettingZoo(Dialect):
    agents_leave = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not hasattr(env, "possible_agents"):
            raise TaskError("it has no possible_agents, the list of every agent that may act")
        self.agents = list(env.possible_agents)
        if self.package == "mpe2":
            self.max_steps = int(self.core.max_cycles)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        return getattr(self.env, "agents", observations)


class Turns(PettingZoo):
    """An AEC environment, a round at a time.

    PettingZoo's own converter fails unless those who have finished get their last turn first.
    """

    def __init__(self, env: Any) -> None:
        if not (getattr(env, "metadata", None) or {}).get("is_parallelizable"):
            raise TaskError(
                "its agents take turns, and PettingZoo cannot make them act at once; if the world "
                "changes only after every agent has acted, set metadata['is_parallelizable']"
            )
        super().__init__(env)

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        env = self.env
        env.reset(seed=seed, options=None)
        self.playing = list(env.agents)
        return {agent: env.observe(agent) for agent in env.agents}, dict(env.infos)

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        env, rewards = self.env, dict.fromkeys(actions, 0.0)
        waiting = dict.fromkeys(env.agents) | actions  # also those who finished last round
        seen, terminated, truncated, infos = {}, {}, {}, {}
        while waiting and env.agents:
            agent = env.agent_selection
            # Not `last()`, which would also draw an observation that nobody reads.
            ended, cut_off = env.terminations[agent], env.truncations[agent]
            if ended or cut_off:
                if agent in actions:
                    seen[agent], infos[agent] = env.observe(agent), env.infos[agent]
                    terminated[agent], truncated[agent] = ended, cut_off
                waiting.pop(agent, None)
                env.step(None)
                if agent in env.agents:
                    raise TaskError(f"agent {agent!r} is still in `agents` after its last turn")
            elif agent in waiting:
                env.step(waiting.pop(agent))
            else:
                raise TaskError(
                    f"it is the turn of {agent!r} before {next(iter(waiting))!r} has had one, so "
                    "its agents cannot act at once, whatever metadata['is_parallelizable'] says"
                )
            for owner, reward in env.rewards.items():
                rewards[owner] = rewards.get(owner, 0.0) + reward
        seen |= {agent: env.observe(agent) for agent in env.agents}
        terminated |= env.terminations
        truncated |= env.truncations
        self.playing = [
            agent for agent in env.agents if not (terminated[agent] or truncated[agent])
        ]
        return seen, rewards, terminated, truncated, infos | env.infos

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        return self.playing


class Gymnasium(Dialect):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        tuples = all(isinstance(s, tuple | list) or descends_from(s, "Tuple") for s in spaces)
        if not tuples or len(spaces[0]) != len(spaces[1]):
            raise TaskError(
                "its observation and action spaces must be tuples with one space for each agent, "
                f"but they are {spaces[0]!r:.60} and {spaces[1]!r:.60}"
            )
        self.agents = [f"agent_{index}" for index in range(len(spaces[0]))]
        limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
        if own_limit := {"lbforaging": "_max_episode_steps", "rware": "max_steps"}.get(
            self.package
        ):
            self.team_reward = "sum"
            limits.append(getattr(self.core, own_limit))
        self.max_steps = min((int(limit) for limit in limits if limit), default=None)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        index = self.agents.index(agent)
        return self.env.observation_space[index], self.env.action_space[index]

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, info = super().step(tuple(actions.values()))
        # These two packages report their time limits as true ends.
        if self.package == "rware" or (self.package == "lbforaging" and self.core.field.any()):
            terminated, truncated = False, bool(np.all(terminated) or np.all(truncated))
        return observations, rewards, terminated, truncated, info

    def render(self) -> Any:
        if self.package in ("lbforaging", "rware"):
            return self.core.render(mode="rgb_array")
        return super().render()


class XuanCe(Dialect):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not getattr(env, "agents", None):
            raise TaskError("its constructor must set `agents`, the list of the agents' names")
        self.agents = list(env.agents)
        limit = getattr(env, "max_episode_steps", None)
        self.max_steps = int(limit) if limit else None
        self.steps = 0
        inherited = RawMultiAgentEnv.avail_actions
        self.has_masks = getattr(
            type(env), "avail_actions", inherited
        ) is not inherited and not any(
            descends_from(self.spaces(agent)[1], "Box") for agent in self.agents
        )

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        try:
            return self.env.observation_space[agent], self.env.action_space[agent]
        except LookupError, TypeError:
            raise TaskError(
                f"observation_space and action_space must be dicts with the key {agent!r}"
            ) from None

    def group(self, agent: Any) -> str | None:
        groups = getattr(self.env, "agent_groups", None) or ()
        return next((f"group_{i}" for i, group in enumerate(groups) if agent in group), None)

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        self.steps = 0
        return super().reset(seed)

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, info = super().step(actions)
        self.steps += 1
        if isinstance(terminated, Mapping) and terminated and all(terminated.values()):
            terminated = True  # even if it leaves out the dead
        return observations, rewards, terminated, self.steps == self.max_steps or truncated, info

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        if not callable(getattr(self.env, "agent_mask", None)):
            return self.agents
        return self.flagged(self.env.agent_mask(), "flags of agent_mask()")

    def masks(self) -> Mapping[Any, Any] | None:
        masks = self.env.avail_actions() if self.has_masks else None
        return None if masks is None else self.by_agent(masks, "masks of avail_actions()")

    def render(self) -> Any:
        takes_mode = inspect.signature(self.env.render).parameters.keys() - {"kwargs"}
        return self.env.render("rgb_array") if takes_mode else self.env.render()


def _without_checks(env: Any) -> Any:
    """`env` without PettingZoo's outermost checks of the order of calls and the range of actions.

    A pool ensures both, and these wrappers slow every attribute that a step reads.
    """

    def is_pettingzoos(wrapper: Any, *names: str) -> bool:
        kind = type(wrapper)
        return kind.__name__ in names and kind.__module__.startswith("pettingzoo.utils.")

    inner = env.aec_env if is_pettingzoos(env, "aec_to_parallel_wrapper") else env
    checks = "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "ClipOutOfBoundsWrapper"
    while is_pettingzoos(inner, *checks):
        env = inner = inner.env
    return env.env if is_pettingzoos(env, "parallel_to_aec_wrapper") else env


def speak(env: Any) -> Dialect:
    """The dialect that fits `env`."""
    env = _without_checks(env)
    if descends_from(env, "AECEnv"):
        return Turns(env)
    if descends_from(env, "RawMultiAgentEnv"):
        return XuanCe(env)
    if descends_from(env, "JaxMARLWrapper"):
        raise TaskError("pass the JaxMARL environment itself, without JaxMARL's wrappers")
    if descends_from(env, "ParallelEnv") or callable(getattr(env, "action_space", None)):
        return PettingZoo(env)
    if hasattr(env, "agents") and isinstance(getattr(env, "action_space", None), Mapping):
        return XuanCe(env)
    if hasattr(env, "action_space") and hasattr(env, "observation_space"):
        return Gymnasium(env)
    raise TaskError(
        f"it builds a {type(env).__name__}, which is not a PettingZoo, Gymnasium, JaxMARL, "
        "XuanCe-style or Covey environment"
    )
