"""Probe environments with known answers, and short ways into the learners."""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.registry import find_algorithm
from covey.algorithms.resolve import resolve
from covey.algorithms.state import Clock
from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Observation, Outcome, TimeStep, Trajectory
from covey.envs.base import Env
from covey.envs.registry import make_task, task_name
from covey.maths.scaling import Scaling
from covey.maths.shards import Shards
from covey.policies.policy import Policy
from covey.policies.team import TrainedTeam
from covey.storage.policy_file import Origin
from covey.training.devices import CPU_OPTIONS, start_jax
from covey.training.evaluation import Evaluator
from covey.training.first_state import first_train_state
from covey.training.rollout import Collector
from covey.training.trainer import Trainer

start_jax()

CRITICS = ("iac", "iac_q", "central_v", "central_qv", "coma")
ALGORITHMS = (*CRITICS, "ippo", "mappo", "happo", "iql", "vdn", "qmix", "qplex")
CENTRAL = ("central_v", "central_qv", "coma", "mappo", "happo", "qmix", "qplex")
PLAIN = {"use_advnorm": False, "use_value_norm": False, "ent_coef": 0.0, "gamma": 1.0}
SMALL = {
    "parallels": 32,
    "horizon_size": 6,
    "representation_hidden_size": [24],
    "recurrent_hidden_size": 16,
    "actor_hidden_size": [],
    "critic_hidden_size": [20],
    "q_hidden_size": [],
    "hidden_dim_mixing_net": 8,
    "hidden_dim_hyper_net": 12,
    "learning_rate": 0.01,
    "gamma": 0.9,
    "gae_lambda": 0.5,
    "ent_coef": 0.01,
    "sync_frequency": 10,
    "buffer_size": 5000,
    "batch_size": 32,
    "training_frequency": 32,
    "start_training": 0,
    "devices": 1,
}

# Most of these functions run once, so compiling them well would cost more than it saves.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def settings_for(algo, env, **given):
    """Settings that owe nothing to the presets."""
    own = {k: v for k, v in SMALL.items() if k in find_algorithm(algo).settings.model_fields}
    return resolve(own, given, {"algo": algo, "task": task_name(env)}, tuned=False).settings


def optimised():
    """For training that is long enough to repay the optimisation that `make test` turns off."""
    return mock.patch.dict(CPU_OPTIONS, xla_backend_optimization_level=2)


def train(algo, env, steps, **given):
    with optimised() if steps >= 20_000 else nullcontext():
        trainer = Trainer(settings_for(algo, env, running_steps=steps, **given), env)
        trainer.advance(steps)
    return trainer


def score(trainer, episodes=256, greedy=None):
    greedy = trainer.policy_spec.greedy_by_default if greedy is None else greedy
    return Evaluator(trainer.task, trainer.policy_spec, episodes, "mean", greedy)(
        trainer.policy, [7]
    )


def team_of(policy, greedy=None):
    return TrainedTeam(policy, Origin("iac", "python/probes:Env", {}, "mean", 0), greedy)


