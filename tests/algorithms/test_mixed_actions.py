"""Actions with discrete and Box parts, and teams whose agents' actions differ in kind."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Errand, assemble, jit, rollouts, score, train
from random_policies import MIXED_ACTIONS, MODE_AND_AMOUNT
from scipy import stats

import covey
from covey.core.encoding import encode_action, encode_mask, gymnasium_mask
from covey.core.spaces import Box, Discrete, to_gymnasium
from covey.maths.distributions import Categorical, Factored, Gaussian, Mixed
from covey.storage.logs.files import read_log


def paid(cues, actions):
    """Each row is a choice, and then two numbers. What is padding must be 0."""
    up = cues > 0
    right = (actions[0, 0] == 2 * up[0]).astype("f4") + (actions[1, 0] == 1 + 2 * up[1])
    missed = jnp.abs(actions[0, 1:] - 2 - cues[0] * np.array([1, -1.5])).sum()
    missed += jnp.abs(actions[2, 1] - cues[2] / 2)
    padding = actions[np.array([1, 1, 2, 2]), np.array([1, 2, 0, 2])]
    outside = padding.any() | (actions[0, 0] > 2) | (jnp.abs(actions[0, 1:] - 2) > 2).any()
    return jnp.where(outside, jnp.nan, right - missed)


CREW = Errand((MODE_AND_AMOUNT, Discrete(4), Box((1,), -1.0, 1.0)), paid)


def nothing(cues, actions):
    return 0.0


def rule(observation):
    cue = observation[0]
    return {"mode": 2 + round(cue), "amount": 2 + cue * np.array([1, -1.5])}


def test_the_distribution_is_the_product_of_its_parts():
    chances = np.array([0.2, 0.5, 0.3], "f4")
    discrete = Factored(Categorical(np.log(chances).reshape(3, 1, 1)))
    mixed = Mixed(discrete, Gaussian(np.float32([[1]]), np.log(np.float32([2])), np.ones(1, bool)))
    truth = np.log(0.3) + stats.norm(1, 2).logpdf(-0.5)
    assert mixed.log_prob(np.float32([[2, -0.5]])) == pytest.approx(truth, abs=1e-6)
    assert mixed.entropy() == pytest.approx(stats.entropy(chances) + stats.norm(1, 2).entropy())
    assert mixed.mode().tolist() == [[1, 1]]
    evenly = stats.norm.ppf((np.arange(1000) + 0.5) / 1000).astype("f4")
    drawn = np.asarray(jit(mixed.sample)(np.stack([evenly, evenly[::-1]], 1)))
    assert np.bincount(drawn[:, 0].astype(int)).tolist() == [200, 500, 300]
    np.testing.assert_allclose(drawn[:, 1], 1 + 2 * evenly[::-1], atol=1e-5)


def test_a_row_holds_the_choices_and_then_the_numbers():
    action = (-7, {"mode": 3, "amount": [0.5, 9]}, 1)
    assert encode_action(MIXED_ACTIONS, 0, action).tolist() == [2, 1, -7, 0.5, 4]
    assert encode_action(MIXED_ACTIONS, 1, 3).tolist() == [3, 0, 0, 0, 0]
    assert encode_action(MIXED_ACTIONS, 2, [0.25]).tolist() == [0, 0, 0.25, 0, 0]
    with pytest.raises(ValueError, match=r"the action\[1\]\['amount'\] is missing"):
        encode_action(MIXED_ACTIONS, 0, (-7, {"mode": 3}, 1))
    with pytest.raises(ValueError, match=r"the action\[1\]\['mode'\] 0 is outside"):
        encode_action(MIXED_ACTIONS, 0, (-7, {"mode": 0, "amount": [0, 0]}, 1))


def test_a_mask_is_flat_or_nested_as_the_action_is():
    for mask in ([0, 0, 1, 1, 1], (None, {"mode": [0, 0, 1]})):
        padded = encode_mask(MIXED_ACTIONS, 0, mask)
        assert padded.tolist() == [[0, 0, 1, 0], [1, 1, 0, 0]]
    space = to_gymnasium(MIXED_ACTIONS.agents[0].action_space)
    assert space.sample(gymnasium_mask(MIXED_ACTIONS, 0, padded))[1]["mode"] == 3
    for part, reason in (({"mood": [1]}, "a part 'mood'"), ({"amount": [1]}, "cannot be masked")):
        with pytest.raises(ValueError, match=reason):
            encode_mask(MIXED_ACTIONS, 0, (None, part))


def test_a_log_has_columns_for_each_part(tmp_path):
    text = (
        "episode,step,agent,observation,action.mode,action.amount_0,action.amount_1,action,"
        "reward,terminated\n0,0,agent_0,1,3,0.5,4,,0,1\n0,0,agent_1,1,,,,2,0,1\n"
        "0,0,agent_2,1,,,,-0.25,0,1\n"
    )

    def read(text):
        (tmp_path / "log.csv").write_text(text)
        return read_log(tmp_path / "log.csv", CREW.spec)

    assert read(text).actions[0].tolist() == [[2, 0.5, 4], [2, 0, 0], [0, -0.25, 0]]
    for old, new, reason in (
        ("0.5,4", "0.5,5", "line 2: action.amount_1 is 5, but must be a number from 0 to 4"),
        ("1,3,0.5", "1,,0.5", "line 2: action.mode is empty"),
        ("1,,,,2", "1,1,,,2", "line 3: action.mode must be empty"),
    ):
        with pytest.raises(covey.RunError, match=reason):
            read(text.replace(old, new))


def test_training_gives_an_action_the_probability_with_which_it_was_drawn():
    policy = assemble("ippo", CREW, use_last_action=True)[1].policy
    rollout = next(rollouts(CREW, policy, 6, 5))
    again = jit(lambda: policy.distribution(rollout).log_prob(rollout.actions))()
    np.testing.assert_allclose(again, rollout.log_probs, atol=1e-5)
    assert np.isfinite(rollout.rewards).all()


@pytest.mark.parametrize("algo", ["coma", "qmix", "masac"])
def test_learners_of_one_kind_of_action_refuse_at_once(algo, monkeypatch, tmp_path):
    monkeypatch.setattr(jax.stages.Lowered, "compile", None)
    with pytest.raises(covey.SettingsError, match=r"mixed discrete and Box \w+; use iac"):
        covey.train(algo, CREW, out=tmp_path / "run")


@pytest.mark.slow
def test_every_part_is_learned():
    trainer = train("mappo", CREW, 150_000, use_parameter_sharing=False, use_last_action=True)
    assert score(trainer, greedy=True).mean_return > 1.7  # the best is 2; a wrong choice costs 1


@pytest.mark.slow
def test_a_run_starts_from_a_rule_with_mixed_actions(tmp_path):
    env = Errand((MODE_AND_AMOUNT,) * 2, nothing)
    small = {"running_steps": 500, "teacher_steps": 500, "imitation_updates": 300, "verbose": False}
    small["n_epochs"] = 1  # nothing is paid, so updates could only wear the imitation away
    run = covey.train("ippo", env, init_from=f"{__name__}:rule", out=tmp_path / "run", **small)
    agent = run.policy.played(greedy=True).agent("agent_1")
    for cue in np.float32([[-1], [1]]):
        action = agent.act(cue)
        assert action["mode"] == rule(cue)["mode"]
        np.testing.assert_allclose(action["amount"], rule(cue)["amount"], atol=0.2)
