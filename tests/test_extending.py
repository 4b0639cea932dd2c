"""Users' own algorithms and parts, from the examples and from small faulty ones."""

import shutil
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Treadmill, assemble, optimised, settings_for
from small_runs import last_state, stop_at

import covey
from covey.algorithms import optimiser
from covey.cli.main import main
from covey.config import plugins
from covey.core.spaces import Box, Discrete
from covey.storage.names import ARRAYS, named_arrays

ROOT = Path(__file__).parents[1]
ALL_FOUR = {
    "algo": "examples.own_algorithm:Reinforce",
    "encoder": "examples.own_encoder:Fourier",
    "intrinsic_reward": "examples.own_reward:Novelty",
    "extra_loss": "examples.own_loss:Habit",
}
QUICK = {"verbose": False, "parallels": 16, "horizon_size": 8, "test_episode": 32, "devices": 1}


@pytest.fixture(autouse=True)
def _examples_can_be_imported(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT)])


class Lock(covey.Env):
    """Each right action moves one notch on, and a wrong one back to the start. The end pays."""

    def __init__(self, notches, pay=1.0):
        self.notches, self.pay = notches, pay
        agent = covey.AgentSpec("picker", Box((notches + 1,)), Discrete(3))
        self.spec = covey.TeamSpec((agent,), max_steps=notches + 4)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, actions, key):
        notch = jnp.where(actions[0] == 1 + state[0] % 2, state[0] + 1, 0)
        opened, late = notch == self.notches, state[1] + 1 >= self.spec.max_steps
        outcome = covey.Outcome(self.pay * opened[None].astype("f4"), opened, late & ~opened, {})
        return (notch, state[1] + 1), outcome

    def observe(self, state):
        return covey.Observation(jax.nn.one_hot(state[0], self.notches + 1)[None])


def test_the_examples_are_short():
    for name in ALL_FOUR.values():
        file = ROOT / f"{name.partition(':')[0].replace('.', '/')}.py"
        assert len(file.read_text().splitlines()) < 80


@pytest.mark.slow
def test_all_four_train_from_the_command_are_stored_and_resume_exactly(tmp_path, capsys):
    own = {"baseline_rate": 0.3, "waves": 3, "novelty_weight": 0.5, "habit": 1}
    given = ALL_FOUR | QUICK | own | {"running_steps": 3000}
    algo = given.pop("algo")
    words = [f"{name}={value}" for name, value in given.items()]
    main(["train", algo, "games/climbing", *words, "--out", str(tmp_path / "whole")])
    covey.train(algo, "games/climbing", out=tmp_path / "cut", callbacks=stop_at(1200), **given)
    result = covey.resume(tmp_path / "cut")
    whole, cut = last_state(tmp_path / "whole"), last_state(tmp_path / "cut")
    assert [k for k in whole if k != "rows" and whole[k].tobytes() != cut[k].tobytes()] == []
    assert result.settings.effective().items() >= own.items()
    assert {"baseline", "intrinsic_reward", "extra_loss"} <= result.metrics.keys()
    assert "common.train.extras.intrinsic_reward.weights.own.predictor.layers.0.weight" in whole


def test_own_settings_are_checked_and_listed(capsys):
    given = {role: name for role, name in ALL_FOUR.items() if role != "algo"}
    for mistake, message in (
        ({"baseline_rate": 2}, "baseline_rate=2: input should be less than or equal to 1"),
        ({"wavs": 2}, "did you mean 'waves'"),
        ({"clip_range": 0.1}, "not a setting of examples.own_algorithm:Reinforce; it is for ippo"),
        ({"encoder": "examples.own_loss:Habit"}, "must be a subclass of covey.Encoder"),
        ({"encoder": "examples.own_encoder:Furier"}, "did you mean 'Fourier'"),
        ({"encoder": "examples/own_encoder.py:Fourier"}, "write my.file:Own"),
    ):
        with pytest.raises(covey.SettingsError, match=message):
            covey.get_runner(ALL_FOUR["algo"], "games/climbing", **given | mistake)
    main(["list", "settings", ALL_FOUR["algo"], f"encoder={ALL_FOUR['encoder']}"])
    listed = capsys.readouterr().out
    assert "baseline_rate" in listed and "waves" in listed and "clip_range" not in listed