def shaken(tree, seed=0, size=0.3):
    """Weights as training might leave them: far from uniform, and with biases."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: x + size * rng.standard_normal(x.shape, np.float32), tree)


def is_scaling(part):
    return isinstance(part, Scaling)


def as_if_fitted(part):
    """A scaling that has seen no data gives only zeros, which would hide what a test looks for."""
    return part._replace(limit=part.limit + 10) if is_scaling(part) else part


def assemble(algo, env, **given):
    """A learner and its state, with shaken weights, without compiling a training program."""
    settings, rng = settings_for(algo, env, **given), np.random.default_rng(0)
    kind = find_algorithm(algo).load()
    learner = kind(settings, kind.policy_spec(settings, env.spec), Shards())
    policy = Policy.create(learner.spec, rng)
    train = first_train_state(learner, replace(policy, weights=shaken(policy.weights)), rng)
    train = train._replace(policy=replace(train.policy, epsilon=np.float32(0.3)))
    train = jax.tree.map(as_if_fitted, train, is_leaf=is_scaling)
    if hasattr(train.state, "critic"):  # a critic starts at 0, whatever it reads
        critic = shaken(train.state.critic)
        train = with_state(train, critic=critic, target=train.state.target and critic)
    return learner, train


def with_state(train, **changes):
    return train._replace(state=train.state._replace(**changes))


def with_blank_per_env(learner, train, trajectory):
    shapes = learner.per_env_shapes(train, trajectory)
    return train._replace(per_env=jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


def estimate(learner, train, trajectory):
    train = with_blank_per_env(learner, train, trajectory)
    return learner.estimate(train, trajectory, jax.random.key(0))


def clock_at(steps):
    return Clock(np.int32(0), np.int32(steps), np.int32(steps), np.zeros(2, np.uint32))


def answering(outputs):
    """Stands in for a network, with the given [time, env, agent, output] outputs."""
    return lambda inputs, memory, ended: (outputs, jnp.zeros((len(outputs), *memory.shape)))


def with_network(policy, network):
    return replace(policy, weights=replace(policy.weights, network=network))


@partial(jit, static_argnums=(0, 1))
def collect(collector, env, policy, cursor):
    return collector.collect(env, policy, cursor)


def rollouts(env, policy, horizon, size, seed=0):
    """One trajectory after another, as NumPy arrays."""
    collector = Collector(policy.spec, horizon, "mean", ())
    cursor = collector.start_compiled(env, [seed], size)
    while True:
        cursor, rollout = collect(collector, env, policy, cursor)
        yield jax.tree.map(np.array, rollout.trajectory)


def one_step(spec, reward, *, terminal=False, action=0, next_mask=None):
    """A trajectory of one step, in one environment."""
    agents, ended = spec.n_agents, np.array([[False], [terminal]])
    mask = next_mask and np.broadcast_to(np.array(next_mask, bool), (2, 1, agents, len(next_mask)))
    seen = Observation(np.zeros((2, 1, agents, spec.vector_size), "f4"), mask)
    actions, zeros = np.full((1, 1, agents), action, "i4"), np.zeros((1, 1, agents), "f4")
    rewards = np.full((1, 1, 1), reward, "f4")
    memory = np.zeros((1, agents, 0), "f4")
    return Trajectory(TimeStep(seen, ended, ended), actions, None, zeros, rewards, memory)


def seeing(trajectory, **fields):
    observation = trajectory.timesteps.observation._replace(**fields)
    return trajectory._replace(timesteps=trajectory.timesteps._replace(observation=observation))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def _one_hot(index, size):
    return jax.nn.one_hot(index, size, dtype=jnp.float32)


def _word(key):
    """A key is random bits already, and reading them compiles faster than drawing from it."""
    return (jax.random.key_data(key)[0] >> 1).astype(jnp.int32)


def _outcome(rewards, agents, terminated=False, truncated=False):
    rewards = jnp.broadcast_to(jnp.float32(rewards), agents)
    return Outcome(rewards, jnp.asarray(terminated), jnp.asarray(truncated), {})


def _alike(count, observation, actions):
    return tuple(AgentSpec(f"agent_{index}", observation, actions) for index in range(count))


@dataclass(frozen=True)
class Treadmill(Env):
    """A constant observation and reward, until the time limit."""

    agents: int = 1
    reward: float = 1.0
    limit: int = 5

    @property
    def spec(self):
        return TeamSpec(_alike(self.agents, Box((3,)), Discrete(2)), max_steps=self.limit)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, steps, actions, key):
        return steps + 1, _outcome(self.reward, self.agents, truncated=steps + 1 >= self.limit)

    def observe(self, steps):
        return Observation(jnp.ones((self.agents, 3), jnp.float32))


@dataclass(frozen=True)
class Kitchen(Env):
    """Each agent sees its order on the first step only, and earns 1 whenever it plays it.

    The agents' spaces differ, one wrong action is masked, and an illegal or padded action pays
    NaN. `cook_1` dies after two steps. An episode ends at random, or times out after four.
    """

    sizes = np.array([5, 5, 3], np.int32)
    spec = TeamSpec(
        (
            AgentSpec("cook_0", Box((11,)), Discrete(5)),
            AgentSpec("cook_1", Box((11,)), Discrete(5)),
            AgentSpec("waiter_0", Box((3,)), Discrete(3)),
        ),
        state_size=19,
        max_steps=4,
    )

    @staticmethod
    def best_returns(lengths):
        return (2 * lengths + np.minimum(lengths, 2)) / 3

    def reset(self, key):
        return jnp.int32(0), _word(key) // np.array([1, 5, 25], np.int32) % self.sizes

    def step(self, state, actions, key):
        (steps, orders), seen = state, self.observe(state)
        legal = (seen.action_mask * _one_hot(actions, 5)).any(-1)
        rewards = jnp.where(seen.alive, jnp.where(legal, actions == orders, jnp.nan), 0)
        over = _word(key) % 8 == 0
        return (steps + 1, orders), _outcome(rewards, 3, over, (steps == 3) & ~over)

    def observe(self, state):
        steps, orders = state
        alive = (steps < 2) | np.array([True, False, True])
        banned = (orders + 1 + steps % 2) % self.sizes
        mask = (np.arange(5) != banned[:, None]) & self.spec.action_slots & alive[:, None]
        truth = jnp.concatenate([_one_hot(orders, 5).ravel(), _one_hot(steps, 4)])
        return Observation(_one_hot(orders, 11) * (steps == 0), mask, alive, truth)


@dataclass(frozen=True)
class Errand(Env):
    """One step. Each agent sees a cue of -1 or 1, and `pay(cue, actions)` is the team's reward."""

    spaces: tuple
    pay: Any
    pictures: bool = False

    @property
    def spec(self):
        seen = Box((9, 8, 1), 0, 255, "uint8") if self.pictures else Box((1,))
        agents = (AgentSpec(f"agent_{i}", seen, space) for i, space in enumerate(self.spaces))
        return TeamSpec(tuple(agents), max_steps=1)

    def reset(self, key):
        return 2.0 * (_word(key) >> np.arange(len(self.spaces), dtype=np.int32) & 1) - 1

    def step(self, cues, actions, key):
        return cues, _outcome(self.pay(cues, actions), len(cues), terminated=True)

    def observe(self, cues):
        if not self.pictures:
            return Observation(cues[:, None])
        lit = (np.arange(8) < 4) == (cues[:, None, None] > 0)
        image = jnp.broadcast_to(255 * lit, (len(cues), 9, 8))[..., None]
        return Observation(cues[:, None][:, :0], image=image.astype(jnp.uint8))


