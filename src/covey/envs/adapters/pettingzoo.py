"""PettingZoo's parallel and AEC environments."""

import contextlib
import inspect
import sys
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from covey.core.errors import SettingsError, TaskError, unknown
from covey.envs.adapters.base import Adapter
from covey.envs.adapters.factory import EnvFactory, from_callable, import_module

_CONVERTERS = "pettingzoo.utils.conversions"


class StepResult(NamedTuple):
    """What a parallel environment's step returns, as dicts by agent."""

    observations: dict[Any, Any]
    rewards: dict[Any, Any]
    terminated: dict[Any, Any]
    truncated: dict[Any, Any]
    infos: dict[Any, Any]


class ParallelAdapter(Adapter):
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


class AecAdapter(ParallelAdapter):
    """An AEC environment. Subclasses say which turns make up one step."""

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        self.env.reset(seed=seed, options=None)
        self.playing = list(self.env.agents)
        return self._observations(), dict(self.env.infos)

    def step(self, actions: Any) -> tuple[Mapping[Any, Any], Any, Any, Any, Any]:
        env, result = self.env, StepResult({}, dict.fromkeys(actions, 0.0), {}, {}, {})
        self._play(actions, result)
        result.observations.update(self._observations())
        result.terminated.update(env.terminations)
        result.truncated.update(env.truncations)
        result.infos.update(env.infos)
        self.playing = [agent for agent in env.agents if not self._is_done(agent)]
        return result

    def present(self, observations: Mapping[Any, Any]) -> Collection[Any]:
        return self.playing

    @abstractmethod
    def _play(self, actions: Any, result: StepResult) -> None:
        """Take the turns of one step."""

    def _observations(self) -> dict[Any, Any]:
        return self._observe(self.env.agents)

    def _observe(self, agents: Iterable[Any]) -> dict[Any, Any]:
        return {agent: self.env.observe(agent) for agent in agents}

    def _is_done(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _take_turn(self, actions: Any, result: StepResult) -> None:
        """Step the selected agent. One that is done leaves, and `result` keeps what it last saw."""
        env, agent = self.env, self.env.agent_selection
        if self._is_done(agent):
            if agent in actions:
                result.observations.update(self._observe([agent]))
                result.terminated[agent] = env.terminations[agent]
                result.truncated[agent] = env.truncations[agent]
                result.infos[agent] = env.infos[agent]
            env.step(None)
            if agent in env.agents:
                raise TaskError(f"agent {agent!r} is still in `agents` after its last turn")
        else:
            env.step(actions[agent])
        for owner, reward in env.rewards.items():
            result.rewards[owner] = result.rewards.get(owner, 0.0) + reward


class RoundAdapter(AecAdapter):
    """A step is one turn of every agent, since the world changes only after all have acted.

    PettingZoo's own converter fails unless those who have finished get their last turn first.
    """

    def _play(self, actions: Any, result: StepResult) -> None:
        waiting = dict.fromkeys([*self.env.agents, *actions])  # also those who finished last round
        while waiting and self.env.agents:
            agent = self.env.agent_selection
            if agent not in waiting and not self._is_done(agent):
                raise TaskError(
                    f"it is the turn of {agent!r} before {next(iter(waiting))!r} has had one, so "
                    "its agents cannot act at once; remove metadata['is_parallelizable']"
                )
            waiting.pop(agent, None)
            self._take_turn(actions, result)


class TurnAdapter(AecAdapter):
    """A step is one agent's turn. The others wait, and what they see informs their values."""

    turn_based = True

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Any]:
        start = super().reset(seed)
        self.turn = self.env.agent_selection
        return start

    def acting(self, alive: Collection[Any]) -> Collection[Any]:
        return (self.turn,) if self.turn in alive else ()

    def _play(self, actions: Any, result: StepResult) -> None:
        env = self.env
        self._take_turn(actions, result)
        self.turn = env.agent_selection  # at a time limit, whose turn would have been next
        while env.agents and self._is_done(env.agent_selection):
            self._take_turn(actions, result)
        if env.agents:
            self.turn = env.agent_selection

    def _observations(self) -> dict[Any, Any]:
        env = self.env
        if not env.agents:
            return {}
        turn = env.agent_selection
        if turn not in env.agents:
            raise TaskError(f"it is the turn of {turn!r}, which is not in `agents`")
        # Last, in case the environment fills one array for everyone.
        return self._observe(a for a in env.agents if a != turn) | {turn: env.observe(turn)}

    def _observe(self, agents: Iterable[Any]) -> dict[Any, Any]:
        """Of agents that do not act now. Some environments can answer only on an agent's turn."""
        seen = {}
        for agent in agents:
            with contextlib.suppress(Exception):
                if (observation := self.env.observe(agent)) is not None:
                    seen[agent] = observation
        return seen


def is_parallelizable(env: Any) -> bool:
    return bool((getattr(env, "metadata", None) or {}).get("is_parallelizable"))


def module_factory(module: Any) -> str:
    """Which of a module's functions builds its environment. Empty if it has none."""
    converts = getattr(getattr(module, "parallel_env", None), "__module__", "") == _CONVERTERS
    raw = getattr(module, "raw_env", None)
    would_fail = converts and hasattr(raw, "metadata") and not is_parallelizable(raw)
    names = ("env",) if would_fail else ("parallel_env", "env")
    return next((name for name in names if hasattr(module, name)), "")


def without_checks(env: Any) -> Any:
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


def registered_factory(module_name: str, env_id: str, options: dict[str, Any]) -> EnvFactory:
    pettingzoo = import_module("pettingzoo")
    if not hasattr(pettingzoo, "parallel_registry"):
        raise SettingsError(
            f"{env_id} is an id in PettingZoo's registry, which pettingzoo "
            f"{pettingzoo.__version__} does not have; install 1.28 or newer (on Python 3.14 if "
            "yours has no build of it), or name the module, as in pettingzoo/package.my_env_v0"
        )
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    if module_name or env_id.startswith(("mpe/", "mpe2/")):
        import_module(module_name or "mpe2")  # which registers its ids
    for kind in ("parallel", "aec"):
        with contextlib.suppress(PettingZooRegistryError):
            spec = pettingzoo.spec(kind, env_id)
            break
    else:
        raise unknown(
            "PettingZoo id", env_id, pettingzoo.aec_registry | pettingzoo.parallel_registry
        )
    creator = spec.entry_point
    if isinstance(creator, str):
        home = import_module(creator.partition(":")[0])
        creator = getattr(home, creator.partition(":")[2], None)
    else:  # the module that offers a factory knows its options
        modules = [m for m in sys.modules.copy().values() if inspect.ismodule(m)]
        home = next((m for m in modules if vars(m).get("parallel_env", m) is creator), None)
    # As with Gymnasium, the spec travels to workers.
    return replace(
        from_callable(creator, options, home),
        function=partial(pettingzoo.make, kind, spec),
        takes_config=False,
    )
