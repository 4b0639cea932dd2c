"""A team of agents, from one run or put together from anywhere."""

import copy
import math
import secrets
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from covey.core.encoding import own_key
from covey.core.errors import SettingsError, TaskError, unknown
from covey.core.spaces import Box, Space
from covey.core.spec import AgentSpec, TeamSpec
from covey.policies.agent import Agent
from covey.policies.fit import misfit
from covey.policies.joint import Context, JointDistribution, action_count
from covey.policies.policy import Policy
from covey.policies.resizing import resized
from covey.policies.scripted import RandomAgent, ScriptedAgent

Member = Agent | RandomAgent | ScriptedAgent


def _by_name(values: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(key): value for key, value in values.items()}
    if len(named) < len(values):
        raise SettingsError(f"an agent appears twice among {list(values)}")
    return named


class Team:
    """Seats, by name, filled by loaded agents, scripts or `RandomAgent`s.

    Loaded agents are copied, so each seat has its own memory and its own private draws. A seat
    is found by the text of its key, so `0` and `"0"` are the same one.
    """

    def __init__(self, agents: Mapping[Any, Any], spec: TeamSpec | None = None) -> None:
        if not agents:
            raise SettingsError("a team needs at least one agent")
        self.agents = tuple(agents)
        self._given = agents = _by_name(agents)
        self.names = tuple(agents)
        loaded = [agent for agent in agents.values() if isinstance(agent, Agent)]
        known = spec or (loaded[0].policy_spec.team if loaded else None)
        self._spaces = {a.name: a.action_space for a in known.agents} if known else {}
        self._members = {name: self._seat(name, agent) for name, agent in agents.items()}
        self._loaded = {n: m for n, m in self._members.items() if isinstance(m, Agent)}
        self._talkers = {n: m for n, m in self._loaded.items() if m.policy_spec.message_bits}
        languages = {
            (m.policy_spec.message_bits, m.policy_spec.team.names) for m in self._talkers.values()
        }
        if len(languages) > 1:
            raise SettingsError("agents that use messages must agree on message_bits and the team")
        for name, talker in self._talkers.items():
            if name not in (heard := talker.policy_spec.team.names):
                raise SettingsError(
                    f"{name} uses messages, so it must sit in a seat that it was trained to "
                    f"hear: {', '.join(heard)}"
                )
        self._step = 0
        # Scripts get this seed too, and many generators take no more than 31 bits.
        Team.reset(self, secrets.randbits(31))

    def _seat(self, name: str, agent: Any) -> Member:
        member: Member
        if isinstance(agent, Team):
            raise SettingsError(
                f"{name} was given a whole team; pick one agent, as in "
                f"team.agent({agent.agents[0]!r})"
            )
        if isinstance(agent, Agent):
            member = agent.seated(name)
        elif isinstance(agent, RandomAgent) or (isinstance(agent, str) and agent == "random"):
            space = getattr(agent, "action_space", None) or self._spaces.get(name)
            member = RandomAgent(space, name)
        else:
            return agent if isinstance(agent, ScriptedAgent) else ScriptedAgent(name, agent)
        if member.action_space is not None:
            self._spaces[name] = member.action_space
        return member

    def for_task(self, spec: TeamSpec) -> "Team":
        """A copy to play a task with, once every seat is seen to fit it."""
        if set(self.names) != set(spec.names):
            raise SettingsError(
                f"the team has {', '.join(self.names)}, but the task has {', '.join(spec.names)}"
            )
        for seat in spec.agents:
            agent = self._loaded.get(seat.name)
            if agent and (fault := misfit(agent.policy_spec.team.agents[agent.index], seat)):
                raise SettingsError(
                    f"the policy does not fit the task: {fault}; check its env_args"
                )
        return Team({own_key(seat): self._given[seat.name] for seat in spec.agents}, spec)

    def agent(self, name: Any) -> Any:
        """One agent alone. A loaded one is a copy, with its own memory and its own `reset`."""
        if (name := str(name)) not in self._members:
            raise unknown("agent", name, self._members)
        member = self._members[name]
        return member.seated(name) if isinstance(member, Agent) else member

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. With no seed, the random draws go on from the last one."""
        if seed is not None:
            self._step = 0
        for member in self._members.values():
            member.reset(seed)

    def _inputs(
        self, observations: Mapping[Any, Any], masks: Mapping[Any, Any] | None
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """By name: the caller's keys for those who act, their observations, and the masks."""
        if not isinstance(observations, Mapping):
            raise TaskError("a team takes its observations as a dict by agent name")
        keys, masks = {str(key): key for key in observations}, _by_name(masks or {})
        for name in (*keys, *masks):
            if name not in self._members:
                raise unknown("agent", name, self._members)
        acting = {name: keys[name] for name in self._members if name in keys}
        return acting, _by_name(observations), masks

    def act(
        self, observations: Mapping[Any, Any], action_masks: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """An action for each agent that has an observation."""
        acting, observations, masks = self._inputs(observations, action_masks)
        messages = {n: self._talkers[n].send(observations[n]) for n in acting if n in self._talkers}
        actions = {}
        for name, key in acting.items():
            member, arguments = self._members[name], (observations[name], masks.get(name))
            if isinstance(member, Agent):
                heard = messages if name in self._talkers else None
                actions[key] = member.act(*arguments, heard, self._step)
            else:
                actions[key] = member.act(*arguments)
        self._step += 1
        return actions

    def _space(self, name: str) -> Space:
        if name not in self._spaces:
            raise TaskError(f"the team does not know {name}'s action space")
        return self._spaces[name]

    @property
    def joint_action_size(self) -> int | float:
        """The number of joint actions; infinite where actions are continuous."""
        return math.prod(action_count(self._space(name)) for name in self.names)

    def joint_distribution(
        self, observations: Mapping[Any, Any], action_masks: Mapping[Any, Any] | None = None
    ) -> JointDistribution:
        """What the team would do with these observations. It does not advance any memory."""
        acting, observations, masks = self._inputs(observations, action_masks)
        if not acting:
            raise TaskError("a joint distribution needs at least one agent's observation")
        spec = TeamSpec(tuple(AgentSpec(name, Box((0,)), self._space(name)) for name in acting))
        if spec.has_boxes:
            raise TaskError("continuous actions have no joint distribution to enumerate")
        # The distribution is worked out on demand, so it keeps today's memories and inputs.
        members: dict[str, Any] = {name: copy.copy(self._members[name]) for name in acting}
        observations, masks = copy.deepcopy((observations, masks))
        signals = math.lcm(*(agent.policy_spec.signal_size or 1 for agent in self._loaded.values()))
        talkers = [name for name in acting if name in self._talkers]
        chances = [p for n in talkers for p in members[n].message_probabilities(observations[n])]

        def given(context: Context) -> list[np.ndarray]:
            bits = np.array_split(np.array(context[1:]), len(talkers) or 1)
            messages, tables = dict(zip(talkers, bits, strict=False)), []
            for name, member in members.items():
                shared: tuple = ()
                if isinstance(member, Agent):
                    signal = context[0] % (member.policy_spec.signal_size or 1)
                    shared = (messages if name in talkers else None, signal)
                tables.append(
                    member.action_probabilities(observations[name], masks.get(name), *shared)
                )
            return tables

        factors = (np.full(signals, 1 / signals), *(np.array([1 - p, p]) for p in chances))
        return JointDistribution(spec, tuple(acting.values()), factors, given)


class TrainedTeam(Team):
    """A whole team from one run, which can also be evaluated in batches."""

    def __init__(self, policy: Policy, origin: Any, greedy: bool | None = None) -> None:
        self.policy, self.origin, self.spec = policy, origin, policy.spec.team
        choices = greedy, getattr(origin, "greedy", None), policy.spec.greedy_by_default
        self.greedy = next(choice for choice in choices if choice is not None)
        keys = enumerate(map(own_key, self.spec.agents))
        super().__init__({key: Agent(policy, index, self.greedy) for index, key in keys})

    def played(self, greedy: bool | None) -> Self:
        """The same team, made greedy or sampling if `greedy` says so."""
        return self if greedy is None else type(self)(self.policy, self.origin, greedy)

    def sized_for(self, spec: TeamSpec) -> Self:
        """The same team, with as many agents as `spec` has."""
        policy = resized(self.policy, spec)
        return self if policy is self.policy else type(self)(policy, self.origin, self.greedy)
