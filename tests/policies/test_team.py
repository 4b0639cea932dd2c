"""Teams put together from anywhere, and their joint distributions."""

import math
from collections import Counter

import numpy as np
import pytest
from probes import Kitchen, assemble, blind_cook_run, kitchen_run, stoves_run, team_of

import covey
from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Discrete, MultiDiscrete

STOVES = {"agent_0": np.ones(1), "agent_1": np.ones(1)}
ORDERS = {"cook_0": np.eye(11)[4], "cook_1": np.eye(11)[0], "waiter_0": np.eye(3)[2]}


class Alternator:
    def reset(self, seed):
        np.random.RandomState(seed)  # which takes no more than 32 bits
        self.stove = 0

    def act(self, observation):
        self.stove = 1 - self.stove
        return self.stove


class Biased:
    def __init__(self, *chances):
        self.chances = chances

    def act(self, observation):
        return 0

    def action_probabilities(self, observation, action_mask):
        return self.chances


@pytest.mark.slow
def test_agents_of_different_runs_play_together():
    runs = dict(zip(ORDERS, ("qmix", "ippo", "coma"), strict=True))
    agents = {
        n: team_of(kitchen_run(algo).policy, greedy=True).agent(n) for n, algo in runs.items()
    }
    result = covey.evaluate(covey.Team(agents), Kitchen(), episodes=40)
    assert result.returns.sum() > 0.95 * Kitchen.best_returns(result.lengths).sum()

    # Illegal actions pay NaN, so these two must obey their masks.
    def first_legal(observation, action_mask):
        return int(np.argmax(action_mask))

    company = agents | {"cook_0": covey.RandomAgent(), "waiter_0": first_legal}
    assert (
        0
        < covey.evaluate(covey.Team(company), Kitchen(), episodes=40).mean_return
        < 0.7 * result.mean_return
    )


@pytest.mark.slow
def test_a_policy_is_only_good_in_company():
    team = team_of(stoves_run("iac", "signal").policy)

    def with_partner(partner):
        mixed = covey.Team({"agent_0": team.agent("agent_0"), "agent_1": partner})
        return covey.evaluate(mixed, "games/two_stoves", episodes=12).mean_return

    assert with_partner(team.agent("agent_1")) == pytest.approx(50, abs=4)
    assert with_partner("random") == pytest.approx(25, abs=4)
    assert with_partner(team.agent("agent_0")) < 3  # its own copy goes to the same stove
    assert with_partner(lambda observation: 1) <= 1


def test_scripts_are_reset_for_each_episode_and_scores_repeat():
    team = covey.Team({"agent_1": Alternator(), "agent_0": lambda _: 0})
    result = covey.evaluate(team, "games/climbing", episodes=2, env_args={"max_cycles": 3})
    assert result.returns.tolist() == [-30 + 11 - 30] * 2
    luck = covey.Team(dict.fromkeys(STOVES, covey.RandomAgent()))
    once, again, other = (
        covey.evaluate(luck, "games/two_stoves", episodes=3, seed=seed).returns.tolist()
        for seed in (1, 1, 2)
    )
    assert once == again != other and min(once) > 10


@pytest.mark.slow
def test_a_random_agent_takes_its_space_from_the_task_that_it_plays():
    cook = team_of(stoves_run("iac", "none").policy).agent("agent_0")
    team = covey.Team({"agent_0": cook, "agent_1": "random"})
    third_column = {"payoff": [[0, 0, 1], [0, 0, 1]], "max_cycles": 300}
    result = covey.evaluate(team, "games/matrix", episodes=1, env_args=third_column)
    assert result.mean_return == pytest.approx(100, abs=25)


def test_random_agents_stay_within_their_spaces_and_masks():
    largest = float(np.finfo("f4").max)
    box = covey.RandomAgent(Box((3,), (1.0, -largest, 0.0), (2.0, largest, math.inf)))
    box.reset(0)
    draws = np.array([box.act(None) for _ in range(50)])
    assert (draws >= [1, -6, 0]).all() and (draws <= [2, 6, 6]).all() and draws.std(0).min() > 0.1
    chooser = covey.RandomAgent(Discrete(3, start=1))
    chooser.reset(0)
    assert {chooser.act({"observation": 0, "action_mask": [1, 0, 1]}) for _ in range(50)} == {1, 3}


@pytest.mark.slow
def test_a_team_that_cannot_work_is_refused():
    stoves = team_of(stoves_run("iac", "none").policy)
    talker = team_of(blind_cook_run("iac", "message").policy).agent("agent_0")
    pair = {name: stoves.agent(name) for name in STOVES}
    refusals = {
        "at least one": lambda: covey.Team({}),
        "a whole team": lambda: covey.Team({"agent_0": stoves}),
        "must be a loaded agent": lambda: covey.Team({"agent_0": "runs/first"}),
        "trained to hear": lambda: covey.Team({"waiter": talker}),
        "but the task has agent_0, agent_1": lambda: covey.evaluate(
            covey.Team({"agent_0": int}), "games/climbing"
        ),
        "does not fit": lambda: covey.evaluate(covey.Team(pair), "games/climbing"),
        "did you mean 'agent_1'": lambda: stoves.act({"agent1": np.ones(1)}),
    }
    for reason, call in refusals.items():
        with pytest.raises(SettingsError, match=reason):
            call()


