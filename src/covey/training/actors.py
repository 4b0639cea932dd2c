"""What chooses a team's actions in a batch of episodes, as pure JAX functions.

An actor's random numbers follow from each episode's seed and step, whatever the batch.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.encoding import action_shape
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Observation, Outcome
from covey.envs.vector.batch import select
from covey.maths.noise import as_uniform, words
from covey.policies import single
from covey.policies.agent import Agent
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.storage.run_state import Cursor
from covey.training.rollout import Collector, Draws

_RANDOM_WORDS = np.uint32(2**31)
"""Where a random seat's numbers start, far from those that a policy draws from the same key."""


class Actor(eqx.Module):
    @abstractmethod
    def blank_history(self, size: int) -> Any:
        """What is remembered at an episode's start. Each array's first axis is the environment."""

    @abstractmethod
    def act(self, history: Any, seen: Observation, keys: Array) -> tuple[Any, Array]:
        """The next history, and the actions as the environment takes them."""


def uniform_actions(spec: TeamSpec, seen: Observation, keys: Array) -> Array:
    """As `RandomAgent` plays: each legal action alike, or a normal draw where a Box is open."""
    slots, chosen, start = spec.action_slots, None, _RANDOM_WORDS

    def draw(shape: tuple[int, ...]) -> Array:
        return as_uniform(words(keys, math.prod(shape), start)).T.reshape(len(keys), *shape)

    if spec.n_choices:
        legal = slots if seen.action_mask is None else seen.action_mask & slots
        chosen = jnp.where(legal, draw(slots.shape), -1).argmax(-1).astype(jnp.int32)
        start += np.uint32(slots.size)
    if not spec.has_boxes:
        return chosen
    noise = draw(shape := action_shape(spec))
    low, high, whole = np.zeros((3, *shape), np.float32)
    bounded = np.ones(shape, bool)
    for index, box, place in spec.action_boxes():
        with np.errstate(over="ignore"):  # a bound past float32 is no bound
            low[index, place], high[index, place] = box.bounds()
        bounded[index, place], whole[index, place] = box.bounded, "float" not in box.dtype
    bottom, top = np.where(bounded, low - whole / 2, 0), np.where(bounded, high + whole / 2, 1)
    actions = bottom + noise * (top - bottom)
    if not bounded.all():
        actions = jnp.where(bounded, actions, jax.scipy.special.ndtri(noise))
    actions = jnp.clip(jnp.where(whole > 0, jnp.rint(actions), actions), low, high)
    return actions if chosen is None else actions.at[..., : spec.n_choices].set(chosen.astype("f4"))


def _collector(policy_spec: PolicySpec) -> Collector:
    return Collector(policy_spec, 1, "sum", ())


def _draws(policy_spec: PolicySpec, keys: Array) -> Draws:
    no_cursor: Any = Cursor(*[None] * len(Cursor._fields))  # type: ignore[arg-type]
    _, draws = _collector(policy_spec).draw(no_cursor._replace(key=keys))
    return jax.tree.map(lambda leaf: leaf[0], draws)


class WholeTeam(Actor):
    """One run's policy in every seat. Its flags are arrays, so one compilation serves them all."""

    policy: Policy
    greedy: Array
    at_random: Array
    """Plays a random team in its place."""

    @classmethod
    def of(cls, policy: Policy, greedy: bool, at_random: bool = False) -> Self:
        return jax.device_put(cls(policy.for_play(False), np.bool_(greedy), np.bool_(at_random)))

    def blank_history(self, size: int) -> Cursor:
        policy_spec = self.policy.spec
        blank = policy_spec.blank_observation(size)
        cursor = _collector(policy_spec).start([0], None, blank)
        return cursor._replace(timestep=cursor.timestep._replace(observation=None))  # type: ignore[arg-type]

    def act(self, history: Cursor, seen: Observation, keys: Array) -> tuple[Cursor, Array]:
        policy, team = self.policy, self.policy.spec.team
        collector, draws = _collector(policy.spec), _draws(policy.spec, keys)
        never = jnp.zeros(len(keys), bool)
        signal = draws.signal if policy.spec.signal_size else None
        now = history.timestep._replace(observation=seen, ended=never, signal=signal)
        # At an epsilon of 1 no action is the likeliest. The fingerprint still reads the true one.
        acting = replace(policy, epsilon=jnp.where(self.greedy, 0, policy.epsilon))
        noises, read = (draws.noise, draws.message_noise), policy.with_own_fingerprint(now)
        choice = acting.choose(read, history.memory, *noises, self.greedy)
        nothing = Outcome(jnp.zeros((len(keys), team.n_agents)), never, never, {})
        history, _ = collector.absorb(history._replace(timestep=now), choice, draws, seen, nothing)
        chosen = policy.to_environment(choice.actions)
        actions = jax.lax.cond(
            self.at_random,
            lambda: uniform_actions(team, seen, keys).astype(chosen.dtype),
            lambda: chosen,
        )
        return history._replace(timestep=history.timestep._replace(observation=None)), actions  # type: ignore[arg-type]