@pytest.mark.slow
@optimised()
def test_the_example_algorithm_learns_through_the_example_encoder(tmp_path):
    given = QUICK | {"encoder": ALL_FOUR["encoder"], "learning_rate": 0.01}
    result = covey.train(ALL_FOUR["algo"], Lock(3), out=tmp_path, running_steps=20_000, **given)
    assert result.mean_return > 0.95


@pytest.mark.slow
@optimised()
def test_the_example_reward_opens_a_lock_that_chance_does_not_and_is_not_scored(tmp_path):
    given = QUICK | {"intrinsic_reward": ALL_FOUR["intrinsic_reward"], "running_steps": 150_000}
    plain, curious = (
        covey.train("ippo", Lock(14), log_dir=tmp_path, gamma=0.95, novelty_weight=weight, **given)
        for weight in (0.0, 1.0)
    )
    assert plain.mean_return == 0 and curious.mean_return > 0.5
    assert set(curious.evaluation.returns) <= {0.0, 1.0}
    assert curious.metrics["intrinsic_loss"][-1] < 0.2 * np.nanmax(
        curious.metrics["intrinsic_loss"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ippo", "vdn"])
def test_the_example_loss_makes_its_action_the_habit(algo, tmp_path):
    given = QUICK | {"extra_loss": ALL_FOUR["extra_loss"], "habit": 2, "habit_weight": 1.0}
    result = covey.train(algo, Lock(3, pay=0.0), out=tmp_path, running_steps=4000, **given)
    chances = result.policy.agent("picker").action_probabilities(np.eye(4)[0])
    assert chances[2] > 0.8


class Leaky(covey.Memory):
    layer: eqx.nn.Linear

    def __init__(self, inputs, size, settings, key):
        self.layer = eqx.nn.Linear(inputs, size, key=key)

    def __call__(self, features, memory):
        return 0.9 * memory + jnp.tanh(self.layer(features))


class Deep(covey.Head):
    layers: eqx.nn.MLP

    def __init__(self, inputs, outputs, settings, key):
        self.layers = eqx.nn.MLP(inputs, outputs, 8, 1, activation=lambda x: x * x, key=key)

    def __call__(self, features):
        return self.layers(features)


@pytest.mark.slow
def test_an_own_network_trains_loads_exports_and_needs_trust_elsewhere(tmp_path, monkeypatch):
    parts = {"encoder": ALL_FOUR["encoder"], "memory": Leaky, "head": Deep, "waves": 2}
    given = QUICK | parts | {"use_parameter_sharing": False, "running_steps": 600}
    run = covey.train("mappo", "games/dec_tiger", out=tmp_path / "run", **given).run_dir
    team = covey.load_policy(run, greedy=True)
    assert np.isfinite(covey.evaluate(team, episodes=3).mean_return)
    assert len(list(covey.export(run, tmp_path / "onnx").glob("*.onnx"))) == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    received = shutil.copytree(run, tmp_path / "received")
    for call in (covey.load_policy, covey.resume, covey.evaluate):
        with pytest.raises(covey.SettingsError, match=r"(?s)nothing was imported.*Fourier.*trust"):
            call(received)
    with pytest.raises(covey.SettingsError, match="nothing was imported"):
        covey.get_runner("mappo", "games/dec_tiger", config_path=received / "config.yaml")
    assert covey.load_policy(received, trust=True).names == team.names


class PartlyFrozen(covey.Mixer):
    kept: jax.Array
    learned: jax.Array
    frozen = ("kept",)

    def __init__(self):
        self.kept, self.learned = np.ones((2, 1, 16, 16), np.float32)

    def __call__(self, values, state): ...


@pytest.mark.parametrize("name", ["adam", "rmsprop", "muon"])
def test_neither_gradients_nor_weight_decay_move_frozen_weights(name):
    settings = settings_for("iql", Treadmill(), optimizer=name, weight_decay=0.5)
    start = {"part": PartlyFrozen(), "plain": np.ones((1, 3), np.float32)}
    state = optimiser.initial_state(settings, start)
    moved = jax.jit(lambda w: optimiser.descend(settings, w, w, state, 0.1)[0])(start)
    assert (moved["part"].kept == 1).all()
    assert (moved["part"].learned < 1).all() and (moved["plain"] < 1).all()


def test_a_convolution_is_refused_without_images(tmp_path):
    with pytest.raises(covey.SettingsError, match="encoder=conv needs images"):
        covey.train("iac", Treadmill(), encoder="conv", out=tmp_path)


STRAY = eqx.nn.Linear(1, 1, key=jax.random.key(0))


class Faulty(covey.Encoder):
    used: jax.Array

    def __init__(self, team, settings, key):
        self.used = jnp.ones(team.vector_size)


class Matrix(Faulty):
    def __call__(self, vector, image):
        return jnp.outer(vector, self.used)


class Idle(Faulty):
    def __call__(self, vector, image):
        return vector * jax.lax.stop_gradient(self.used)


class Outside(Faulty):
    def __call__(self, vector, image):
        return STRAY(vector[:1]) * self.used


class Crashing(Faulty):
    def __call__(self, vector, image):
        return vector @ jnp.ones(99)


class Summed(covey.Loss):
    def __call__(self, choices, steps, settings):
        return choices.entropy().sum()


class Clashing(Faulty):
    class Settings(covey.SettingGroup):
        gamma: float = 0.5


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (Matrix, r"Matrix must return a vector, but returned shape \[\d, \d\]"),
        (Idle, r"Idle.used would never be trained"),
        (Outside, r"Outside uses weights \(STRAY\) that would never be trained"),
        (Crashing, r"Crashing raised TypeError at line \d+ of .*test_extending.py"),
        (Summed, r"Summed must return a \[time, env, agent\] array"),
        (Clashing, r"Clashing.Settings declares gamma"),
    ],
)
def test_a_faulty_part_is_named(part, message):
    with pytest.raises(covey.SettingsError, match=message):
        assemble("iac", Treadmill(), **{part.role: part})


