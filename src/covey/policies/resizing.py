"""Fit a policy with shared parameters to a team of another size.

Each new agent is a copy of a trained one: it has that one's parameters, input scaling and id.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from covey.core.errors import SettingsError
from covey.core.spaces import read_like
from covey.core.spec import AgentSpec, TeamSpec
from covey.networks.layers import Dense, Layer
from covey.networks.network import Network
from covey.networks.sharing import Sharing
from covey.policies.fit import misfit
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec


class _Obstacle(Exception):
    """What ties the policy to its team's size."""


def _originals(trained: PolicySpec, team: TeamSpec) -> list[int]:
    """For each new agent, the trained one that it copies: its namesake, or else each in turn."""
    old, one_set = trained.team.agents, trained.sharing.n_sets == 1
    if not one_set and trained.sharing != Sharing.of(trained.team, "group"):
        raise _Obstacle("each has parameters of its own; train with use_parameter_sharing=true")
    copies: Counter[int] = Counter()

    def original(seat: AgentSpec) -> int:
        group = [at for at, agent in enumerate(old) if agent.group_name == seat.group_name]
        if not group and not one_set:
            raise _Obstacle(f"none of them was in {seat.name}'s group, {seat.group_name}")
        candidates = group or range(len(old))
        if not (fitting := [at for at in candidates if not misfit(old[at], seat)]):
            raise _Obstacle(f"the spaces differ: {misfit(old[candidates[0]], seat)}")
        chosen = min(fitting, key=lambda at: (old[at].name != seat.name, copies[at]))
        copies[chosen] += 1
        return chosen

    return list(map(original, team.agents))


def _with_ids(network: Network, old: PolicySpec, new: PolicySpec, originals: list[int]) -> Network:
    """The ids are one-hot inputs, so each has a row in the layers that read the inputs."""
    shape = network.architecture
    start = 0 if shape.own("encoder") else old.team.vector_size
    end = start + old.agent_id * old.team.n_agents

    def with_rows(layer: Layer) -> Layer:
        before, ids, after = np.split(layer.dense.weight, [start, end], axis=1)
        bias = layer.dense.bias
        ids = (
            ids[:, originals]
            if old.agent_id
            else np.zeros_like(bias)[:, None].repeat(len(originals), 1)
        )
        if not new.agent_id:  # each set has one agent, whose id never changes
            bias, ids = bias + ids[np.arange(len(bias)), np.arange(len(bias))], ids[:, :0]
        return replace(layer, dense=Dense(np.concatenate([before, ids, after], 1), bias))

    first = "layers" if shape.layers else "memory" if shape.memory_size else "head"
    part: Any = getattr(network, first)
    if first != "layers" and shape.own(first):
        raise _Obstacle(f"its own {first} reads their ids; train with use_agent_id=false")
    if first == "memory":
        return replace(network, memory=part._replace(gates=tuple(map(with_rows, part.gates))))
    layers = (with_rows(part[0]), *part[1:])
    return replace(network, layers=layers) if shape.layers else replace(network, head=layers)


def _resized(policy: Policy, team: TeamSpec, use_agent_id: bool) -> Policy:
    old = policy.spec
    if old.message_bits:
        raise _Obstacle("each listens for a message from every one of those")
    originals = _originals(old, team)
    team = team.with_observation_spaces(
        read_like(seat.observation_space, old.team.agents[at].observation_space)
        for seat, at in zip(team.agents, originals, strict=True)
    )
    if team.row_shapes != old.team.row_shapes:
        raise _Obstacle("the task lacks the agents with the largest observations or actions")
    old_sets = [old.sharing.set_of_agent[at] for at in originals]
    kept_sets = list(dict.fromkeys(old_sets))
    sharing = Sharing(tuple(map(kept_sets.index, old_sets)))
    has_ids = use_agent_id and sharing.n_sets < team.n_agents
    new = replace(old, team=team, sharing=sharing, agent_id=has_ids)
    weights = jax.tree.map(lambda leaf: np.asarray(leaf)[kept_sets], policy.weights)
    network = replace(weights.network, sharing=sharing)
    if old.agent_id or new.agent_id:
        network = _with_ids(network, old, new, originals)
    scaling, image_scaling = jax.tree.map(
        lambda leaf: np.asarray(leaf)[originals], (policy.scaling, policy.image_scaling)
    )
    weights = replace(weights, network=network)
    return replace(policy, weights=weights, scaling=scaling, image_scaling=image_scaling, spec=new)


def resized(policy: Policy, team: TeamSpec, use_agent_id: bool = False) -> Policy:
    """The policy for `team`, if that has another size. A new run says whether it wants ids."""
    trained = policy.spec.team.n_agents
    if team.n_agents == trained:
        return policy
    try:
        return _resized(policy, team, use_agent_id or policy.spec.agent_id)
    except _Obstacle as obstacle:
        raise SettingsError(
            f"the policy does not fit a team of {team.n_agents}: it was trained with {trained} "
            f"agent{'s' * (trained != 1)}, and {obstacle}"
        ) from None