class _History(NamedTuple):
    memory: Array
    last_action: Array | None
    last_messages: Array | None


class _Group(eqx.Module):
    """Agents whose policies differ only in their numbers, which are stacked."""

    policies: Policy
    seats: tuple[int, ...] = eqx.field(static=True)
    greedy: bool = eqx.field(static=True)

    def own(self, array: Array | None) -> Array | None:
        """The group's rows of an [env, agent, ...] array."""
        whole = array is None or self.seats == tuple(range(array.shape[1]))
        return array if whole else array[:, np.array(self.seats)]  # type: ignore[index]

    def blank_history(self, size: int) -> _History:
        spec, rows = self.policies.spec, (size, len(self.seats))
        heard = np.zeros((*rows, spec.team.n_agents * spec.message_bits), np.int32)
        return _History(
            np.zeros((*rows, spec.architecture.memory_size), np.float32),
            spec.no_actions(*rows) if spec.last_action else None,
            heard if spec.remembers_messages else None,
        )

    def situation(self, history: _History, seen: Observation, draws: Draws) -> single.Situation:
        spec, rows = self.policies.spec, history.memory.shape[:2]
        signal = jnp.broadcast_to(draws.signal[:, None], rows) if spec.signal_size else None
        vector, image, mask = map(self.own, (seen.vector, seen.image, seen.action_mask))
        return single.Situation(vector, image, mask, *history, signal)

    def each(self, function: Any, *arguments: Any) -> Any:
        """One agent's `function`, for [env, agent, ...] arguments."""

        def one_seat(policy: Policy, *own: Any) -> Any:
            return jax.vmap(partial(function, policy, self.greedy))(*own)

        return jax.vmap(one_seat, (0, *[1] * len(arguments)), 1)(self.policies, *arguments)


class Lineup(Actor):
    """Agents from any runs, each reading only its own seat. The other seats play at random."""

    groups: tuple[_Group, ...]
    spec: TeamSpec = eqx.field(static=True)

    @classmethod
    def of(cls, spec: TeamSpec, agents: Mapping[int, Agent]) -> Self:
        alike: dict[Any, list[int]] = {}
        for seat, agent in agents.items():
            alike.setdefault((jax.tree.structure(agent.policy), agent.greedy), []).append(seat)
        groups = []
        for (_, greedy), seats in alike.items():
            policies = (agents[seat].policy for seat in seats)
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *policies)
            groups.append(_Group(stacked, tuple(seats), greedy))
        return jax.device_put(cls(tuple(groups), spec))

    def blank_history(self, size: int) -> list[_History]:
        return [group.blank_history(size) for group in self.groups]

    def act(self, history: Any, seen: Observation, keys: Array) -> tuple[Any, Array]:
        actions, histories = uniform_actions(self.spec, seen, keys), []
        draws = [_draws(group.policies.spec, keys) for group in self.groups]
        situations = [
            group.situation(own, seen, drawn)
            for group, own, drawn in zip(self.groups, history, draws, strict=True)
        ]
        messages = self._messages(situations, draws, seen.alive)
        for group, old, situation, drawn in zip(
            self.groups, history, situations, draws, strict=True
        ):
            heard, rows = None, old.memory.shape[:2]
            if group.policies.spec.message_bits:
                heard = jnp.broadcast_to(messages[:, None], (*rows, *messages.shape[1:]))
            decision = group.each(single.act, situation, heard, group.own(drawn.noise))
            chosen = decision.environment_action.astype(actions.dtype)
            actions = actions.at[:, np.array(group.seats)].set(chosen)
            new = _History(
                decision.memory,
                None if old.last_action is None else decision.action.astype(old.last_action.dtype),
                None if old.last_messages is None else jnp.reshape(heard, (*rows, -1)),  # type: ignore[arg-type]
            )
            histories.append(new if seen.alive is None else select(group.own(seen.alive), new, old))
        return histories, actions

    def _messages(self, situations: list, draws: list[Draws], alive: Array | None) -> Array:
        """[env, agent, bit], with zeros from the dead and from those who do not talk."""
        messages = None
        for group, situation, drawn in zip(self.groups, situations, draws, strict=True):
            if group.policies.spec.message_bits:
                sent, _ = group.each(single.send, situation, group.own(drawn.message_noise))
                messages = (
                    jnp.zeros(drawn.message_noise.shape, "i4") if messages is None else messages
                )
                messages = messages.at[:, np.array(group.seats)].set(sent.astype("i4"))
        return messages if messages is None or alive is None else messages * alive[..., None]
