"""Agents keep their environment's keys, and take only the observations they were trained on."""

from dataclasses import replace

import numpy as np
import pytest
from random_policies import save_random_policy, team

import covey
from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete
from covey.core.spec import AgentSpec, TeamSpec


def loaded(tmp_path, spec, **settings):
    return covey.load_policy(save_random_policy(tmp_path / "policy.npz", spec, **settings))


@pytest.mark.parametrize(
    ("keys", "stored"), [((0, 1), True), ((0, 1), False), ((("red", 0), ("red", 1)), True)]
)
def test_agents_keep_their_keys(tmp_path, keys, stored):
    agents = [AgentSpec(str(k), Box((1,)), Discrete(3), key=k if stored else None) for k in keys]
    pair = loaded(tmp_path, TeamSpec(tuple(agents)), coordination="message")
    seen = {key: [0.5] for key in keys}
    assert pair.agents == (keys if stored else ("0", "1"))
    assert tuple(pair.act(seen, dict.fromkeys(keys, (0, 1, 0))).items()) == tuple(
        (key, 1) for key in keys
    )
    joint = pair.joint_distribution(seen)
    assert joint.agents == tuple(joint.marginals) == tuple(joint.sample(0)) == keys
    assert joint.probability(dict.fromkeys(keys, 2)) == pytest.approx(joint.probabilities[2, 2])
    first = pair.agent(keys[0])
    assert first.act([0.5], [0, 0, 1], messages={keys[0]: first.send([0.5])}) == 2
    mixed = covey.Team({keys[0]: first, keys[1]: lambda observation: 7})
    assert mixed.agents == mixed.for_task(pair.spec).agents or not stored
    assert mixed.act(seen)[keys[1]] == 7
    with pytest.raises(SettingsError, match="unknown agent '2'"):
        pair.act({2: [0.5]})


def test_two_keys_with_one_name_are_refused():
    with pytest.raises(SettingsError, match="appears twice"):
        covey.Team({0: int, "0": int})


ARM = Composite((Box((1,)), Composite((Box((1,)),), ("angle",))), ("place", "arm"))


def test_observation_keys_that_it_was_not_trained_on(tmp_path):
    pair = loaded(tmp_path, team((ARM, Box((2,))), (Discrete(2), Discrete(2))))
    seen, plain = {"place": [0], "arm": {"angle": [1]}}, {"observation": [0, 1]}
    mask = {"action_mask": [0, 1]}
    assert pair.act({"left": seen | mask, "right": plain | mask}) == {"left": 1, "right": 1}
    for name, observation, path in [
        ("left", seen | {"speed": [2]}, r"\['speed'\]"),
        ("left", seen | {"arm": {"angle": [1], "grip": 0}}, r"\['arm'\]\['grip'\]"),
        ("right", plain | {"goal": [1]}, r"\['goal'\]"),
    ]:
        with pytest.raises(TaskError, match=f"{name} was not trained on the observation{path}"):
            pair.agent(name).act(observation)


def test_a_task_may_differ_in_its_integer_type_but_not_in_its_keys(tmp_path):
    dials = MultiDiscrete((Discrete(3), Discrete(3)), (2,))
    pair = loaded(tmp_path, team((ARM, ARM), (dials, dials)))
    narrow, renamed = replace(dials, dtype="int32"), replace(ARM, keys=("goal", "arm"))
    assert pair.for_task(team((ARM, ARM), (narrow, narrow))).agents == ("left", "right")
    with pytest.raises(SettingsError, match=r"does not fit.*'place'.*'goal'"):
        pair.for_task(team((ARM, renamed), (dials, dials)))


def test_an_action_at_a_float64_bound_is_inside_it(tmp_path):
    space = Box((2,), -0.1, 0.1, "float64")
    agent = loaded(tmp_path, team([Box((1,))] * 2, [space] * 2)).agent("left")
    agent.reset(0)
    actions = np.array([agent.act([0.5]) for _ in range(100)])
    assert actions.dtype == np.float64 and np.abs(actions).max() == 0.1