@pytest.mark.slow
def test_cooks_who_always_split_at_random_are_ln_2_from_a_product():
    joint = team_of(stoves_run("iac", "signal").policy, greedy=True).joint_distribution(STOVES)
    assert joint.probabilities.tolist() == [[0, 0.5], [0.5, 0]]
    assert [each.tolist() for each in joint.marginals.values()] == [[0.5, 0.5]] * 2
    assert joint.kl_from_product == pytest.approx(math.log(2))
    assert joint.probability({"agent_0": 1, "agent_1": 1}) == 0
    assert {tuple(joint.sample(seed).values()) for seed in range(30)} == {(0, 1), (1, 0)}


@pytest.mark.slow
def test_private_sampling_is_a_product():
    trained = team_of(stoves_run("iac", "none").policy)
    assert trained.joint_distribution(STOVES).kl_from_product == pytest.approx(0, abs=1e-12)
    team = covey.Team({"agent_1": Biased(0.2, 0.8), "agent_0": trained.agent("agent_0")})
    joint = team.joint_distribution(STOVES, {"agent_0": [0, 1]})
    assert joint.agents == ("agent_1", "agent_0")
    np.testing.assert_allclose(joint.probabilities, [[0, 0.2], [0, 0.8]])


@pytest.mark.parametrize("chances", [(0.5, 0.6), (1.5, -0.5), (1.0,), (0.2, 0.3, 0.5)])
def test_a_scripts_wrong_probabilities_are_refused(chances):
    cook = team_of(stoves_run("iac", "none").policy).agent("agent_0")
    joint = covey.Team({"agent_0": cook, "agent_1": Biased(*chances)}).joint_distribution(STOVES)
    with pytest.raises(TaskError, match="agent_1's probabilities"):
        joint.sample(0)


@pytest.fixture(scope="module")
def talkers():
    given = {"use_rnn": True, "use_last_action": True, "coordination": "message", "message_bits": 1}
    return team_of(assemble("iac", Kitchen(), **given)[1].policy)


def test_the_joint_distribution_over_messages_is_what_the_team_plays(talkers):
    present = {name: ORDERS[name] for name in ("cook_0", "waiter_0")}  # cook_1 is dead
    talkers.reset(seed=0)
    joint, counts = talkers.joint_distribution(present), Counter()
    for _ in range(3000):
        talkers.reset()
        counts[tuple(talkers.act(present).values())] += 1
    shares = np.reshape([counts[pair] / 3000 for pair in np.ndindex(5, 3)], (5, 3))
    assert joint.kl_from_product > 0.005
    np.testing.assert_allclose(shares, joint.probabilities, atol=0.025)
    assert joint.probability({"cook_0": 3, "waiter_0": 1}) == pytest.approx(
        joint.probabilities[3, 1]
    )


def test_asking_for_the_joint_distribution_advances_nothing(talkers):
    def play(ask):
        talkers.reset(seed=5)
        actions = []
        for _ in range(8):
            if ask:
                assert talkers.joint_distribution(ORDERS).probabilities.shape == (5, 5, 3)
            actions.append(talkers.act(ORDERS))
        return actions, talkers.joint_distribution(ORDERS).probabilities.tolist()

    assert play(ask=True) == play(ask=False)
    # A distribution keeps the memory of the moment when it was asked for.
    talkers.reset(seed=5)
    at_once, held = (
        talkers.joint_distribution(ORDERS).probabilities,
        talkers.joint_distribution(ORDERS),
    )
    talkers.act(ORDERS)
    np.testing.assert_array_equal(held.probabilities, at_once)
    assert not np.allclose(talkers.joint_distribution(ORDERS).probabilities, at_once)


def random_team(count, space):
    team = covey.Team({f"agent_{index}": covey.RandomAgent(space) for index in range(count)})
    return team, team.joint_distribution(dict.fromkeys(team.agents))


def test_past_the_limit_a_team_still_samples_and_scores():
    assert random_team(6, Discrete(10))[1].probabilities.sum() == pytest.approx(1)
    team, joint = random_team(30, Discrete(9))
    assert team.joint_action_size == joint.size == 9**30
    for too_much in ("probabilities", "kl_from_product"):
        with pytest.raises(TaskError, match="at most 1,000,000"):
            getattr(joint, too_much)
    assert joint.log_probability(joint.sample(0)) == pytest.approx(-30 * math.log(9))
    np.testing.assert_allclose(joint.marginals["agent_29"], np.full(9, 1 / 9))


def test_a_multi_discrete_agents_axis_runs_over_its_combinations():
    team, _ = random_team(2, MultiDiscrete((Discrete(3, start=1), Discrete(2)), (2,)))
    joint = team.joint_distribution(dict.fromkeys(team.agents), {"agent_0": [[0, 1, 1], [1, 0]]})
    np.testing.assert_allclose(joint.marginals["agent_0"], [0, 0, 0.5, 0, 0.5, 0])
    assert joint.probability({"agent_0": [3, 0], "agent_1": [1, 1]}) == pytest.approx(1 / 12)
    assert joint.probability(joint.sample(0)) == pytest.approx(1 / 12)
    with pytest.raises(TaskError, match="continuous"):
        random_team(2, Box((2,)))