@dataclass(frozen=True)
class Riddle(Env):
    """Two steps, partly observed. The seer gets one clue to a secret, wrong a quarter of the time.

    The seer's first action can flip the secret, and the doer then sees it.
    """

    chances = 8
    pay = np.random.default_rng(3).uniform(-1, 1, (2, 2, 2, 2)).astype("f4")
    spec = TeamSpec(
        (AgentSpec("seer", Box((5,)), Discrete(2)), AgentSpec("doer", Box((5,)), Discrete(4))),
        state_size=6,
        max_steps=2,
    )

    def reset(self, key):
        secret = _word(key) & 1
        return jnp.int32(0), secret, secret ^ (_word(key) & 6 == 0)

    def step(self, state, actions, key):
        steps, secret, clue = state
        reward = jnp.asarray(self.pay)[steps % 2, secret, actions[0], actions[1] // 3]
        return (steps + 1, secret ^ actions[0], clue), _outcome(reward, 2, steps == 1)

    def observe(self, state):
        steps, secret, clue = state
        seen = jnp.where(steps == 0, jnp.stack([clue, 2]), jnp.stack([2, 3 + secret]))
        mask = jnp.array([[1, 1, 0, 0], [1, 0, 0, 1]], bool)
        return Observation(_one_hot(seen, 5), mask, state=_one_hot(2 * steps + secret, 6))


@dataclass(frozen=True)
class Fork(Env):
    """Two steps, fully observed. The three agents' first actions lead to room 1 or room 2."""

    chances = 1
    pay = np.random.default_rng(4).uniform(-1, 1, (3, 2, 2, 2)).astype("f4")
    spec = TeamSpec(_alike(3, Box((5,)), Discrete(2)), state_size=5, max_steps=2)

    def reset(self, key):
        return jnp.int32(0)

    def step(self, room, actions, key):
        reward = jnp.asarray(self.pay)[room % 3, *actions]
        return jnp.where(room == 0, 1 + actions.sum() % 2, 3), _outcome(reward, 3, room > 0)

    def observe(self, room):
        return Observation(jnp.tile(_one_hot(room, 5), (3, 1)), state=_one_hot(room, 5))


@dataclass(frozen=True)
class _Enumerator(Collector):
    """Plays a two-step game once for each chance event and each run of two-way choices."""

    chances: int = 1

    @property
    def script(self):
        choices = 2 * self.policy_spec.team.n_agents * (1 + self.policy_spec.message_bits)
        return np.array(list(itertools.product(range(self.chances), *[(0, 1)] * choices)))

    def draw(self, cursor):
        cursor, draws = super().draw(cursor)
        script, agents = self.script, self.policy_spec.team.n_agents
        # Noise of 0 draws the first legal action, and noise of 1 the last.
        noise = script[:, 1:].reshape(len(script), 2, agents, -1).swapaxes(0, 1).astype("f4")
        noise = np.concatenate([noise[:1], noise])
        keys = np.broadcast_to(2 * script[:, :1].astype(np.uint32), draws.env_keys.shape)
        forced = draws._replace(env_keys=keys, noise=noise[..., 0], message_noise=noise[..., 1:])
        return cursor, forced


class Episodes(NamedTuple):
    trajectory: Trajectory
    """Slot 0 starts each episode, slots 1 and 2 are played, and slot 3 is terminal."""
    chance: np.ndarray
    gradient: Any
    """Of the expected return, by the policy's weights."""

    def exact_values(self, known):
        """[2, env, agent]: the mean return to come, given [2, env, agent, ...] facts so far."""
        to_come = self.trajectory.rewards[:0:-1, :, 0].cumsum(0)[::-1]
        values = np.zeros(known.shape[:3])
        for time, agent in np.ndindex(2, known.shape[2]):
            history = known[: time + 1, :, agent].swapaxes(0, 1).reshape(len(self.chance), -1)
            group = np.unique(history, axis=0, return_inverse=True)[1].ravel()
            totals = np.bincount(group, self.chance * to_come[time])
            values[time, :, agent] = (totals / np.bincount(group, self.chance))[group]
        return values


@partial(jit, static_argnums=0)
def _every_episode(env, policy):
    collector = _Enumerator(policy.spec, 3, "mean", (), chances=env.chances)
    cursor = collector.start_compiled(env, [0], len(collector.script))

    def expected_return(weights):
        trajectory = collector.collect(env, replace(policy, weights=weights), cursor)[1].trajectory
        chance = jnp.exp(trajectory.log_probs[1:].sum((0, 2))) / env.chances
        return chance @ trajectory.rewards[1:].sum((0, 2)), (trajectory, chance)

    gradient, episodes = jax.grad(expected_return, has_aux=True)(policy.weights)
    return Episodes(*episodes, gradient)


def every_episode(env, policy):
    episodes = jax.tree.map(np.array, _every_episode(env, policy))
    np.testing.assert_allclose(episodes.chance.sum(), 1, rtol=1e-5)
    return episodes


@cache
def kitchen_run(algo):
    """Recurrent, unshared and with a signal, in a task with masks, deaths and unequal spaces."""
    kinds = find_algorithm(algo).settings.kinds
    given = {"use_rnn": True, "use_parameter_sharing": False, "coordination": "signal"}
    if "ppo" in kinds:
        given |= {"n_epochs": 2, "n_minibatch": 3}  # which does not divide the 32 environments
    if "q_critic" in kinds:
        given |= {"td_lambda": 0.5, "start_greedy": 0.5, "gamma": 0.1, "ent_coef": 0.5}
        given |= {"learning_rate": 0.005, "learning_rate_critic": 0.02}
    if algo == "iql":
        given |= {"fingerprint": True, "importance_sampling": True}
    if algo == "vdn":
        given |= {"replay": False, "td_lambda": 0.5, "n_minibatch": 3}
    steps = 100_000 if "q_critic" in kinds else 60_000
    if algo in ("iql", "qmix", "qplex"):
        given |= {"gamma": 0.3, "learning_rate": 0.02, "decay_step_greedy": 18_000}
        steps = 20_000
    return train(algo, Kitchen(), steps, **given)


@cache
def stoves_run(algo, coordination):
    ppo = {"n_epochs": 2} if algo == "ippo" else {}
    given = {"coordination": coordination, "horizon_size": 16, "gae_lambda": 0.0}
    # One shared network would have to find the exclusive or of the signal and the agent's id.
    given |= {"use_parameter_sharing": False, "activation": "tanh"}
    return train(algo, make_task("games/two_stoves"), 300_000, **given, **ppo)


@cache
def blind_cook_run(algo, coordination):
    ppo = {"n_epochs": 2} if algo in ("ippo", "mappo") else {}
    given = {"coordination": coordination, "message_bits": 4, "actor_hidden_size": [16]}
    given |= {"parallels": 128, "horizon_size": 4, "learning_rate": 0.005, "ent_coef": 0.05}
    return train(algo, make_task("games/blind_cook"), 200_000, **given, **ppo)
