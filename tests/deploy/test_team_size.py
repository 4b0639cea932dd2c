"""A policy with shared parameters plays a team of another size."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_policies import CAMERA, random_steps, save_random_policy

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Composite, Discrete
from covey.policies.resizing import resized

SEEN = Box((3,), -1, 1)


def team(names, seen=SEEN):
    return covey.TeamSpec(tuple(covey.AgentSpec(name, seen, Discrete(3)) for name in names.split()))


def stored(tmp_path, spec, **settings):
    path = save_random_policy(tmp_path / "p.safetensors", spec, use_obsnorm=True, **settings)
    return covey.load_policy(path, greedy=False)


BARE = {"representation_hidden_size": []}
GROUPS = {"use_parameter_sharing": "group"}
WITH_CAMERA = Composite((CAMERA, SEEN), ("camera", "position"))


@pytest.mark.parametrize(
    ("trained", "wanted", "originals", "settings"),
    [
        ("a0 a1", "a0 a1 a2 a3 a4", "a0 a1 a0 a1 a0", {"use_last_action": True}),
        ("a0 a1 a2", "a2", "a2", {}),
        ("a0", "a0 a1", "a0 a0", {}),
        ("a0 a1", "x y z", "a0 a1 a0", BARE | {"use_rnn": True}),
        ("a0 a1 a2", "a1 a2", "a1 a2", BARE | {"algo": "iql", "fingerprint": True, "replay": True}),
        ("a0 a1 b0", "b0 b1 a0 a1", "b0 b0 a0 a1", GROUPS),
        ("a0 a1 b0", "b0 a1", "b0 a1", GROUPS),
        pytest.param(
            "a0 a1", "a0 a1 a2", "a0 a1 a0", {"seen": WITH_CAMERA}, marks=pytest.mark.slow
        ),
    ],
)
def test_each_new_agent_acts_as_its_original(trained, wanted, originals, settings, tmp_path):
    settings = dict(settings)
    seen = settings.pop("seen", SEEN)
    old, spec = stored(tmp_path, team(trained, seen), **settings), team(wanted, seen)
    new = type(old)(resized(old.policy, spec, use_agent_id=True), None, greedy=False)
    for name, original in zip(spec.names, originals.split(), strict=True):
        pair = new.agent(name), old.agent(original).seated(name)
        for agent in pair:
            agent.reset(0)
        for observations, _ in random_steps(spec, 3, seed=1):
            chances = [agent.action_probabilities(observations[name]) for agent in pair]
            np.testing.assert_allclose(*chances, atol=1e-5)
            assert len({agent.act(observations[name]) for agent in pair}) == 1


@pytest.mark.parametrize(
    ("settings", "wanted", "cause"),
    [
        ({}, team("a0 a1 a2", Box((5,))), "a0 was trained with 3 numbers.*has 5 numbers"),
        ({"use_parameter_sharing": False}, team("a0 a1 a2"), "parameters of its own"),
        ({"coordination": "message"}, team("a0 a1 a2"), "message"),
    ],
)
def test_a_refusal_names_the_cause(settings, wanted, cause, tmp_path):
    with pytest.raises(covey.SettingsError, match=f"team of 3.*with 2 agents.*{cause}"):
        stored(tmp_path, team("a0 a1"), **settings).sized_for(wanted)


def test_a_group_that_was_never_trained_is_refused(tmp_path):
    with pytest.raises(covey.SettingsError, match="c0's group"):
        stored(tmp_path, team("a0 b0"), **GROUPS).sized_for(team("a0 b0 c0"))


@dataclass(frozen=True)
class Echo(covey.Env):
    """Each of `n` agents is paid 1 for naming the largest number that it sees."""

    n: int = 2

    @property
    def spec(self):
        return team(" ".join(f"a{index}" for index in range(self.n)))

    def reset(self, key):
        return jax.random.uniform(key, (self.n, 3), minval=-1)

    def step(self, state, actions, key):
        paid = (actions == state.argmax(1)).astype(jnp.float32)
        return state, covey.Outcome(paid, jnp.bool(True), jnp.bool(False), {})

    def observe(self, state):
        return covey.Observation(state)


@pytest.mark.slow
def test_a_pair_is_evaluated_exported_and_trained_on_as_five(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    task, run = "python/test_team_size:Echo", tmp_path / "pair"
    settings = {"parallels": 32, "horizon_size": 8, "learning_rate": 0.01, "verbose": False}
    settings |= {"use_rnn": False, "optimizer": "adam", "individual_rewards": True}
    covey.train("iac", task, out=run, running_steps=20_000, **settings)
    main(["evaluate", str(run), "env_args.n=5", "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] > 0.85  # chance gives a third
    main(["export", str(run), "env_args.n=5", "--out", str(tmp_path / "onnx")])
    assert len(list((tmp_path / "onnx").glob("*.onnx"))) == 5
    assert covey.load_policy(run, env_args={"n": 3}).names == ("a0", "a1", "a2")
    five = covey.train(
        "iac",
        task,
        env_args={"n": 5},
        init_from=run,
        running_steps=500,
        **settings | {"out": tmp_path / "five"},
    )
    assert five.metrics["eval_return"][0] > 0.85
