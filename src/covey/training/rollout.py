"""Playing a policy for some slots, in compiled or Python environments, to the same trajectory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Observation, Outcome, TimeStep, Trajectory
from covey.envs.base import Env, EnvPool
from covey.envs.vector.batch import advance, as_keys, select
from covey.maths.noise import as_uniform, words
from covey.policies.policy import Choice, Policy
from covey.policies.spec import PolicySpec
from covey.storage.run_state import Cursor


class Draws(NamedTuple):
    env_keys: Array
    signal: Array
    noise: Array
    message_noise: Array


class Slot(NamedTuple):
    timestep: TimeStep
    actions: Array
    messages: Array | None
    log_probs: Array
    rewards: Array
    episode: Array


class Rollout(NamedTuple):
    trajectory: Trajectory
    episodes: Array
    """[time, env, column]: `Cursor.episode` after each slot."""

    @property
    def finished(self) -> Array:
        """[time, env]: where that slot's step ended an episode."""
        return self.trajectory.timesteps.ended[1:]


def zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@dataclass(frozen=True)
class Collector:
    policy_spec: PolicySpec
    horizon: int
    team_reward: str
    info_keys: tuple[str, ...]
    individual_rewards: bool = False

    def start(self, seed: Sequence[int], states: Any, observation: Observation) -> Cursor:
        """Environments whose first slot will start an episode. Arguments give only shapes."""
        size, policy_spec = len(observation.vector), self.policy_spec
        return Cursor(
            env=zeros(states),
            timestep=policy_spec.blank_timestep(zeros(observation)),
            memory=np.zeros(
                (size, policy_spec.team.n_agents, policy_spec.architecture.memory_size), "f4"
            ),
            episode=np.zeros((size, 2 + len(self.info_keys)), np.float32),
            key=np.random.default_rng(seed).integers(2**32, size=(size, 2), dtype=np.uint32),
        )

    def draw(self, cursor: Cursor) -> tuple[Cursor, Draws]:
        """A whole rollout's random numbers, each environment's from its own key."""
        policy_spec, agents, size = (
            self.policy_spec,
            self.policy_spec.team.n_agents,
            len(cursor.key),
        )
        used, slots = 2, self.horizon  # the first two words are the next key

        def take(*shape: int) -> Array:
            nonlocal used
            count = slots * math.prod(shape)
            drawn, used = words(cursor.key, count, used), used + count
            return jnp.moveaxis(drawn.reshape(slots, *shape, size), -1, 1)

        noise = as_uniform(take(agents, *policy_spec.action_shape))
        draws = Draws(
            env_keys=take(2),
            signal=(take() % max(policy_spec.signal_size, 1)).astype(jnp.int32),
            noise=jax.scipy.special.ndtri(noise) if policy_spec.team.has_boxes else noise,
            message_noise=as_uniform(take(agents, policy_spec.message_bits)),
        )
        return cursor._replace(key=words(cursor.key, 2).T), draws

    def choose(self, policy: Policy, cursor: Cursor, draws: Draws) -> Choice:
        timestep = policy.with_own_fingerprint(cursor.timestep)
        return policy.choose(timestep, cursor.memory, draws.noise, draws.message_noise)

    def join_rewards(self, rewards: Array) -> Array:
        """The team's [row, 1] from the agents' [row, agent]."""
        return (rewards.sum if self.team_reward == "sum" else rewards.mean)(1, keepdims=True)

    def absorb(
        self, cursor: Cursor, choice: Choice, draws: Draws, seen: Observation, outcome: Outcome
    ) -> tuple[Cursor, Slot]:
        """Move on by one slot, given what the environments made of `choice`."""
        old, size = cursor.timestep, len(cursor.key)
        timestep = old._replace(
            observation=seen,
            ended=outcome.terminated | outcome.truncated,
            terminal=outcome.terminated,
            signal=None if old.signal is None else draws.signal,
        )
        if old.last_actions is not None:
            none, alive = self.policy_spec.no_actions(1, 1), old.observation.alive
            idle = old.last_actions if self.policy_spec.team.turn_based else none
            actions = choice.actions if alive is None else select(~alive, idle, choice.actions)
            timestep = timestep._replace(last_actions=select(old.ended, none, actions))
        if old.last_messages is not None and choice.messages is not None:
            heard = choice.messages.reshape(size, -1)
            timestep = timestep._replace(last_messages=select(old.ended, 0, heard))
        rewards = outcome.rewards.astype(jnp.float32)
        team = self.join_rewards(rewards)
        news = [outcome.info.get(key, jnp.full(size, jnp.nan))[:, None] for key in self.info_keys]
        step = jnp.concatenate([team, jnp.ones_like(team), *news], axis=1, dtype=jnp.float32)
        adds_up = np.arange(step.shape[1]) < 2
        latest = jnp.where(jnp.isnan(step), cursor.episode, step)
        episode = jnp.where(adds_up, cursor.episode + step, latest)
        episode = select(old.ended, np.where(adds_up, 0, np.nan).astype("f4"), episode)
        rewards = rewards if self.individual_rewards else team
        slot = Slot(old, choice.actions, choice.messages, choice.log_probs, rewards, episode)
        return cursor._replace(timestep=timestep, memory=choice.memory, episode=episode), slot

    def finish(self, policy: Policy, memory: Array, slots: Slot, last: TimeStep) -> Rollout:
        timesteps = jax.tree.map(
            lambda all_, x: jnp.concatenate([all_, x[None]]), slots.timestep, last
        )
        trajectory = Trajectory(policy.with_own_fingerprint(timesteps), *slots[1:-1], memory)
        return Rollout(trajectory, slots.episode)

    def slot_shapes(self, trajectory: Trajectory) -> Slot:
        """The shapes of the stacked slots from which `finish` makes such a trajectory."""
        timestep = jax.tree.map(
            lambda x: x.update(shape=(self.horizon, *x.shape[1:])), trajectory.timesteps
        )
        shape = (*trajectory.rewards.shape[:2], 2 + len(self.info_keys))
        return Slot(timestep, *trajectory[1:5], jax.ShapeDtypeStruct(shape, np.float32))

    def collect(
        self, env: Env, policy: Policy, cursor: Cursor, env_keys: Array | None = None
    ) -> tuple[Cursor, Rollout]:
        """One rollout of a compiled environment. `env_keys` replaces the keys drawn for it."""

        def play(cursor: Cursor, draws: Draws) -> tuple[Cursor, Slot]:
            choice = self.choose(policy, cursor, draws)
            keys = as_keys(draws.env_keys)
            actions = policy.to_environment(choice.actions)
            states, seen, outcome = advance(env, cursor.env, cursor.timestep.ended, actions, keys)
            return self.absorb(cursor._replace(env=states), choice, draws, seen, outcome)

        start, draws = self.draw(cursor)
        draws = draws if env_keys is None else draws._replace(env_keys=env_keys)
        end, slots = jax.lax.scan(play, start, draws)
        return end, self.finish(policy, cursor.memory, slots, end.timestep)

    def start_compiled(self, env: Env, seed: Sequence[int], size: int) -> Cursor:
        def first(keys: Array) -> tuple[Any, Observation]:
            states = env.reset_batch(as_keys(keys))
            return states, env.observe_batch(states)

        shapes = jax.eval_shape(first, jax.ShapeDtypeStruct((size, 2), np.uint32))
        return self.start(seed, *shapes)

    @cached_property
    def _pool_functions(self) -> tuple[Any, Any]:
        def decide(policy: Policy, cursor: Cursor, draws: Draws, time: Array) -> tuple:
            now = jax.tree.map(lambda leaf: leaf[time], draws)
            choice = self.choose(policy, cursor, now)
            return policy.to_environment(choice.actions), choice, now

        def begin(policy: Policy, cursor: Cursor) -> tuple:
            cursor, draws = self.draw(cursor)
            return cursor, draws, decide(policy, cursor, draws, 0)

        def go_on(policy: Policy, cursor: Cursor, draws: Draws, time: Array, *step: Any) -> tuple:
            cursor, slot = self.absorb(cursor, *step)
            return cursor, slot, decide(policy, cursor, draws, time)

        return jax.jit(begin), jax.jit(go_on)

    def play_slots(
        self, steps: PoolSteps, policy: Policy, cursor: Cursor
    ) -> Iterator[tuple[Cursor, Slot]]:
        """Each slot of a pool for as long as is asked, with one call of the policy for each."""
        begin, go_on = self._pool_functions
        while True:
            cursor, draws, (actions, *decided) = begin(policy, cursor)
            for time in range(self.horizon):
                result = steps.step(np.asarray(actions))
                later = np.int32(min(time + 1, self.horizon - 1))
                cursor, slot, (actions, *decided) = go_on(
                    policy, cursor, draws, later, *decided, *result
                )
                yield cursor, slot

    def collect_slots(
        self,
        steps: "PoolSteps",
        policy: Policy,
        cursor: Cursor,
        between: Callable[[], None] = lambda: None,
    ) -> tuple[Cursor, Slot]:
        """One rollout of Python environments.

        `between` is called after each slot, and may raise to give the rollout up.
        """
        playing, slots = self.play_slots(steps, policy, cursor), []
        for _ in range(self.horizon):
            cursor, slot = next(playing)
            slots.append(slot)
            between()
        return cursor, jax.tree.map(lambda *leaves: np.stack(leaves), *slots)


class PoolSteps:
    """A pool on the compiled timeline, whose very first step starts the episodes."""

    def __init__(self, pool: EnvPool, seed: Sequence[int] = (), *, seeds: Array = None) -> None:
        """The environments' `seeds` are given, or else drawn from `seed`."""
        self.pool = pool
        if seeds is None:
            seeds = np.random.default_rng(seed).choice(2**31, pool.size, replace=False)
        self.first = pool.reset(seeds.tolist())
        no, rewards = np.zeros(pool.size, bool), np.zeros((pool.size, pool.spec.n_agents), "f4")
        info = dict.fromkeys(pool.info_keys, rewards[:, 0])  # as later steps have, to compile once
        self._pending: Iterator = iter([(self.first, Outcome(rewards, no, no, info))])

    def step(self, actions: np.ndarray) -> tuple[Observation, Outcome]:
        return next(self._pending, None) or self.pool.step(actions)
