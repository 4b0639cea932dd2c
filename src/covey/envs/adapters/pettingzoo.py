"""PettingZoo's parallel and AEC environments."""

import contextlib
import inspect
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from covey.core.errors import SettingsError, TaskError, unknown
from covey.envs.adapters.base import Adapter
from covey.envs.adapters.factory import (
    EnvFactory,
    from_callable,
    import_module,
)


class PettingZoo(Adapter):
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
