"""Learn a Python environment's spec from one copy of it."""

import contextlib
import copy
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from covey.core.encoding import MASK_KEY, storable_key, undeclared_parts
from covey.core.errors import TaskError
from covey.core.observations import with_origins
from covey.core.spaces import Composite, Space, from_gymnasium, leaves
from covey.core.spec import AgentSpec, TeamSpec
from covey.envs.adapters.base import MAX_STATE_SIZE, Adapter
from covey.envs.adapters.dispatch import adapter_for
from covey.envs.adapters.factory import EnvFactory
from covey.envs.adapters.gymnasium import GymnasiumAdapter
from covey.envs.adapters.xuance import XuanCeAdapter
from covey.envs.base import JOINED_INSTEAD
from covey.envs.vector.buffer import broken_state, flat_state
from covey.envs.vector.config import VectorConfig
from covey.envs.vector.local import GlobalGenerators, callers_generators_kept

STARTS_SEEN = 6

PLAIN_PACKAGES = ("mpe2", "lbforaging", "rware")
"""Their agents never leave, every action is legal, and they use no global generator."""


def probe(
    env: Any, factory: EnvFactory, name: str, log_info: tuple[str, ...], timeout: float
) -> tuple[VectorConfig, list[str]]:
    """The config for `env`, which this closes, and what to tell the user about it."""
    with contextlib.closing(adapter_for(env)) as adapter, callers_generators_kept():
        GlobalGenerators(0).install()
        observations, _ = adapter.reset(0)  # first, since some spaces are made by it
        agents = tuple(_agent_spec(adapter, agent) for agent in adapter.agents)
        state_size, lack = _state_size(adapter, observations)
        rules = adapter.team_reward, adapter.max_steps, adapter.turn_based
        spec = _with_origins(adapter, TeamSpec(agents, state_size, *rules))
    if len(set(spec.names)) < spec.n_agents:
        raise TaskError(f"its agents must differ, also as text, but they are {adapter.agents}")
    plain = factory.package in PLAIN_PACKAGES and not spec.turn_based
    in_constructor = (
        factory.takes_config or isinstance(adapter, XuanCeAdapter) or not adapter.takes_seed
    )
    config = VectorConfig(
        name,
        factory,
        spec,
        timeout,
        log_info=log_info,
        info_keys=tuple(dict.fromkeys(log_info if plain else (*log_info, "won"))),
        has_masks=not plain and spec.action_kind != "box",
        has_alive=not plain and not isinstance(adapter, GymnasiumAdapter),
        seeds_globals=not plain,
        # lbforaging keeps players off the cells where the last episode left them.
        rebuilds=in_constructor or adapter.package == "lbforaging",
    )
    notices = [f"{name} {lack}, {JOINED_INSTEAD}"] * bool(lack)
    for key, agent in zip(adapter.agents, spec.agents, strict=True):
        if unread := undeclared_parts(agent.observation_space, observations.get(key)):
            notices.append(
                f"{name}: the observation{unread[0]} of {key!r} is not in its space, so training "
                "does not read it, and a deployed agent refuses it"
            )
    return config, notices


def _with_origins(adapter: Adapter, spec: TeamSpec) -> TeamSpec:
    @cache  # played only for spaces of more than 32 bits
    def starts() -> list[Mapping[Any, Any]]:
        return [copy.deepcopy(adapter.reset(seed)[0]) for seed in range(STARTS_SEEN)]

    def examples(key: Any) -> list[Any]:
        return [each[key] for each in starts() if key in each]

    spaces = zip(adapter.agents, spec.agents, strict=True)
    return spec.with_observation_spaces(
        with_origins(agent.observation_space, partial(examples, key)) for key, agent in spaces
    )


def _agent_spec(adapter: Adapter, agent: Any) -> AgentSpec:
    try:
        observed, actions = map(from_gymnasium, adapter.spaces(agent))
    except TaskError as error:
        raise TaskError(f"agent {agent!r}: {error}") from None
    for path, _ in (*leaves(observed), *leaves(actions)):
        if not all(isinstance(key, str | int) for key in path):
            raise TaskError(f"agent {agent!r}: a Dict's keys must be text or whole numbers")
    group = adapter.group(agent)
    return AgentSpec(str(agent), _without_mask(observed), actions, group, storable_key(agent))


def _without_mask(space: Space) -> Space:
    if not isinstance(space, Composite) or MASK_KEY not in (space.keys or ()):
        return space
    rest = {key: part for key, part in space.items() if key != MASK_KEY}
    return Composite(tuple(rest.values()), tuple(rest))


def _state_size(adapter: Adapter, observations: Mapping[Any, Any]) -> tuple[int, str]:
    """The size of the state, or 0 with the reason if the user should hear of it."""
    try:
        state = adapter.state()
    except NotImplementedError:
        state = None
    except Exception as error:  # the method is optional, and PettingZoo's tests never call it
        return 0, broken_state(error)
    if state is None:
        return 0, "has no state()"
    try:
        flat = flat_state(state)
    except TypeError, ValueError:
        return 0, "has a state() that is not numeric"
    if not 0 < flat.size <= MAX_STATE_SIZE:
        return 0, f"has a state() of {flat.size:,} numbers (the limit is {MAX_STATE_SIZE:,})"
    # One sample cannot prove that a state is the joined observations, but mpe2's source does.
    # The sample shows that no wrapper has changed either.
    if adapter.package == "mpe2":
        with contextlib.suppress(TypeError, ValueError):
            if np.array_equal(flat, flat_state(list(observations.values()))):
                return 0, ""
    return flat.size, ""
