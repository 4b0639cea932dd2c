"""Whatever passes PettingZoo's API tests either runs rightly, or is refused with the reason."""

from collections import Counter

import numpy as np
import pettingzoo
import pytest
from generated_envs import FIRST_MIXED, Generated, InTurns, parts_of, rebuilt, total
from gymnasium import spaces
from pettingzoo.test import api_test, parallel_api_test
from random_policies import save_random_policy

import covey
from covey.core.errors import TaskError
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt
from covey.storage.logs.files import read_log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
# Older releases' tests know only masks for Discrete actions that start at 0.
TESTS_KNOW_EVERY_MASK = hasattr(pettingzoo, "make")


MIXED = range(FIRST_MIXED, FIRST_MIXED + 40)


def as_action(space, chosen, numbers):
    """From iterators over the two halves of an agent's row."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return rebuilt(space, [as_action(s, chosen, numbers) for s in parts_of(space).values()])
    if isinstance(space, spaces.Discrete):
        return int(next(chosen)) + int(space.start)
    source = numbers if isinstance(space, spaces.Box) else chosen
    own = np.fromiter(source, float, int(np.prod(space.shape))).reshape(space.shape)
    if not isinstance(space, spaces.Box):
        return (own + getattr(space, "start", 0)).astype(space.dtype)
    own = np.clip(own.astype(float), space.low, space.high)
    return np.array(own if space.dtype.kind == "f" else np.rint(own), space.dtype)


def play_beside_a_plain_loop(source, kind, workers=0):
    task, rng = adapt(source, {"kind": kind}, name="made", env_workers=0), np.random.default_rng(0)
    assert not [notice for notice in task.notices if "trial episode" in notice]
    task.env_workers, plain = (
        workers,
        Generated(kind) if source is Generated else source(kind).world,
    )
    agents = plain.possible_agents
    with task.open(1) as pool:
        for seed in range(3):
            seen, (observations, _) = pool.reset([seed]), plain.reset(seed=seed)
            returns, expected, ended = np.zeros(len(agents)), Counter(), False
            while plain.agents:
                assert not ended
                assert seen.alive[0].tolist() == [agent in plain.agents for agent in agents]
                for agent in plain.agents:
                    own = observations[agent]
                    own = own["observation"] if plain.masks_in == "observation" else own
                    flat = spaces.flatten(plain.seen[agent], own)
                    row = seen.vector[0, agents.index(agent), : len(flat)]
                    if "MultiBinary" not in str(plain.seen[agent]):  # whose bits become one-hot
                        np.testing.assert_allclose(row, flat, rtol=1e-6)
                actions = random_actions(task.spec, seen, rng)
                rows = actions.reshape(len(agents), -1)
                rows[:, task.spec.n_choices :] *= 3  # many of them beyond the bounds
                seen, outcome = pool.step(actions)
                acting = {
                    a: np.split(rows[agents.index(a)], [task.spec.n_choices]) for a in plain.agents
                }
                observations, rewards, terminated, _, _ = plain.step(
                    {a: as_action(plain.does[a], *map(iter, row)) for a, row in acting.items()}
                )
                returns += outcome.rewards[0]
                expected.update({agent: float(reward) for agent, reward in rewards.items()})
                ended = outcome.terminated[0] or outcome.truncated[0]
            assert outcome.terminated[0] == all(terminated[agent] for agent in acting)
            assert outcome.truncated[0] != outcome.terminated[0]
            np.testing.assert_allclose(returns, [expected[a] for a in agents], 1e-5, 1e-5)
        assert not pool.contradictions


@pytest.mark.parametrize("kind", [*range(90), *MIXED])
def test_a_parallel_environment(kind):
    if TESTS_KNOW_EVERY_MASK:
        parallel_api_test(Generated(kind), num_cycles=10)
    play_beside_a_plain_loop(Generated, kind)


# The test of turns fails on nested observations, and sends 0 even where that is no action.
FIT_THE_TEST_OF_TURNS = 100, 103, 105, 106, 107, 109, 115, 121, 124, 126, 127, 128


@pytest.mark.parametrize("kind", [*range(100, 130), *MIXED[:10]])
def test_an_environment_in_turns(kind):
    if TESTS_KNOW_EVERY_MASK and kind in FIT_THE_TEST_OF_TURNS:
        api_test(InTurns(kind), num_cycles=10)
    play_beside_a_plain_loop(InTurns, kind)


def test_in_a_worker():
    play_beside_a_plain_loop(Generated, 1, workers=1)


def plays_a_plain_loop(team, env):
    observations, infos = env.reset(seed=0)
    team.reset(0)
    while env.agents:  # the environment asserts that the actions are its own, and legal
        masks = {agent: infos[agent].get("action_mask") for agent in env.agents}
        actions = team.act({agent: observations[agent] for agent in env.agents}, masks)
        observations, *_, infos = env.step(actions)


@pytest.mark.parametrize("kind", [*range(90), *MIXED])
def test_random_agents(kind):
    env = Generated(kind)
    seats = {agent: covey.RandomAgent(env.action_space(agent)) for agent in env.possible_agents}
    plays_a_plain_loop(covey.Team(seats), env)


@pytest.mark.parametrize("kind", [*range(9), *MIXED[:3]])
def test_a_loaded_team(kind, tmp_path):
    spec = adapt(Generated, {"kind": kind}, name="made", env_workers=0).spec
    team = covey.load_policy(save_random_policy(tmp_path / "policy.npz", spec))
    plays_a_plain_loop(team, Generated(kind))


@pytest.mark.parametrize("kind", MIXED[:6])
def test_a_log_of_mixed_actions_holds_what_was_played(kind, tmp_path):
    task = adapt(Generated, {"kind": kind}, name="made", env_workers=0)
    seats = {agent.name: covey.RandomAgent(agent.action_space) for agent in task.spec.agents}
    for seat in seats.values():
        seat.reset(0)
    scripts = covey.Team({name: seat.act for name, seat in seats.items()})
    covey.record(scripts, tmp_path / "log.csv", 3, task=Generated, env_args={"kind": kind})
    log, space_of = read_log(tmp_path / "log.csv", task.spec), Generated(kind).does
    acted = ~log.ended[:, None] & (True if log.observation.alive is None else log.observation.alive)
    for slot, seat in np.argwhere(acted):  # a reward is the sum of the action, and 0 to 9
        row = np.split(log.actions[slot, seat].ravel(), [task.spec.n_choices])
        action = as_action(list(space_of.values())[seat], *map(iter, row))
        assert -0.51 < log.rewards[slot, seat] - total(action) < 9.51


@pytest.mark.slow
def test_mixed_actions_with_masks_train_and_play_beside_random_teammates(tmp_path):
    def is_rich(env):
        spaces_ = str(list(env.does.values()))
        return env.masks_in and len(env.does) > 2 and all(k in spaces_ for k in ("Dict", "Box"))

    options = {"env_args": {"kind": next(kind for kind in MIXED if is_rich(Generated(kind)))}}
    small = {"parallels": 4, "horizon_size": 8, "running_steps": 100, "test_episode": 2}
    small |= {"use_last_action": True, "env_workers": 0, "verbose": False}
    team = covey.train("ippo", Generated, out=tmp_path / "run", **small, **options).policy
    plays_a_plain_loop(team, Generated(**options["env_args"]))
    first, *others = team.agents
    part = covey.Team({first: team.agent(first)} | dict.fromkeys(others, "random"))
    assert np.isfinite(covey.evaluate(part, Generated, 3, **options).returns).all()


def changed(**attributes):
    def build():
        env = Generated(0)
        env.possible_agents, env.masks_in = attributes.pop("agents", ["a", "b"]), None
        for name in ("seen", "shown", "does"):
            own = attributes.get(name.replace("shown", "seen"), [spaces.Discrete(2)] * 2)
            setattr(env, name, dict(zip(env.possible_agents, own, strict=True)))
        return env

    return build


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"seen": [spaces.Text(3)] * 2}, "Text.* is not supported"),
        ({"seen": [spaces.Sequence(spaces.Discrete(2))] * 2}, "Sequence.* is not supported"),
        ({"seen": [spaces.Dict({(0, 1): spaces.Discrete(2)})] * 2}, "keys must be text"),
        ({"does": [spaces.Discrete(2), spaces.Tuple([])]}, "'b' has an action space with no parts"),
        ({"does": [spaces.Dict({(0, 1): spaces.Discrete(2)})] * 2}, "keys must be text"),
        ({"agents": [1, "1"]}, "must differ, also as text"),
    ],
)
def test_the_rest_is_refused_at_once(attributes, reason):
    parallel_api_test(changed(**attributes)(), num_cycles=10)
    with pytest.raises(TaskError, match=reason):
        adapt(changed(**attributes), {}, name="made", env_workers=0)