def test_weights_in_an_estimators_function_are_refused():
    with pytest.raises(covey.SettingsError, match=r"weights \(STRAY\) that would never be"):
        covey.Critic([covey.Estimator("v", lambda context: STRAY(context))], lambda v: v.value)


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (lambda train, moved: moved, "must return the train state and a dict"),
        (lambda train, moved: (train, {}), "weights untouched"),
        (lambda train, moved: (moved._replace(state=jnp.ones(2)), {}), r"algorithm went from \(\)"),
        (lambda train, moved: (moved, {"gap": jnp.ones(2)}), "scalar for the metric gap"),
        (lambda train, moved: (moved, {"return": 1.0}), "named 'return', which Covey logs"),
    ],
)
def test_a_faulty_algorithm_is_named(learn, message, tmp_path):
    class Broken(covey.Algorithm):
        def create(self, train, rng):
            return 0.0

        def learn(self, train, rollout, clock):
            return learn(train, train._replace(policy=jax.tree.map(jnp.negative, train.policy)))

    with pytest.raises(covey.SettingsError, match=f"Broken.learn .*{message}"):
        covey.train(Broken, Treadmill(), out=tmp_path, **QUICK)
    assert list(plugins.GIVEN.values()).count(Broken) == 1


@pytest.mark.parametrize("algo", ["central_qv", "qmix"])
def test_storage_states_every_name_of_a_built_in_algorithm(algo):
    def kinds(node):
        yield type(node)
        for child in jax.tree.leaves(node, is_leaf=lambda other: other is not node):
            yield from () if child is node else kinds(child)

    train = assemble(algo, Treadmill(), use_rnn=True, use_rewnorm=True, use_obsnorm=True)[1]
    assert {kind for kind in kinds(train) if "covey" in kind.__module__} <= ARRAYS.keys()
    assert len(named_arrays(train)) == len(jax.tree.leaves(train))
